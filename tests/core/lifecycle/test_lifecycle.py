"""Timeouts, dead processes, detached transactions, and status."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from shadowfs import ShadowError, TransactionClosed, Workspace
from shadowfs.core.store import clock
from shadowfs.core.store.layout import Layout
from tests.support import contents, in_child, until

HOLDER = """
import os, sys, shadowfs
txn = shadowfs.Workspace(sys.argv[1]).begin("holder")
txn.write_text("f", "precious work")
if sys.argv[2:] and os.fork() == 0:
    print(txn.id, flush=True)
    sys.stdin.read()
    os._exit(0)
if not sys.argv[2:]:
    print(txn.id, flush=True)
if sys.stdin.readline():
    txn.commit()
"""


def holder(root, *options):
    argv = [sys.executable, "-c", HOLDER, root, *options]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def outcome(ws, txn_id):
    status = ws.status(txn_id)
    return status.state, status.reason


def is_kept(root, txn_id):
    """Looks at the disk alone, since any call into shadowfs could do the rollback itself."""
    files = (root / ".shadowfs/kept" / txn_id).rglob("*")
    return any(path.is_file() and path.read_bytes() == b"precious work" for path in files)


def test_the_timeout_is_sixty_seconds_unless_extended_or_none(fake_ws):
    txn = fake_ws.begin("a")
    txn.write_text("f", "")
    txn.memory["k"] = txn.read_text("f")
    status = fake_ws.status(txn.id)
    assert (status.id, status.agent, status.state, status.ops_count) == (txn.id, "a", "open", 2)
    assert status.timeout_at - status.created_at == pytest.approx(60)
    assert 0 < status.expires_in_seconds <= 60
    txn.extend(100)
    assert fake_ws.status(txn.id).timeout_at - status.timeout_at == pytest.approx(100)
    assert fake_ws.status(fake_ws.begin(timeout=None).id).expires_in_seconds is None


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "60", True])
def test_a_bad_timeout_begins_nothing(fake_ws, timeout):
    with pytest.raises(ShadowError, match="timeout"):
        fake_ws.begin(timeout=timeout)
    assert fake_ws.transactions() == []


def test_the_timeout_fires_with_nobody_calling_in_and_keeps_the_work(ws, root):
    extended = ws.begin(timeout=0.5)
    extended.extend(60)
    txn = ws.begin(timeout=0.5)
    txn.write_text("f", "precious work")
    assert until(lambda: is_kept(root, txn.id))
    assert outcome(ws, txn.id) == ("rolled_back", "timeout")
    assert outcome(ws, extended.id) == ("open", None)
    for call in (txn.commit, txn.listdir, lambda: txn.extend(60), lambda: txn.send("b", 1)):
        with pytest.raises(TransactionClosed) as caught:
            call()
        assert caught.value.reason == "timeout"
    assert contents(root) == {}


def test_a_block_that_outlasts_its_timeout_raises(ws):
    with pytest.raises(TransactionClosed, match="timed out"), ws.begin(timeout=0.01):
        time.sleep(0.03)


def test_a_block_ends_by_how_it_is_left(fake_ws):
    with fake_ws.begin() as done:
        done.write_text("done", "")
    with fake_ws.begin() as dropped:
        dropped.write_text("dropped", "")
        dropped.rollback()
    with pytest.raises(KeyboardInterrupt), fake_ws.begin() as failed:
        failed.write_text("failed", "")
        raise KeyboardInterrupt
    assert [(status.id, status.state, status.reason) for status in fake_ws.transactions()] == [
        (done.id, "committed", None),
        (dropped.id, "rolled_back", "explicit"),
        (failed.id, "rolled_back", "error"),
    ]
    assert contents("/project") == {"done": ""}
    for call in (done.commit, done.rollback, dropped.commit):
        with pytest.raises(TransactionClosed):
            call()


def test_a_killed_process_loses_its_transaction_but_not_its_work(root):
    with holder(root) as process:
        txn_id = process.stdout.readline().strip()
        process.send_signal(signal.SIGKILL)
    with Workspace(root) as ws:
        assert is_kept(root, txn_id)
        assert outcome(ws, txn_id) == ("rolled_back", "server_restart")
        assert (contents(root), ws.check()) == ({}, [])


def test_a_live_process_is_left_alone_even_while_stopped(root):
    with holder(root) as process:
        txn_id = process.stdout.readline().strip()
        process.send_signal(signal.SIGSTOP)
        try:
            with Workspace(root) as ws:
                assert outcome(ws, txn_id) == ("open", None)
        finally:
            process.send_signal(signal.SIGCONT)
        process.communicate("commit\n")
    assert contents(root) == {"f": "precious work"}


def test_a_forked_child_does_not_keep_its_dead_parents_transaction_open(ws, root):
    with holder(root, "fork") as process:
        txn_id = process.stdout.readline().strip()
        assert outcome(ws, txn_id) == ("open", None)
        process.kill()
        process.wait()
        assert outcome(ws, txn_id) == ("rolled_back", "server_restart")


def test_a_forked_child_owns_only_what_it_begins(ws, root):
    txn = ws.begin()
    txn.write_text("parent", "")

    def child():
        ws.atomically(lambda own: own.write_text("child", ""))
        ws.close()

    in_child(child)
    orphan = in_child(lambda: ws.begin().id)
    assert outcome(ws, orphan) == ("rolled_back", "server_restart")
    txn.commit()
    assert contents(root) == {"parent": "", "child": ""}


def test_the_timeout_fires_in_a_forked_child(ws, root):
    ws.begin()

    def child():
        txn = ws.begin(timeout=0.3)
        txn.write_text("f", "precious work")
        return until(lambda: is_kept(root, txn.id))

    assert in_child(child)


def test_close_rolls_back_only_its_own_attached_transactions(ws, root):
    others = ws.begin()
    with Workspace(root) as closing:
        own, detached = closing.begin(), closing.begin(detached=True)
        closing.transaction(others.id).write_text("f", "")
    states = [ws.status(txn.id).state for txn in (own, detached, others)]
    assert states == ["rolled_back", "open", "open"]
    with pytest.raises(ShadowError, match="closed"):
        closing.begin()


def test_a_detached_transaction_passes_from_process_to_process(root):
    txn_id = in_child(lambda: Workspace(root).begin("a", detached=True).id)
    in_child(lambda: Workspace(root).transaction(txn_id).write_text("f", "1"))
    with Workspace(root) as ws:
        txn = ws.transaction(txn_id)
        in_child(lambda: Workspace(root).transaction(txn_id).edit("f", "1", "2"))
        assert (txn.agent, txn.read_text("f")) == ("a", "2")
        in_child(lambda: Workspace(root).transaction(txn_id).commit().id)
        with pytest.raises(TransactionClosed, match="committed"):
            txn.write_text("f", "3")
    assert contents(root) == {"f": "2"}


def test_a_detached_transaction_times_out_with_no_process_running(root):
    txn_id = in_child(lambda: Workspace(root).begin(detached=True, timeout=0.1).id)
    time.sleep(0.1)
    with Workspace(root) as ws:
        assert outcome(ws, txn_id) == ("rolled_back", "timeout")


@pytest.mark.parametrize("damage", [None, "", "{", "[]", '{"position": 0, "transactions": 1}'])
def test_status_survives_a_restart_whatever_became_of_the_checkpoint(root, damage):
    checkpoint = root / ".shadowfs/transactions.json"
    with Workspace(root) as ws:
        with ws.begin("a") as txn:
            txn.write_text("f", "")
        ws.begin("b").rollback()
        waiting = ws.begin("c", detached=True, timeout=None)
        before = ws.transactions()
    rows = json.loads(checkpoint.read_text())["transactions"]
    assert {key: row["state"] for key, row in rows.items()} == {s.id: s.state for s in before}
    checkpoint.unlink() if damage is None else checkpoint.write_text(damage)
    with Workspace(root) as ws:
        assert ws.transactions() == [ws.status(status.id) for status in before] == before
        ws.transaction(waiting.id).commit()
    rows = json.loads(checkpoint.read_text())["transactions"]
    assert [rows[s.id]["state"] for s in before] == ["committed", "rolled_back", "committed"]


def test_the_checkpoint_records_a_dead_processs_rollback(root):
    txn_id = in_child(lambda: Workspace(root).begin().id)
    Workspace(root).close()
    rows = json.loads((root / ".shadowfs/transactions.json").read_text())["transactions"]
    assert rows[txn_id]["reason"] == "server_restart"


def test_an_id_may_be_a_prefix_only_if_that_is_unique(fake_ws):
    ids = [fake_ws.begin().id for _ in range(17)]
    firsts = [txn_id[0] for txn_id in ids]
    assert fake_ws.transaction(ids[0][:10]).id == ids[0]
    with pytest.raises(ShadowError, match="several"):
        fake_ws.status(max(firsts, key=firsts.count))
    for unknown in ("", "../open", "0" * 16):
        for call in (fake_ws.status, fake_ws.transaction):
            with pytest.raises(ShadowError, match="no transaction"):
                call(unknown)


def test_ended_transactions_hold_no_descriptor(ws):
    ws.begin().commit()
    before = len(os.listdir("/dev/fd"))
    for _ in range(10):
        ws.begin().commit()
        ws.begin().rollback()
    assert len(os.listdir("/dev/fd")) < before + 10


def test_the_clock_stamp_ticks_on_pyfakefs(fake_ws):
    """If it does not, every begin() waits out the longest tick of any file system."""
    layout = Layout("/project")
    assert clock.stamp(layout) < clock.stamp(layout)
