"""What each isolation level makes of reads, absences and listings."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from shadowfs import ConflictError, ShadowError
from tests.support import contents, populate


def read_missing(txn):
    with suppress(FileNotFoundError):
        txn.read_text("d/new")


def create(txn):
    txn.write_text("d/new", "theirs")


# What is read, the commit that makes it untrue, and the resource to be named.
CASES = {
    "content": (lambda t: t.read_text("d/f"), lambda t: t.write_text("d/f", "theirs"), "fs:d/f"),
    "presence": (lambda t: t.exists("d/f"), lambda t: t.delete("d/f"), "fs:d/f"),
    "absence": (lambda t: t.exists("d/new"), create, "fs:d/new"),
    "failed read": (read_missing, create, "fs:d/new"),
    "listing grows": (lambda t: t.listdir("d"), create, "fs:d"),
    "listing shrinks": (lambda t: t.listdir("d"), lambda t: t.delete("d/f"), "fs:d"),
    "glob": (lambda t: t.glob("**/new"), create, "fs:d"),
    "key": (lambda t: t.shared_memory["k"], lambda t: t.shared_memory.update(k=2), "shared:k"),
    "absent key": (lambda t: "x" in t.memory, lambda t: t.memory.update(x=1), "mem:a/x"),
    "keys": (lambda t: list(t.shared_memory), lambda t: t.shared_memory.update(x=1), "shared:*"),
    "no keys": (lambda t: len(t.memory), lambda t: t.memory.update(x=1), "mem:a/*"),
    "empty inbox": (lambda t: t.receive(), lambda t: t.send("a", 1), "msg:*"),
}
every_case = pytest.mark.parametrize(("read", "change", "resource"), CASES.values(), ids=CASES)


@pytest.fixture(autouse=True)
def base(ws, root):
    populate(root, {"d/f": "base", "d/g": "base"})
    ws.atomically(lambda txn: txn.shared_memory.update(k=1))


def named(caught):
    return [(conflict.resource, conflict.writer) for conflict in caught.value.conflicts]


@every_case
def test_only_serializable_conflicts_on_what_it_read(ws, root, read, change, resource):
    loose, strict = ws.begin("a"), ws.begin("a", isolation="serializable")
    for txn, name in ((loose, "loose"), (strict, "strict")):
        read(txn)
        txn.write_text(name, "")
    ws.atomically(change, "a")
    with pytest.raises(ConflictError) as caught:
        strict.commit()
    loose.commit()
    assert named(caught) == [(resource, "a")]
    assert ((root / "loose").exists(), (root / "strict").exists()) == (True, False)


@every_case
def test_a_serializable_read_of_what_changed_since_begin_raises_at_once(ws, read, change, resource):
    txn = ws.begin("a", isolation="serializable")
    ws.atomically(change, "a")
    with pytest.raises(ConflictError) as caught, txn:
        read(txn)
        pytest.fail("the read was answered")
    assert named(caught) == [(resource, "a")]
    assert ws.status(txn.id).reason == "conflict"


@pytest.mark.parametrize("read_first", [True, False])
@pytest.mark.parametrize(
    ("case", "path"), [("content", "d/f"), ("absence", "d/new"), ("listing grows", "d/new")]
)
def test_serializable_sees_outside_writes(ws, root, case, path, read_first):
    read, _, resource = CASES[case]
    txn = ws.begin(isolation="serializable")
    if read_first:
        read(txn)
    populate(root, {path: "theirs"})
    with pytest.raises(ConflictError) as caught:
        txn.commit() if read_first else read(txn)
    assert named(caught) == [(resource, None)]


def test_serializable_ignores_changes_to_what_it_did_not_read(ws, root):
    with ws.begin("a", isolation="serializable") as txn:
        for number in range(2):
            with ws.begin("b") as other:
                other.write_text("d/g", str(number))
                other.write_text(f"elsewhere/{number}", "")
                other.memory["k"] = number
            assert (txn.listdir("d"), txn.read_text("d/f")) == (["f", "g"], "base")
            assert (dict(txn.memory), dict(txn.shared_memory)) == ({}, {"k": 1})
        txn.write_text("d/ours", "")
        assert txn.listdir("d") == ["f", "g", "ours"]
    assert (root / "d/ours").exists()


def test_a_serializable_listing_survives_a_change_to_a_value(ws):
    with ws.begin(isolation="serializable") as txn:
        ws.atomically(lambda other: other.shared_memory.update(k=2))
        assert list(txn.shared_memory) == ["k"]


def test_a_swallowed_read_conflict_still_fails_the_commit(ws, root):
    txn = ws.begin(isolation="serializable")
    txn.read_text("d/f")
    populate(root, {"d/f": "theirs"})
    with pytest.raises(ConflictError):
        txn.read_text("d/f")
    populate(root, {"d/f": "base"})
    with pytest.raises(ConflictError):
        txn.commit()


def test_read_committed_sees_each_commit_and_no_staged_work(ws):
    txn, other = ws.begin(), ws.begin()
    other.write_text("d/f", "theirs")
    create(other)
    assert (txn.read_text("d/f"), txn.listdir("d")) == ("base", ["f", "g"])
    other.commit()
    assert (txn.read_text("d/f"), txn.listdir("d")) == ("theirs", ["f", "g", "new"])
    txn.write_text("d/f", "ours")
    with pytest.raises(ConflictError):
        txn.commit()


def test_serializable_refuses_write_skew(ws, root):
    one, two = (ws.begin(isolation="serializable") for _ in range(2))
    one.write_text("d/f", one.read_text("d/g") + "1")
    two.write_text("d/g", two.read_text("d/f") + "2")
    one.commit()
    with pytest.raises(ConflictError):
        two.commit()
    assert contents(root) == {"d/f": "base1", "d/g": "base"}


def test_a_read_never_sees_part_of_a_commit(ws):
    def write():
        for number in range(20):
            ws.atomically(lambda txn, n=number: txn.memory.update(a=n, b=n, c=n))

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            seen = list(ws.memory().values())
            assert seen in ([], seen[:1] * 3)
        writing.result()
    assert ws.memory() == {"a": 19, "b": 19, "c": 19}


def test_an_unknown_isolation_is_refused_with_the_choices(ws):
    with pytest.raises(ShadowError, match="read_committed, serializable"):
        ws.begin(isolation="snapshot")
