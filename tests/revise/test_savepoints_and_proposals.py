"""Taking back part of a transaction, and freezing it for review."""

import itertools
import subprocess
from contextlib import contextmanager, suppress

import pytest

import shadowfs
from shadowfs.testing import Faults
from tests.support import contents, in_child, populate


@contextmanager
def taken_back(txn):
    with pytest.raises(KeyError), txn.savepoint():
        yield
        raise KeyError


def test_nested_savepoints_cover_files_memory_and_messages(root, ws):
    ws.atomically(lambda txn: txn.send("me", "waiting"))

    def step(name):
        txn.write_text("f", name)
        txn.write_text(f"{name}/x", name)
        txn.memory[name] = txn.shared_memory["last"] = name
        txn.send("you", name)

    with ws.begin("me") as txn:
        step("before")
        with txn.savepoint():
            step("outer")
            with taken_back(txn):
                with txn.savepoint():
                    step("inner")
                assert len(txn.receive()) == 1
    assert contents(root) == {"f": "outer", "before/x": "before", "outer/x": "outer"}
    assert (sorted(ws.memory("me")), ws.shared_memory["last"]) == (["before", "outer"], "outer")
    assert [each.content for each in ws.inbox("you")] == ["before", "outer"]
    assert len(ws.inbox("me")) == 1


@pytest.mark.parametrize("exposed", [False, True])
@pytest.mark.parametrize("inside", ["write", "delete", "rename", "replace", "path"])
def test_a_handle_carries_on_from_where_it_was(root, ws, inside, exposed):
    with ws.begin() as txn:
        if exposed:
            txn.path(".")
        handle = txn.open("f", "w")
        handle.write("before ")
        with taken_back(txn):
            handle.write("inside, and longer ")
            opened_inside = txn.open("g", "w")
            {
                "write": lambda: txn.write_text("f", "other"),
                "delete": lambda: txn.delete("f"),
                "rename": lambda: txn.rename("f", "h"),
                "replace": lambda: txn.rename("g", "f"),
                "path": lambda: txn.path("f").write_text("other"),
            }[inside]()
        assert opened_inside.closed
        handle.write("after")
    assert contents(root) == {"f": "before after"}


def test_what_a_program_did_to_a_copy_is_taken_back(root, ws):
    populate(root, {"d/a": "a", "d/b": "b", "e": "e"})
    with ws.begin() as txn:
        (copy := txn.path("d")).joinpath("a").write_text("before")
        with taken_back(txn):
            populate(copy, {"a": "inside", "new/x": "x"})
            (copy / "b").unlink()
            txn.path("e").unlink()
        assert contents(copy) == {"a": "before", "b": "b"}
        (copy / "c").write_text("after")
    assert contents(root) == {"d/a": "before", "d/b": "b", "d/c": "after", "e": "e"}


def test_a_write_that_was_taken_back_is_no_conflict_but_its_read_is_remembered(root, ws):
    populate(root, {"f": "a\nb\nc\n"})
    txn = ws.begin()
    with taken_back(txn):
        text = txn.read_text("f")
        txn.write_text("f", "spoilt")
    populate(root, {"f": "a\nb\nC\n"})
    assert txn.conflicts() == []
    txn.write_text("f", text.replace("a", "A"))
    txn.commit(merge=True)
    assert contents(root) == {"f": "A\nb\nC\n"}


def test_an_error_while_a_rebase_is_taken_back_does_not_hide_the_conflict(tmp_path):
    for at in itertools.count():
        populate(root := tmp_path / str(at), {"f": "a\nb\nc\n"})
        with shadowfs.Workspace(root, watch=False, durable=False) as ws:
            txn = ws.begin()
            txn.path("f").write_text("A\nb\nc\n")
            populate(root, {"f": "a\nb\nC\n"})
            (point := txn.savepoint()).__enter__()
            assert txn.rebase() == []
            with suppress(OSError), (faults := Faults()).fail(at):
                point.__exit__(KeyError, KeyError(), None)
            txn.commit(merge=True)
        assert contents(root) == {"f": "A\nb\nC\n"}, f"an error at call {at}"
        if not faults.fired:
            break
    assert at > 1


def test_a_transaction_may_end_inside_a_savepoint(root, ws):
    txn = ws.begin()
    with taken_back(txn):
        txn.write_text("f", "committed")
        txn.commit()
    assert (contents(root), ws.check()) == ({"f": "committed"}, [])


def test_a_proposal_outlives_its_process_and_its_timeout(root):
    populate(root, {"f": "old\n"})

    def agent():
        with shadowfs.Workspace(root) as ws, ws.begin("agent") as txn:
            txn.write_text("f", "new\n")
            txn.send("you", "done")
            txn.propose("Please look")
        return txn.id

    proposal = in_child(agent)
    with shadowfs.Workspace(root) as ws:
        status = ws.status(proposal)
        assert (status.state, status.timeout_at) == ("proposed", None)
        assert contents(root) == {"f": "old\n"}
        assert ws.diff(proposal).endswith("-old\n+new\n")
        done = ws.transaction(proposal).commit()
        assert (done.agent, done.message, len(ws.inbox("you"))) == ("agent", "Please look", 1)
    assert contents(root) == {"f": "new\n"}


def test_nothing_that_the_agent_holds_can_change_a_proposal(root, ws):
    txn = ws.begin()
    (handle := txn.open("a", "w")).write("a")
    with (copy := txn.path("b")).open("w", buffering=1) as program:
        program.write("b\n")
        txn.propose()
        program.write("late\n")
    populate(copy.parent, {"b": "later", "c": "later"})
    assert handle.closed
    for change in (
        lambda: txn.write_text("a", "x"),
        lambda: txn.path("a"),
        lambda: txn.send("you", 1),
        lambda: txn.memory.update(a=1),
        txn.rebase,
        txn.propose,
    ):
        with pytest.raises(shadowfs.TransactionClosed, match="frozen"):
            change()
    ws.transaction(txn.id).commit()
    assert contents(root) == {"a": "a", "b": "b\n"}


def test_a_program_that_inherited_a_handle_cannot_change_a_proposal(root, ws):
    txn = ws.begin()
    with txn.open("log", "w") as handle:
        handle.write("shown\n")
        handle.flush()
        program = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=handle)
    txn.propose()
    program.communicate(b"late\n")
    ws.transaction(txn.id).commit()
    assert contents(root) == {"log": "shown\n"}


def test_a_proposal_is_not_merged_unless_its_reviewer_asks(root, ws):
    populate(root, {"f": "a\nb\nc\n"})
    txn = ws.begin(on_conflict="merge")
    txn.edit("f", "a", "A")
    txn.propose()
    populate(root, {"f": "a\nb\nC\n"})
    with pytest.raises(shadowfs.ConflictError):
        ws.transaction(txn.id).commit()


def test_the_diff_says_what_a_patch_cannot(root, ws):
    populate(root, {"secret": "s"})
    (root / "link").symlink_to("secret")
    txn = ws.begin("me")
    txn.chmod("secret", 0o600)
    txn.delete("link")
    txn.write_text("link", "program")
    txn.chmod("link", 0o4755)
    txn.mkdir("empty")
    txn.memory["a\nb"] = "c\nd"
    sent = txn.send("you", {"x": 1})
    assert [line for line in txn.diff().split("\n") if line.startswith("#")] == [
        "# fs:empty is a directory that is created",
        "# fs:link gets the mode 4755",
        "# fs:secret changes its mode from 0644 to 0600",
        '# mem:me/a\\nb = "c\\nd"',
        f'# msg:{sent} is sent to "you" as "data": {{"x": 1}}',
    ]
