"""What a command leaves besides names and bytes: holes, dates, bytecode and mapped writes."""

import mmap
import os
import subprocess
import sys

import pytest

import shadowfs
from tests import mounts
from tests.run.places import PAUSE, USERS, everywhere, listed
from tests.support import contents, populate

OLD = 1_000_000_000


@everywhere
def test_holes_stay_holes(place):
    place.commit("truncate -s 8M disk; printf x >> disk; truncate -s 16M disk")
    receipt = place.commit("printf y | dd of=disk conv=notrunc")
    for first in (b"y", b"\0"):
        data = first + bytes((8 << 20) - 1) + b"x" + bytes((8 << 20) - 1)
        assert (place.root / "disk").read_bytes() == data
        # An overlay copies data up a mebibyte at a time.
        assert (place.root / "disk").stat().st_blocks * 512 < 2 << 20
        receipt = place.ws.undo(receipt.id)


def old_ones(place):
    found = (path for path in place.root.rglob("*") if ".shadowfs" not in path.parts)
    return sorted(str(p.relative_to(place.root)) for p in found if p.lstat().st_mtime == OLD)


@everywhere
def test_old_dates_stand_on_directories_and_links(place):
    place.fill({"was/f": "", "other/f": ""})
    place.sh("ln -s was was-link")
    txn = place.ws.begin()
    make = "mkdir -p new/sub later moved; touch new/sub/f was/g; ln -s new link; chmod 555 new"
    place.run(txn, f"{make}; touch -hd @{OLD} new new/sub link was was-link later moved")
    assert place.run(txn, "stat -c %Y new link was") == f"{OLD}\n" * 3
    txn.write_text("later/f", "")
    txn.rename("moved", "there")
    txn.rollback(keep=True)
    changes = listed(place.ws.reopen(txn.id).commit().changes)
    assert sorted(changes) == ["later/f", "link", "new/sub/f", "there", "was/g"]
    assert old_ones(place) == ["link", "new", "new/sub", "there", "was", "was-link"]
    assert place.commit(f"touch -d @{OLD} other").changes == []
    assert "other" in old_ones(place)


@everywhere
def test_a_directory_that_somebody_changes_meanwhile_keeps_its_new_date(place):
    place.fill({"d/f": "old"})
    place.sh(f"touch -d @{OLD} d")
    txn = place.ws.begin()
    with place.paused(txn, f"echo new > d/f; {PAUSE}"):
        place.fill({"d/theirs": ""})
    txn.commit()
    assert old_ones(place) == []


@everywhere(users=USERS[:1])
def test_a_check_does_not_pass_on_the_bytecode_of_an_earlier_edit(place):
    python = f"'{sys.executable}' -SEc 'import m'"
    # The second `touch` stands for an edit within the same second.
    script = f"echo 'x = 1' > m.py; touch -r m.py ../date; {python}; echo 'x = y' > m.py; "
    script += "touch -r ../date m.py"
    done = place.cli("run", "--check", python, "sh", "-ec", script, status=1)
    assert "NameError" in done.err
    place.ws.reopen(place.kept()).commit()
    assert "NameError" in place.sh(f"{python} 2>&1 || true")


@everywhere
def test_removing_a_nested_workspace_is_refused_for_that_reason(place):
    place.fill({"inner/f": "f"})
    shadowfs.Workspace(place.root / "inner", watch=False).close()
    done = place.cli("run", "rm", "-rf", "inner", status=1)
    assert "inner is a workspace of its own; remove its .shadowfs first" in done.err
    assert place.files() == {"inner/f": "f"}
    place.sh("rm -r inner/.shadowfs")
    place.cli("run", "rm", "-rf", "inner")
    assert os.listdir(place.root) == [".shadowfs"]


@everywhere(users=USERS[:1])
def test_node_finds_no_tests_among_the_files_of_a_killed_command(place):
    running = place.start("run", "sh", "-c", f"echo 'process.exit(1)' > a.test.js; {PAUSE}")
    running.expect("paused\n")
    os.kill(running.pid, 9)
    running.finish(status=-9)
    assert [status.reason for status in place.ws.transactions()] == ["server_restart"]
    assert subprocess.run(["node", "--test"], cwd=place.root, capture_output=True).returncode == 0
    place.ws.reopen(place.kept()).commit()
    assert place.files() == {"a.test.js": "process.exit(1)\n"}


@pytest.mark.parametrize("backend", ["auto", "copy"])
def test_a_write_through_a_map_is_staged_on_tmpfs(root, backend):
    def write():
        for name in ("real", "staged"):
            with open(name, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
                mapped[0] += 1  # The read comes first, so the write moves no timestamp.

    def work():
        mounts.tmpfs(root)
        populate(root, {"real": "a", "same": "s"})
        with shadowfs.Workspace(root, watch=False) as ws, ws.begin() as txn:
            txn.write_text("staged", "1")
            txn.run(["true"], backend=backend, preexec_fn=write, check=True)
        return contents(root)

    assert mounts.with_mounts(work) == {"real": "b", "same": "s", "staged": "2"}


@pytest.mark.parametrize("mode", ["644", "0"])
@everywhere(backends=["overlay"])
def test_a_new_directory_that_is_closed_to_its_owner_is_committed(place, mode):
    os.sync = lambda: None  # In this child only. It would wait for all the other tests' files.
    place.cli("run", "--", "sh", "-c", f"mkdir -p n/a; echo 1 > n/a/f; chmod {mode} n")
    assert place.sh("stat -c %a n; chmod 755 n; cat n/a/f") == f"{mode}\n1\n"
