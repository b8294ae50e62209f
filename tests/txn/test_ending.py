"""The ways to end a transaction, or to take back part of it."""

import errno
import fcntl
import io
import itertools
import os
import sys
from contextlib import suppress

import pytest

import shadowfs
from shadowfs import ShadowError, Transaction
from shadowfs.testing import Faults
from tests.effects.world import World, owed
from tests.support import cli, contents


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "world")


@pytest.fixture
def ws(root, world):
    with shadowfs.Workspace(root, watch=False) as workspace:
        yield world.equip(workspace)


@pytest.mark.parametrize("with_participants", [False, True])
def test_a_commit_reaches_the_rename_within_16_frames(ws, world, monkeypatch, with_participants):
    txn, depths, real = ws.begin(), [], os.replace
    txn.write_text("a", "old")
    txn.commit()
    (txn := ws.begin()).write_text("a", "new")
    if with_participants:
        txn.send("reader", "hello")
        txn.call("send", "mail")

    def replace(*arguments, **keywords):
        frame, depth = sys._getframe(1), 1
        while frame and frame.f_code is not Transaction.commit.__code__:
            frame, depth = frame.f_back, depth + 1
        depths.extend([depth] if frame else [])
        real(*arguments, **keywords)

    monkeypatch.setattr(os, "replace", replace)
    txn.commit()
    assert depths and max(depths) <= 16, depths
    assert world.sent == ["mail"] * with_participants


@pytest.mark.parametrize(
    ("reason", "keep", "kept"),
    [
        ("explicit", None, False),
        ("error", None, False),
        ("timeout", None, True),
        ("explicit", True, True),
        ("timeout", False, False),
    ],
)
def test_keep_decides_whether_a_rollback_keeps_the_work(ws, root, reason, keep, kept):
    (txn := ws.begin()).write_text("a", "1")
    txn.rollback(reason, keep=keep)
    status = ws.status(txn.id)
    assert (status.state, status.reason, status.kept) == ("rolled_back", reason, kept)
    assert contents(root) == {}
    if kept:
        ws.reopen(txn.id).commit()
        assert contents(root) == {"a": "1"}


@pytest.mark.parametrize("end", ["rollback", "close"])
def test_an_ending_that_keeps_work_still_compensates(ws, world, end):
    (txn := ws.begin()).write_text("a", "1")
    txn.call("book", "room")
    txn.call("send", "mail")
    txn.rollback(keep=True) if end == "rollback" else ws.close()
    assert world.log == ["book room", "cancel room"]


def test_discard_takes_several_names_and_drops_all_or_none(ws, root, world):
    with ws.begin() as txn:
        for name in "abc":
            txn.write_text(name, name)
        txn.call("book", "room")
        before = txn.changes()
        (call,) = (each.resource for each in before if each.kind == "called")
        with pytest.raises(ShadowError, match="nothing is staged at typo"):
            txn.discard("a", call, "typo")
        assert (txn.changes(), world.booked) == (before, ["room"])
        txn.discard("a", call, "b")
    assert contents(root) == {"c": "c"}
    assert world.log == ["book room", "cancel room"]


def test_a_refused_discard_leaves_what_a_program_wrote_to_a_real_path(ws, root):
    with ws.begin() as txn:
        txn.path("a").write_text("the only copy")
        with pytest.raises(ShadowError, match="nothing is staged at typo"):
            txn.discard("a", "typo")
    assert contents(root) == {"a": "the only copy"}


def test_review_leaves_owed_the_compensation_of_a_call_that_it_drops(ws, root, world):
    (txn := ws.begin()).write_text("a", "1")
    txn.call("book", "room")
    txn.call("send", "mail")
    calls = [each.resource for each in txn.changes() if each.kind == "called"]
    txn.propose()
    ws.close()
    cli(root, "review", txn.id, *(f"--drop={call}" for call in calls), "--accept")
    with shadowfs.Workspace(root, watch=False) as later:
        assert owed(later) == [("compensate", "book", "pending")]
        assert world.equip(later).resume_effects() == []
    assert world.log == ["book room", "cancel room"]
    assert contents(root) == {"a": "1"}


def test_a_savepoints_restore_passes_the_fault_injector(ws, root):
    faults = Faults()
    with ws.begin() as txn:
        (real := txn.path("a")).write_text("before")
        inode, savepoint = real.stat().st_ino, txn.savepoint()
        savepoint.__enter__()
        real.write_text("inside the block")
        written = []

        def refuse_writes_to_it(name, call, arguments):
            descriptors = (each for each in arguments[:2] if type(each) is int)
            if name in ("write", "clone") and inode in (os.fstat(fd).st_ino for fd in descriptors):
                written.append(name)
                raise OSError(errno.ENOSPC, "full")
            return call(*arguments)

        with faults.intercept(refuse_writes_to_it):
            savepoint.__exit__(KeyError, KeyError(), None)
        assert written, faults.calls
    assert contents(root) == {"a": "before"}


def test_an_interrupt_at_any_call_of_a_reopen_keeps_the_work(ws):
    def interrupt():
        raise KeyboardInterrupt

    for at in itertools.count():
        (txn := ws.begin()).write_text("a", str(at))
        txn.rollback(keep=True)
        with suppress(KeyboardInterrupt), (faults := Faults()).before(at, interrupt):
            ws.reopen(txn.id).rollback(keep=True)
        for status in ws.transactions():
            if status.state == "open":
                ws.transaction(status.id).rollback(keep=True)
        kept = [ws.reopen(status.id) for status in ws.transactions() if status.kept]
        assert {each.read_text("a") for each in kept} == {str(at)}
        for each in kept:
            each.rollback()
        if not faults.fired:
            break


def test_a_block_whose_commit_of_a_proposal_fails_leaves_the_proposal(ws, root):
    (txn := ws.begin(wait=0)).write_text("a", "proposed")
    txn.propose()
    with open(root / ".shadowfs/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(shadowfs.CommitError), ws.transaction(txn.id):
            pass
    assert ws.status(txn.id).state == "proposed"


def test_a_failed_check_leaves_a_proposal_as_it_was_proposed(ws, root):
    (root / "a").write_text("1\n2\n3\n")
    (txn := ws.begin()).edit("a", "1", "ours")
    txn.propose()
    (root / "a").write_text("1\n2\ntheirs\n")
    done = cli(root, "commit", "--merge", "--check", "false", txn.id, check=False)
    assert b"is still proposed" in done.stderr
    assert ws.transaction(txn.id).read_text("a") == "ours\n2\n3\n"


def test_a_stream_does_not_cut_off_a_handle_on_the_same_file(ws, root):
    with ws.begin() as txn, txn.open("a", "a") as handle:
        txn.write_stream("a", io.BytesIO(b"streamed\n"))
        handle.write("appended\n")
    assert contents(root) == {"a": "streamed\nappended\n"}


def test_a_callable_object_that_yields_is_no_tool(ws):
    class Lazy:
        def __call__(self):
            yield

    with pytest.raises(ShadowError, match="generator"):
        ws.tool(effect="read", name="lazy")(Lazy())
