"""Each system call fails in turn, and an interrupt arrives at each line of a commit."""

import errno
import itertools
import os
import sys

import pytest

import shadowfs
from shadowfs.core.promotion import replay
from shadowfs.testing import Faults
from tests.proof.scenarios import MIXED, SCENARIOS, clone, recovered, state
from tests.support import TORTURE, contents, populate

pytestmark = pytest.mark.in_memory
CODES = [errno.ENOSPC, errno.EIO, errno.EACCES]
CASES = [
    pytest.param(scenario, code, id=f"{scenario.name}-{errno.errorcode[code]}")
    for number, scenario in enumerate(SCENARIOS[: None if TORTURE else 3])
    for code in CODES
    if TORTURE or code == CODES[number % 3]
]


def fail_everywhere(scenario, tmp_path, inject):
    old, new = scenario.build(tmp_path / "template")
    failed_commits = 0
    for at in itertools.count():
        root, faults = clone(tmp_path / "template", tmp_path / "work"), Faults()
        with shadowfs.Workspace(root) as ws:
            try:
                with inject(faults, at):
                    scenario.run(ws)
                expected = new
            except (OSError, shadowfs.CommitError) as error:
                expected = old
                if isinstance(error, shadowfs.CommitError):
                    failed_commits += 1
                    assert isinstance(error.__cause__, OSError)
            assert state(ws) == expected, f"a failure at call {at} left a wrong state"
        assert recovered(root) == expected
        if not faults.fired:
            break
    assert failed_commits > 5


@pytest.mark.parametrize(("scenario", "code"), CASES)
def test_an_error_at_any_call_applies_all_or_nothing_and_says_which(scenario, code, tmp_path):
    fail_everywhere(scenario, tmp_path, lambda faults, at: faults.fail(at, code))


@pytest.mark.parametrize("scenario", SCENARIOS[: None if TORTURE else 1], ids=lambda s: s.name)
def test_a_disk_that_fills_and_stays_full_still_lets_a_commit_be_taken_back(scenario, tmp_path):
    def inject(faults, at):
        def around(name, real, arguments):
            allocates = name in ("write", "mkdir", "symlink") or (
                name == "create" and not os.path.exists(arguments[0])
            )
            if len(faults.calls) > at and allocates:
                faults.fired = True
                raise OSError(errno.ENOSPC, "injected")
            return real(*arguments)

        return faults.intercept(around)

    fail_everywhere(scenario, tmp_path, inject)


def test_a_disk_that_stops_working_is_reported_as_unsettled_and_recovers_whole(tmp_path):
    old, new = MIXED.build(tmp_path / "template")
    unsettled = 0
    for at in itertools.count():
        root, faults = clone(tmp_path / "template", tmp_path / "work"), Faults()

        def around(name, real, arguments, faults=faults, at=at):
            # Opening the lock file changes nothing.
            if len(faults.calls) > at and not str(arguments[0]).endswith("/lock"):
                faults.fired = True
                raise OSError(errno.EIO, "injected")
            return real(*arguments)

        with shadowfs.Workspace(root) as ws:
            MIXED.stage(txn := ws.begin("me"))
            try:
                with faults.intercept(around):
                    txn.commit()
                allowed = [new]
            except shadowfs.CommitError:
                allowed = [old]
            except shadowfs.RecoveryError as error:
                assert "shadowfs recover" in str(error)
                allowed, unsettled = [old, new], unsettled + 1
        assert recovered(root) in allowed, f"failures from call {at} on"
        if not faults.fired:
            break
    assert unsettled


@pytest.mark.parametrize("code", CODES if TORTURE else [errno.EIO], ids=errno.errorcode.get)
def test_an_error_at_any_call_of_recovery_is_reported_and_can_be_tried_again(code, tmp_path):
    _, new = MIXED.build(tmp_path / "template")
    for at in itertools.count():
        root, faults = clone(tmp_path / "template", tmp_path / "work"), Faults()
        with faults.crash(1, call="replace"):
            MIXED.run(shadowfs.Workspace(root))
        try:
            with faults.fail(at, code):
                ws = shadowfs.Workspace(root)
        except (shadowfs.RecoveryError, OSError):
            pass
        else:
            assert state(ws) == new
        assert recovered(root) == new
        if not faults.fired:
            break
    assert at > 10


@pytest.mark.parametrize("code", CODES if TORTURE else [errno.EACCES], ids=errno.errorcode.get)
def test_an_error_at_any_call_of_the_first_open_or_a_rollback_loses_nothing(code, tmp_path):
    for at in itertools.count():
        populate(root := tmp_path / str(at), {"a": "mine"})
        ws = None
        try:
            with (faults := Faults()).fail(at, code):
                ws = shadowfs.Workspace(root)
                txn = ws.begin()
                txn.write_text("a", "staged")
                txn.rollback()
        except OSError as error:
            assert error.errno == code
        if ws is not None:
            ws.close()
        recovered(root)
        assert contents(root) == {"a": "mine"}
        if not faults.fired:
            break


def interrupt_at(line, work):
    """Raise KeyboardInterrupt before the n-th line of shadowfs that `work` runs."""
    seen = 0

    def trace(frame, event, argument):
        nonlocal seen
        if not frame.f_globals.get("__name__", "").startswith("shadowfs"):
            return None
        if event == "line" and (seen := seen + 1) == line:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return seen >= line


def interrupt_everywhere(tmp_path, stride):
    old, new = MIXED.build(tmp_path / "template")
    outcomes = set()
    for line in itertools.count(1, stride):
        root = clone(tmp_path / "template", tmp_path / f"work{line}")
        with shadowfs.Workspace(root) as ws:
            MIXED.stage(txn := ws.begin("me"))
            interrupted = interrupt_at(line, txn.commit)
            found = state(ws)
            assert found in (old, new), f"an interrupt at line {line} left a partial state"
            assert (ws.status(txn.id).state == "committed") == (found == new), line
        assert recovered(root) == found
        outcomes.add(found == new)
        if not interrupted:
            break
    assert outcomes == {False, True}


def test_an_interrupt_at_any_line_of_a_commit_leaves_all_or_nothing(tmp_path):
    interrupt_everywhere(tmp_path, 1 if TORTURE else 59)


def test_the_harness_fails_if_an_interrupted_commit_is_not_taken_back(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "backwards", lambda *arguments: [])
    with pytest.raises(AssertionError, match="partial state"):
        interrupt_everywhere(tmp_path, 149)


def test_the_harness_fails_if_a_failed_commit_is_not_taken_back(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "backwards", lambda *arguments: [])
    with pytest.raises(AssertionError, match="wrong state"):
        fail_everywhere(MIXED, tmp_path, lambda faults, at: faults.fail(at))
