"""The staging and the commit of what a command wrote, under each kind of failure."""

import itertools
import shutil
from contextlib import suppress
from functools import partial

import pytest

import shadowfs
from shadowfs.testing import Faults
from tests.proof.scenarios import UNPACK, UNPACKED, clone, recovered, state
from tests.proof.test_crash import crash_everywhere, crashes, dying_at, fail_late
from tests.proof.test_power_model import FLUSHES, cut_everywhere
from tests.run.places import USERS, has_overlay
from tests.support import TORTURE, contents

pytestmark = pytest.mark.in_memory


@pytest.fixture(autouse=True)
def _needs_an_overlay():
    if not has_overlay(USERS[0]):
        pytest.skip("this user may not mount an overlay here")


def test_a_crash_at_any_call_of_the_commit_leaves_all_or_nothing(tmp_path):
    crash_everywhere(UNPACKED, tmp_path)


@pytest.mark.parametrize("fail", [False, True] if TORTURE else [False])
def test_a_power_cut_leaves_all_or_nothing(tmp_path, fail):
    cut_everywhere(UNPACKED, tmp_path, fail=fail)


def test_the_harness_fails_if_the_commands_files_are_not_flushed(tmp_path):
    with pytest.raises(AssertionError, match=r"wrong state|torn"):
        cut_everywhere(UNPACKED, tmp_path, dropped=FLUSHES["staged files"])


def commit_kept(root):
    with shadowfs.Workspace(root, durable=False) as ws:
        [kept] = [status.id for status in ws.transactions() if status.kept]
        ws.reopen(kept).commit()
        return state(ws)


def keeps_all_after_each_crash(tmp_path, work, first=0):
    """`work(root, at)` dies at one of its calls, or gets to its end."""
    old, new = UNPACKED.build(tmp_path / "template")
    for at in itertools.count(first):
        root = clone(tmp_path / "template", tmp_path / "work")
        crashed = crashes(None, partial(work, root, at))
        assert recovered(root) == old
        assert commit_kept(root) == new, f"a crash at call {at}"
        if not crashed:
            break
    assert at > 10


def test_a_crash_while_it_is_taken_back_keeps_all_of_the_work(tmp_path):
    def fail(root, at):
        fail_late(UNPACKED, root, dying_at(at))

    keeps_all_after_each_crash(tmp_path, fail, first=1)  # Before its first call, it still commits.


def test_a_directory_that_is_removed_after_a_crash_is_still_committed(tmp_path):
    _, new = UNPACKED.build(root := tmp_path / "work")
    with Faults().crash(5, call="link"):  # After two before-images and three new files.
        UNPACKED.run(shadowfs.Workspace(root))
    shutil.rmtree(root / "n")
    assert recovered(root) == new


@pytest.mark.parametrize("saved", ["n/sub/mine", "n/f"])
def test_a_save_at_any_call_of_taking_it_back_is_not_lost(tmp_path, saved):
    UNPACKED.build(tmp_path / "template")
    for at in itertools.count():
        root, calls, was_saved = clone(tmp_path / "template", tmp_path / "work"), [], []

        def save(name, real, arguments, at=at, root=root, calls=calls, was_saved=was_saved):
            if len(calls) == at:
                with suppress(FileNotFoundError):
                    was_saved.append((root / saved).write_text("a person's\n"))
            calls.append(name)
            return real(*arguments)

        fail_late(UNPACKED, root, save)
        if not was_saved:
            break
        found = {path: text for path, text in contents(root).items() if path.startswith("n/")}
        with shadowfs.Workspace(root) as ws:
            txn = ws.reopen(next(status.id for status in ws.transactions() if status.kept))
            assert txn.read_text("n/sub/g") == "2\0"
            # A save just before the file's removal goes to its other name, in the kept work.
            found = found or {saved: txn.read_text(saved)}
        assert found == {saved: "a person's\n"}, f"a save before call {at}"
    assert at > 4


def test_a_crash_at_any_call_after_the_command_keeps_all_that_it_wrote(tmp_path):
    def run(root, at):
        ran, die = tmp_path / f"ran{at}", dying_at(at)

        def around(name, real, arguments):
            return die(name, real, arguments) if ran.exists() else real(*arguments)

        txn = shadowfs.Workspace(root).begin("me")
        with Faults().intercept(around):
            txn.run(["sh", "-ec", f"{UNPACK}; touch '{ran}'"], backend="overlay", check=True)

    keeps_all_after_each_crash(tmp_path, run)
