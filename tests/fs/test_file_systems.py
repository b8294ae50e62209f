"""Workspaces in a container's image, behind a second mount, and on exFAT."""

import itertools
import os
from contextlib import suppress

import pytest

import shadowfs
from shadowfs.fs import lock
from shadowfs.testing import Faults
from tests import mounts
from tests.support import contents, in_child, populate

pytestmark = pytest.mark.in_memory


def opened(root):
    return shadowfs.Workspace(root, watch=False)


def staged(ws, name, **options):
    txn = ws.begin(**options)
    txn.write_text(name, name)
    return txn


def test_an_image_may_hold_transactions_in_every_state(root, tmp_path):
    def build():
        ws = opened(root)
        (done := staged(ws, "done")).commit()
        (kept := staged(ws, "kept")).rollback(keep=True)
        (pruned := staged(ws, "pruned")).rollback(keep=True)
        (proposed := staged(ws, "proposed")).propose()
        detached = ws.begin(detached=True)
        populate(detached.path("."), {"made/by a program": "detached"})
        dropped, dead = staged(ws, "dropped", detached=True), staged(ws, "dead")
        return [txn.id for txn in (done, kept, pruned, proposed, detached, dropped, dead)]

    done, kept, pruned, proposed, detached, dropped, dead = in_child(build)

    def container():
        mounts.overlay(root, merged := tmp_path / "merged")
        with opened(merged) as ws:
            assert ws.status(dead).reason == "server_restart"
            ws.transaction(detached).commit()
            ws.transaction(proposed).commit()
            ws.transaction(dropped).rollback()
            ws.reopen(kept).commit()
            ws.reopen(dead).commit()
            ws.undo(done)
            assert os.listdir(merged / ".shadowfs/kept") == [pruned]
            ws.prune(pruned)
            assert (ws.check(), os.listdir(merged / ".shadowfs/kept")) == ([], [])
        return contents(merged)

    names = {name: name for name in ("kept", "proposed", "dead")}
    assert mounts.with_mounts(container) == {**names, "made/by a program": "detached"}


@pytest.mark.parametrize("fault", ["crash", "fail"])
def test_a_commit_cut_off_in_an_image_survives_a_fault_at_each_call(root, tmp_path, fault):
    populate(root, {"a": "old", "b": "old"})

    def build():
        (txn := staged(opened(root), "a")).write_text("b", "b")
        with Faults().crash(1, call="replace"):
            txn.commit()

    in_child(build)
    assert contents(root) == {"a": "a", "b": "old"}

    def container():
        for at in itertools.count():
            mounts.overlay(root, merged := tmp_path / str(at))
            faults = Faults()
            with suppress(OSError, shadowfs.RecoveryError), getattr(faults, fault)(at):
                opened(merged).close()
            with opened(merged) as ws:
                assert (contents(merged), ws.check()) == ({"a": "a", "b": "b"}, []), at
                assert [len(each.changes) for each in ws.history()] == [2]
            if not faults.fired:
                return at

    assert mounts.with_mounts(container) > 20


@pytest.mark.parametrize("step", [1, -1], ids=["from the original", "from the mirror"])
def test_a_second_mount_shares_locks_and_sees_each_commit_at_once(root, tmp_path, step):
    def both():
        with mounts.bindfs(tmp_path, mirror := tmp_path.with_name(f"{tmp_path.name} mirror")):
            here, there = [root, mirror / root.name][::step]
            with opened(here) as ours, opened(there) as theirs:
                live = staged(ours, "live")
                assert [(each.id, each.state) for each in theirs.transactions()] == [
                    (live.id, "open")
                ]
                held = lock.on_file(f"{here}/.shadowfs/lock")
                waiting = staged(theirs, "waiting", wait=0.01)
                with pytest.raises(shadowfs.CommitError, match="has held the workspace's lock"):
                    held.run(waiting.commit, 1, str)
                live.commit()
                waiting.commit()
                for ws in [ours, theirs] * 3:
                    with ws.begin() as txn:
                        txn.write_text("live", txn.read_text("live") + "+")
                        txn.memory["log"] = txn.memory.get("log", "") + "+"
                shared = staged(ours, "first", detached=True)
                theirs.transaction(shared.id).write_text("second", "second")
                shared.write_text("third", "third")
                theirs.transaction(shared.id).commit()
                found = ours.memory()["log"], ours.check(), theirs.check()
        mirror.rmdir()
        return found

    assert mounts.with_mounts(both) == ("++++++", [], [])
    names = {name: name for name in ("waiting", "first", "second", "third")}
    assert contents(root) == {**names, "live": "live++++++"}


def test_a_transaction_whose_process_died_is_rolled_back_through_a_second_mount(root, tmp_path):
    dead = in_child(lambda: staged(opened(root), "dead").id)

    def look():
        with mounts.bindfs(root, tmp_path / "mirror"), opened(tmp_path / "mirror") as ws:
            return ws.status(dead).reason

    assert mounts.with_mounts(look) == "server_restart"


def test_exfat(root):
    """One test, since each `begin` waits up to a second for the clock to move."""
    before = {"Maße.txt": "old", "é": "old", "readme": "r", "a": "1", "b": "2", "c": "three"}

    def work():
        with mounts.exfat(root):
            populate(root, before)
            for name in before:
                os.utime(root / name, (1500000000, 1500000000))
            with opened(root) as ws:
                with ws.begin() as txn:
                    txn.memory["key"] = 1
                    txn.send("default", "hello")
                    for name in ("Masse.txt", "MAßE.TXT", "É", "e\u0301", "Fuß", "Fuss", "FUß"):
                        txn.write_text(name, name)
                    txn.rename("readme", "README")
                assert (dict(ws.memory()), len(ws.inbox())) == ({"key": 1}, 1)
                assert contents(root) == {
                    **{name: before[name] for name in "abc"},
                    "Maße.txt": "MAßE.TXT",
                    "Masse.txt": "Masse.txt",
                    "README": "r",
                    "é": "É",
                    "e\u0301": "e\u0301",
                    "Fuß": "FUß",
                    "Fuss": "Fuss",
                }
                ws.undo(txn.id)
                assert (contents(root), dict(ws.memory())) == (before, {})

                txn = ws.begin()
                os.replace(root / "b", root / "a")  # With the same size and date.
                os.replace(root / "c", root / "new")
                for name in ("a", "new", "é"):
                    txn.write_text(name, "ours")
                with pytest.raises(shadowfs.ConflictError) as caught:
                    txn.commit()
                assert [each.resource for each in caught.value.conflicts] == ["fs:a", "fs:new"]
                return ws.check()

    assert mounts.with_mounts(work) == []


def test_memory_commits_where_case_is_ignored(fs):
    fs.is_case_sensitive = False
    fs.create_dir("/project")
    with opened("/project") as ws:
        with ws.begin() as txn:
            txn.memory["key"] = 1
        assert dict(ws.memory()) == {"key": 1}
