"""Several workspaces on one cluster, while nothing goes wrong for long."""

import socket
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest

from shadowfs import ConflictError, FrontierTimeout, ShadowError
from shadowfs.errors import LimitError, Unavailable
from tests.etcd.network import prefix_of, stored
from tests.etcd_cluster import address_of, free_ports, require_etcd
from tests.support import until

try:
    from shadowfs.effects.frontier import etcd
except ShadowError:  # The fixtures skip, or fail, with the reason.
    etcd = None


def test_etcd_holds_a_claim_on_a_lease_and_then_only_the_mark(host, etcd_cluster, etcd_address):
    with host(etcd_address).begin("clerk", scopes=["crm:a/é", "fs:src/"]) as txn:
        found = stored(etcd_cluster, etcd_address)
        claim, mark = (
            found.pop(f"claims/crm:a%2F%C3%A9/{txn.id}"),
            found.pop("marks/crm:a%2F%C3%A9"),
        )
        assert found == {} and "lease" not in mark
        assert txn.epoch == int(claim["create_revision"])
        who = {"txn_id": txn.id, "agent": "clerk", "epoch": txn.epoch, "host": socket.gethostname()}
        assert mark["value"] == who
    assert list(stored(etcd_cluster, etcd_address)) == ["marks/crm:a%2F%C3%A9"]
    assert etcd_cluster.ask("lease/timetolive", {"ID": claim["lease"]})["TTL"] == "-1"


def test_only_the_same_shared_scope_under_the_same_prefix_waits(host, etcd_cluster, etcd_address):
    holder = host(etcd_address).begin("clerk", scopes=["crm:a", "fs:a", "shared:plan"])
    other = host(etcd_address)
    other.begin(scopes=["crm:", "crm:a/b", "crm:a0", "fs:a", "shared:plan"], wait=0).commit()
    host(etcd_cluster.address()).begin(scopes=["crm:a"], wait=0).commit()
    with pytest.raises(FrontierTimeout, match=f"{holder.id} of 'clerk' on {socket.gethostname()}"):
        other.begin(scopes=["crm:a"], wait=0)


def test_closing_a_workspace_frees_its_scopes_at_once(host, etcd_cluster):
    ws = host(address := etcd_cluster.address(ttl=600))
    ws.begin(scopes=["crm:a"])
    ws.close()
    assert stored(etcd_cluster, address, "claims/") == {}


def test_members_that_are_down_or_silent_are_passed_over(host, etcd_cluster):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ports = [*free_ports(3), silent.getsockname()[1], etcd_cluster.ports[0]]
        with host(address_of(ports)).begin() as txn:
            txn.call("send", "a", "sent")
    assert host.sent == ["sent"]


def test_a_waiter_is_woken_by_its_watch(host, etcd_cluster, relay, monkeypatch):
    monkeypatch.setattr(etcd, "_WATCH_SECONDS", 600)  # Nothing else can wake it now.
    address = etcd_cluster.address(ttl=600)
    holder, other = host(address).begin(scopes=["crm:a"]), host(relay.instead_of(address, ttl=600))
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(other.begin, scopes=["crm:a"], wait=40)
        until(lambda: "kv/range" in relay.requests, 30)
        holder.commit()
        assert waiter.result(20).epoch > holder.epoch
    assert relay.requests.count("watch") == 1


def test_a_release_just_before_the_watch_is_not_missed(host, etcd_address, monkeypatch):
    monkeypatch.setattr(etcd, "_WATCH_SECONDS", 600)
    holder, pause = host(etcd_address).begin(scopes=["crm:a"]), etcd.SharedFrontier._pause
    monkeypatch.setattr(etcd.SharedFrontier, "_pause", lambda *a: (holder.commit(), pause(*a)))
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(host(etcd_address).begin, scopes=["crm:a"], wait=40)
        assert waiter.result(20).epoch > holder.epoch


def test_a_claim_behind_another_hosts_commit_conflicts(host, etcd_address):
    early = host(etcd_address).begin(scopes=["crm:a"])
    with host(etcd_address).begin("later") as late:
        late.call("send", "b", "late")
    with pytest.raises(ConflictError, match="crm:b"):
        early.call("send", "b", "early")
    assert host.sent == ["late"]


def test_the_epoch_is_taken_at_the_first_shared_claim(host, etcd_address):
    began_first = host(etcd_address).begin()
    with host(etcd_address).begin() as began_second:
        began_second.call("send", "a", "one")
    with began_first:
        began_first.call("send", "a", "two")
    assert host.sent == ["one", "two"] and began_first.epoch > began_second.epoch


def test_branches_share_an_epoch_and_one_delivers(host, etcd_cluster, etcd_address):
    ws, together = host(etcd_address), threading.Barrier(3, timeout=30)
    for declared in ([], ["crm:a"]):
        epochs = []

        def branch(number, epochs=epochs):
            def run(txn):
                txn.call("send", "a", number)
                epochs.append(txn.epoch)
                together.wait()
                return number

            return run

        assert ws.speculate([*map(branch, (1, 3, 2))], choose=int, scopes=declared) == 3
        assert epochs == [epochs[0]] * 3
        assert stored(etcd_cluster, etcd_address, "claims/") == {}
    assert host.sent == [3, 3]


def test_forty_shared_scopes_fit_and_one_more_is_refused(host, etcd_address):
    with host(etcd_address).begin(scopes=[f"crm:{number}" for number in range(39)]) as txn:
        txn.call("send", "last", "fits")
        with pytest.raises(LimitError, match="40 shared scopes"):
            txn.call("send", "over", "does not")
    assert host.sent == ["fits"]


@pytest.mark.parametrize("request_with", [b'"TTL"', b'"request_put"'])
def test_a_request_whose_reply_is_lost_is_safe_to_repeat(
    host, etcd_cluster, etcd_address, relay, request_with
):
    relay.lose_reply_to = request_with
    with host(relay.instead_of(etcd_address)).begin(scopes=["crm:a", "crm:b"], wait=0) as txn:
        claims = stored(etcd_cluster, etcd_address, "claims/").values()
        epochs = [each["value"]["epoch"] or int(each["create_revision"]) for each in claims]
        assert epochs == [txn.epoch] * 2 and relay.lose_reply_to is None
    assert stored(etcd_cluster, etcd_address, "claims/") == {}


def test_a_claim_that_failed_but_landed_gives_no_stale_epoch(host, etcd_address, monkeypatch):
    txn, ask = (ws := host(etcd_address)).begin(), etcd.Cluster.ask
    ws.tool(effect="buffered", scopes=["crm:a", "crm:b"], name="both")(lambda: None)

    def unanswered(self, path, body, **options):
        reply = ask(self, path, body, **options)
        if path == "kv/txn":
            raise Unavailable("no reply")
        return reply

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(etcd.Cluster, "ask", unanswered)
        txn.call("send", "a", "never")
    with host(etcd_address).begin(scopes=["crm:b"]) as between:
        pass
    with txn:
        txn.call("both")
    assert txn.epoch > between.epoch


def test_a_foreign_key_under_the_prefix_is_named(host, etcd_cluster, etcd_address):
    key = f"/{prefix_of(etcd_address)}/marks/crm:a"
    etcd_cluster.ask("kv/put", {"key": b64encode(key.encode()).decode(), "value": "aGk="})
    with pytest.raises(Unavailable, match=f"{key} was not written by shadowfs"):
        host(etcd_address).begin(scopes=["crm:a"])


def test_a_missing_etcd_skips_unless_it_is_required(monkeypatch):
    monkeypatch.setenv("PATH", "")
    for required, outcome in (("", pytest.skip), ("1", pytest.fail)):
        monkeypatch.setenv("SHADOWFS_REQUIRE_ETCD", required)
        with pytest.raises(
            (pytest.skip.Exception, pytest.fail.Exception), match="etcd-server"
        ) as e:
            require_etcd()
        assert e.type is outcome.Exception


@pytest.mark.parametrize("between", [False, True], ids=["two", "three"])
def test_local_and_shared_claims_in_opposite_orders_do_not_wait_for_each_other(
    host, etcd_address, between
):
    ws = host(etcd_address)
    ws.tool(effect="read", scopes=["fs:{name}"], name="touch")(lambda name: None)
    chain = [ws.begin(wait=20) for _ in range(2 + between)]
    for at in range(1, len(chain)):
        chain[at - 1].call("touch", str(at))
        chain[at].call("touch", str(at))
    first, last = chain[0], chain[-1]
    last.write_text("a", "kept")
    last.call("send", "a", "last")
    first.call("send", "a", "first")
    with ThreadPoolExecutor() as pool:
        *others, loser = [pool.submit(txn.commit) for txn in chain]
    assert [each.exception() for each in others] == [None] * len(others)
    assert isinstance(loser.exception(), ConflictError)
    assert (host.sent, ws.status(last.id).kept) == (["first"], True)


def test_a_commit_that_delivers_revokes_its_lease_once(host, etcd_address, relay):
    with host(relay.instead_of(etcd_address, ttl=600)).begin() as txn:
        txn.call("send", "a", "sent")
    assert (host.sent, relay.requests.count("lease/revoke")) == (["sent"], 1)
