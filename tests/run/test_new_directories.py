"""A command's new directories, which enter the tree by one rename each."""

import errno
import os
import time
from contextlib import suppress

import pytest

import shadowfs
from shadowfs.testing import Faults
from tests.run.places import USERS, everywhere, leftovers, refused
from tests.support import snapshot

in_overlay = everywhere(backends=["overlay"])
UNPACK = "mkdir -p n/sub n/other; echo 1 > n/f; echo 2 > n/sub/g; echo 3 > n/other/h"
UNPACKED = {"n/f": "1\n", "n/sub/g": "2\n", "n/other/h": "3\n"}


def names_given(txn):
    """Commit, and list the names in the tree that a rename or a link made."""
    names = []

    def around(name, real, arguments):
        if name in ("replace", "link") and arguments[2:] not in ((), (None,)):
            names.append(arguments[1])
        return real(*arguments)

    with Faults().intercept(around):
        txn.commit()
    return names


@everywhere(backends=["overlay"], users=USERS)
def test_one_rename_brings_all_but_the_symlinks(place):
    place.run(txn := place.ws.begin(), f"{UNPACK}; ln -s f n/link; mkdir n/empty")
    assert names_given(txn) == ["n", "link"]
    assert place.files() == UNPACKED
    assert {(place.root / path).stat().st_nlink for path in UNPACKED} == {1}
    assert leftovers(place.root) == []
    assert os.listdir(place.root / ".shadowfs/history" / txn.id) == ["versions.new"]
    place.ws.undo(txn.id)
    assert snapshot(place.root) == {}


@in_overlay
def test_a_directory_with_a_file_that_was_copied_is_filled_in_the_usual_order(place):
    """Or a new repository's refs would come before its objects, which are read-only."""
    place.run(txn := place.ws.begin(), f"{UNPACK}; chmod 444 n/other/h")
    assert names_given(txn) == ["n", "f", "other", "h", "sub"]
    assert place.files() == UNPACKED


def taken_back(txn):
    with suppress(KeyError), txn.savepoint():
        txn.write_text("n/sub/g", "taken back")
        txn.delete("n/f")
        raise KeyError


def within_a_savepoint(txn):
    with txn.savepoint():  # Its content stays in the shadow directory, for the savepoint's sake.
        txn.delete("n/sub/g")


def append(txn):
    with txn.open("n/sub/g", "a") as file:
        file.write("more\n")


CHANGES = {
    "write": (lambda txn: txn.write_text("n/sub/g", "x"), {"n/sub/g": "x"}),
    "append": (append, {"n/sub/g": "2\nmore\n"}),
    "discard": (lambda txn: txn.discard("n/sub/g"), {"n/sub/g": None}),
    "delete": (within_a_savepoint, {"n/sub/g": None}),
    "move": (lambda txn: txn.rename("n/sub/g", "g"), {"n/sub/g": None, "g": "2\n"}),
    "move all": (lambda txn: txn.rename("n/sub", "s"), {"n/sub/g": None, "s/g": "2\n"}),
    "path": (lambda txn: txn.path("n/sub/g").write_text("x"), {"n/sub/g": "x"}),
    "savepoint": (taken_back, {}),
    "propose": (lambda txn: txn.propose(), {}),
    "run": (
        lambda txn: txn.run(
            "mkdir n/m; echo 4 > n/m/i; echo 5 > n/j; rm n/sub/g", shell=True, backend="overlay"
        ),
        {"n/m/i": "4\n", "n/j": "5\n", "n/sub/g": None},
    ),
}


@pytest.mark.parametrize("name", CHANGES)
@in_overlay
def test_what_the_transaction_does_afterwards_is_what_is_committed(place, name):
    change, changed = CHANGES[name]
    place.run(txn := place.ws.begin(), UNPACK)
    change(txn)
    txn.commit()
    wanted = {**UNPACKED, **changed}
    assert place.files() == {path: text for path, text in wanted.items() if text is not None}
    assert leftovers(place.root) == []


@in_overlay
def test_modes_are_the_staged_ones(place):
    place.run(txn := place.ws.begin(), f"{UNPACK}; chmod 555 n/other")
    txn.chmod("n/sub", 0o700)
    txn.chmod("n/f", 0o600)
    txn.commit()
    modes = {path: entry[1] for path, entry in snapshot(place.root).items()}
    assert [modes[path] for path in ("n", "n/f", "n/other", "n/sub")] == [
        0o755,
        0o600,
        0o555,
        0o700,
    ]
    assert place.files() == UNPACKED


@in_overlay
def test_a_directory_that_somebody_made_too_gets_the_files(place):
    place.run(txn := place.ws.begin(), UNPACK)
    place.fill({"n/theirs": "0\n"})
    assert names_given(txn) == ["f", "other", "sub"]
    assert place.files() == {**UNPACKED, "n/theirs": "0\n"}


@in_overlay
def test_a_directory_that_somebody_makes_during_the_commit_keeps_its_files(place):
    place.run(txn := place.ws.begin(), UNPACK)
    with Faults().before(0, lambda: place.fill({"n/f": "1\n"}), call="replace"):
        assert refused(txn) == ["n"]
    assert place.files() == {"n/f": "1\n"}
    assert place.ws.reopen(txn.id).read_text("n/sub/g") == "2\n"


@in_overlay
def test_the_directory_is_no_older_than_the_files_of_its_commit(place):
    place.fill({"list": "old\n"})
    place.run(txn := place.ws.begin(), f"echo new > list; {UNPACK}")
    time.sleep(0.02)
    txn.commit()
    dates = [(place.root / path).stat().st_mtime_ns for path in ("list", "n", "n/sub")]
    assert dates == sorted(dates)


CLEAN_UPS = {
    "dependencies": "find . -name node_modules -type d -prune -exec rm -rf {} +",
    "by name": "find . -name g -delete",
    "sed": "find . -name g -exec sed -i s/2/edited/ {} +",
}


@pytest.mark.parametrize("script", CLEAN_UPS)
@in_overlay
def test_a_clean_up_of_the_workspace_does_not_harm_staged_work(place, script):
    place.run(txn := place.ws.begin(), UNPACK)
    place.sh(CLEAN_UPS[script])
    txn.commit()
    assert place.files() == UNPACKED


@pytest.mark.parametrize("script", CLEAN_UPS)
@in_overlay
def test_nor_does_one_during_the_commit(place, script):
    place.run(txn := place.ws.begin(), UNPACK)
    with Faults().before(0, lambda: place.sh(CLEAN_UPS[script]), call="replace"):
        assert refused(txn) in (["n"], ["n/sub"])
    assert set(place.files().values()) <= {"edited\n"}
    kept = place.ws.reopen(txn.id)
    assert {path: kept.read_text(path) for path in UNPACKED} == UNPACKED


@pytest.mark.parametrize("state", ["detached", "proposed", "kept", "with real paths"])
@in_overlay
def test_work_that_waits_has_no_file_under_its_own_name(place, state):
    place.run(txn := place.ws.begin(detached=state == "detached"), UNPACK)
    if state == "proposed":
        txn.propose()
    elif state == "kept":
        txn.rollback(keep=True)
    elif state == "with real paths":
        txn.path("another")
    assert place.sh("find . -name g") == ""


@pytest.mark.parametrize("fails", [False, True])
@in_overlay
def test_a_watcher_takes_none_of_it_for_an_outside_change(place, fails):
    with shadowfs.Workspace(place.root, durable=False) as ws:
        bystander = ws.begin()
        place.run(txn := ws.begin(), f"{UNPACK}; echo 4 > z")
        if fails:
            with Faults().fail(0, errno.EIO, call="link"), pytest.raises(shadowfs.CommitError):
                txn.commit()
        else:
            txn.commit()
        assert [event for event in ws.events() if event.type == "fs.out_of_band"] == []
        bystander.write_text("n/sub/g", "mine")
        assert bool(bystander.conflicts()) != fails
