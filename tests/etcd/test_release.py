"""Every ending that keeps the work also frees its claims, long before their lease would."""

import pytest

from tests.etcd.network import stored
from tests.service.http.server import Server
from tests.support import cli


@pytest.fixture
def address(etcd_cluster):
    return etcd_cluster.address(ttl=600)


@pytest.fixture
def claims(etcd_cluster, address):
    return lambda: list(stored(etcd_cluster, address, "claims/"))


def test_rejecting_a_proposal_frees_its_claim(root, host, address, claims):
    ws = host(address, root)
    txn = ws.begin(scopes=["crm:a"], detached=True)
    txn.write_text("a", "1")
    txn.propose()
    ws.close()
    assert claims() == [f"crm:a/{txn.id}"]
    cli(root, "review", txn.id, "--reject", env={"SHADOWFS_FRONTIER": address})
    assert claims() == []
    assert host(address, root).status(txn.id).kept


@pytest.mark.parametrize("end", ["close", "rollback"])
def test_keeping_the_work_frees_its_claim(root, host, address, claims, end):
    ws = host(address, root)
    (txn := ws.begin(scopes=["crm:a"])).write_text("a", "1")
    assert claims() == [f"crm:a/{txn.id}"]
    ws.close() if end == "close" else txn.rollback(keep=True)
    assert claims() == []
    assert host(address, root).status(txn.id).kept


def test_a_server_that_stops_frees_its_claims(root, host, address, claims):
    with Server(root, "--frontier", address) as server:
        txn_id = server.agent().begin({"a": "1"}, scopes=["crm:a"])
        assert claims() == [f"crm:a/{txn_id}"]
        server.stop()
    assert claims() == []
    status = host(address, root).status(txn_id)
    assert (status.reason, status.kept) == ("server_restart", True)
