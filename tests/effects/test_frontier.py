"""Epochs, claims and waiting, on the local frontier and on etcd."""

import json
import os
import threading
import time
from contextlib import ExitStack

import pytest

import shadowfs
from shadowfs.core.store import folders
from shadowfs.effects.frontier import local
from tests.effects.world import background, die, killed, waiters
from tests.proof.processes import Child
from tests.support import cli, contents, until


@pytest.fixture
def ws(open_workspace, root, world):
    return world.equip(open_workspace(root))


def numbered(ws, agent, **args):
    txn = ws.begin(agent, **args)
    assert txn.epoch > 0  # With etcd, this takes it.
    return txn


def test_epochs_grow_across_workspace_objects(ws, open_workspace, root):
    epochs = [each.begin().epoch for each in [ws, open_workspace(root)] * 3]
    assert epochs == sorted(set(epochs))


def test_a_commit_waits_for_an_earlier_epoch_and_calls_leave_in_that_order(ws, world):
    txns = [numbered(ws, name) for name in "abc"]
    for txn in reversed(txns):
        txn.call("send", "x")
    later = [background(txn.commit) for txn in txns[:0:-1]]
    until(lambda: len(waiters(ws)) == 2)
    assert (waiters(ws), world.log) == ({"b": txns[0].id, "c": txns[0].id}, [])
    with ws.begin(scopes=["item:y"], wait=0) as unrelated:  # A wait holds no lock.
        unrelated.write_text("free", "")
    txns[0].commit()
    assert [each.result(20).effects for each in later] == [[], []]
    assert [each["key"][:16] for each in world.entries] == [txn.id for txn in txns]


def test_a_claim_behind_a_later_epoch_conflicts_before_the_tool_runs(ws, world):
    early = numbered(ws, "early")
    granted = ws.begin("granted", scopes=["item:a"])
    with ws.begin("committed") as committed:
        committed.call("book", "b")
    for name, winner in (("a", granted), ("b", committed)):
        with pytest.raises(shadowfs.ConflictError, match="declare that scope") as caught:
            early.call("book", name)
        [found] = caught.value.conflicts
        assert (found.resource, found.writer_txn) == (f"item:{name}", winner.id)
    assert world.log == ["book b"]


def test_a_begin_that_waits_too_long_names_the_holder_and_leaves_no_claim(ws):
    holder = ws.begin("holder", scopes=["x"])
    with pytest.raises(shadowfs.FrontierTimeout, match=f"{holder.id} of 'holder'") as caught:
        ws.begin(scopes=["x", "y"], wait=0.02)
    assert (caught.value.scope, caught.value.holder) == ("x", holder.id)
    assert [each.id for each in ws.transactions() if each.state == "open"] == [holder.id]
    ws.begin(scopes=["y"], wait=0).commit()


def test_a_timeout_leaves_a_commit_open_and_rolls_a_block_back_with_its_work(ws, world):
    holder = ws.begin(scopes=["item:a"])
    with pytest.raises(shadowfs.FrontierTimeout), ws.begin(wait=0) as block:
        block.write_text("plan", "ours")
        block.call("book", "a")
    assert (ws.status(block.id).kept, world.booked) == (True, [])
    txn = ws.begin(wait=0)
    txn.call("send", "a")
    with pytest.raises(shadowfs.FrontierTimeout):
        txn.commit()
    assert (ws.status(txn.id).state, waiters(ws)) == ("open", {})
    holder.rollback()
    txn.commit()
    assert world.sent == ["a"]


def test_waiting_for_an_enclosing_block_raises_at_once(ws, world):
    with ws.begin(scopes=["item:a"]):
        with pytest.raises(shadowfs.FrontierTimeout, match="inside its `with` block"):
            ws.begin(scopes=["item:a"])
        with pytest.raises(shadowfs.FrontierTimeout, match="inside its `with` block"):
            ws.atomically(lambda txn: txn.call("book", "a"))
    assert world.log == ["book a", "cancel a"]


def test_the_timeout_and_the_conflict_window_start_after_the_wait(ws, root):
    holder = ws.begin(scopes=["fs:plan", "x"])
    holder.write_text("plan", "first")
    queued = background(lambda: ws.begin("next", scopes=["fs:plan", "x"], timeout=30))
    until(lambda: waiters(ws))
    holder.commit()
    with queued.result(20) as txn:
        assert ws.status(txn.id).timeout_at == pytest.approx(ws.status(txn.id).created_at + 30)
        assert ws.status(txn.id).created_at >= ws.status(holder.id).closed_at
        txn.edit("plan", "first", "second")
    assert contents(root) == {"plan": "second"}


def test_file_scopes_overlap_by_path_however_they_are_spelled(ws, root):
    (root / "src").mkdir()
    (root / "link").symlink_to("src")
    ws.begin(scopes=["fs:src/"])
    for scope in ["fs:src", "fs:./src/a.py", f"fs:{root}/src/b/c", "fs:link/a.py", "fs:."]:
        with pytest.raises(shadowfs.FrontierTimeout):
            ws.begin(scopes=[scope], wait=0)
    ws.begin(scopes=["fs:src2", "src", "shared:src"], wait=0).commit()


@pytest.mark.parametrize("scope", ["fs:count", "counter"])
def test_threads_and_processes_that_declare_their_scopes_never_conflict(
    ws, open_workspace, root, scope, monkeypatch
):
    monkeypatch.setattr(local, "_COMPACT_BYTES", 300)
    monkeypatch.setattr(local, "_RECENT_EPOCHS", 0)
    (root / "count").write_text("0")

    def add(mine, scopes):
        for _ in range(5):
            with mine.begin(scopes=scopes, wait=20) as txn:
                txn.write_text("count", str(int(txn.read_text("count")) + 1))

    def process():
        mine = open_workspace(root)
        orders = [scope, "other"], ["other", scope]
        for each in [background(lambda scopes=scopes: add(mine, scopes)) for scopes in orders]:
            each.result()

    with ExitStack() as stack:
        for child in [stack.enter_context(Child(process)) for _ in range(3)]:
            child.join()
    assert contents(root) == {"count": "30"}


def test_a_commit_that_is_closed_but_still_tidying_is_no_conflict(ws, root, monkeypatch):
    tidy, tidying = folders.tidy, threading.Event()

    def slowly(*args):
        if not tidying.is_set():
            tidying.set()
            time.sleep(0.2)  # Only widens the window: the test passes at any speed.
        tidy(*args)

    monkeypatch.setattr(folders, "tidy", slowly)
    (first := ws.begin(scopes=["fs:a"])).write_text("a", "1")
    committing = background(first.commit)
    assert tidying.wait(20)
    with ws.begin(scopes=["fs:a"]) as second:
        second.write_text("a", "2")
    committing.result(20)
    assert contents(root) == {"a": "2"}


@pytest.mark.parametrize("scope", ["fs:plan", "x"])
def test_a_holder_that_dies_frees_its_scopes(ws, open_workspace, root, scope):
    def hold():
        open_workspace(root).begin("holder", scopes=[scope]).write_text("plan", "")
        os.read(os.pipe()[0], 1)

    with Child(hold) as child:
        until(lambda: [each for each in ws.transactions() if each.ops_count])
        queued = background(lambda: ws.begin("next", scopes=[scope], wait=20))
        until(lambda: waiters(ws))
        child.kill()
    queued.result(20).commit()
    assert [each.reason for each in ws.transactions()] == ["server_restart", None]


def test_a_holder_that_times_out_frees_its_scopes(ws):
    holder = ws.begin(scopes=["x"], timeout=0.05, detached=True)
    ws.begin(scopes=["x"], wait=20).commit()
    assert ws.status(holder.id).reason == "timeout"


@pytest.mark.parametrize("tool", ["book", "send"])
def test_a_dead_holders_unsettled_call_keeps_its_scope(ws, open_workspace, root, world, tool):
    def run():
        world.on(f"after {tool}", die)
        with world.equip(open_workspace(root), scopes=["shared:{name}"]).begin() as txn:
            txn.call(tool, "a")

    killed(run)
    with pytest.raises(shadowfs.FrontierTimeout, match="shadowfs effects"):
        ws.begin(scopes=["shared:a"], wait=0)
    assert ws.resume_effects() == []
    ws.begin(scopes=["shared:a"], wait=0).commit()


def test_a_failed_delivery_keeps_its_scope_until_it_is_resolved(ws, world):
    world.fail("after send")
    with ws.begin() as txn:
        txn.call("send_plain", "a")
    queued = background(lambda: ws.begin("next", scopes=["item:a"], wait=20))
    assert until(lambda: waiters(ws)) == {"next": txn.id}
    ws.resolve_effect(txn.id)
    queued.result(20).commit()


def test_the_log_stays_small_and_keeps_what_matters(ws, open_workspace, root, monkeypatch):
    monkeypatch.setattr(local, "_COMPACT_BYTES", 300)
    monkeypatch.setattr(local, "_RECENT_EPOCHS", 0)
    ws.tool(effect="read", scopes=["shared:{n}"], name="touch")(lambda n: n)
    other, log = open_workspace(root), root / ".shadowfs/frontier"
    early, holder = ws.begin(), ws.begin(scopes=["shared:held"])
    killed(lambda: (open_workspace(root).begin(scopes=["shared:dead"]), die()))

    def churn():
        for number in range(40):
            other.begin(scopes=[f"shared:{number}"]).commit()

    churn()
    with pytest.raises(shadowfs.ConflictError):
        early.call("touch", 0)
    assert early.call("touch", "untouched") == "untouched"
    with pytest.raises(shadowfs.FrontierTimeout):
        other.begin(scopes=["shared:held"], wait=0)
    early.rollback()
    holder.rollback()
    assert [each for each in ws.transactions() if each.state == "open"] == []  # Reaps the dead.
    churn()
    churn()
    assert log.stat().st_size < 1500
    assert b"shared:dead" not in log.read_bytes()


def test_a_torn_log_and_a_lost_count_keep_the_order(ws, open_workspace, root):
    for _ in range(3):
        holder = ws.begin(scopes=["shared:x"])
        holder.commit()
    holder = ws.begin(scopes=["shared:x"])
    os.truncate(root / ".shadowfs/epochs", 0)
    with open(root / ".shadowfs/frontier", "ab") as log:
        log.write(b"0123 {")
    with pytest.raises(shadowfs.FrontierTimeout, match=holder.id):
        open_workspace(root).begin(scopes=["shared:x"], wait=0)


def test_the_command_line_queues_and_shows_who_waits(ws, open_workspace, root):
    env = {"SHADOWFS_FRONTIER": open_workspace.frontier} if open_workspace.frontier else {}
    holder = ws.begin("holder", scopes=["x"])
    queued = background(lambda: cli(root, "begin", "shell", "--scope", "x", env=env))
    until(lambda: waiters(ws))
    text = cli(root, "status", env=env).stdout.decode()
    assert f"waits for {holder.id}" in text
    assert "claims   x" in text
    holder.commit()
    txn_id = queued.result(20).stdout.decode().strip()
    with pytest.raises(shadowfs.FrontierTimeout, match=txn_id):  # It outlives that process.
        ws.begin(scopes=["x"], wait=0)
    assert json.loads(cli(root, "commit", txn_id, "--json", env=env).stdout)["ok"]
    ws.begin(scopes=["x"], wait=0).commit()
