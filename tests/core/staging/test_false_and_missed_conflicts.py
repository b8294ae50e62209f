"""No false conflict, and no missed one."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import shadowfs
from shadowfs import ConflictError
from tests.core.staging.test_files import TREE, Direct, play
from tests.support import contents, populate, snapshot


@pytest.mark.parametrize("save", ["write a A", "write t A; mv t a"])
@pytest.mark.parametrize("ours", ["write a 1", "rm a", "mv a c", "chmod a 600", "! a write . 1"])
def test_a_save_of_identical_bytes_commits(ws, root, tmp_path, ours, save):
    for tree in (root, tmp_path / "model"):
        populate(tree, {"a": "A"})
    play(Direct(tmp_path / "model"), ours)
    with ws.begin() as txn:
        play(txn, ours)
        play(Direct(root), save)
    assert snapshot(root) == snapshot(tmp_path / "model")


def test_a_file_written_just_before_begin_always_commits(root):
    with shadowfs.Workspace(root, durable=False) as ws:
        for number in range(60):
            (root / "f").write_text("theirs")
            with ws.begin() as txn:
                txn.write_text("f", str(number))
            assert (root / "f").read_text() == str(number)


def test_a_file_written_just_after_begin_always_conflicts(root):
    with shadowfs.Workspace(root, durable=False) as ws:
        for number in range(30):
            txn = ws.begin()
            (root / "f").write_text(f"{number:02}")
            os.utime(root / "f", (1000, 1000))
            txn.write_text("f", "ours")
            with pytest.raises(ConflictError):
                txn.commit()


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("how", ["write n/m/{} 1", "! n/m/{} write . 1", "! . write n/m/{} 1"])
def test_different_files_in_one_new_directory_both_commit(ws, root, how, late):
    first, second = ws.begin(), ws.begin()
    play(first, how.format("a"))
    if late:
        first.commit()
    play(second, how.format("b"))
    if not late:
        first.commit()
    second.commit()
    assert contents(root) == {"n/m/a": "1", "n/m/b": "1"}


@pytest.mark.parametrize("through", ["outside", "transaction"])
@pytest.mark.parametrize("when", ["before staging", "after staging"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("write n 1", "write n theirs"),
        ("mv a n", "write n theirs"),
        ("rmtree d", "write d/n theirs"),
        ("rmtree d", "write d/sub/n theirs"),
        ("rmtree d", "mkdir d/n"),
        ("mv d lib", "write d/n theirs"),
        ("mv d lib", "write d/sub/y theirs"),
        ("rmtree empty", "write empty/n theirs"),
        ("write a 1", "chmod a 600"),
        ("mv a c", "chmod a 600"),
        ("chmod d 750", "chmod d 700"),
        ("mv d lib", "chmod d 700"),
    ],
)
def test_their_change_is_never_silently_undone(ws, root, ours, theirs, when, through):
    populate(root, TREE)
    txn = ws.begin()
    if when == "after staging":
        play(txn, ours)
    if through == "outside":
        play(Direct(root), theirs)
    else:
        ws.atomically(lambda other: play(other, theirs))
    wanted = snapshot(root)
    if when == "before staging":
        play(txn, ours)
    try:
        txn.commit()
    except ConflictError:
        assert snapshot(root) == wanted
    else:
        # Without a conflict, the only right result is one that carries their directory along.
        assert (ours, theirs, when) == ("mv d lib", "chmod d 700", "before staging")
        assert snapshot(root)["lib"] == wanted["d"]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("write d/x 1", "write d/n 2"),
        ("write d/n 1", "rm d/x"),
        ("chmod d 700", "write d/n 2"),
        ("write d/n 1", "chmod d 700"),
        ("write n 1; rm n", "write n 2"),
    ],
)
def test_a_change_nearby_is_no_conflict(ws, root, tmp_path, ours, theirs):
    for tree in (root, tmp_path / "model"):
        populate(tree, TREE)
    play(Direct(tmp_path / "model"), f"{ours}; {theirs}")
    with ws.begin() as txn:
        play(txn, ours)
        play(Direct(root), theirs)
    assert snapshot(root) == snapshot(tmp_path / "model")


def test_edits_from_many_threads_all_land(ws, root):
    populate(root, {"f": "".join(f"<{n}>\n" for n in range(40))})
    with ws.begin() as txn, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: txn.edit("f", f"<{n}>", f"[{n}]"), range(40)))
    assert contents(root) == {"f": "".join(f"[{n}]\n" for n in range(40))}
