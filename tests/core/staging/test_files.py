"""File operations end in the tree that the same calls would have made directly."""

import os
import shutil
import time
import tracemalloc
from pathlib import Path

import pytest

import shadowfs
from shadowfs import ConflictError, TransactionClosed
from tests.support import contents, populate, snapshot

TREE = {"a": "A", "b": "B", "d/x": "X", "d/sub/y": "Y", "e/z": "Z", "empty": None}


class Direct:
    """A transaction's calls, made straight on a directory."""

    def __init__(self, root):
        self.root = root

    def path(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def write_text(self, name, text):
        self.path(name).write_text(text)

    def delete(self, name, recursive=False):
        path = self.root / name
        if path.is_dir() and not path.is_symlink():
            (shutil.rmtree if recursive else os.rmdir)(path)
        else:
            path.unlink()

    def rename(self, source, destination):
        os.replace(self.root / source, self.path(destination))

    def mkdir(self, name):
        self.path(name).mkdir()

    def chmod(self, name, mode):
        os.chmod(self.root / name, mode)

    def symlink(self, name, target):
        self.path(name).symlink_to(target)


def play(target, script):
    """Run commands such as `write a 1; mv a b`. With `!` first, a program does it via path()."""
    for command in script.split(";"):
        verb, name, *rest = command.split()
        {
            "write": lambda n, text: target.write_text(n, text),
            "rm": lambda n: target.delete(n),
            "rmtree": lambda n: target.delete(n, recursive=True),
            "mv": lambda n, to: target.rename(n, to),
            "mkdir": lambda n: target.mkdir(n),
            "chmod": lambda n, mode: target.chmod(n, int(mode, 8)),
            "ln": lambda n, to: target.symlink(n, to),
            "path": lambda n: target.path(n),
            "!": lambda n, *words: play(Direct(target.path(n)), " ".join(words)),
            "beside": lambda n, *words: play(Direct(target.path(n).parent), " ".join(words)),
        }[verb](name, *rest)


def assert_same_as_direct(ws, script):
    model = ws.root.parent / "model"
    populate(ws.root, TREE)
    populate(model, TREE)
    before = snapshot(ws.root)
    play(Direct(model), script)
    wanted = snapshot(model)
    with ws.begin() as txn:
        play(txn, script)
        assert txn.glob("**/*") == sorted(wanted)
        assert txn.listdir() == sorted(os.listdir(model))
        for name, text in contents(model).items():
            assert txn.read_text(name) == text
        for name in before.keys() - wanted.keys():
            assert txn.exists(name) == (model / name).exists()
        assert snapshot(ws.root) == before
        promised = txn.changes()
        assert txn.commit().changes == promised
    assert snapshot(ws.root) == wanted
    assert ws.check() == []


@pytest.mark.parametrize(
    "script",
    [
        "write a 1; write a 2; write new/deep/f 3",
        "rm a; rm empty; rmtree d",
        "write n 1; rm n",
        "write n/f 1; rm n/f",
        "rm a; write a/f 1",
        "rmtree d; write d 1",
        "rmtree d; mkdir d; write d/new 1",
        "rmtree d; write d/sub 1",
        "mv a t; mv b a; mv t b",
        "mv d t; mv e d; mv t e",
        "mv a t; mv d a; mv t d",
        "mv a b",
        "mv a a",
        "mv a t; mv t a",
        "mv a t; write a 1",
        "mv a t; mv t a/inner",
        "mv d t; mv t d/inner",
        "mv d/sub t; rmtree d; mv t d",
        "mv d empty",
        "write d/n 1; rm d/x; mv d lib; write lib/sub/y 2; mv lib/sub e/s",
        "chmod a 755; mv a c; chmod d 700; mv d lib",
        "chmod a 755; write a 1; write b 2; chmod b 600",
        "chmod a 755; rm a; write a 1",
        "ln l a; write l 1",
        "ln l nowhere; write l 1",
        "ln l d; write l/n 1; rm l/x",
        "ln l d; rmtree l",
        "ln l a; mv l m; chmod m 600",
        "mv d lib; ln d lib; write d/x 1",
        "ln d/sub/up ../x; write d/sub/up 1",
        "mkdir p/q/r",
    ],
)
def test_a_sequence_ends_as_it_would_directly(fake_ws, script):
    assert_same_as_direct(fake_ws, script)


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("rm missing", FileNotFoundError),
        ("rm d", OSError),
        ("write d 1", IsADirectoryError),
        ("write a/f 1", NotADirectoryError),
        ("mkdir a", FileExistsError),
        ("mkdir d", FileExistsError),
        ("ln a b", FileExistsError),
        ("chmod missing 600", FileNotFoundError),
        ("mv missing new/f", FileNotFoundError),
        ("mv a d", IsADirectoryError),
        ("mv d a", NotADirectoryError),
        ("mv d e", OSError),
        ("mv d d/sub/new/deeper", OSError),
    ],
)
def test_a_refused_operation_raises_the_built_in_and_stages_nothing(fake_ws, script, error):
    populate(fake_ws.root, TREE)
    before = snapshot(fake_ws.root)
    with fake_ws.begin() as txn:
        with pytest.raises(error):
            play(txn, script)
        assert txn.changes() == []
    assert snapshot(fake_ws.root) == before


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*", ["a", "b", "e", "empty", "lib"]),
        ("*/", ["e", "empty", "lib"]),
        ("lib/*", ["lib/n.py", "lib/sub"]),
        ("d/*", []),
        ("**/y", ["lib/sub/y"]),
        ("**/*.py", ["lib/n.py"]),
        ("*/sub/?", ["lib/sub/y"]),
        ("[ab]", ["a", "b"]),
        ("a/*", []),
        ("lib/n.py", ["lib/n.py"]),
        ("/project/lib/s*", ["lib/sub"]),
        (".*", []),
    ],
)
def test_glob_sees_through_a_renamed_directory(fake_ws, pattern, found):
    populate(fake_ws.root, TREE)
    txn = fake_ws.begin()
    play(txn, "write d/n.py 1; mv d lib; rm lib/x")
    assert txn.glob(pattern) == found
    assert txn.listdir("lib") == ["n.py", "sub"]
    with pytest.raises(FileNotFoundError):
        txn.listdir("d")


def test_text_is_utf8_and_newlines_are_untouched(fake_ws):
    with fake_ws.begin() as txn:
        txn.write_text(Path("a"), "é\r\n\r\n\r")
        txn.write_text("b", "é", encoding="latin-1")
        txn.write_bytes("c", memoryview(b"\0\xff"))
        assert txn.read_text("a") == "é\r\n\r\n\r"
        assert txn.read_text("b", encoding="latin-1") == "é"
    assert [fake_ws.read_bytes(n) for n in "abc"] == [b"\xc3\xa9\r\n\r\n\r", b"\xe9", b"\0\xff"]


def test_an_exception_leaves_the_tree_as_it_was(fake_ws):
    populate(fake_ws.root, TREE)
    before = snapshot(fake_ws.root)
    with pytest.raises(KeyError), fake_ws.begin() as txn:
        play(txn, "write a 1; rmtree d; mv e f; chmod b 600")
        raise KeyError
    assert snapshot(fake_ws.root) == before
    assert fake_ws.status(txn.id).reason == "error"


def test_changes_gives_the_net_effect(fake_ws):
    populate(fake_ws.root, TREE)
    txn = fake_ws.begin()
    play(txn, "write a 1; rm b; mv d/x x; write n 1; write t 1; rm t; write e/z Z; mkdir m")
    assert {(c.resource, c.kind, c.path, c.old_path) for c in txn.changes()} == {
        ("fs:a", "modified", "a", None),
        ("fs:b", "deleted", "b", None),
        ("fs:x", "renamed", "x", "d/x"),
        ("fs:n", "created", "n", None),
        ("fs:m", "created", "m", None),
    }


def test_extend_moves_the_deadline(fake_ws):
    txn, endless = fake_ws.begin(timeout=100), fake_ws.begin(timeout=None)
    deadline = fake_ws.status(txn.id).timeout_at
    txn.extend(500)
    endless.extend(500)
    assert fake_ws.status(txn.id).timeout_at == pytest.approx(deadline + 500, abs=0.01)
    assert deadline + 400 < time.time() + fake_ws.status(txn.id).expires_in_seconds
    assert fake_ws.status(endless.id).expires_in_seconds is None


@pytest.mark.parametrize(
    ("name", "meanwhile", "conflicts"),
    [
        ("a", "write a A", False),
        ("a", "write a 1", True),
        ("a", "rm a", True),
        ("a", "rm a; mkdir a", True),
        ("n", "write b 1", False),
        ("n", "write n 1", True),
    ],
)
def test_expect_protects_a_read_made_before_begin(fake_ws, name, meanwhile, conflicts):
    populate(fake_ws.root, TREE)
    version = fake_ws.version(name)
    play(Direct(fake_ws.root), meanwhile)
    txn = fake_ws.begin()
    txn.expect(name, version)
    txn.write_text("out", "derived")
    if conflicts:
        with pytest.raises(ConflictError) as caught:
            txn.commit()
        assert [c.resource for c in caught.value.conflicts] == [f"fs:{name}"]
    else:
        txn.commit()
    assert (fake_ws.root / "out").exists() != conflicts


def test_atomically_starts_again_after_a_conflict(fake_ws):
    populate(fake_ws.root, {"n": "1"})
    seen = []

    def add_one(txn):
        seen.append(int(txn.read_text("n")))
        txn.write_text("n", str(seen[-1] + 1))
        if len(seen) < 4:
            populate(fake_ws.root, {"n": str(seen[-1] * 10)})
        return txn.agent

    assert fake_ws.atomically(add_one, "counter") == "counter"
    assert seen == [1, 10, 100, 1000]
    assert contents(fake_ws.root) == {"n": "1001"}
    assert os.listdir(fake_ws.root / ".shadowfs/kept") == []


@pytest.mark.parametrize(("retry_on", "calls"), [((), 1), (KeyError, 3), ((LookupError,), 3)])
def test_atomically_repeats_only_the_named_errors_and_then_gives_up(fake_ws, retry_on, calls):
    ids = set()

    def fail(txn):
        ids.add(txn.id)
        txn.write_text("a", "1")
        raise KeyError

    with pytest.raises(KeyError):
        fake_ws.atomically(fail, attempts=3, retry_on=retry_on)
    assert (len(ids), contents(fake_ws.root)) == (calls, {})


def test_atomically_never_repeats_what_has_committed(fake_ws):
    def append(txn):
        with txn.open("log", "a") as log:
            log.write("x")
        txn.commit()
        txn.read_text("log")

    with pytest.raises(TransactionClosed):
        fake_ws.atomically(append, retry_on=TransactionClosed)
    assert contents(fake_ws.root) == {"log": "x"}


def test_a_large_file_is_streamed(root):
    size = 64 << 20
    with open(root / "big", "wb") as file:
        file.truncate(size)
    with shadowfs.Workspace(root, durable=False) as ws:
        tracemalloc.start()
        try:
            with ws.begin() as txn, txn.open("big", "ab") as file:
                file.write(b"end")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < size // 4
    assert (root / "big").stat().st_size == size + 3
