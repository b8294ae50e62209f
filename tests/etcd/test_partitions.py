"""A host that is cut off or has lost its lease, at each step of a transaction."""

import pytest

from shadowfs import CommitError, FrontierTimeout
from shadowfs.effects.participant import Calls
from shadowfs.errors import Unavailable
from tests.etcd.network import end_leases, stored
from tests.support import contents, until


def work(ws, bookings):
    """An open transaction with a file, a call that has run and a call that waits."""

    @ws.tool(effect="compensated", scopes=["crm:a"], compensate=lambda seat: bookings.remove(seat))
    def book(seat):
        bookings.append(seat)
        return seat

    txn = ws.begin(scopes=["crm:a"])
    txn.write_text("plan", "mine")
    txn.call(book, "12A")
    txn.call("send", "a", "stale")
    return txn


def assert_taken_back(ws, txn, bookings, why):
    assert (contents(ws.root), bookings, ws.effects()) == ({}, [], [])
    assert ws.status(txn.id).state == "rolled_back"
    assert why in repr(ws.status(txn.id))
    assert "+mine" in ws.diff(txn.id)


def test_a_lost_lease_stops_at_the_gate_compensates_and_says_why(host, etcd_cluster, etcd_address):
    ws, bookings = host(etcd_address), []
    txn = work(ws, bookings)
    end_leases(etcd_cluster, etcd_address)
    with pytest.raises(Unavailable, match=r"lease on etcd .* has ended"):
        txn.call("send", "b", "a new claim")
    with pytest.raises(CommitError, match=r"rolled back.*commit gate.*lease on etcd .* has ended"):
        txn.commit()
    assert_taken_back(ws, txn, bookings, "has ended")
    assert host.sent == []


def test_a_host_cut_off_rolls_back_and_the_others_go_on_while_a_live_one_keeps_its_scope(
    host, etcd_address, relay
):
    other, live = host(etcd_address), host(etcd_address).begin(scopes=["crm:b"])
    ws, bookings = host(relay.instead_of(etcd_address)), []
    txn = work(ws, bookings)
    relay.cut()
    with pytest.raises(FrontierTimeout):
        other.begin(scopes=["crm:a"], wait=0)
    with pytest.raises(CommitError, match=r"rolled back.*commit gate: no member of etcd"):
        txn.commit()
    assert_taken_back(ws, txn, bookings, "no member of etcd")
    with ws.begin() as local:
        local.write_text("local", "needs no etcd")
    with other.begin(scopes=["crm:a"]) as going_on:
        going_on.call("send", "a", "fresh")
    with live:  # Its lease is older than the one that ran out.
        live.call("send", "b", "alive")
    assert host.sent == ["fresh", "alive"]


def test_the_gate_renews_a_lease_that_is_past_its_half(host, etcd_address, relay):
    ws = host(relay.instead_of(etcd_address, ttl=600))
    for age, renewals in ((200, 0), (400, 1)):
        with ws.begin(scopes=["crm:a"]):
            (lease,) = renewed = ws._engine.effects().claims.shared.leases._renewed
            renewed[lease] -= age  # As after a pause, before the renewing thread has run.
        assert relay.requests.count("lease/keepalive") == renewals


@pytest.fixture
def held_back(host, etcd_cluster, relay, impatient):
    """A commit that passed the gate and was cut off before its call, until its lease ended."""
    address = etcd_cluster.address(ttl=10)
    ws = host(relay.instead_of(address, ttl=10))
    ws.tool(effect="buffered", name="cut")(lambda: relay.refuse())
    txn = ws.begin()
    txn.write_text("plan", "mine")
    txn.call("cut")
    txn.call("send", "a", "held")
    txn.call("send", "a", "behind it")
    receipt = txn.commit()
    end_leases(etcd_cluster, address)
    relay.heal()
    assert (contents(ws.root), host.sent) == ({"plan": "mine"}, [])
    assert [each.state for each in ws.effects()] == ["failed", "pending"]
    assert receipt.effects == ws.effects()
    assert "held back: no member of etcd" in receipt.warnings[0]
    return ws, address


def test_a_held_call_is_delivered_later_if_nobody_has_gone_ahead(host, held_back, etcd_cluster):
    ws, address = held_back
    ws.close()
    assert "opened without that frontier" in host(None, ws.root).resume_effects()[0].error
    assert host(address, ws.root).resume_effects() == []
    assert host.sent == ["held", "behind it"]
    assert stored(etcd_cluster, address, "claims/") == {}


def test_a_held_call_waits_for_a_person_if_somebody_has_gone_ahead(host, held_back, etcd_cluster):
    ws, address = held_back
    with host(address).begin("rival") as rival:
        rival.call("send", "a", "ahead")
    first, second = ws.resume_effects()
    assert f"{rival.id} of 'rival'" in first.error and "gone ahead on crm:a" in first.error
    assert stored(etcd_cluster, address, "claims/") == {}
    ws.resolve_effect(first.id, "drop")
    assert host.sent == ["ahead"]
    ws.resolve_effect(second.id, "retry")
    assert (host.sent, ws.effects()) == (["ahead", "behind it"], [])


def test_a_host_overtaken_just_after_the_gate_commits_and_sends_nothing(
    host, etcd_cluster, etcd_address, monkeypatch
):
    slow, fast = host(etcd_address), host(etcd_address)
    gate = Calls._pass_gate

    def pass_and_stall(*arguments):
        gate(*arguments)
        end_leases(etcd_cluster, etcd_address)
        fast.begin(scopes=["crm:other"]).rollback()  # Its turn counts, and on any of the scopes.

    monkeypatch.setattr(Calls, "_pass_gate", pass_and_stall)
    with slow.begin(scopes=["crm:other"]) as txn:
        txn.write_text("plan", "mine")
        txn.call("send", "a", "late")
    assert (contents(slow.root), host.sent) == ({"plan": "mine"}, [])
    (held,) = slow.resume_effects()
    assert held.state == "failed" and "gone ahead on crm:other" in held.error


def test_a_service_can_refuse_a_late_call_by_its_epoch(host, etcd_cluster, etcd_address):
    slow, fast, accepted = host(etcd_address), host(etcd_address), []

    def put(text, epoch):
        if text == "late":  # It has passed its last check, and stands still past its lease.
            end_leases(etcd_cluster, etcd_address)
            fast.atomically(lambda txn: txn.call(put, "new"))
        if accepted and epoch < accepted[-1][1]:
            raise PermissionError("fenced")
        accepted.append((text, epoch))

    for ws in (slow, fast):
        ws.tool(effect="buffered", scopes=["crm:a"], harmless=PermissionError)(put)
    with slow.begin() as first:
        first.call(put, "old")
    with slow.begin() as late:
        late.call(put, "late")
    assert [text for text, _ in accepted] == ["old", "new"]
    assert accepted[0][1] == first.epoch < late.epoch < accepted[1][1]
    assert [(e.state, e.error) for e in slow.effects()] == [("failed", "PermissionError: fenced")]


def test_a_release_that_failed_is_made_when_etcd_is_back(host, etcd_cluster, etcd_address, relay):
    ws = host(relay.instead_of(etcd_address))
    txn = ws.begin(scopes=["crm:a"], detached=True, timeout=None)  # Its lease would last a day.
    relay.refuse()
    txn.rollback()
    assert stored(etcd_cluster, etcd_address, "claims/")
    relay.heal()
    until(lambda: not stored(etcd_cluster, etcd_address, "claims/"), 30)
