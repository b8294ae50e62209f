"""`stat` and `scandir` say what the system will say after the commit. A stream is staged whole."""

import os
import stat

import pytest

from shadowfs import ConflictError, PathError, ShadowError, TransactionClosed
from tests.support import contents, populate

NAMES = ["broken", "dir", "kept", "link", "moved", "new", "private", "real", "to_dir"]


@pytest.fixture
def txn(ws, root):
    populate(root, {"kept": "1", "private": "22", "gone": "", "old": "333"})
    txn = ws.begin()
    txn.write_text("new", "4444")
    txn.write_text("dir/inner", "55555")
    txn.chmod("dir", 0o750)
    txn.chmod("private", 0o600)
    txn.delete("gone")
    txn.rename("old", "moved")
    txn.symlink("link", "new")
    txn.symlink("to_dir", "dir")
    txn.symlink("broken", "nowhere")
    txn.path("real").write_text("666666")
    return txn


def facts(read, *arguments, **keywords):
    try:
        info = read(*arguments, **keywords)
    except FileNotFoundError:
        return None
    return stat.filemode(info.st_mode), None if stat.S_ISDIR(info.st_mode) else info.st_size


def listing(entries):
    return [
        (e.name, e.is_symlink(), e.is_dir(**how), e.is_file(**how), facts(e.stat, **how))
        for e in entries
        for how in ({}, {"follow_symlinks": False})
    ]


@pytest.mark.parametrize("follow", [True, False])
def test_stat_agrees_with_the_system_after_the_commit(ws, root, txn, follow):
    names = [*NAMES, ".", "gone", "old", "to_dir/inner"]
    staged = {name: facts(txn.stat, name, follow_symlinks=follow) for name in names}
    assert (staged["private"], facts(ws.stat, "new")) == (("-rw-------", 2), None)
    txn.commit()
    assert staged == {name: facts(os.stat, root / name, follow_symlinks=follow) for name in names}
    assert staged == {name: facts(ws.stat, name, follow_symlinks=follow) for name in names}
    assert ws.stat("new").st_mtime_ns == os.stat(root / "new").st_mtime_ns


@pytest.mark.parametrize(("path", "names"), [(".", NAMES), ("to_dir", ["inner"])])
def test_scandir_agrees_with_the_system_after_the_commit(ws, root, txn, path, names):
    entries = txn.scandir(path)
    assert [(each.name, each.path) for each in entries] == [(n, f"{path}/{n}") for n in names]
    assert [each.name for each in ws.scandir()] == ["gone", "kept", "old", "private"]
    txn.commit()
    real = sorted(os.scandir(root / path), key=lambda each: each.name)
    real = listing(each for each in real if each.name != ".shadowfs")
    assert listing(entries) == listing(ws.scandir(path)) == real


def test_stat_counts_what_a_handle_has_not_flushed(txn):
    with txn.open("handle", "w") as file:
        file.write("abc")
        assert txn.stat("handle").st_size == 3


@pytest.mark.parametrize("isolation", ["read_committed", "serializable"])
@pytest.mark.parametrize(
    ("call", "path", "changed"),
    [("stat", "d/a", "d/a"), ("scandir", "d", "d/a"), ("scandir", "d", "d/b")],
)
def test_only_a_serializable_transaction_depends_on_them(ws, root, isolation, call, path, changed):
    populate(root, {"d/a": "1"})
    txn = ws.begin(isolation=isolation)
    getattr(txn, call)(path)
    txn.write_text("out", "")
    populate(root, {changed: "longer"})
    if isolation == "serializable":
        with pytest.raises(ConflictError):
            txn.commit()
    else:
        txn.commit()
    assert (root / "out").exists() == (isolation == "read_committed")


@pytest.mark.parametrize("call", ["stat", "scandir"])
def test_bad_paths_are_refused(ws, root, txn, call):
    (root / "escape").symlink_to(root.parent)
    for read in (getattr(txn, call), getattr(ws, call)):
        for path in ("..", ".shadowfs", "escape", "a\0b"):
            with pytest.raises(PathError):
                read(path)
        with pytest.raises(ShadowError):
            read(3)
        with pytest.raises(FileNotFoundError):
            read("missing")
        with pytest.raises(NotADirectoryError):
            read("kept/below" if call == "stat" else "kept")


def test_a_stream_may_read_the_file_that_it_replaces(ws, root, txn):
    def chunks():
        yield bytearray(b"<")
        yield txn.read_bytes("private")
        yield memoryview(b">")

    txn.write_stream("private", chunks())
    txn.write_stream("sub/empty", [])
    txn.commit()
    assert facts(os.stat, root / "private") == ("-rw-------", 4)
    assert (ws.read_text("private"), ws.read_text("sub/empty")) == ("<22>", "")


def test_a_stream_that_fails_or_is_not_bytes_stages_nothing(ws, root):
    def failing():
        yield b"half"
        raise KeyError

    populate(root, {"a": "old", "dir": None})
    with ws.begin() as txn:
        with pytest.raises(KeyError):
            txn.write_stream("a", failing())
        for chunks in (b"bytes", "text", None, 3, [b"half", "text"], bytearray(b"x")):
            with pytest.raises(ShadowError):
                txn.write_stream("a", chunks)
        with pytest.raises(PathError):
            txn.write_stream("../a", [b""])
        with pytest.raises(IsADirectoryError):
            txn.write_stream("dir", [b""])
        assert txn.changes() == []
        assert not list((root / ".shadowfs/open" / txn.id).glob("f*"))
    assert contents(root) == {"a": "old"}
    with pytest.raises(TransactionClosed):
        txn.write_stream("a", [b""])
