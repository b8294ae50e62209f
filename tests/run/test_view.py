"""What a command sees, and how its writes join the rest of a transaction."""

import errno
import os
import shutil
import subprocess
import time

import pytest

import shadowfs
from shadowfs.testing.faults import Faults
from tests import mounts
from tests.run.places import PAUSE, USERS, Place, everywhere, leftovers, listed, refused
from tests.support import NOBODY, TORTURE, snapshot


@everywhere(users=USERS)
def test_it_sees_the_staged_work(place):
    place.fill({"a": "1\n", "gone/x": "", "src/m": "m\n", "tool": "echo ran\n", "was_file": ""})
    with place.ws.begin() as txn:
        txn.write_text("a", "2\n")
        txn.delete("gone", recursive=True)
        txn.rename("src", "lib")
        txn.chmod("tool", 0o755)
        txn.symlink("link", "lib/m")
        txn.delete("was_file")
        txn.write_text("was_file/x", "x\n")
        txn.memory["key"] = 1
        handle = txn.open("open", "w")
        handle.write("unflushed\n")
        staged = txn.changes()
        seen = place.run(txn, "ls -A | xargs; cat a link was_file/x open; ./tool")
        assert seen == "a lib link open tool was_file\n2\nm\nx\nunflushed\nran\n"
        assert txn.changes() == staged


@everywhere(users=USERS)
def test_it_changes_staged_work_and_the_work_of_an_earlier_run(place):
    place.fill({"a": "1\n", "b": "b\n", "d/x": "x\n"})
    with place.ws.begin() as txn:
        txn.write_text("new/file", "n\n")
        txn.write_text("a", "2\n")
        txn.delete("b")
        place.run(txn, "mv new moved; echo 3 >> a; echo back > b; rm -r d; echo t > temp")
        place.run(txn, "echo 1 > a; rm temp; mkdir d; cp b d/y")
        assert txn.read_text("d/y") == "back\n"
        assert "a" not in listed(txn.changes())
    assert place.files() == {"a": "1\n", "b": "back\n", "d/y": "back\n", "moved/file": "n\n"}


@everywhere
def test_copies_from_path_follow_the_command(place):
    place.fill({"d/a": "a\n", "d/b": "b\n", "f": "f\n"})
    with place.ws.begin() as txn:
        directory, file = txn.path("d"), txn.path("f")
        (directory / "c").write_text("c\n")
        place.run(txn, "cat d/c >> d/a; rm d/b; mkdir d/n; cp f d/n/f; echo g >> f")
        assert sorted(os.listdir(directory)) == ["a", "c", "n"]
        file.write_text(file.read_text() + "h\n")
    assert place.files() == {"d/a": "a\nc\n", "d/c": "c\n", "d/n/f": "f\n", "f": "f\ng\nh\n"}


@everywhere
def test_a_savepoint_takes_a_run_back(place):
    place.fill({"b": "b\n"})
    with place.ws.begin() as txn:
        place.run(txn, "echo 1 > a")
        with pytest.raises(KeyError), txn.savepoint():
            place.run(txn, "echo 2 > a; rm b; mkdir d __pycache__; touch d/x __pycache__/x")
            raise KeyError
    assert place.files() == {"a": "1\n", "b": "b\n"}


@pytest.mark.parametrize("outside", ["echo 2 > d/input", "touch d/more"])
@everywhere
def test_a_serializable_run_counts_as_having_read_the_tree(place, outside):
    place.fill({"d/input": "1\n", "shut/x": ""})
    os.chmod(place.root / "shut", 0)
    strict, lax = place.ws.begin(isolation="serializable"), place.ws.begin()
    place.run(strict, "cat d/* > strict")
    place.run(lax, "cat d/* > shut.out")
    place.sh(outside)
    assert refused(strict) == ["d/input" if ">" in outside else "d"]
    assert listed(lax.commit().changes) == {"shut.out": "created"}


@everywhere(users=USERS)
def test_opening_for_writing_is_not_a_change(place):
    place.fill({"a": "1\n", "b": "2\n"})
    before = (place.root / "a").stat()
    txn = place.ws.begin()
    place.run(txn, ": >> a; cp b t; mv t b; touch x; rm x; mkfifo pipe")
    assert (txn.changes(), txn.diff(), txn.commit().changes) == ([], "", [])
    assert (place.root / "a").stat()[:9:2] == before[:9:2]
    assert sorted(snapshot(place.root)) == ["a", "b"]


@everywhere(users=USERS)
def test_what_a_pipe_replaces_is_deleted(place):
    place.fill({"file": "1", "dir/x": "2", "anew/x": "3"})
    place.sh("ln -s file link; mkfifo pipe")
    txn = place.ws.begin()
    txn.write_text("staged", "4")
    script = "rm -r file dir anew link staged; mkdir anew; mkfifo file dir anew/x link staged"
    place.run(txn, f"{script}; test ! -p pipe || touch pipe")
    receipt = txn.commit()
    assert listed(receipt.changes) == dict.fromkeys(["anew/x", "dir/x", "file", "link"], "deleted")
    assert place.sh("ls -F . anew | xargs") == ".: anew/ pipe| anew:\n"
    place.ws.undo(receipt.id)
    assert place.sh("cat link dir/x anew/x") == "123"


@everywhere
def test_ignored_files_are_staged_and_a_move_is_a_rename(place):
    place.fill({".gitignore": ".env\nbuild/\n", "a": "text\n"})
    place.repository()
    receipt = place.commit("echo k > .env; mkdir build; echo o > build/out; mv a b")
    changes = listed(receipt.changes)
    assert (changes[".env"], changes["build/out"], changes["b"]) == (
        "created",
        "created",
        "renamed",
    )


@everywhere
def test_arguments_are_those_of_subprocess(place):
    place.fill({"d/f": "f\n"})
    txn, options = place.ws.begin(), {"backend": place.backend, "capture_output": True}
    done = txn.run(
        "cat - f; echo $X; exit 4", shell=True, cwd="d", input=b"i\n", env={b"X": b"x"}, **options
    )
    assert (done.returncode, done.stdout, done.notes) == (4, b"i\nf\nx\n", [])
    txn.run(["touch", place.root / "by_path"], check=True, **options)
    assert place.files() == {"d/f": "f\n"}
    with pytest.raises(subprocess.CalledProcessError):
        txn.run("touch failed; false", shell=True, check=True, **options)
    with pytest.raises(subprocess.TimeoutExpired):
        txn.run("touch slow; exec sleep 60", shell=True, timeout=0.3, **options)
    for argv, more, error in [
        (["./no-such-program"], {}, FileNotFoundError),
        (["true"], {"cwd": "missing"}, FileNotFoundError),
        (["true"], {"cwd": "d/f"}, NotADirectoryError),
        (["true"], {"cwd": ".."}, shadowfs.PathError),
        (["true"], {"backend": "zfs"}, ValueError),
        (["true"], {"user": 1}, ValueError),
        (["a\0"], {}, ValueError),
        ([], {}, ValueError),
    ]:
        with pytest.raises(error):
            txn.run(argv, **{**options, **more})
    assert set(listed(txn.commit().changes)) == {"by_path", "failed", "slow"}
    with pytest.raises(shadowfs.TransactionClosed):
        txn.run(["true"], **options)


def test_pyfakefs_is_refused(fake_ws):
    with pytest.raises(shadowfs.ShadowError, match="pyfakefs"):
        fake_ws.begin().run(["true"])


@everywhere(users=USERS)
def test_only_the_overlay_has_the_usual_path_and_neither_is_a_sandbox(place):
    txn = place.ws.begin()
    where = place.run(txn, f"pwd -P; touch '{place.outside}/real' '{place.root}/absolute'")
    txn.rollback()
    assert (place.outside / "real").exists()
    assert (where == f"{place.root}\n") == (place.backend == "overlay")
    assert (place.root / "absolute").exists() == (place.backend == "copy")


@everywhere
def test_a_link_into_the_workspace_leads_to_the_view(place):
    place.fill({"a": "1\n"})
    (place.root / "absolute").symlink_to(place.root / "a")
    (place.root / "around").symlink_to("../project/a")
    place.run(txn := place.ws.begin(), "echo 2 >> absolute; echo 3 >> around")
    assert place.files() == {"a": "1\n"}
    assert listed(txn.commit().changes) == {"a": "modified"}
    assert place.files() == {"a": "1\n2\n3\n"}


@everywhere
def test_renaming_an_existing_directory_in_one_call_needs_the_copy(place):
    place.fill({"src/a": "a\n"})
    with place.ws.begin() as txn:
        done = txn.run(["perl", "-e", "exit(rename('src', 'lib') ? 0 : $!)"], backend=place.backend)
    expected = (0, ["lib/a"]) if place.backend == "copy" else (errno.EXDEV, ["src/a"])
    assert (done.returncode, list(place.files())) == expected


@pytest.mark.parametrize("name", ["a,b:c d", "upperdir=x\\", "caf\udce9\n"])
@everywhere
def test_odd_roots(place, name):
    place.sh("git init -q --template= ..")
    odd = Place(place.outside, place.backend, name)
    odd.fill({"a": "1\n"})
    with odd.ws.begin() as txn:
        found = odd.run(txn, "echo 2 >> a; git rev-parse --show-toplevel || true")
    assert odd.files() == {"a": "1\n2\n"}
    assert found == ""  # Or git would act on the real files of the repository around it.


@everywhere(users=["user"])
def test_what_the_command_shuts_is_still_staged(place):
    with place.ws.begin() as txn:
        place.run(txn, "mkdir d; echo s > d/f; chmod 0 d/f d")
        place.run(txn, "! ls d")
    assert (
        place.sh("chmod 700 d; ls -l d/f | cut -c-10; chmod 600 d/f; cat d/f") == "-" * 10 + "\ns\n"
    )


@pytest.mark.parametrize(
    "script",
    ["echo x > other", "mv d e || true", "echo x >> d/secret", "mkdir -p d/shut/x || true"],
)
@everywhere(users=["user"])
def test_what_cannot_be_read_is_not_lost(place, script):
    place.fill({"d/secret": "secret\n", "d/shut/inner": "inner\n", "d/plain": "plain\n"})
    place.sh("chmod 200 d/secret; chmod 0 d/shut")
    receipt = place.commit(script)
    assert bool(receipt.warnings) == (place.backend == "copy" and "other" not in script)
    place.sh("chmod -R u+rwx ./*")
    assert place.files()["d/secret"].startswith("secret\n")
    assert place.files()["d/shut/inner"] == "inner\n"


@everywhere(backends=["copy"], users=USERS)
def test_the_copy_of_a_tree_that_is_large_enough_for_cp_shows_the_same_view(place):
    place.fill({f"{top}/{n}": "1\n" for top in ("plain", "shut", "worked") for n in range(110)})
    os.setxattr(place.root / "plain/0", "user.note", b"kept")
    place.sh("chmod 444 plain/1; ln -s 0 plain/link; touch -d 2001-01-01 plain; chmod 555 shut")
    look = "find plain shut -printf '%p %m %U %T@ %l\\n' | sort"
    with place.ws.begin() as txn:
        txn.write_text("worked/new/file", "new\n")
        txn.write_text("worked/1", "2\n")
        txn.delete("worked/2")
        assert place.run(txn, look) == place.sh(look)
        place.run(txn, "test ! -e worked/2; cat worked/new/file worked/1 > all; cp -a plain/0 copy")
        assert len(txn.changes()) == 5
    assert place.files()["all"] == "new\n2\n"
    assert os.getxattr(place.root / "copy", "user.note") == b"kept"


@everywhere(users=["root"])
def test_root_rewrites_another_users_file_and_it_stays_theirs(place):
    place.fill({"d/a": "1\n"})
    place.sh(f"chown -R {NOBODY}:{NOBODY} .; chmod 700 . d")
    os.setxattr(place.root / "d/a", "user.note", b"kept")
    place.commit("echo 2 >> d/a")
    info = (place.root / "d/a").stat()
    assert (info.st_uid, info.st_gid, info.st_size) == (NOBODY, NOBODY, 4)
    assert os.getxattr(place.root / "d/a", "user.note") == b"kept"


@everywhere
def test_the_state_directory_is_out_of_reach(place):
    place.fill({"a": "1\n", "inner/.shadowfs/one": "", "inner/.shadowfs/two": ""})
    place.repository()
    place.fill({"junk": ""})
    receipt = place.commit(
        "git clean -qfdx; mkdir -p .shadowfs; echo mine > .shadowfs/x; mkfifo .shadowfs/pipe;"
        "rm -f inner/.shadowfs/one"
    )
    assert listed(receipt.changes) == {"junk": "deleted"}
    assert ".shadowfs belongs to shadowfs" in receipt.warnings[0]
    assert [each.read_text() for each in place.root.glob(".shadowfs/history/**/.shadowfs/x")] == [
        "mine\n"
    ]
    assert (place.root / "inner/.shadowfs/one").exists()


@everywhere(users=USERS)
def test_a_background_child_cannot_change_what_is_committed(place):
    (its_input, go), (ready, its_output) = os.pipe(), os.pipe()
    txn = place.ws.begin()
    script = "exec 3>> log 4<&0; echo early >&3; (read _ <&4; echo late >&3; touch new; echo) &"
    txn.run(["sh", "-c", script], backend=place.backend, stdin=its_input, stdout=its_output)
    os.close(its_output)
    os.write(go, b"\n")
    assert os.read(ready, 1) == b"\n"
    txn.commit()
    assert place.files() == {"log": "early\n"}


# Each survivor keeps one way to the file, waits for a line, writes, and prints a line.
SURVIVORS = {
    "a descriptor": "exec 3>> d/log; cd /; (read _ <&4; echo late >&3; echo) &",
    "its name": "(read _ <&4; echo late >> d/log; chmod 0 d/log; echo) &",
    "a descriptor for reading": "exec 3< d/log; cd /; (read _ <&4; echo late > /dev/fd/3; echo) &",
    "a descriptor, and no sign of the run": (
        "exec 3>> d/log; cd /; setsid env -i sh -c 'read _ <&4; echo late >&3; echo' &"
    ),
}


@pytest.mark.parametrize("way", SURVIVORS)
@everywhere(users=USERS)
def test_a_write_after_the_commit_never_reaches_the_committed_file(place, way):
    (its_input, go), (ready, its_output) = os.pipe(), os.pipe()
    script = f"exec 4<&0; mkdir d; echo early > d/log; {SURVIVORS[way]}"
    with place.ws.begin() as txn:
        txn.run(["sh", "-c", script], backend=place.backend, stdin=its_input, stdout=its_output)
    os.close(its_output)
    os.write(go, b"\n")
    assert os.read(ready, 1) == b"\n"
    assert place.files() == {"d/log": "early\n"}
    assert (place.root / "d/log").stat().st_mode & 0o777 == 0o644


@everywhere(backends=["overlay"], users=USERS)
def test_files_that_nobody_can_reach_any_more_are_committed_without_a_copy(place):
    place.fill({"old": "1\n"})
    with place.ws.begin() as txn, (faults := Faults()).count():
        place.run(txn, "mkdir d; echo 2 | tee -a old d/new")
    assert (faults.calls.count("link"), faults.calls.count("clone")) == (2, 0)
    place.commit("echo 3 > one; ln one two")
    assert place.files() == {"old": "1\n2\n", "d/new": "2\n", "one": "3\n", "two": "3\n"}
    assert {(place.root / name).stat().st_nlink for name in place.files()} == {1}
    assert leftovers(place.root) == []


@everywhere(backends=["overlay"])
def test_a_file_with_an_attribute_that_only_root_may_remove_is_committed(place):
    if (setcap := shutil.which("setcap", path=f"{os.defpath}:/usr/sbin:/sbin")) is None:
        pytest.skip("needs setcap")
    place.commit(f"echo 1 > program; unshare -r {setcap} cap_net_raw+p program")
    assert place.files() == {"program": "1\n"}
    assert "security.capability" not in os.listxattr(place.root / "program")


@everywhere
def test_a_busy_background_child_does_not_break_the_staging(place):
    churn = "while mkdir -p t/u && touch t/u/f && ln -s f t/u/l && rm -r t; do :; done"
    for number in range(4):
        with place.ws.begin() as txn:
            pid = place.run(
                txn, f"rm -rf t; echo {number} > a; ({churn}) >/dev/null 2>&1 & echo $!"
            )
            subprocess.run(f"kill {pid}", shell=True, capture_output=True)
        assert place.files()["a"] == f"{number}\n"


@everywhere
def test_no_timeout_ends_a_command_and_nobody_commits_under_it(place):
    txn = place.ws.begin(timeout=0.4)
    with place.paused(txn, f"touch a; {PAUSE}"):
        time.sleep(0.45)
        assert place.ws.status(txn.id).state == "open"
        with pytest.raises(shadowfs.ShadowError, match="still running"):
            txn.commit()
    assert listed(txn.commit().changes) == {"a": "created"}


@everywhere
def test_what_is_staged_during_a_run_is_never_lost(place):
    txn = place.ws.begin()
    with place.paused(txn, f"echo command > both; {PAUSE}"):
        txn.write_text("both", "call\n")
        place.run(txn, "echo second > other")
    receipt = txn.commit()
    assert place.files() == {"both": "command\n", "other": "second\n"}
    assert "both was staged while a command ran" in receipt.warnings[0]
    assert [each.read_text() for each in place.root.glob(".shadowfs/history/**/both")] == ["call\n"]


@everywhere(users=USERS[:1])
def test_a_failure_at_any_step_loses_nothing(place):
    place.fill({"a": "1\n", "b": "b\n"})
    faults, marker, at = Faults(), place.outside / "ran", 0
    script = f"echo 2 >> a; rm b; cp staged c; touch '{marker}'"
    while at == 0 or faults.fired:
        txn = place.ws.begin()
        txn.write_text("staged", "s\n")
        try:
            with faults.fail(at):
                txn.run(["sh", "-ec", script], backend=place.backend)
        except (OSError, shadowfs.ShadowError) as error:
            assert "No space left" in str(error)
            if place.ws.status(txn.id).state != "open":
                txn = place.ws.reopen(txn.id)
        wanted = {"staged", "a", "b", "c"} if marker.exists() else {"staged"}
        assert set(listed(txn.changes())) == wanted, at
        txn.rollback()
        marker.unlink(missing_ok=True)
        at += 1 if TORTURE else 3
    assert at > 20
    assert place.files() == {"a": "1\n", "b": "b\n"}


@pytest.mark.parametrize(("call", "at"), [("link", 1), ("removexattr", 0), ("rmdir", 0)])
@everywhere(backends=["overlay"], users=USERS[:1])
def test_a_crash_while_files_are_moved_loses_nothing(place, call, at):
    place.fill({"a": "1\n"})
    txn = place.ws.begin(detached=True)
    with (faults := Faults()).crash(at, call=call):
        place.run(txn, "mkdir d; echo 2 | tee -a a d/b d/c; chmod 750 d/b")
    assert faults.fired
    with shadowfs.Workspace(place.root, watch=False) as ws:
        is_open = ws.status(txn.id).state == "open"
        (ws.transaction if is_open else ws.reopen)(txn.id).commit()
    assert place.files() == {"a": "1\n2\n", "d/b": "2\n", "d/c": "2\n"}
    info = (place.root / "d/b").stat()
    assert (info.st_mode & 0o777, info.st_nlink) == (0o750, 1)


@everywhere(users=USERS[:1])
def test_a_disk_that_fills_while_staging_keeps_the_work(place):
    def check():
        mounts.tmpfs(place.root, "size=3m")
        place.backend = None if place.backend == "overlay" else "copy"  # Old tmpfs has no xattrs.
        script = "head -c 2000000 /dev/zero > big; chmod 444 big"  # Such a file is always copied.
        done = place.cli("run", "--", "sh", "-c", script, status=1)
        assert "No space left" in done.err
        assert f"shadowfs reopen {place.kept()}" in done.err
        assert place.files() == {}
        place.cli("reopen", place.kept(), status=1)
        mounts.resize(place.root, "size=16m")
        place.ws.reopen(place.kept()).commit()
        assert place.files() == {"big": "\0" * 2_000_000}

    mounts.with_mounts(check)


@everywhere(backends=["copy"], users=USERS[:1])
def test_a_mount_below_the_root_is_seen_through_the_copy(place):
    def check():
        place.fill({"my data": None})
        mounts.tmpfs(place.root / "my data")
        place.fill({"my data/in": "1\n"})
        with place.ws.begin() as txn:
            with pytest.raises(shadowfs.ShadowError, match="my data is a mount point"):
                txn.run(["true"], backend="overlay")
            done = txn.run(["cp", "my data/in", "out"])
        assert done.backend == "copy"
        assert "my data is a mount point" in done.notes[0]
        with pytest.raises(shadowfs.CommitError, match="mount"):
            place.commit("echo 2 > out; echo 2 > 'my data/in'")
        assert place.files() == {"my data/in": "1\n", "out": "1\n"}

    mounts.with_mounts(check)
