import ctypes
import errno
import gc
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from pyfakefs.fake_filesystem_unittest import Patcher

import shadowfs
from shadowfs.core.store.layout import Layout
from shadowfs.fs import native, osfs
from shadowfs.watch import changes, polling, reports
from tests.support import cli, in_child, populate, unprivileged, until

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
FILES = {"a": "a", "b": "b", "d/x": "x", "d/e/y": "y"}


@pytest.fixture(params=[True, "poll"])
def ws(request, root):
    populate(root, FILES)
    with shadowfs.Workspace(root, watch=request.param, durable=False) as workspace:
        yield workspace


def outside(ws):
    found = [event.payload for event in ws.events() if event.type == "fs.out_of_band"]
    return [" ".join(filter(None, map(each.get, ("change", "path", "to")))) for each in found]


def warnings(ws):
    return [event.payload["reason"] for event in ws.events() if event.type == "fs.watch_warning"]


def conflicts(txn):
    return [(each.resource, each.reason) for each in txn.conflicts()]


def inotify_instances():
    found = []
    for fd in os.listdir("/proc/self/fd"):
        if "inotify" in os.path.realpath(f"/proc/self/fd/{fd}"):
            found.append(fd)
    return set(found)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo new > n", ["created n"]),
        ("echo more >> d/e/y", ["modified d/e/y"]),
        ("rm a", ["deleted a"]),
        ("mv a d/c", ["moved a d/c"]),
        ("mv d f", ["moved d f"]),
        ("mv a ../gone", ["deleted a"]),
        ("chmod 700 a", ["mode changed a"]),
        ("mkdir -p p/q; echo 1 > p/q/r", ["created p", "created p/q", "created p/q/r"]),
        ("cat a d/x; ls -R; mkdir .git; echo 1 > .git/index", []),
    ],
)
def test_each_kind_of_outside_change_is_reported(ws, root, script, expected):
    with ws._store.watcher._publishing:  # One batch, however slow the machine.
        subprocess.run(["sh", "-ec", script], cwd=root, check=True, capture_output=True)
    assert sorted(set(outside(ws)) - {"modified n", "modified p/q/r"}) == expected


def test_a_save_by_renaming_is_one_modification(ws, root):
    with ws._store.watcher._publishing:
        (root / "a.tmp").write_text("saved")
        os.replace(root / "a.tmp", root / "a")
    [event] = ws.events()
    assert event.payload == {"path": "a", "resource": "fs:a", "change": "modified"}


def test_a_save_that_leaves_a_backup_is_a_modification(ws, root):
    with ws._store.watcher._publishing, ws._store.watcher._source._mutex:
        os.rename(root / "a", root / "a~")
        (root / "a").write_text("saved")
    assert "modified a" in outside(ws)


def test_a_subscriber_hears_without_anybody_asking(ws, root):
    heard = queue.Queue()
    ws.subscribe(heard.put)
    os.unlink(root / "a")
    assert heard.get(timeout=20).payload["path"] == "a"


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("path", ["a", "d/e/y"])
def test_a_deletion_before_the_first_touch_is_a_conflict(ws, root, path, published):
    txn = ws.begin()
    os.unlink(root / path)
    if published:
        assert outside(ws) == [f"deleted {path}"]
    txn.write_text(path, "ours")
    assert conflicts(txn) == [(f"fs:{path}", "deleted")]
    with pytest.raises(shadowfs.ConflictError):
        txn.commit()
    assert not (root / path).exists()


def test_a_directory_swapped_before_the_first_touch_is_a_conflict(ws, root):
    populate(root, {"other/x": "theirs"})
    txn = ws.begin()
    os.rename(root / "d", root / "old")
    os.rename(root / "other", root / "d")
    txn.write_text("d/x", "ours")
    assert conflicts(txn) == [("fs:d/x", "modified")]


def test_a_deletion_just_before_begin_is_no_conflict(ws, root):
    with shadowfs.Workspace(root, watch=False, durable=False) as blind:
        for workspace in [ws, blind] * 10:
            os.unlink(root / "a")
            with workspace.begin() as txn:
                ws.events()
                txn.write_text("a", "again")
    assert (root / "a").read_text() == "again"


def test_a_file_that_came_and_went_is_no_conflict(ws, root):
    txn = ws.begin()
    (root / "n").write_text("brief")
    ws.events()
    os.unlink(root / "n")
    txn.write_text("n", "ours")
    assert conflicts(txn) == []


def test_an_edit_in_a_directory_that_was_moved_in_is_seen(ws, root):
    populate(root.parent, {"incoming/deep/f": "old"})
    os.rename(root.parent / "incoming", root / "in")
    assert "created in" in outside(ws)
    os.rename(root / "in", root / "lib")
    ws.events()
    (root / "lib/deep/f").write_text("edited")
    assert outside(ws)[-2:] == ["moved in lib", "modified lib/deep/f"]


def test_commits_here_and_elsewhere_are_never_outside_changes(ws, root):
    for number in range(15):
        with ws.begin() as txn:
            txn.write_text("a", str(number))
            txn.write_text(f"new{number}/deep/f", "f")
            txn.chmod("b", 0o600 + number % 2)
            txn.rename(*(("d", "moved") if number % 2 == 0 else ("moved", "d")))
        if number % 4 == 0:
            ws.events()
    txn_id = cli(root, "begin").stdout.decode().strip()
    cli(root, "write", "--txn", txn_id, "a", input="theirs")
    cli(root, "commit", "--txn", txn_id)
    assert outside(ws) == []


def test_racing_commits_are_never_outside_changes(ws, root):
    def churn(name):
        with shadowfs.Workspace(root, watch=False, durable=False) as other:
            for number in range(40):
                with other.begin() as txn:
                    txn.write_text(f"d/{name}", str(number))
                    txn.delete(name) if number % 2 else txn.write_text(name, "back")

    threads = [threading.Thread(target=churn, args=(name,)) for name in "pq"]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        ws.events()
    assert (root / "d/q").read_text() == "39"
    assert outside(ws) == []


@pytest.mark.parametrize("path", ["a", "fresh/f"])
@pytest.mark.parametrize("how", ["in place", "moved in"])
def test_an_outside_write_right_after_a_commit_is_reported(ws, root, path, how):
    with ws.begin() as txn:
        txn.write_text(path, "ours")
    if how == "in place":
        (root / path).write_text("THEM")
    else:
        (root.parent / "theirs").write_text("THEM")
        os.replace(root.parent / "theirs", root / path)
    assert set(outside(ws)) in ({f"modified {path}"}, {f"created {path}"})


def fail_at(monkeypatch, name, act):
    real = osfs.replace

    def replace(source, path, *rest):
        if path == name:
            monkeypatch.setattr(osfs, "replace", real)
            act()
        real(source, path, *rest)

    monkeypatch.setattr(osfs, "replace", replace)


def stage(txn):
    txn.write_text("a", "new")
    txn.write_text("a2", "new")
    txn.delete("b")
    txn.write_text("d/x", "new")
    return txn


def test_a_commit_that_was_taken_back_is_no_outside_change(ws, root, monkeypatch):
    def fail():
        raise OSError(errno.EIO, "broken")

    bystander, txn = ws.begin(), stage(ws.begin())
    fail_at(monkeypatch, "x", fail)
    with pytest.raises(shadowfs.CommitError, match="broken"):
        txn.commit()
    bystander.write_text("a2", "mine")
    assert conflicts(bystander) == []
    assert outside(ws) == []
    os.unlink(root / "b")
    assert outside(ws) == ["deleted b"]


def test_a_recovery_is_no_outside_change(ws, root, monkeypatch):
    if (pid := os.fork()) == 0:
        try:
            txn = stage(shadowfs.Workspace(root, watch=False).begin())
            fail_at(monkeypatch, "x", lambda: os._exit(9))
            txn.commit()
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 9
    ws._store.watcher.publish()
    assert (root / "d/x").read_text() == "x"
    assert outside(ws) == []
    assert (root / "d/x").read_text() == "new"


def test_several_watchers_report_a_change_once(ws, root):
    with shadowfs.Workspace(root) as second:
        os.unlink(root / "a")
        os.chmod(root / "b", 0o700)
        ws.events()
        assert sorted(outside(second)) == ["deleted a", "mode changed b"]


def test_a_storm_is_cut_short_with_a_warning_and_deletions_still_conflict(root, monkeypatch):
    monkeypatch.setattr(reports, "BURST", 10)
    monkeypatch.setattr(reports, "PER_SECOND", 0)
    populate(root, {f"f{number}": "" for number in range(50)})
    with shadowfs.Workspace(root) as ws:
        txn = ws.begin()
        for number in range(50):
            os.unlink(root / f"f{number}")
        assert (len(outside(ws)), warnings(ws)) == (10, ["storm"])
        txn.write_text("f49", "ours")
        assert conflicts(txn) == [("fs:f49", "deleted")]


@linux
def test_an_overflow_warns_loses_no_update_and_watching_goes_on(root, caplog):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if limit > 100_000:
        pytest.skip("this kernel's queue takes too long to fill")
    populate(root, FILES)
    with shadowfs.Workspace(root) as ws:
        txn = ws.begin()
        txn.write_text("d/x", "ours")
        with ws._store.watcher._source._mutex:
            for number in range(limit + 1):
                os.utime(root / "ab"[number % 2])
            populate(root, {"d/x": "theirs", "unseen/f": ""})
        assert warnings(ws) == ["overflow"]
        assert "some were lost" in caplog.text
        assert conflicts(txn) == [("fs:d/x", "modified")]
        until(lambda: (root / "unseen/f").write_text("1") and "modified unseen/f" in outside(ws))


@linux
def test_the_watch_and_instance_limits_warn_and_commits_go_on(root, monkeypatch, caplog):
    def full(*arguments):
        ctypes.set_errno(errno.ENOSPC)
        return -1

    for name in ("inotify_add_watch", "inotify_init1"):
        monkeypatch.setattr(native.libc(), name, full)
        with shadowfs.Workspace(root) as ws:
            ws.atomically(lambda txn, name=name: txn.write_text("f", name))
            found = warnings(ws)
        assert (root / "f").read_text() == name
    assert found == ["watch_limit", "not_started"]
    assert "max_user_watches" in caplog.text and "max_user_instances" in caplog.text


@linux
def test_a_system_without_inotify_is_not_blamed_on_a_limit(root, monkeypatch):
    def missing(flags):
        ctypes.set_errno(errno.ENOSYS)
        return -1

    monkeypatch.setattr(native.libc(), "inotify_init1", missing)
    with shadowfs.Workspace(root) as ws:
        assert [event.payload["message"] for event in ws.events()] == [
            "nothing is watched: inotify cannot be used here (Function not implemented); "
            f'use watch="poll". {changes.STILL_SAFE}'
        ]


@linux
def test_an_event_that_is_both_a_write_and_a_change_of_mode_is_a_modification(public_root):
    populate(public_root, FILES)
    shadowfs.Workspace(public_root).close()  # An ordinary user may be unable to import the watcher.

    def truncate():
        (public_root / "a").chmod(0o4755)
        with shadowfs.Workspace(public_root, durable=False) as ws, ws.begin() as txn:
            with ws._store.watcher._publishing:
                os.truncate(public_root / "a", 0)  # For an ordinary user, it clears the bit too.
                (public_root / "b").unlink()
            txn.write_text("b", "ours")
            found = (public_root / "a").stat().st_mode & 0o7777, conflicts(txn), outside(ws)
            txn.rollback()
        assert found == (0o755, [("fs:b", "deleted")], ["modified a", "deleted b"])

    unprivileged(public_root, truncate)


@linux
def test_generated_trees_cost_no_watches_and_a_large_tree_is_watched_in_the_end(root):
    populate(
        root, {f"{top}/{n}": None for top in (".git", "node_modules", "src") for n in range(99)}
    )
    before = inotify_instances()
    with shadowfs.Workspace(root):
        [fd] = inotify_instances() - before
        until(lambda: Path(f"/proc/self/fdinfo/{fd}").read_text().count("inotify wd") == 101)


@linux
@pytest.mark.parametrize("closed", [True, False])
def test_descriptors_and_threads_are_released_even_without_close(root, closed):
    def check():
        gc.collect()
        before = os.listdir("/proc/self/fd")
        ws = shadowfs.Workspace(root)
        assert threading.active_count() == 2
        if closed:
            ws.close()
        else:
            del ws
            gc.collect()
            until(lambda: threading.active_count() == 1)
        assert os.listdir("/proc/self/fd") == before

    in_child(check)


@linux
def test_a_forked_child_takes_no_events_from_its_parent(ws, root):
    txn = ws.begin()

    def child():
        os.unlink(root / "a")
        ws.atomically(lambda txn: txn.write_text("b", "child"))
        ws.close()
        return inotify_instances()

    assert in_child(child) == set()
    txn.write_text("a", "ours")
    assert conflicts(txn) == [("fs:a", "deleted")]


def test_a_removed_state_directory_is_not_brought_back_and_watching_resumes(ws, root):
    ws.atomically(lambda txn: txn.write_text("a", "first"))
    ws.events()
    shutil.rmtree(root / ".shadowfs")
    os.unlink(root / "b")
    ws._store.watcher.publish()
    assert not (root / ".shadowfs").exists()
    ws.atomically(lambda txn: txn.write_text("d/x", "second"))
    assert outside(ws) == ["deleted b"]


def test_a_shut_directory_does_not_stop_an_ordinary_users_watcher(public_root):
    populate(public_root, {"shut/f": "", "a": ""})
    shadowfs.Workspace(public_root).close()

    def check():
        os.chmod(public_root / "shut", 0)
        with shadowfs.Workspace(public_root) as ws:
            os.unlink(public_root / "a")
            os.chmod(public_root / "shut", 0o700)
            ws.events()
            os.unlink(public_root / "shut/f")
            return sorted(outside(ws))

    expected = ["deleted a", "deleted shut/f", "mode changed shut"]
    assert unprivileged(public_root, check) == expected


def test_an_observer_prompts_a_look_at_a_tree_too_large_to_wait_for(root, monkeypatch):
    monkeypatch.setattr(polling, "SMALL_ENTRIES", 1)
    monkeypatch.setattr(polling, "INTERVAL", 0)
    populate(root, FILES)
    log = changes.Log(0)
    source = polling.Polling(Layout(root), log, notified=True)
    try:
        source.work()
        os.unlink(root / "d/x")
        until(lambda: source.work() or log.size)
    finally:
        source.close()
    assert list(log.before(changes.next_point())) == ["d/x"]


@pytest.mark.parametrize("flags", [[], ["--poll", "--json"]])
def test_the_command_prints_events_until_ctrl_c(root, flags):
    populate(root, FILES)
    command = [sys.executable, "-m", "shadowfs", "-C", root, "watch", *flags]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        guard = threading.Timer(30, process.kill)
        guard.start()
        try:
            assert "watching" in process.stderr.readline()
            os.rename(root / "a", root / "c")
            line = process.stdout.readline()
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()
            guard.cancel()
    assert process.returncode == 0
    if flags:
        assert json.loads(line)["payload"]["to"] == "c"
    else:
        assert line.split()[2:] == ["fs.out_of_band", "moved", "a", "->", "c"]


@linux
def test_a_workspace_that_is_collected_under_pyfakefs_closes_only_its_own_descriptors(root):
    def run():
        before = set(os.listdir("/proc/self/fd"))
        ws = shadowfs.Workspace(root)
        thread = ws._store.watcher._thread
        with Patcher():
            del ws
            gc.collect()
            thread.join(20)
        return set(os.listdir("/proc/self/fd")) - before

    assert in_child(run) == set()
