"""A promotion that cannot finish changes nothing."""

import errno
import itertools
import os
import shutil
import subprocess
from contextlib import nullcontext, suppress

import pytest

import shadowfs
from shadowfs import CommitError, PathError, ShadowError
from shadowfs.testing import Faults
from tests import mounts
from tests.core.staging.test_files import TREE, play
from tests.support import contents, populate, snapshot, unprivileged

WORK = "write a 1; rm b; mv d lib; write new/f 2; chmod e/z 600"
DONE = {"a": "1", "lib/x": "X", "lib/sub/y": "Y", "e/z": "Z", "new/f": "2"}


@pytest.mark.parametrize("scarce", ["blocks", "inodes"])
def test_a_disk_that_fills_at_any_step_changes_nothing(root, scarce):
    def attempt(spare):
        mounts.tmpfs(root, "size=4m,nr_inodes=1000")
        populate(root, TREE)
        before = snapshot(root)
        with shadowfs.Workspace(root) as ws:
            txn = ws.begin()
            play(txn, WORK)
            disk = os.statvfs(root)
            blocks = (disk.f_blocks - disk.f_bfree + spare) * disk.f_frsize
            inodes = disk.f_files - disk.f_ffree + spare
            mounts.resize(root, f"size={blocks}" if scarce == "blocks" else f"nr_inodes={inodes}")
            try:
                txn.commit()
                fitted = True
            except CommitError as error:
                assert error.__cause__.errno == errno.ENOSPC
                assert snapshot(root) == before
                fitted = False
            mounts.resize(root, "size=4m,nr_inodes=1000")
            if not fitted:
                ws.atomically(lambda again: play(again, WORK))
            assert (contents(root), ws.check()) == (DONE, [])
        return fitted

    assert mounts.with_mounts(lambda: next(n for n in range(60) if attempt(n))) > 0


def test_work_whose_new_text_was_saved_over_in_the_tree_can_still_be_reopened(ws, root):
    def save_and_fail():
        (root / "a").write_text("a person's")
        raise OSError(errno.EIO, "injected")

    populate(root, {"a": "A", "b": "B"})
    play(txn := ws.begin(), "write a 1; write b 2")
    with Faults().before(1, save_and_fail, call="replace"), pytest.raises(CommitError):
        txn.commit()
    assert contents(root) == {"a": "a person's", "b": "B"}
    kept = ws.reopen(txn.id)
    assert (kept.read_text("a"), kept.read_text("b")) == ("1", "2")


@pytest.mark.parametrize("fault", [None, "fail", "crash"])
@pytest.mark.parametrize("mode", [0o644, 0])
def test_directories_that_are_closed_to_their_owner_are_all_or_nothing(public_root, mode, fault):
    def attempt(at):
        os.mkdir(root := public_root / str(at))
        txn, faults = shadowfs.Workspace(root, watch=False).begin(), Faults()
        txn.write_text("n/a/b/f", "1")
        for path in ("n/a", "n"):
            txn.chmod(path, mode)
        with suppress(CommitError), getattr(faults, fault)(at) if fault else nullcontext():
            txn.commit()
        with shadowfs.Workspace(root, watch=False) as ws:
            assert ws.check() == []
            is_committed = ws.status(txn.id).state == "committed"
        assert is_committed or faults.fired
        for path in ("n", "n/a") if is_committed else ():
            assert (root / path).stat().st_mode & 0o777 == mode
            (root / path).chmod(0o755)
        assert contents(root) == ({"n/a/b/f": "1"} if is_committed else {})
        return faults.fired

    def every_call():
        os.sync = lambda: None  # In this child only. It would wait for all the other tests' files.
        return next(at for at in itertools.count() if not attempt(at))

    assert (unprivileged(public_root, every_call) > 20) == bool(fault)


def test_recovery_leaves_a_save_alone_in_a_directory_that_it_closes(public_root):
    def attempt():
        os.sync = lambda: None
        txn = shadowfs.Workspace(public_root, watch=False).begin()
        play(txn, "write n/a 1; write n/b 2; chmod n 644")
        with Faults().crash(0, call="link"):
            txn.commit()
        populate(public_root, {"n/a": "a person's"})
        shadowfs.Workspace(public_root, watch=False).close()
        mode = (public_root / "n").stat().st_mode & 0o777
        (public_root / "n").chmod(0o755)
        return mode, contents(public_root)

    assert unprivileged(public_root, attempt) == (0o644, {"n/a": "a person's", "n/b": "2"})


@pytest.mark.parametrize("script", ["write m 1", "rm m", "mv m n", "mv b m", "! m write . 1"])
def test_a_bind_mounted_file_is_refused_with_the_cause(root, tmp_path, script):
    populate(tmp_path, {"host": "host", "project/a": "A", "project/b": "B", "project/m": ""})

    def attempt():
        mounts.bind(tmp_path / "host", root / "m")
        with shadowfs.Workspace(root) as ws:
            with pytest.raises((CommitError, PathError), match="mount point"), ws.begin() as txn:
                play(txn, f"write a 1; write z 1; {script}")
            return contents(root), ws.check()

    assert mounts.with_mounts(attempt) == ({"a": "A", "b": "B", "m": "host"}, [])


@pytest.mark.parametrize("kind", ["tmpfs", "bind"])
def test_another_mount_below_the_root_is_refused_when_staged(root, tmp_path, kind):
    populate(tmp_path, {"host": None, "project/d/m": None, "project/a": "A"})
    scripts = ["write d/m/f 1", "write d/m/n/f 1", "rm d/m/f", "mv a d/m/a", "mv d/m/f f"]

    def attempt():
        mounts.tmpfs(root / "d/m") if kind == "tmpfs" else mounts.bind(
            tmp_path / "host", root / "d/m"
        )
        populate(root, {"d/m/f": "F"})
        with shadowfs.Workspace(root) as ws, ws.begin() as txn:
            for script in [*scripts, "rmtree d", "mv d e", "mkdir d/m/n", "path d/m/f"]:
                with pytest.raises(PathError, match="another file system"):
                    play(txn, script)
            txn.write_text("copy", txn.read_text("d/m/f"))
        return contents(root)

    assert mounts.with_mounts(attempt) == {"a": "A", "d/m/f": "F", "copy": "F"}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("reopened", [False, True])
def test_git_clean_fails_the_commit_and_the_workspace_works_again(ws, root, reopened):
    populate(root, {"a": "A"})
    txn = ws.begin()
    txn.write_text("a", "lost")
    for command in ("init -q", "add a", "clean -fdxq"):
        subprocess.run(["git", *command.split()], cwd=root, check=True, capture_output=True)
    assert not (root / ".shadowfs").exists()
    if reopened:
        shadowfs.Workspace(root).close()
    with pytest.raises(ShadowError, match=r"\.shadowfs was removed"):
        txn.commit()
    assert ws.read_text("a") == "A"
    ws.atomically(lambda again: again.write_text("a", "1"))
    assert ((root / "a").read_text(), ws.check()) == ("1", [])


@pytest.mark.parametrize("when", ["before staging", "after staging"])
@pytest.mark.parametrize("third", ["write 3/f new", "write 3/n new", "rm 3/f", "mv 3/f 6"])
def test_a_read_only_directory_among_five_targets_applies_nothing(public_root, third, when):
    files = {f"{n}/f": "old" for n in range(1, 6)}
    populate(public_root, files)

    def attempt():
        with shadowfs.Workspace(public_root) as ws:
            if when == "before staging":
                (public_root / "3").chmod(0o555)
            with pytest.raises((CommitError, PermissionError)), ws.begin() as txn:
                play(txn, f"write 1/f new; rm 2/f; {third}; write 4/f new; write 5/f new")
                (public_root / "3").chmod(0o555)
            return ws.check()

    assert unprivileged(public_root, attempt) == []
    assert contents(public_root) == files
