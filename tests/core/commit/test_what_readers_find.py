"""What a program that reads the tree directly finds during a commit, and after it."""

import os
import py_compile
import subprocess
import sys

import pytest

import shadowfs
from shadowfs.testing import Faults
from tests.support import contents, populate


def release(number):
    return {f"releases/{number}/{name}": str(number) for name in ("a", "z/b")}


def watching(root, seen):
    """Notes what `current` leads to before each system call."""

    def around(name, real, arguments):
        found = (root / "current" / name for name in ("a", "z/b", "zz"))
        seen.add("".join(path.read_text() if path.exists() else "-" for path in found))
        return real(*arguments)

    return Faults().intercept(around)


@pytest.mark.parametrize("how", ["commit", "undo", "recovery", "failure"])
def test_a_link_changes_after_its_target_is_whole_and_before_its_old_one_goes(root, how):
    populate(root, release(1))
    (root / "releases/1/zz").symlink_to("a")
    (root / "current").symlink_to("releases/1")
    seen = set()
    with shadowfs.Workspace(root, watch=False, durable=False) as ws:
        txn = ws.begin()
        for name, text in release(2).items():
            txn.write_text(name, text)
        txn.symlink("releases/2/zz", "a")
        txn.symlink("stable", "releases/2")
        txn.delete("current")
        txn.symlink("current", "stable")
        txn.delete("releases/1", recursive=True)
        if how == "commit":
            with watching(root, seen):
                txn.commit()
        elif how == "undo":
            txn.commit()
            with watching(root, seen):
                ws.undo(txn.id)
        elif how == "failure":
            failing = Faults().fail(1, call="rmdir")
            with pytest.raises(shadowfs.CommitError), watching(root, seen), failing:
                txn.commit()
        else:
            with Faults().crash(0, call="replace"):
                txn.commit()
            with watching(root, seen):
                shadowfs.Workspace(root, watch=False).close()
    assert seen == {"111", "222"}
    assert contents(root) == release(2 if how in ("commit", "recovery") else 1)


def compile_as_of(directory, date):
    """Bytecode for `m.py` as it is, which fits any version of its size with this date."""
    os.utime(directory / "m.py", (date, date))
    cached = directory / f"__pycache__/m.{sys.implementation.cache_tag}.pyc"
    by_date = py_compile.PycInvalidationMode.TIMESTAMP
    py_compile.compile(directory / "m.py", cached, invalidation_mode=by_date)


def imported(directory):
    command = [sys.executable, "-BSEc", "import m"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout


@pytest.mark.parametrize("how", ["commit", "recovery", "path", "copied path", "run"])
def test_a_new_version_does_not_run_the_bytecode_of_the_old(ws, root, how):
    populate(root, {"m.py": "print(1)", "next.py": "print(2)"})
    compile_as_of(root, 1000)
    os.utime(root / "next.py", (1000, 1000))
    txn = ws.begin()
    if how == "path":
        txn.path(".")
    txn.rename("next.py", "m.py")
    if how == "run":
        done = txn.run([sys.executable, "-BSEc", "import m"], capture_output=True, text=True)
        assert done.stdout == "2\n"
    elif "path" in how:
        assert imported(txn.path(".")) == "2\n"
    if how == "recovery":
        with Faults().crash(0, call="unlink"):
            txn.commit()
        shadowfs.Workspace(root).close()
    else:
        txn.commit()
    assert imported(root) == "2\n"
