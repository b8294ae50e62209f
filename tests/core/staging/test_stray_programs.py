"""Programs that go on working on `txn.path()`, and people who act at awkward moments."""

import os
import shutil

import pytest

import shadowfs
from shadowfs.testing import Faults
from tests.support import contents, populate, snapshot, unprivileged


@pytest.mark.parametrize("ending", ["commit", "timeout"])
def test_a_late_write_through_a_path_is_kept_and_disturbs_nothing(ws, root, ending):
    txn = ws.begin()
    (path := txn.path("out/result")).write_text("in time")
    txn.commit() if ending == "commit" else txn.rollback("timeout")
    before, events = contents(root), ws.events()
    path.parent.mkdir(parents=True)
    path.write_text("too late")
    with shadowfs.Workspace(root) as again:
        assert again.events() == events
        assert again.check() == []
    assert contents(root) == before
    kept = root.glob(".shadowfs/kept/*/node_modules/tree/out/*")
    assert "too late" in [each.read_text() for each in kept]


def test_a_file_that_was_away_when_its_directory_was_copied_is_not_deleted(ws, root):
    populate(root, {"d/x": "x"})
    with ws.begin() as txn:
        txn.read_text("d/x")
        os.rename(root / "d/x", root / "x~")
        copy = txn.path("d")
        os.rename(root / "x~", root / "d/x")
        (copy / "y").write_text("y")
    assert contents(root) == {"d/x": "x", "d/y": "y"}


def test_a_programs_handle_goes_on_writing_to_the_staged_file(ws, root):
    populate(root, {"log": "one\n"})
    with ws.begin() as txn, open(txn.path("log"), "a") as file:
        txn.edit("log", "one", "two")
        file.write("precious\n")
    assert contents(root) == {"log": "two\nprecious\n"}


def test_a_sibling_that_replaces_a_file_unseen_is_reported_and_can_be_undone(ws, root):
    populate(root, {"run.log": "history\n"})
    txn = ws.begin()
    (txn.path("a").parent / "run.log").write_text("new\n")
    txn.resolve("run.log", "ours")
    [warning] = txn.commit().warnings
    assert "run.log" in warning
    ws.undo(txn.id)
    assert contents(root) == {"run.log": "history\n"}


def test_a_sibling_does_not_replace_a_directory(ws, root):
    populate(root, {(existing := "run.log/inner"): "history\n"})
    txn = ws.begin()
    (sibling := txn.path("a").parent / "run.log").write_text("new\n")
    with pytest.raises(shadowfs.PathError, match=r"run\.log"):
        txn.commit()
    sibling.unlink()
    txn.commit()
    assert contents(root) == {existing: "history\n"}


def test_a_directory_that_only_held_a_copy_is_not_brought_back(ws, root):
    populate(root, {"d/x": "x"})
    with ws.begin() as txn:
        txn.path("d/x")
        txn.write_text("other", "o")
        shutil.rmtree(root / "d")
    assert list(snapshot(root)) == ["other"]


def test_a_moved_file_is_not_read_through_a_symlink_swapped_in(ws, root, tmp_path):
    populate(tmp_path, {"project/d/a": "inside", "outside/a": "secret"})
    txn = ws.begin()
    txn.rename("d/a", "b")
    shutil.rmtree(root / "d")
    (root / "d").symlink_to(tmp_path / "outside")
    with pytest.raises(FileNotFoundError):
        txn.read_text("b")


def test_a_copied_link_out_of_the_root_leads_where_the_real_one_does(ws, root, tmp_path):
    populate(tmp_path, {"log": "outside"})
    (root / "link").symlink_to("../log")
    txn = ws.begin()
    assert (txn.path(".") / "link").read_text() == "outside"
    assert txn.changes() == []


@pytest.mark.parametrize(
    ("stage", "call"),
    [(lambda t: t.write_text("a", "new"), "replace"), (lambda t: t.rename("a", "b"), "unlink")],
)
def test_recovery_does_not_undo_a_chmod_made_after_the_crash(root, stage, call):
    populate(root, {"a": "old"})
    stage(txn := shadowfs.Workspace(root).begin())
    with Faults().crash(0, call=call):
        txn.commit()
    os.chmod(root / "a", 0o600)
    with shadowfs.Workspace(root) as ws:
        assert ws.status(txn.id).warnings
    assert snapshot(root) == {"a": ("file", 0o600, b"old")}


def test_a_value_that_was_read_twice_conflicts_even_if_it_changes_back(ws):
    txn = ws.begin()
    assert "n" not in txn.shared_memory
    ws.atomically(lambda other: other.shared_memory.update(n=5))
    seen = txn.shared_memory["n"]
    ws.atomically(lambda other: other.shared_memory.pop("n"))
    txn.shared_memory["n"] = seen + 1
    with pytest.raises(shadowfs.ConflictError):
        txn.commit()


def test_a_persons_chmod_of_a_directory_is_not_undone(ws, root):
    populate(root, {"d": None})
    txn = ws.begin()
    os.chmod(root / "d", 0o700)
    (root / "d/new").touch()
    txn.chmod("d", 0o775)
    with pytest.raises(shadowfs.ConflictError):
        txn.commit()


def test_another_commit_that_failed_causes_no_conflict(ws, root):
    populate(root, {"a": "old", "b": "old"})
    txn = ws.begin()
    for _ in range(2):
        with (
            pytest.raises(shadowfs.CommitError),
            Faults().fail(1, call="replace"),
            ws.begin() as other,
        ):
            other.write_text("a", "lost")
            other.write_text("b", "lost")
    txn.write_text("a", "new")
    txn.write_text("b", "new")
    txn.commit()
    assert contents(root) == {"a": "new", "b": "new"}


def test_read_only_directories_in_a_copy_allow_what_the_real_ones_do(public_root):
    populate(public_root, {"d/s/a": "old"})
    os.chmod(public_root / "d/s", 0o555)

    def work():
        with shadowfs.Workspace(public_root, watch=False) as ws, ws.begin() as txn:
            txn.path(".")
            txn.rename("d", "e")

    unprivileged(public_root, work)
    assert contents(public_root) == {"e/s/a": "old"}
    assert snapshot(public_root)["e/s"] == ("dir", 0o555)
