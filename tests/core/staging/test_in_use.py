"""No operation takes a file from under a program, or splits a database from its side files."""

import mmap
import os
import sqlite3
import sys
from contextlib import closing, suppress

import pytest

import shadowfs
from shadowfs.core.store.store import Store
from shadowfs.testing import Faults
from tests.programs import App, Appender, Program, rows
from tests.support import contents, populate, unprivileged

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tell")
TAKES = {
    "write": lambda txn: txn.write_text("logs/app.log", "ours\n"),
    "edit": lambda txn: txn.edit("logs/app.log", "one", "ours"),
    "delete": lambda txn: txn.delete("logs/app.log"),
    "delete its directory": lambda txn: txn.delete("logs", recursive=True),
    "rename over it": lambda txn: txn.rename("other", "logs/app.log"),
    "path": lambda txn: txn.path("logs/app.log").write_text("ours\n"),
}


@pytest.fixture
def log(root):
    populate(root, {"logs/app.log": "one\n", "other": "ours\n"})
    with Appender(root / "logs/app.log") as appender:
        yield appender


def conflicts(txn, **arguments):
    with pytest.raises(shadowfs.ConflictError) as caught:
        txn.commit(**arguments)
    return [(each.resource, each.reason) for each in caught.value.conflicts]


def in_use_by(program):
    with open(f"/proc/{program.pid}/comm") as name:
        return f"in use by {name.read().strip()} (process {program.pid})"


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("take", TAKES)
def test_taking_an_open_file_is_a_conflict_that_names_the_process(root, log, ws, take, merge):
    TAKES[take](txn := ws.begin())
    assert conflicts(txn, merge=merge) == [("fs:logs/app.log", in_use_by(log))]
    log.append("two")
    assert ws.read_text("logs/app.log") == "one\ntwo\n"
    assert ws.status(txn.id).kept


def test_the_kept_work_commits_once_the_program_has_closed_the_file(root, log, ws):
    TAKES["write"](txn := ws.begin())
    conflicts(txn)
    log.kill()
    ws.reopen(txn.id).commit()
    assert ws.read_text("logs/app.log") == "ours\n"


def test_resolving_for_ours_insists_however_much_is_appended(root, log, ws):
    TAKES["write"](txn := ws.begin())
    txn.resolve("logs/app.log", "ours")
    log.append("two")
    with Faults().before(0, lambda: log.append("three"), call="replace"):
        receipt = txn.commit()
    assert ws.read_text("logs/app.log") == "ours\n"
    assert (root / f".shadowfs/history/{receipt.id}/b0").read_text() == "one\ntwo\nthree\n"


@pytest.mark.parametrize("withdrawn_by", ["savepoint", "discard"])
def test_insisting_can_be_taken_back(root, log, ws, withdrawn_by):
    (txn := ws.begin()).write_text("logs/app.log", "ours")
    with suppress(KeyError), txn.savepoint():
        txn.resolve("logs/app.log", "ours")
        if withdrawn_by == "savepoint":
            raise KeyError
        txn.discard("logs/app.log")
        txn.write_text("logs/app.log", "ours again")
    assert [resource for resource, _ in conflicts(txn)] == ["fs:logs/app.log"]


@pytest.mark.parametrize(
    ("choose", "text"),
    [
        (lambda txn, path: txn.resolve(path, "ours"), "ours"),
        (lambda txn, path: txn.resolve(path, "theirs"), "one\n"),
        (lambda txn, path: txn.discard(path), "one\n"),
    ],
)
def test_a_side_can_be_taken_although_another_commit_comes_between(root, log, ws, choose, text):
    def read_twice(self, read, discard=lambda: None, wait=None):
        read(), discard()
        return read()

    (txn := ws.begin()).path("logs/app.log").write_text("ours")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "consistent", read_twice)
        choose(txn, "logs/app.log")
    txn.commit()
    assert contents(root)["logs/app.log"] == text


def test_a_move_a_new_mode_and_their_undo_keep_the_inode_and_every_line(root, log, ws):
    with ws.begin() as txn:
        txn.rename("logs", "old")
        log.append("two")
    log.append("three")
    ws.undo(txn.id)
    with ws.begin() as txn:
        txn.chmod("logs/app.log", 0o600)
        log.append("four")
    log.append("five")
    assert contents(root) == {"logs/app.log": "one\ntwo\nthree\nfour\nfive\n", "other": "ours\n"}
    assert ((root / "logs/app.log").stat().st_mode & 0o777, ws.check()) == (0o600, [])


def test_undo_leaves_a_file_that_a_program_has_opened_since(root, ws):
    with ws.begin() as txn:
        txn.write_text("app.log", "")
    with Appender(root / "app.log") as log, pytest.raises(shadowfs.ConflictError) as caught:
        reason = in_use_by(log)
        ws.undo(txn.id)
    assert [each.reason for each in caught.value.conflicts] == [reason]


def test_a_file_opened_after_the_check_is_given_back(root, ws):
    populate(root, {"app.log": "one\n"})
    (txn := ws.begin()).write_text("app.log", "ours\n")
    with Program(lambda: {"files": []}) as late:
        opening = f"files.append(open({str(root / 'app.log')!r}, 'ab', buffering=0))"
        with Faults().before(0, lambda: late(opening), call="replace"):
            assert conflicts(txn) == [("fs:app.log", in_use_by(late))]
        late("files[0].write(b'two\\n')")
    assert contents(root) == {"app.log": "one\ntwo\n"}


def test_recovery_leaves_a_file_that_a_program_opened_after_the_crash(root):
    populate(root, {"app.log": "one\n"})
    (txn := shadowfs.Workspace(root, watch=False).begin()).write_text("app.log", "ours\n")
    with Faults().crash(0, call="replace"):
        txn.commit()
    with Appender(root / "app.log") as log, shadowfs.Workspace(root, watch=False) as ws:
        log.append("two")
        assert "rescued/node_modules/app.log" in ws.status(txn.id).warnings[0]
    assert contents(root) == {"app.log": "one\ntwo\n"}


def test_readers_and_our_own_handles_and_the_same_bytes_are_no_conflict(root, log, ws):
    reader = Program(lambda: {"fd": os.open(root / "other", os.O_RDONLY)})
    with reader, open(root / "other", "a"), ws.begin() as txn:
        txn.write_text("other", "new\n")
        txn.write_text("logs/app.log", "one\n")
    log.append("two")
    assert contents(root) == {"logs/app.log": "one\ntwo\n", "other": "new\n"}


@pytest.mark.parametrize("still_mapped", [True, False])
def test_a_write_through_a_dirty_page_is_a_conflict(root, ws, still_mapped):
    populate(root, {"big": bytes(2 << 20)})

    def mapped():
        with open(root / "big", "r+b") as file:
            memory = mmap.mmap(file.fileno(), 0)
        memory[0] = 1
        return {"memory": memory}

    with Program(mapped) as program:
        (txn := ws.begin()).write_bytes("big", b"ours")
        program("memory.__setitem__(1, 2)")
        reason = in_use_by(program) if still_mapped else program.kill() or "modified"
        assert conflicts(txn) == [("fs:big", reason)]
    assert (root / "big").read_bytes()[:3] == b"\1\2\0"


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs two users")
def test_a_writer_that_an_ordinary_user_cannot_see_still_counts(public_root):
    populate(public_root, {"app.log": "one\n"})

    def work():
        with shadowfs.Workspace(public_root, watch=False) as ws:
            (txn := ws.begin()).delete("app.log")
            return conflicts(txn)

    with Appender(public_root / "app.log"):
        found = unprivileged(public_root, work)
    assert found == [("fs:app.log", "in use by a program that this user cannot see")]


def insert(path):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("insert into t values ('ours')")
        return db.execute("select count(*) from t").fetchone()[0]


@pytest.mark.parametrize("mode", ["wal", "delete"])
@pytest.mark.parametrize("given", ["app.db", "."])
def test_a_live_database_is_one_resource_and_conflicts(root, ws, mode, given):
    with App(root / "app.db", mode) as app:
        app.insert(5)
        copy = (txn := ws.begin()).path(given)
        assert insert(copy / "app.db" if given == "." else copy) == 6
        assert conflicts(txn) == [("fs:app.db", in_use_by(app))]
        app.insert(100)
        app.close()
    assert rows(root / "app.db") == 105


@pytest.mark.parametrize("name", ["app.db", "app.db-wal", "app.db-shm"])
def test_no_file_of_a_live_database_can_be_moved(root, ws, name):
    with App(root / "app.db") as app:
        (txn := ws.begin()).rename(name, "elsewhere")
        assert conflicts(txn) == [("fs:app.db", in_use_by(app))]


def test_a_database_that_this_program_has_open_conflicts_too(root, ws):
    App(root / "app.db", "delete").close()
    with closing(sqlite3.connect(root / "app.db")):
        (txn := ws.begin()).delete("app.db")
        assert conflicts(txn) == [("fs:app.db", "in use by this program")]


@pytest.fixture
def crashed(root):
    """A database whose five rows are only in its write-ahead log."""
    with App(root / "app.db") as app:
        app.insert(5)


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda txn: txn.rename("app.db", "new.db"), "app.db-wal"),
        (lambda txn: txn.write_bytes("app.db", bytes(1024)), "app.db-wal"),
        (lambda txn: txn.delete("app.db-wal"), "app.db"),
    ],
)
def test_a_database_is_not_split_from_its_side_files(root, crashed, ws, change, left):
    change(txn := ws.begin())
    assert conflicts(txn) == [("fs:app.db", f"would be split from {left}")]
    assert rows(root / "app.db") == 5


def test_insisting_does_not_move_a_database_away_from_its_rows(root, crashed, ws):
    (txn := ws.begin()).rename("app.db", "new.db")
    with pytest.raises(shadowfs.ShadowError, match=r"would move without app\.db-wal"):
        txn.resolve("app.db", "ours")


def test_a_database_changes_and_moves_with_its_side_files(root, crashed, ws):
    with ws.begin() as txn:
        for end in ("", "-wal", "-shm"):
            txn.rename(f"app.db{end}", f"new.db{end}")
    with ws.begin() as txn:
        assert insert(txn.path("new.db")) == 6
    assert (list(contents(root)), rows(root / "new.db")) == (["new.db"], 6)
    ws.undo(txn.id)
    assert rows(root / "new.db") == 5


def test_discarding_one_file_of_a_database_discards_them_all(root, crashed, ws):
    insert((txn := ws.begin()).path("app.db"))
    txn.discard("app.db-wal")
    assert (txn.commit().changes, rows(root / "app.db")) == ([], 5)


@pytest.mark.parametrize(("side", "count"), [("ours", 1), ("theirs", 5)])
def test_a_side_is_taken_for_the_whole_database(root, ws, side, count):
    App(root / "app.db").close()
    insert((txn := ws.begin()).path("app.db"))
    with App(root / "app.db") as app:
        app.insert(5)
    txn.resolve("app.db", side)
    txn.commit()
    assert rows(root / "app.db") == count


READS = {
    "version": lambda ws: ws.version("app.db"),
    "read": lambda ws: ws.read_bytes("app.db"),
    "open": lambda ws: ws.begin().open("app.db", "rb").close(),
    "path": lambda ws: ws.begin().path("."),
    "commit": lambda ws: ws.atomically(lambda txn: txn.chmod("app.db", 0o600)),
    "run": lambda ws: ws.begin().run(["true"], backend="copy"),
}


@pytest.mark.parametrize("mode", ["wal", "delete"])
@pytest.mark.parametrize("read", READS)
def test_reading_a_database_leaves_this_programs_locks_standing(root, ws, read, mode):
    App(root / "app.db", mode).close()
    names = {"sqlite3": sqlite3, "path": root / "app.db"}
    with Program(lambda: names) as other, closing(sqlite3.connect(root / "app.db")) as db:
        db.execute("begin immediate")
        READS[read](ws)
        before = len(os.listdir("/dev/fd"))
        for _ in range(5):
            ws.version("app.db")
        assert len(os.listdir("/dev/fd")) <= before + 1
        with pytest.raises(AssertionError, match="database is locked"):
            other("sqlite3.connect(path, timeout=0).execute('begin immediate') and 1")
