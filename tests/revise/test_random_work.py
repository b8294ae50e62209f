"""Seeded random work, checked against the same calls on a plain directory."""

import random
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import shadowfs
from tests.support import TORTURE, populate, snapshot

SEEDS = range(1000 if TORTURE else 10)
ODD = "-o d\n\udce9"
NAMES = ["a", "b", ODD, "d", "d/x", "d/e", "d/e/y", "n", "n/m"]
FILES = {"a": "1\n2\n3\n", "b": b"\0\1", ODD: "p\r\nq", "d/x": "x\n", "d/e/y": "y\n"}


def random_calls(rng, count):
    kinds = ["write", "write", "append", "delete", "rename", "rename", "chmod", "link", "mkdir"]
    contents = [b"", b"\0%d", b"1\n2\n3\n%d\n", b"%d\r\nq"]
    return [
        (
            rng.choice([*kinds, "copy", "program"]),
            *rng.sample(NAMES, 2),
            rng.choice(contents).replace(b"%d", b"%d" % rng.randrange(999)),
        )
        for _ in range(count)
    ]


def directly(root, kind, name, other, data):
    path = Path(root, name)
    if kind in ("write", "append", "program", "link", "mkdir", "copy"):
        path.parent.resolve().mkdir(parents=True, exist_ok=True)
    if kind in ("write", "append", "program"):
        with path.open("ab" if kind == "append" else "wb") as file:
            file.write(data)
    elif kind == "delete":
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    elif kind == "rename":
        path.lstat()
        Path(root, other).parent.resolve().mkdir(parents=True, exist_ok=True)
        path.replace(Path(root, other))
    elif kind == "chmod":
        path.chmod(0o750)
    elif kind == "link":
        path.symlink_to("nowhere")
    elif kind == "mkdir":
        path.mkdir()


def staged(txn, kind, name, other, data):
    if kind == "append":
        with txn.open(name, "ab") as file:
            file.write(data)
        return
    {
        "write": lambda: txn.write_bytes(name, data),
        "program": lambda: txn.path(name).write_bytes(data),
        "copy": lambda: txn.path(name),
        "delete": lambda: txn.delete(name, recursive=True),
        "rename": lambda: txn.rename(name, other),
        "chmod": lambda: txn.chmod(name, 0o750),
        "link": lambda: txn.symlink(name, "nowhere"),
        "mkdir": lambda: txn.mkdir(name),
    }[kind]()


def work(txn, calls, model=None):
    for call in calls:
        try:
            staged(txn, *call)
        except OSError:
            continue
        if model is not None:
            directly(model, *call)


def as_git_sees(root):
    return {
        name: entry if entry[0] == "link" else (entry[1] & 0o100, entry[2])
        for name, entry in snapshot(root).items()
        if entry[0] != "dir"
    }


def refused(txn):
    return [each.resource for each in txn.conflicts()]


@pytest.fixture
def ws(root):
    populate(root, FILES)
    with shadowfs.Workspace(root, watch=False, durable=False) as workspace:
        yield workspace


@pytest.fixture
def model(tmp_path):
    populate(tmp_path / "model", FILES)
    return tmp_path / "model"


@pytest.mark.parametrize("seed", SEEDS)
def test_work_survives_savepoints_reopening_and_proposing_and_can_be_undone(seed, ws, model):
    rng, old = random.Random(seed), snapshot(ws.root)
    txn = ws.begin()
    work(txn, random_calls(rng, 4), model)
    with suppress(KeyError), txn.savepoint():
        work(txn, random_calls(rng, 3))
        with suppress(KeyError), txn.savepoint():
            work(txn, random_calls(rng, 2))
            if seed % 2:
                raise KeyError
        raise KeyError
    work(txn, random_calls(rng, 2), model)
    patch = txn.diff()
    if seed % 3 == 0:
        txn.rollback("timeout")
        txn = ws.reopen(txn.id) if ws.status(txn.id).kept else ws.begin()
    elif seed % 3 == 1:
        txn.propose()
    assert txn.diff() == patch
    done = txn.commit()
    assert snapshot(ws.root) == snapshot(model)
    assert ws.diff(done.id) == patch

    undone = ws.undo(done.id)
    assert snapshot(ws.root) == old
    ws.undo(undone.id)
    assert snapshot(ws.root) == snapshot(model)
    assert ws.check() == []


@pytest.mark.parametrize("seed", SEEDS)
def test_git_applies_the_diff(seed, ws, model):
    txn = ws.begin()
    work(txn, random_calls(random.Random(seed), 6))
    txn.memory["diff --git a/a b/a\n"] = "\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n"
    txn.write_text("always", "something\n")
    patch = txn.diff().encode("utf-8", "surrogateescape")
    txn.commit()
    done = subprocess.run(["git", "apply"], cwd=model, input=patch, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert as_git_sees(model) == as_git_sees(ws.root)


@pytest.mark.parametrize("seed", SEEDS)
def test_discarding_every_change_leaves_nothing(seed, ws):
    rng, old, txn = random.Random(seed), snapshot(ws.root), ws.begin()
    work(txn, random_calls(rng, 6))
    for _ in range(20):
        if changes := txn.changes():
            txn.discard(resource := rng.choice(changes).resource)
            assert resource not in [each.resource for each in txn.changes()]
    assert txn.commit().changes == []
    assert snapshot(ws.root) == old


@pytest.mark.parametrize("side", ["ours", "theirs"])
@pytest.mark.parametrize("seed", SEEDS)
def test_every_conflict_can_be_settled(seed, side, ws):
    rng, txn = random.Random(seed), ws.begin()
    work(txn, random_calls(rng, 4))
    ours = {
        each.path: txn.read_bytes(each.path)
        for each in txn.changes()
        if each.kind == "created" and f"b/{each.path}\nnew file mode 100" in txn.diff()
    }
    # A file that we only moved takes their edit along, so only bytes of our own must stay.
    ours = {path: data for path, data in ours.items() if re.search(rb"\0\d|3\n\d|\d\r", data)}
    for call in random_calls(rng, 3):
        with suppress(OSError):
            directly(ws.root, *call)
    theirs, settled = snapshot(ws.root), []
    for _ in range(20):
        if left := refused(txn):
            try:
                txn.resolve(resource := rng.choice(left), side)
            except shadowfs.ShadowError as error:
                assert side == "ours" and "take theirs" in str(error)
                txn.resolve(resource, "theirs")
                ours = {}
            settled.append(resource.removeprefix("fs:"))
    done = txn.commit()
    after = snapshot(ws.root)
    if side == "theirs":
        assert [after.get(path) for path in settled] == [theirs.get(path) for path in settled]
    else:
        assert {path: ws.read_bytes(path) for path in ours} == ours
    ws.undo(done.id)
    assert snapshot(ws.root) == theirs
