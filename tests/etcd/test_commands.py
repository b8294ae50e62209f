"""The command line and the two servers, each as one host beside a Python one."""

import pytest

from shadowfs import FrontierTimeout
from tests.etcd.network import stored
from tests.service.http.server import Server
from tests.service.mcp.clients import over_stdio
from tests.support import cli, contents


def assert_held(ws, txn_id):
    with pytest.raises(FrontierTimeout, match=txn_id):
        ws.begin(scopes=["crm:a"], wait=0)


def test_the_command_holds_a_scope_between_its_processes(root, host, etcd_cluster, etcd_address):
    env, other = {"SHADOWFS_FRONTIER": etcd_address}, host(etcd_address)
    txn_id = (
        cli(root, "begin", "--scope", "crm:a", "--timeout", 500, env=env).stdout.decode().strip()
    )
    (claim,) = stored(etcd_cluster, etcd_address, "claims/").values()
    assert etcd_cluster.ask("lease/timetolive", {"ID": claim["lease"]})["grantedTTL"] == "560"
    assert_held(other, txn_id)
    cli(root, "write", "a", "--txn", txn_id, input="1")
    refused = cli(root, "commit", txn_id, check=False)
    assert refused.returncode == 1 and b"SHADOWFS_FRONTIER" in refused.stderr
    cli(root, "commit", txn_id, env=env)
    assert contents(root) == {"a": "1"}
    other.begin(scopes=["crm:a"], wait=0)


def test_serve_shares_scopes(root, host, etcd_address):
    other = host(etcd_address)
    with Server(root, "--frontier", etcd_address) as server:
        agent = server.agent()
        txn_id = agent.begin({"a": "1"}, scopes=["crm:a"])
        assert_held(other, txn_id)
        agent.commit(txn_id)
        holder = other.begin(scopes=["crm:a"], wait=0)
        assert holder.id in agent.refused("POST /txn/begin", 423, scopes=["crm:a"], wait=0)
    assert contents(root) == {"a": "1"}


def test_mcp_shares_scopes(root, host, etcd_address):
    other = host(etcd_address)
    with over_stdio(root, "coder", "--frontier", etcd_address) as agent:
        txn_id = agent.begin(scopes=["crm:a"])
        assert_held(other, txn_id)
        agent.ok("txn_commit", txn_id=txn_id)
        other.begin(scopes=["crm:a"], wait=0)
        assert "still holds crm:a" in agent.error("txn_begin", scopes=["crm:a"], wait_seconds=0)
