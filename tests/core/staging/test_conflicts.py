"""No lost update. These need real ctimes, which pyfakefs does not move on link or rename."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from shadowfs import ConflictError, Workspace
from tests.support import contents, in_child, populate, snapshot

either_order = pytest.mark.parametrize("touch_first", [True, False], ids=["touched", "untouched"])


def refused(txn):
    with pytest.raises(ConflictError) as caught:
        txn.commit()
    return [(each.resource, each.reason, each.writer) for each in caught.value.conflicts]


def save_by_rename(path, text="new!"):
    path.with_name("tmp").write_text(text)
    path.with_name("tmp").replace(path)


def save_with_old_mtime(path):
    before = path.stat()
    path.write_text("new!")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


OUTSIDE = {
    "in place": lambda path: path.write_text("new!"),
    "by rename": save_by_rename,
    "same size and mtime": save_with_old_mtime,
    "older file moved in": lambda path: path.with_name("older").replace(path),
}
OURS = {
    "write": lambda txn: txn.write_text("f", "ours"),
    "delete": lambda txn: txn.delete("f"),
    "rename": lambda txn: txn.rename("f", "g"),
    "chmod": lambda txn: txn.chmod("f", 0o700),
    "path": lambda txn: txn.path("f").write_text("ours"),
}


def interleave(touch_first, ours, theirs):
    for step in (ours, theirs) if touch_first else (theirs, ours):
        step()


@either_order
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("write", way) for way in OUTSIDE] + [(op, "in place") for op in OURS if op != "write"],
)
def test_an_outside_save_after_begin_conflicts_and_survives(ws, root, ours, theirs, touch_first):
    populate(root, {"f": "base", "older": "new!"})
    txn = ws.begin()
    txn.write_text("bystander", "x")
    interleave(touch_first, lambda: OURS[ours](txn), lambda: OUTSIDE[theirs](root / "f"))
    before = snapshot(root)
    assert refused(txn) == [("fs:f", "modified", None)]
    assert snapshot(root) == before
    assert (root / "f").read_text() == "new!"


@either_order
@pytest.mark.parametrize(
    ("base", "theirs", "reason"),
    [
        ({"f": "base"}, lambda txn: txn.write_text("f", "theirs"), "modified"),
        ({"f": "base"}, OURS["delete"], "deleted"),
        ({"f": "base"}, OURS["rename"], "deleted"),
        ({"f": "base"}, OURS["chmod"], "mode changed"),
        ({}, lambda txn: txn.write_text("f", "theirs"), "created"),
    ],
)
def test_another_commit_conflicts_and_is_named(ws, root, base, theirs, reason, touch_first):
    populate(root, base)
    txn = ws.begin("us")
    interleave(touch_first, lambda: OURS["write"](txn), lambda: ws.atomically(theirs, "them"))
    before = snapshot(root)
    assert refused(txn) == [("fs:f", reason, "them")]
    assert snapshot(root) == before


def test_the_error_lists_every_resource_and_the_work_is_kept(ws, root):
    populate(root, dict.fromkeys(["edited", "gone", "mode", "quiet", "rival"], "base"))
    txn = ws.begin()
    for name in ["edited", "gone", "mode", "new", "quiet", "rival"]:
        txn.write_text(name, "ours")
    populate(root, {"edited": "theirs", "new": "theirs"})
    (root / "gone").unlink()
    (root / "mode").chmod(0o700)
    in_child(lambda: Workspace(root).atomically(lambda t: t.write_text("rival", "theirs"), "b"))
    foreseen = txn.conflicts()
    assert ws.status(txn.id).state == "open"
    with pytest.raises(ConflictError) as caught:
        txn.commit()
    assert [(c.resource, c.reason, c.writer) for c in caught.value.conflicts] == [
        ("fs:edited", "modified", None),
        ("fs:gone", "deleted", None),
        ("fs:mode", "mode changed", None),
        ("fs:new", "created", None),
        ("fs:rival", "modified", "b"),
    ]
    assert foreseen == caught.value.conflicts == pickle.loads(pickle.dumps(caught.value)).conflicts
    assert all(conflict.resource in str(caught.value) for conflict in foreseen)
    status = ws.status(txn.id)
    assert (status.state, status.reason, status.kept) == ("rolled_back", "conflict", True)
    assert (root / "quiet").read_text() == "base"


def test_an_agent_is_not_blamed_for_a_later_outside_save(ws, root):
    txn = ws.begin()
    txn.write_text("f", "ours")
    ws.atomically(lambda other: other.write_text("f", "agent"), "b")
    (root / "f").write_text("person")
    assert refused(txn) == [("fs:f", "created", None)]


@either_order
def test_a_file_created_outside_survives(ws, root, touch_first):
    txn = ws.begin()
    interleave(touch_first, lambda: OURS["write"](txn), lambda: (root / "f").write_text("theirs"))
    assert [resource for resource, _, _ in refused(txn)] == ["fs:f"]
    assert contents(root) == {"f": "theirs"}


@either_order
@pytest.mark.parametrize(
    "ours", [lambda txn: txn.delete("d", recursive=True), lambda txn: txn.rename("d", "e")]
)
def test_a_file_added_to_a_directory_that_goes_survives(ws, root, ours, touch_first):
    populate(root, {"d/sub/old": "old"})
    txn = ws.begin()
    interleave(touch_first, lambda: ours(txn), lambda: populate(root, {"d/sub/new": "new"}))
    assert {resource for resource, _, _ in refused(txn)} & {"fs:d/sub", "fs:d/sub/new"}
    assert contents(root) == {"d/sub/old": "old", "d/sub/new": "new"}


@pytest.mark.parametrize("save", [lambda path, text: path.write_text(text), save_by_rename])
@pytest.mark.parametrize("strict", [False, True])
def test_an_identical_save_conflicts_only_with_strict_mtime(ws, root, save, strict):
    populate(root, {"f": "base"})
    txn = ws.begin(strict_mtime=strict)
    txn.write_text("f", "ours")
    save(root / "f", "base")
    if strict:
        assert refused(txn) == [("fs:f", "saved again", None)]
    else:
        txn.commit()
    assert contents(root) == {"f": "base" if strict else "ours"}


@pytest.mark.parametrize("strict", [False, True])
def test_a_write_just_before_begin_never_conflicts_whatever_its_mtime(ws, root, strict):
    for number in range(10):
        (root / "f").write_text("theirs")
        if number % 2:
            os.utime(root / "f", (2**32, 2**32))
        with ws.begin(strict_mtime=strict) as txn:
            txn.write_text("f", str(number))
        assert contents(root) == {"f": str(number)}


def test_different_files_in_one_new_directory_do_not_conflict(ws, root):
    one, two, three = ws.begin(), ws.begin(), ws.begin()
    one.write_text("d/e/1", "1")
    two.write_text("d/e/2", "2")
    one.commit()
    three.write_text("d/e/3", "3")
    two.commit()
    three.commit()
    assert contents(root) == {"d/e/1": "1", "d/e/2": "2", "d/e/3": "3"}


@either_order
def test_a_commit_that_applied_nothing_makes_no_conflict_for_others(ws, root, touch_first):
    populate(root, {"f": "base", "g": "base"})
    txn, loser = ws.begin(), ws.begin()
    loser.write_text("f", "loser")
    loser.write_text("g", "loser")
    (root / "g").write_text("person")
    interleave(touch_first, lambda: OURS["write"](txn), lambda: refused(loser))
    txn.commit()
    assert contents(root) == {"f": "ours", "g": "person"}


def test_a_directory_that_another_commit_moved_away_conflicts(ws, root):
    populate(root, {"d/f": "base"})
    txn = ws.begin()
    ws.atomically(lambda other: other.rename("d", "e"), "b")
    txn.write_text("d/f", "ours")
    assert ("fs:d/f", "deleted", "b") in refused(txn)
    assert contents(root) == {"e/f": "base"}


@pytest.mark.parametrize("base", [{"f": "base"}, {}], ids=["content", "absence"])
def test_expect_protects_a_read_made_before_begin(ws, root, base):
    populate(root, base)
    version = ws.version("f")
    with ws.begin() as txn:
        txn.expect("f", version)
        txn.write_text("g", "first")
    (root / "f").write_text("theirs")
    txn = ws.begin()
    txn.expect("f", version)
    txn.write_text("g", "second")
    assert [resource for resource, _, _ in refused(txn)] == ["fs:f"]
    assert contents(root) == {"f": "theirs", "g": "first"}


def test_atomically_loses_no_increment_and_keeps_no_attempt(ws, root):
    populate(root, {"n": "0"})

    def increment(txn):
        txn.write_text("n", str(number := int(txn.read_text("n")) + 1))
        return number

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: ws.atomically(increment, attempts=100), range(20))
        assert sorted(results) == [*range(1, 21)]
    assert contents(root) == {"n": "20"}
    assert [status for status in ws.transactions() if status.kept] == []


def test_atomically_gives_up_after_its_attempts_and_keeps_the_last(ws, root):
    def lose(txn):
        txn.write_text("f", "ours")
        (root / "f").write_text(txn.id)

    with pytest.raises(ConflictError):
        ws.atomically(lose, attempts=3)
    assert [status.kept for status in ws.transactions()] == [False, False, True]
