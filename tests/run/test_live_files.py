"""A command beside a database application and a log appender."""

import shutil

import pytest

import shadowfs
from tests.programs import App, Appender, rows
from tests.run.places import PAUSE, USERS, everywhere, listed, refused

needs_sqlite = pytest.mark.skipif(not shutil.which("sqlite3", path="/usr/bin"), reason="no sqlite3")
SQLITE = "/usr/bin/sqlite3 app.db"


@needs_sqlite
@everywhere(users=USERS)
def test_a_select_leaves_a_live_database_alone_and_says_so(place):
    with App(place.root / "app.db") as app:
        app.insert(5)
        txn = place.ws.begin()
        with place.paused(txn, f"{SQLITE} 'select count(*) from t' > count; {PAUSE}"):
            app.insert(10)
        receipt = txn.commit()
        app.insert(100)
        app.close()
    assert receipt.warnings == [
        "app.db is in use, so it was left alone: the command read a snapshot"
    ]
    assert listed(receipt.changes) == {"count": "created"}
    assert (place.ws.read_text("count"), rows(place.root / "app.db")) == ("5\n", 115)


@everywhere
def test_a_command_that_does_not_read_a_live_database_hears_nothing_of_it(place):
    with App(place.root / "app.db"):
        receipt = place.commit("echo 1 > a")
    assert (listed(receipt.changes), receipt.warnings) == ({"a": "created"}, [])


@needs_sqlite
@pytest.mark.parametrize("mode", ["wal", "delete"])
@pytest.mark.parametrize("script", [f"{SQLITE} 'insert into t values (1)'", "rm app.db*"])
@everywhere
def test_a_change_to_a_live_database_conflicts(place, script, mode):
    with App(place.root / "app.db", mode) as app:
        app.insert(5)
        place.run(txn := place.ws.begin(), script)
        assert refused(txn) == ["app.db"]
        app.insert(100)
        app.close()
    assert rows(place.root / "app.db") == 105


@needs_sqlite
@everywhere
def test_insisting_gives_the_commands_database_whole(place):
    with App(place.root / "app.db") as app:
        app.insert(5)
        place.run(txn := place.ws.begin(), f"{SQLITE} 'insert into t values (1)'")
        app.insert(10)
        txn.resolve("app.db", "ours")
        app.insert(10)
        txn.commit()
    assert (list(place.files()), rows(place.root / "app.db")) == (["app.db"], 6)


@needs_sqlite
@everywhere
def test_rows_that_a_killed_application_left_in_the_log_are_not_overwritten(place):
    App(place.root / "app.db").close()
    place.run(txn := place.ws.begin(), f"{SQLITE} 'insert into t values (1)'")
    with App(place.root / "app.db") as app:
        app.insert(5)
    assert (refused(txn), rows(place.root / "app.db")) == (["app.db"], 5)


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("touch logs/app.log", "logs/app.log"),
        ("chmod 600 logs/app.log", "logs/app.log"),
        ("mv logs old", "old/app.log"),
        ("mv logs/app.log app.1", "app.1"),
    ],
)
@everywhere
def test_a_log_keeps_its_inode(place, script, name, busy):
    place.fill({"logs/app.log": "one\n"})
    with Appender(place.root / "logs/app.log") as log:
        with place.paused(txn := place.ws.begin(), f"{script}; {PAUSE}"):
            log.append("two") if busy else None
        log.append("three") if busy else None
        txn.commit()
        log.append("last")
    assert place.files() == {name: "one\ntwo\nthree\nlast\n" if busy else "one\nlast\n"}


@pytest.mark.parametrize(
    "script", ["head -n 1 app.log > sample; rm app.log", "truncate -s 4 app.log", ": > app.log"]
)
@everywhere
def test_an_excerpt_of_a_growing_log_is_not_taken_for_the_log(place, script):
    place.fill({"app.log": "one\ntwo\n"})
    with Appender(place.root / "app.log") as log:
        with place.paused(txn := place.ws.begin(), f"{script}; {PAUSE}"):
            log.append("three")
        assert refused(txn) == ["app.log"]
    assert place.files() == {"app.log": "one\ntwo\nthree\n"}


@pytest.mark.parametrize("script", ["rm app.db-wal", "mv app.db new.db"])
@everywhere
def test_a_crashed_database_is_not_split(place, script):
    with App(place.root / "app.db") as app:
        app.insert(5)
    said = place.cli("run", "sh", "-c", script, status=3).err
    assert "would be split" in said and "--resolve ours" not in said
    place.cli("commit", "--resolve", "theirs", place.ws.reopen(place.kept(), detached=True).id)
    assert rows(place.root / "app.db") == 5
    assert "new.db" not in place.files()


@needs_sqlite
@everywhere
def test_a_select_reads_a_live_database_that_has_no_write_ahead_log(place):
    with App(place.root / "app.db", "delete") as app:
        app.insert(5)
        script = f"{SQLITE} 'select count(*) from t' > count; {PAUSE}"
        with place.paused(txn := place.ws.begin(), script):
            app.insert(5)
        assert "read a snapshot" in txn.commit().warnings[0]
    assert (place.files()["count"], rows(place.root / "app.db")) == ("5\n", 10)


@pytest.mark.parametrize("script", [": > app.log", "echo x >> app.log", "rm app.log"])
@everywhere(users=USERS)
def test_a_change_to_a_log_conflicts(place, script):
    place.fill({"app.log": "one\n"})
    with Appender(place.root / "app.log") as log:
        assert f"(process {log.pid})" in place.cli("run", "sh", "-c", script, status=3).err
        log.append("two")
    assert place.files() == {"app.log": "one\ntwo\n"}


@everywhere
def test_a_rollback_keeps_what_a_running_command_has_written(place):
    txn = place.ws.begin(detached=True)
    with pytest.raises(shadowfs.TransactionClosed), place.paused(txn, f"echo work > a; {PAUSE}"):
        assert place.ws.status(txn.id).running
        assert "a command is running" in place.cli("status").out
        assert "kept" in place.cli("rollback", txn.id).out
    place.ws.reopen(txn.id).commit()
    assert place.files() == {"a": "work\n"}
