"""People, editors and other runs that work on the tree while a command does."""

import os
import sys

import pytest

from shadowfs.testing.faults import Faults
from tests.run.places import PAUSE, USERS, everywhere, listed, refused
from tests.support import snapshot

LINES = "".join(f"{number}\n" for number in range(1, 10))
# No copy of a binary file is taken beforehand, so other witnesses have to speak.
FILES = {"text": LINES, "binary": "\0old\n", "d/x": "x\n", "d/sub/y": "y\n"}
CLASHES = {
    "edit": ("echo ours >> text", "echo theirs >> text"),
    "edit of a binary": ("echo ours >> binary", "echo theirs >> binary"),
    "save by rename": ("sed -i s/old/ours/ binary", "sed -i s/old/theirs/ binary"),
    "edit with the date put back": (
        "echo 1 >> binary",
        "cp -p binary t; echo 2 > binary; touch -r t binary",
    ),
    "edit of what is deleted": ("rm binary", "echo theirs >> binary"),
    "edit of what is moved": ("mv d e", "echo theirs >> d/sub/y"),
    "deletion": ("sed -i s/1/ours/ text", "rm text"),
    "deletion of the directory": ("touch d/sub/new", "rm -r d"),
    "a file in place of the directory": ("touch d/new", "rm -r d; touch d"),
    "same new file": ("echo ours > new", "echo theirs > new"),
    "a directory where a file is made": ("echo ours > new", "mkdir new; touch new/x"),
    "addition to what is deleted": ("rm -r d", "touch d/sub/new"),
    "addition to what is made anew": ("rm -r d; mkdir -p d/sub", "touch d/sub/new"),
    "mode": ("echo ours >> text", "chmod 600 text"),
}


@pytest.mark.parametrize("name", CLASHES)
@everywhere
def test_an_outside_change_during_a_run_is_never_lost(place, name):
    ours, theirs = CLASHES[name]
    place.fill(FILES)
    txn = place.ws.begin()
    with place.paused(txn, f"{ours}; {PAUSE}"):
        place.sh(theirs)
    after = snapshot(place.root)
    if (name, place.backend) == ("addition to what is made anew", "copy"):
        txn.commit()  # A copy cannot tell that from emptying the directory.
        assert "d/sub/new" in place.files()
    else:
        assert refused(txn)
        assert snapshot(place.root) == after


@everywhere(users=USERS)
def test_outside_changes_to_other_files_are_no_conflict(place):
    place.fill({**FILES, "same": "s\n"})
    with (
        place.ws.begin() as txn,
        place.paused(
            txn, f"echo ours >> d/x; : >> text; mkdir n; touch n/a; echo t > same; {PAUSE}"
        ),
    ):
        place.sh("echo theirs > text; rm -r binary d/sub; touch d/z; mkdir n; touch n/b same")
    expected = {"text": "theirs\n", "d/x": "x\nours\n", "same": "t\n"}
    assert place.files() == {**expected, "d/z": "", "n/a": "", "n/b": ""}


@pytest.mark.parametrize("on_conflict", ["merge", "fail"])
@everywhere(users=USERS)
def test_edits_to_different_lines_merge(place, on_conflict):
    place.fill(FILES)
    txn = place.ws.begin(on_conflict=on_conflict)
    with place.paused(txn, f"sed -i s/1/ours/ text; {PAUSE}"):
        place.fill({"text": LINES.replace("9", "theirs")})
    txn.commit(merge=on_conflict == "fail")
    assert place.files()["text"] == LINES.replace("1", "ours").replace("9", "theirs")


@everywhere
def test_an_edit_whose_earlier_version_is_unknown_is_not_merged_away(place):
    place.fill({"node_modules/text": LINES})
    txn = place.ws.begin()
    with place.paused(txn, f"sed -i s/1/ours/ node_modules/text; {PAUSE}"):
        place.fill({"node_modules/text": LINES.replace("9", "theirs")})
    assert refused(txn, merge=True) == ["node_modules/text"]


@everywhere(backends=["copy"])
def test_an_edit_while_the_copy_is_made_is_not_merged_away(place):
    place.fill({"text": LINES})
    txn, faults = place.ws.begin(on_conflict="merge"), Faults()
    with faults.before(0, lambda: place.fill({"text": LINES + "theirs\n"}), call="utime"):
        place.run(txn, "! grep theirs text; sed -i s/1/ours/ text")
    assert faults.fired
    assert refused(txn) == ["text"]


@everywhere
def test_writing_back_a_version_that_was_read_earlier_is_not_dropped(place):
    place.fill({"a": "1\n"})
    txn = place.ws.begin()
    txn.read_text("a")
    place.fill({"a": "2\n"})
    place.run(txn, "echo 1 > a")
    assert txn.read_text("a") == "1\n"
    assert refused(txn) == ["a"]


@everywhere
def test_caches_give_way_and_are_not_listed(place):
    place.fill({"a/b/m.py": "", "m.py": ""})
    script = "for d in . a/b; do mkdir $d/__pycache__; echo $$ > $d/__pycache__/m.pyc; done; touch "
    first, second, third = (place.ws.begin() for _ in range(3))
    for txn, name in [(first, "one"), (second, "two"), (third, "three")]:
        place.run(txn, script + name)
    assert listed(first.commit().changes) == {"one": "created"}
    cached = place.files()["__pycache__/m.pyc"]
    assert listed(second.commit().changes) == {"two": "created"}
    assert place.files()["__pycache__/m.pyc"] == cached
    place.sh("rm -r a")
    assert listed(third.commit().changes) == {"three": "created"}


@everywhere
def test_a_cache_does_not_bring_back_a_deleted_directory(place):
    place.fill({"a/b/m.py": ""})
    txn = place.ws.begin()
    with place.paused(txn, f"mkdir a/b/__pycache__; touch a/b/__pycache__/m out; {PAUSE}"):
        place.sh("rm -r a")
    txn.commit()
    assert list(snapshot(place.root)) == ["out"]


@everywhere(users=USERS[:1])
def test_parallel_runs_of_git_status_and_pytest(place):
    place.fill({"test_a.py": "def test_a():\n    assert 1\n", "pytest.ini": ""})
    place.repository()
    os.utime(place.root / "test_a.py", (1, 1))  # So that git has something to refresh.
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTEST_ADDOPTS"):
        os.environ.pop(name, None)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    # The interpreter's own bytecode may be under a prefix, but the project's must not be.
    program = "import sys, pytest; sys.pycache_prefix = None; sys.exit(pytest.main(['-q']))"
    script = f"git status >&2; '{sys.executable}' -c \"{program}\" >&2; {PAUSE}; touch "
    first, second = place.ws.begin(), place.ws.begin()
    with place.paused(first, script + "one"):
        with place.paused(second, script + "two"):
            pass
        assert listed(second.commit().changes) == {"two": "created"}
    assert listed(first.commit().changes) == {"one": "created"}
    assert {".pytest_cache", "__pycache__"} <= set(os.listdir(place.root))


@everywhere(users=USERS)
def test_an_editors_git_status_does_not_upset_a_git_commit(place):
    place.fill({"a": "1\n", "b": "b\n"})
    place.repository()
    index, txn = place.root / ".git/index", place.ws.begin()
    place.fill({".git/index.lock": ""})  # The editor is at it as the command starts.
    with place.paused(txn, f"echo 2 > a; git commit -qam second; {PAUSE}"):
        before = index.read_bytes()
        place.sh("rm .git/index.lock; touch -t 200101010000 b; git status")
        assert index.read_bytes() != before
    place.sh("touch -t 200201010000 b; git status")
    txn.commit()
    assert place.sh("git diff-index HEAD; git log --format=%s") == "second\nfirst\n"


@everywhere
def test_a_git_add_meanwhile_conflicts_with_a_commit_but_not_with_a_status(place):
    place.fill({"a": "1\n"})
    place.repository()
    committing, looking = place.ws.begin(), place.ws.begin()
    with (
        place.paused(committing, f"echo 2 > a; git commit -qam second; {PAUSE}"),
        place.paused(looking, f"touch a out; git status >&2; {PAUSE}"),
    ):
        place.sh("echo b > b; git add b")
    assert refused(committing) == [".git/index"]
    assert listed(looking.commit().changes) == {"out": "created"}
    assert place.sh("git diff --cached --name-only") == "b\n"


@everywhere
def test_git_does_no_housekeeping_of_its_own_accord(place):
    place.fill({"a": "1\n"})
    place.repository()
    os.environ.update(
        GIT_CONFIG_COUNT="1", GIT_CONFIG_KEY_0="gc.autoPackLimit", GIT_CONFIG_VALUE_0="1"
    )
    place.commit(
        "git repack -qd; echo 2 > a; git commit -qam second; git repack -qd;"
        "echo 3 > a; git commit -qam third"
    )
    assert len(list(place.root.glob(".git/objects/pack/*.pack"))) == 2
    assert (
        place.sh("git fsck --strict; git rev-list --count HEAD; find .git -name '*.lock'") == "3\n"
    )


@everywhere
def test_a_git_add_that_a_savepoint_took_back_does_not_hinder_an_undo(place):
    place.fill({"a": "1\n"})
    place.repository()
    place.run(txn := place.ws.begin(), "echo 2 > a; git add a")
    with pytest.raises(KeyError), txn.savepoint():
        place.run(txn, "echo 3 > a; git add a")
        raise KeyError
    place.ws.undo(txn.commit().id)
    assert place.sh("git status --porcelain; cat a") == "1\n"
