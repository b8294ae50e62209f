"""The engine by id and dict."""

import pytest

from shadowfs import PathError, ShadowError, TransactionClosed, TransactionCoordinator
from tests.support import contents, in_child, populate, snapshot

WRITE = ("fs_write", {"path": "f", "content": "ours"})


@pytest.fixture
def co(root):
    with TransactionCoordinator(root) as coordinator:
        yield coordinator


def test_files_memory_and_messages_commit_together(co, root):
    txn = co.begin("a")
    assert co.stage(txn, "fs_write", {"path": str(root / "d/f"), "content": "\u00e9"}) == {
        "ok": True,
        "staged": "fs_write",
        "resource": "fs:d/f",
        "txn_id": txn,
        "ops_count": 1,
    }
    key = co.stage(txn, "memory_set", {"key": "k", "content": [1], "priority": 5})
    sent = co.stage(txn, "message_send", {"to_id": "b", "content": "hi", "msg_type": "task"})
    assert contents(root) == {}
    reply = co.commit(txn)
    assert (reply["ok"], reply["txn_id"], reply["ops_count"]) == (True, txn, 3)
    assert co.commit(txn) == reply
    [message] = co.workspace.inbox("b")
    assert (key["resource"], sent["resource"]) == ("mem:a/k", f"msg:{message.id}")
    assert (message.sender, message.type, message.content) == ("a", "task", "hi")
    assert (contents(root), co.workspace.memory("a")["k"]) == ({"d/f": "\u00e9"}, [1])
    assert co.status(txn)["committed_at"] >= co.status(txn)["created_at"]
    with pytest.raises(TransactionClosed):
        co.rollback(txn, "explicit")


def test_the_other_operations_do_what_they_name(co, root):
    populate(root, {"a": "one one", "old/f": ""})
    co.begin("b")
    txn = co.begin("a")
    for op_type, params in [
        ("fs_edit", {"path": "a", "old_string": "one", "new_string": "2", "replace_all": True}),
        ("fs_rename", {"path": "a", "to": "b"}),
        ("fs_chmod", {"path": "b", "mode": 0o700}),
        ("fs_delete", {"path": "old", "recursive": True}),
        ("fs_mkdir", {"path": "d"}),
        ("fs_symlink", {"path": "l", "target": "b"}),
        ("fs_write", {"path": "bin", "content": "/wA=", "encoding": "base64"}),
        ("memory_set", {"key": "s", "content": None, "shared": True}),
        ("memory_set", {"key": "k", "content": 1}),
        ("memory_delete", {"key": "k"}),
        ("message_send", {"to_id": "broadcast", "content": 1}),
    ]:
        co.stage(txn, op_type, params)
    assert co.commit(txn)["ops_count"] == 11
    tree, ws = snapshot(root), co.workspace
    assert sorted(tree) == ["b", "bin", "d", "l"]
    assert (tree["b"], tree["l"]) == (("file", 0o700, b"2 2"), ("link", "b"))
    assert tree["bin"][2] == b"\xff\0"
    assert (dict(ws.shared_memory), dict(ws.memory("a"))) == ({"s": None}, {})
    assert [message.content for message in ws.inbox("b")] == [1]


def test_status_has_every_field_and_follows_a_rollback(co, root):
    txn = co.begin("a")
    co.stage(txn, *WRITE)
    status = co.status(txn)
    assert status.pop("timeout_at") - status.pop("created_at") == pytest.approx(60)
    assert 0 < status.pop("expires_in_seconds") <= 60
    assert status == {
        "txn_id": txn,
        "agent_id": "a",
        "status": "open",
        "committed_at": None,
        "rolled_back_at": None,
        "rollback_reason": None,
        "conflict_resources": [],
        "ops_count": 1,
        "epoch": 1,
        "scopes": [],
        "waiting_for": None,
    }
    assert co.rollback(txn, "error") == {"ok": True, "txn_id": txn, "reason": "error"}
    status = co.status(txn)
    assert (status["status"], status["rollback_reason"]) == ("rolled_back", "error")
    assert status["rolled_back_at"] >= status["created_at"]
    for call in (lambda: co.commit(txn), lambda: co.stage(txn, *WRITE)):
        with pytest.raises(TransactionClosed):
            call()
    assert contents(root) == {}


def test_a_conflict_is_an_answer_that_lists_the_resources(co, root):
    txn = co.begin("a")
    co.stage(txn, *WRITE)
    populate(root, {"f": "theirs"})
    assert co.commit(txn) == co.commit(txn) == {"ok": False, "txn_id": txn, "conflicts": ["fs:f"]}
    assert co.status(txn)["conflict_resources"] == ["fs:f"]
    assert contents(root) == {"f": "theirs"}


def test_if_match_conflicts_once_the_file_has_moved_on(co, root):
    populate(root, {"f": "base"})
    version = co.workspace.version("f")
    for content, ok in (("first", True), ("second", False)):
        txn = co.begin("a")
        co.stage(txn, "fs_write", {"path": "f", "content": content, "if_match": version})
        assert co.commit(txn)["ok"] is ok
    assert contents(root) == {"f": "first"}


@pytest.mark.parametrize(
    ("op_type", "params", "error", "words"),
    [
        ("fs_shred", {}, ShadowError, "unknown operation"),
        ("fs_write", None, ShadowError, "object"),
        ("fs_write", {"path": "x"}, ShadowError, "content"),
        ("fs_write", {"path": "x", "content": 1}, ShadowError, "content"),
        ("fs_write", {"path": "x", "content": "!", "encoding": "base64"}, ShadowError, "base64"),
        ("fs_write", {"path": "../x", "content": ""}, PathError, "outside"),
        ("fs_delete", {"path": "x"}, FileNotFoundError, "x"),
        ("memory_set", {"key": "k", "content": {1}}, ShadowError, "not JSON"),
        ("message_send", {"content": 1}, ShadowError, "to_id"),
    ],
)
def test_a_refused_operation_stages_nothing(co, root, op_type, params, error, words):
    txn = co.begin("a")
    with pytest.raises(error, match=words):
        co.stage(txn, op_type, params)
    co.stage(txn, *WRITE)
    assert [change.resource for change in co.workspace.transaction(txn).changes()] == ["fs:f"]
    assert co.commit(txn)["ops_count"] == 1


def test_an_unknown_id_is_refused_by_every_call(co):
    for call in (co.status, co.commit, co.rollback, lambda txn: co.stage(txn, *WRITE)):
        with pytest.raises(ShadowError, match="no transaction"):
            call("0" * 16)


def test_a_restart_rolls_back_and_status_still_answers(root):
    txn = in_child(lambda: TransactionCoordinator(root).begin("a"))
    with TransactionCoordinator(root) as co:
        status = co.status(txn)
    assert (status["status"], status["rollback_reason"]) == ("rolled_back", "server_restart")
