"""The three kinds of call, and everything that ends a transaction."""

import shutil
import threading
import time

import pytest

import shadowfs
from shadowfs.testing import Faults
from shadowfs.txn.ending import Ending
from tests.effects.world import World, background, owed
from tests.support import contents, unprivileged, until

UNDONE = ["book a", "book b", "cancel b", "cancel a"]


def work(txn):
    txn.write_text("plan", "ours")
    txn.call("book", "a")
    txn.call("send", "mail")
    txn.call("book_plain", name="b")


def test_a_read_runs_at_once_and_leaves_no_record(ws, root):
    @ws.tool(effect="read")
    def look(n):
        return {n}

    with ws.begin() as txn:
        assert txn.call(look, 1) == txn.call("look", n=1) == {1}
        assert txn.changes() == []
    assert list((root / ".shadowfs/effects").iterdir()) == []


def test_buffered_calls_leave_in_order_after_the_files_are_there(ws, world, root):
    seen = []
    world.on("before send", lambda: seen.append(contents(root)))
    txn = ws.begin()
    assert txn.call("send", "one") is None
    assert txn.call("book", "a") == {"ref": "a"}
    txn.call("send_plain", "two")
    txn.write_text("plan", "ours")
    assert (world.log, ws.effects()) == (["book a"], [])
    receipt = txn.commit()
    assert world.log == ["book a", "send one", "send two"]
    assert seen == [{"plan": "ours"}] * 2
    assert [change.resource for change in receipt.changes] == ["fs:plan"]
    assert (receipt.effects, receipt.warnings, ws.resume_effects(), ws.check()) == ([], [], [], [])


def by_exception(ws, txn):
    with pytest.raises(KeyError), txn:
        raise KeyError


def by_interrupt(ws, txn):
    with pytest.raises(KeyboardInterrupt), txn:
        raise KeyboardInterrupt


def by_conflict(ws, txn):
    (ws.root / "plan").write_text("theirs")
    with pytest.raises(shadowfs.ConflictError):
        txn.commit()


def by_failed_commit(ws, txn):
    with Faults().fail(0, call="link"), pytest.raises(shadowfs.CommitError):
        txn.commit()


def by_removal(ws, txn):
    shutil.rmtree(ws.root / ".shadowfs")
    with pytest.raises(shadowfs.TransactionClosed):
        txn.commit()


ENDINGS = {
    "rollback": lambda ws, txn: txn.rollback(),
    "another handle": lambda ws, txn: ws.transaction(txn.id).rollback(),
    "close": lambda ws, txn: ws.close(),
    "exception": by_exception,
    "interrupt": by_interrupt,
    "conflict": by_conflict,
    "failed commit": by_failed_commit,
    "git clean": by_removal,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_rollback_compensates_in_reverse_and_never_reports_a_commit(ws, world, ending):
    work(txn := ws.begin())
    ENDINGS[ending](ws, txn)
    assert world.log == UNDONE
    assert [each["result"] for each in world.entries[2:]] == [{"ref": "b"}, {"ref": "a"}]
    for late in (txn.commit, lambda: txn.call("book", "c"), lambda: txn.call("send", "c")):
        with pytest.raises(shadowfs.TransactionClosed):
            late()
    assert world.log == UNDONE


def test_a_timeout_compensates_with_nobody_asking(ws, world):
    with pytest.raises(shadowfs.TransactionClosed) as caught, ws.begin() as txn:
        work(txn)
        shadow = txn._session.shadow
        txn._session.run_locked(lambda: shadow.update(shadow.state._replace(deadline=time.time())))
        ws.begin(timeout=0.001)  # It wakes the background thread sooner.
        until(lambda: world.log == UNDONE)
    assert (caught.value.reason, world.log, owed(ws)) == ("timeout", UNDONE, [])


def test_a_call_that_outlasts_its_transaction_keeps_its_scope_and_is_undone_first(ws, world):
    txn = ws.begin()
    txn.call("book", "a")
    arrived, go = world.pause("before book b")
    running = background(lambda: txn.call("book", "b"))
    assert arrived.wait(20)
    txn.rollback()
    assert owed(ws) == [("compensate", "book", "running"), ("compensate", "book", "pending")]
    assert len(ws.resume_effects()) == 2
    with pytest.raises(shadowfs.FrontierTimeout):
        ws.begin(scopes=["item:b"], wait=0)
    go.set()
    assert isinstance(running.exception(20), shadowfs.TransactionClosed)
    assert (world.log, owed(ws)) == (UNDONE, [])


def test_a_rollback_just_before_a_call_starts_does_not_free_its_scope(root, world):
    with world.equip(shadowfs.Workspace(root, watch=False)) as ws:
        ws.begin(scopes=["warm"]).rollback()
        txn, refused = ws.begin(), []

        def meanwhile():
            txn.rollback()
            with pytest.raises(shadowfs.FrontierTimeout) as caught:
                ws.begin(scopes=["item:a"], wait=0)
            refused.append(caught.value.holder)

        faults = Faults().before(0, lambda: background(meanwhile).result(20), call="fsync")
        with faults, pytest.raises(shadowfs.TransactionClosed):
            txn.call("book", "a")
        assert (refused, world.booked, owed(ws)) == ([txn.id], [], [])


def test_a_commit_waits_for_a_running_call(ws, world):
    txn = ws.begin()
    arrived, go = world.pause("before book")
    running = background(lambda: txn.call("book", "a"))
    assert arrived.wait(20)
    committing = background(txn.commit)
    with pytest.raises(TimeoutError):
        committing.result(0.05)
    go.set()
    assert (running.result(20), committing.result(20).effects) == ({"ref": "a"}, [])
    assert world.log == ["book a"]


def test_a_block_that_ends_beside_a_stuck_call_is_rolled_back(ws, world):
    arrived, go = world.pause("before book")
    with pytest.raises(shadowfs.FrontierTimeout, match="still running"), ws.begin(wait=0) as txn:
        running = background(lambda: txn.call("book", "a"))
        assert arrived.wait(20)
    go.set()
    assert isinstance(running.exception(20), shadowfs.TransactionClosed)
    assert world.log == ["book a", "cancel a"]


def test_deliveries_run_in_the_thread_that_commits(ws, world, monkeypatch):
    threads = []
    world.on("before send", lambda: threads.append(threading.current_thread()))
    finish = Ending.finish

    def late(ending, receipt=None):
        if threading.current_thread() is threading.main_thread():
            ws._engine.background._round(False)
            time.sleep(0.05)
        return finish(ending, receipt)

    monkeypatch.setattr(Ending, "finish", late)
    with ws.begin() as txn:
        txn.call("send", "mail")
    assert threads == [threading.current_thread()]


@pytest.mark.parametrize("tool", ["book", "book_plain"])
@pytest.mark.parametrize("error", [ConnectionResetError, KeyboardInterrupt])
def test_a_failed_call_is_compensated_at_once_with_none(ws, world, tool, error):
    world.fail("after book", 1, error)
    with ws.begin() as txn:
        with pytest.raises(error):
            txn.call(tool, "a")
        assert world.entries[1]["result"] is None
        txn.call(tool, "a")
    assert (world.log, world.booked) == (["book a", "cancel a", "book a"], ["a"])


def test_a_call_that_cannot_be_staged_is_compensated_at_once(ws, world):
    txn = ws.begin()
    world.on("after book", txn.propose)
    with pytest.raises(shadowfs.TransactionClosed, match="proposed"):
        txn.call("book", "a")
    assert (world.log, owed(ws)) == (["book a", "cancel a"], [])


def test_a_result_that_is_not_json_is_compensated_and_refused(ws):
    undone = []

    @ws.tool(effect="compensated", compensate=lambda result: undone.append(result))
    def odd():
        return {1}

    with ws.begin() as txn, pytest.raises(ValueError, match="odd was compensated"):
        txn.call(odd)
    assert (undone, owed(ws)) == ([{1}], [])


def test_neither_the_caller_nor_the_tool_can_change_stored_arguments(ws):
    seen = []

    def use(items):
        seen.append(list(items))
        items.clear()

    @ws.tool(
        effect="compensated", compensate=lambda result, items: use(items), retries=1, backoff=0
    )
    def eat(items, idempotency_key):
        use(items)
        assert len(seen) > 1

    ws.tool(effect="buffered")(use)
    with ws.begin() as txn:
        with pytest.raises(KeyError), txn.savepoint():
            txn.call(eat, items := [1])
            raise KeyError
        txn.call(use, items)
        items.append(2)
    assert seen == [[1]] * 4


def test_a_compensation_gets_defaults_the_key_and_the_epoch(ws):
    seen = []

    def undo(result, seat, **rest):
        seen.append((result, seat, rest))

    @ws.tool(effect="compensated", compensate=undo, scopes=["{flight}/{seat}"])
    def hold(flight, idempotency_key, epoch, seat="1A"):
        return [idempotency_key, epoch]

    txn = ws.begin()
    key, epoch = txn.call(hold, "LH1")
    assert (epoch, ws.status(txn.id).scopes) == (txn.epoch, ("LH1/1A",))
    txn.rollback()
    assert seen == [([key, epoch], "1A", {"flight": "LH1", "epoch": epoch, "idempotency_key": key})]


def test_a_savepoint_takes_back_only_its_own_calls(ws, world):
    with ws.begin() as txn, txn.savepoint():
        txn.call("book", "kept")
        txn.call("send", "kept")
        with pytest.raises(KeyError), txn.savepoint():
            work(txn)
            raise KeyError
        assert world.log == ["book kept", *UNDONE]
    assert (world.log, owed(ws)) == (["book kept", *UNDONE, "send kept"], [])


def test_a_savepoint_does_not_bring_back_a_call_that_was_compensated(ws, world):
    txn = ws.begin()
    txn.call("book", "a")
    with pytest.raises(KeyError), txn.savepoint():
        txn.discard(txn.changes()[0].resource)
        raise KeyError
    assert (txn.changes(), world.booked) == ([], [])


def test_diff_lists_calls_and_discard_takes_one_back(ws, world):
    with ws.begin() as txn:
        work(txn)
        assert 'has called "book" with {"name": "a"}' in txn.diff()
        assert 'will call "send" with {"name": "mail"}' in txn.diff()
        for change in txn.changes()[1:3]:
            txn.discard(change.resource)
    assert world.log == ["book a", "book b", "cancel a"]


@pytest.mark.parametrize("verdict", ["commit", "rollback"])
def test_a_proposal_holds_its_calls_for_the_verdict(ws, world, root, verdict):
    work(txn := ws.begin())
    txn.propose()
    with pytest.raises(shadowfs.TransactionClosed):
        txn.call("book", "late")
    ws.close()
    with world.equip(shadowfs.Workspace(root, watch=False)) as reviewer:
        assert (reviewer.resume_effects(), world.log) == ([], UNDONE[:2])
        getattr(reviewer.transaction(txn.id), verdict)()
    assert world.log == ([*UNDONE[:2], "send mail"] if verdict == "commit" else UNDONE)


def test_reopening_work_with_calls_needs_them_dropped(ws, world, root):
    work(txn := ws.begin())
    txn.send("other", "it is booked")
    txn.rollback("timeout")
    with pytest.raises(shadowfs.ShadowError, match="called book, book_plain, send"):
        ws.reopen(txn.id)
    ws.reopen(txn.id, drop_calls=True).commit()
    assert (contents(root), ws.inbox("other"), world.log) == ({"plan": "ours"}, [], UNDONE)


def test_undo_restores_files_and_makes_no_call(ws, world, root):
    with ws.begin() as txn:
        work(txn)
    assert "effects" not in ws.diff(txn.id)
    ws.undo(txn.id)
    assert (contents(root), ws.resume_effects()) == ({}, [])
    assert world.log == ["book a", "book b", "send mail"]


def test_a_merged_commit_delivers_once(ws, world, root):
    (root / "text").write_text("1\n2\n3\n4\n5\n")
    with ws.begin(on_conflict="merge") as txn:
        txn.edit("text", "1", "one")
        work(txn)
        (root / "text").write_text("1\n2\n3\n4\nfive\n")
    assert contents(root)["text"] == "one\n2\n3\n4\nfive\n"
    assert world.log == ["book a", "book b", "send mail"]


def both_endings(ws, world):
    world.equip(ws)
    work(txn := ws.begin(scopes=["fs:plan"]))
    txn.rollback()
    world.fail("before send", 1)
    with ws.begin(scopes=["fs:plan"]) as second:
        work(second)
    assert owed(ws) == [("deliver", "send", "failed")]
    assert (ws.resume_effects(), ws.check(), second.epoch > txn.epoch) == ([], [], True)
    assert world.log == [*UNDONE, "book a", "book b", "send mail"]


def test_it_all_works_on_pyfakefs(fake_ws):
    both_endings(fake_ws, World("/world"))


def test_it_all_works_for_an_ordinary_user_whose_records_are_private(public_root):
    def run():
        with shadowfs.Workspace(public_root, watch=False) as ws:
            both_endings(ws, World(public_root / "world"))
            (txn := ws.begin()).call("book", "a")
            return (public_root / ".shadowfs/effects" / txn.id).stat().st_mode & 0o777

    assert unprivileged(public_root, run) == 0o600
