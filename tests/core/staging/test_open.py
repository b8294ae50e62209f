"""Handles from `txn.open` behave like the built-in's."""

import io
import zipfile

import pytest

from tests.core.staging.test_files import Direct, play
from tests.support import contents, populate


def use(opener, mode):
    try:
        with opener(mode) as file:
            seen = [file.tell(), file.readable(), file.writable()]
            if file.readable():
                seen.append(file.read(2))
            if file.writable():
                file.seek(1)
                file.write(b"++" if "b" in mode else "++")
            return seen
    except OSError as error:
        return type(error)


@pytest.mark.parametrize("state", ["absent", "committed", "staged"])
@pytest.mark.parametrize("mode", ["r", "rb", "r+b", "w", "w+b", "a", "a+b", "x", "x+b"])
def test_each_mode_does_what_the_built_in_does(ws, root, tmp_path, mode, state):
    model = tmp_path / "model"
    populate(model, {".": None} if state == "absent" else {"f": "abcdef"})
    populate(root, {"f": "abcdef"} if state == "committed" else {})
    before = contents(root)
    with ws.begin() as txn:
        if state == "staged":
            txn.write_text("f", "abcdef")
        assert use(lambda m: txn.open("f", m), mode) == use((model / "f").open, mode)
        assert contents(root) == before
    assert contents(root) == contents(model)


@pytest.mark.parametrize(
    "script",
    [
        "mv d/f d/g",
        "mv d e",
        "rm d/f",
        "rm d/f; write d/f other",
        "chmod d/f 600",
        "write d/f x",
        "path d/f",
        "path d; mv d/f g",
        "path d/f; write d/f x",
        "! d mv f g",
        "path e; mv d e",
    ],
)
def test_an_open_handle_follows_its_file(ws, root, tmp_path, script):
    model = Direct(tmp_path / "model")
    with ws.begin() as txn:
        for target, file in [(txn, txn.open("d/f", "a")), (model, model.path("d/f").open("a"))]:
            with file:
                file.write("one ")
                file.flush()
                play(target, script)
                file.write("two")
    assert contents(root) == contents(model.root)


def test_commit_closes_handles_and_keeps_their_buffers(ws, root):
    with ws.begin() as txn:
        file = txn.open("new/f", "w")
        file.write("é\r\n")
        assert txn.read_bytes("new/f") == b"\xc3\xa9\r\n"
        file.write("more\n")
    assert file.closed
    assert contents(root) == {"new/f": "é\r\nmore\n"}


def test_commit_keeps_what_a_wrapper_of_a_handle_wrote(ws, root):
    with ws.begin() as txn, zipfile.ZipFile(txn.open("a.zip", "wb"), "w") as archive:
        archive.writestr("inner", "text")
    with zipfile.ZipFile(root / "a.zip") as archive:
        assert archive.read("inner") == b"text"


def test_rollback_closes_handles_and_applies_nothing(ws, root):
    populate(root, {"f": "old"})
    txn = ws.begin()
    file = txn.open("f", "r+")
    file.write("new")
    txn.rollback()
    assert file.closed
    assert contents(root) == {"f": "old"}


def test_two_appending_handles_share_one_file(ws, root):
    with ws.begin() as txn:
        first, second = txn.open("f", "ab", buffering=0), txn.open("f", "ab", buffering=0)
        first.write(b"1")
        second.write(b"2")
        first.write(b"3")
    assert contents(root) == {"f": "123"}


def test_a_reading_handle_cannot_reach_the_real_file(ws, root):
    populate(root, {"f": "old"})
    with ws.begin() as txn, txn.open("f") as file, pytest.raises(io.UnsupportedOperation):
        file.write("new")
    assert contents(root) == {"f": "old"}


def test_opening_for_writing_and_writing_nothing_is_no_change(ws, root):
    populate(root, {"f": "old"})
    with ws.begin() as txn:
        txn.open("f", "r+").close()
        assert txn.changes() == []


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("rw", {}),
        ("", {}),
        ("wbt", {}),
        (7, {}),
        ("wb", {"encoding": "utf-8"}),
        ("w", {"encoding": "no-such"}),
        ("w", {"newline": "x"}),
        ("w", {"buffering": 0}),
        ("w", {"buffering": "big"}),
    ],
)
@pytest.mark.parametrize("exposed", [False, True])
def test_bad_arguments_truncate_nothing(ws, root, mode, options, exposed):
    populate(root, {"f": "old"})
    with ws.begin() as txn:
        txn.path("f").write_text("work") if exposed else txn.write_text("f", "work")
        with pytest.raises((ValueError, LookupError, TypeError)):
            txn.open("f", mode, **options)
    assert contents(root) == {"f": "work"}
