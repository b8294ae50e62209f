"""A real process dies just before each system call that changes something."""

import errno
import itertools
import os
import shutil
import traceback
from contextlib import nullcontext
from functools import partial

import pytest

import shadowfs
from shadowfs.core.promotion import replay
from shadowfs.core.store import journal
from shadowfs.interface.workspaces import repair_damage
from shadowfs.testing import Faults
from tests.proof.scenarios import MIXED, SCENARIOS, assert_whole, clone, recovered
from tests.support import TORTURE, contents, populate

pytestmark = pytest.mark.in_memory
every_scenario = pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda each: each.name)
some_scenarios = pytest.mark.parametrize(
    "scenario", SCENARIOS if TORTURE else [MIXED], ids=lambda each: each.name
)
CRASHED = 77


def crashes(at, work, call=None):
    """Run `work` in a child that dies at a call, or by itself. False if it got to the end."""
    if (pid := os.fork()) == 0:
        try:
            die = partial(os._exit, CRASHED)
            with nullcontext() if at is None else Faults().before(at, die, call=call):
                work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, CRASHED)
    return status == CRASHED


def session(scenario, root):
    with shadowfs.Workspace(root) as ws:
        scenario.run(ws)


def dying_at(at):
    """For `Faults.intercept`: die before one of the calls that it is given."""
    calls = itertools.count()
    return lambda name, real, arguments: (
        os._exit(CRASHED) if next(calls) == at else real(*arguments)
    )


def fail_late(scenario, root, afterwards):
    """Fail the flush that follows promotion, and have `afterwards` make each later call."""
    failed = False

    def around(name, real, arguments):
        nonlocal failed
        if failed:
            return afterwards(name, real, arguments)
        if name == "fsync" and ".shadowfs" not in os.readlink(f"/proc/self/fd/{arguments[0]}"):
            failed = True
            raise OSError(errno.EIO, "injected")
        return real(*arguments)

    with (
        shadowfs.Workspace(root) as ws,
        Faults().intercept(around),
        pytest.raises(shadowfs.CommitError),
    ):
        scenario.run(ws)


def moments(scenario, tmp_path):
    """The calls to die at. Dying before a flush leaves the same files as dying after it."""
    with (faults := Faults()).count():
        session(scenario, clone(tmp_path / "template", tmp_path / "work"))
    flushes = {at for at, name in enumerate(faults.calls) if name == "fsync"}
    return (at for at in itertools.count() if TORTURE or at not in flushes)


def crash_everywhere(scenario, tmp_path, crashes=crashes):
    old, new = scenario.build(tmp_path / "template")
    outcomes = []
    for at in moments(scenario, tmp_path):
        root = clone(tmp_path / "template", tmp_path / "work")
        crashed = crashes(at, lambda root=root: session(scenario, root))
        assert_whole(root, old, new)
        found = recovered(root)
        assert found in (old, new), f"a crash at call {at} left a partial state"
        outcomes.append(found == new)
        if not crashed:
            break
    assert outcomes == sorted(outcomes), "there must be one commit point"
    assert not outcomes[0] and outcomes[-1]


@every_scenario
def test_a_crash_at_any_call_leaves_all_or_nothing(scenario, tmp_path):
    crash_everywhere(scenario, tmp_path)


@some_scenarios
def test_a_crash_at_any_call_of_recovery_still_ends_in_all(scenario, tmp_path):
    old, new = scenario.build(tmp_path / "template")
    interrupted = 0
    for first in itertools.count():
        root = clone(tmp_path / "template", tmp_path / "crashed")
        if not crashes(first, lambda root=root: session(scenario, root)):
            break
        if recovered(clone(root, tmp_path / "probe")) != new:
            continue
        interrupted += 1
        if interrupted not in (1, 6) and not TORTURE:
            continue
        for second in itertools.count():
            work = clone(tmp_path / "template", tmp_path / "work")
            crashes(first, lambda work=work: session(scenario, work))
            crashed = crashes(second, lambda work=work: shadowfs.Workspace(work).close())
            assert_whole(work, old, new)
            assert recovered(work) == new, f"crashes at calls {first} and {second}"
            if not crashed:
                break
        if interrupted >= 6 and not TORTURE:
            break
    assert interrupted >= 6


@some_scenarios
def test_a_crash_while_a_failed_commit_is_taken_back_leaves_all_or_nothing(scenario, tmp_path):
    old, new = scenario.build(tmp_path / "template")

    if not os.path.isdir("/proc/self/fd"):
        pytest.skip("needs /proc")
    for at in itertools.count():
        root = clone(tmp_path / "template", tmp_path / "work")
        crashed = crashes(None, lambda root=root, at=at: fail_late(scenario, root, dying_at(at)))
        assert_whole(root, old, new)
        assert recovered(root) == (new if at == 0 else old), f"a crash {at} calls after the error"
        if not crashed:
            break
    assert at > 10


def test_a_crash_at_any_call_of_the_first_open_leaves_a_usable_workspace(tmp_path):
    for at in itertools.count():
        shutil.rmtree(root := tmp_path / "work", ignore_errors=True)
        populate(root, {"a": "mine"})
        crashed = crashes(at, lambda root=root: shadowfs.Workspace(root).close())
        recovered(root)
        assert contents(root) == {"a": "mine"}
        assert (root / ".shadowfs/.gitignore").read_text() == "*\n"
        if not crashed:
            break
    assert at > 10


@pytest.mark.parametrize("reason", ["explicit", "timeout"])
def test_a_crash_at_any_call_of_a_rollback_applies_nothing(reason, tmp_path):
    old, _ = MIXED.build(tmp_path / "template")

    def roll_back(root, at):
        with shadowfs.Workspace(root) as ws:
            MIXED.stage(txn := ws.begin("me"))
            with Faults().before(at, lambda: os._exit(CRASHED)):
                txn.rollback(reason)

    for at in itertools.count():
        root = clone(tmp_path / "template", tmp_path / "work")
        crashed = crashes(None, lambda root=root, at=at: roll_back(root, at))
        assert recovered(root) == old
        with shadowfs.Workspace(root) as ws:
            status = [each for each in ws.transactions() if each.agent == "me"][-1]
        assert status.state == "rolled_back"
        assert status.kept or reason == "explicit"
        if not crashed:
            break
    assert at > 4


def test_a_crash_at_any_call_while_the_journal_rotates_loses_no_history(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 0)
    crash_everywhere(MIXED, tmp_path)


def test_the_simulated_crash_matches_the_real_one(tmp_path):
    MIXED.build(tmp_path / "template")
    for at in range(6):
        real = clone(tmp_path / "template", tmp_path / "real")
        crashes(at, lambda real=real: session(MIXED, real), call="link")
        simulated = clone(tmp_path / "template", tmp_path / "simulated")
        with (faults := Faults()).crash(at, call="link"):
            session(MIXED, simulated)
        assert faults.fired
        assert contents(simulated) == contents(real)
        assert recovered(simulated) == recovered(real)


def test_the_harness_fails_without_recovery(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "forwards", lambda *arguments: [])
    with pytest.raises(AssertionError, match="partial state"):
        crash_everywhere(MIXED, tmp_path)


def test_a_crash_in_a_commit_without_steps_does_not_pass_for_damage(root):
    def work():
        with shadowfs.Workspace(root) as ws:
            ws.begin().commit()

    work()
    for at in itertools.count():
        if not crashes(at, work):
            break
        with shadowfs.Workspace(root) as ws:
            assert (ws.check(), repair_damage(root)) == ([], []), f"at call {at}"
    assert at and os.listdir(root / ".shadowfs/history") == []
