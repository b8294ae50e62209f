"""The routes and fields that existing clients rely on."""

import time
from unittest.mock import ANY

import pytest

import shadowfs
from tests.support import contents, populate, until


def test_three_files_memory_and_a_message_appear_together_at_commit(agent, other, here):
    begun = agent.ask("POST /txn/begin")
    txn = begun["txn_id"]
    assert begun == {"txn_id": txn, "timeout_seconds": 60}
    assert agent.stage(txn, "fs_write", path=f"{here.name}/a", content="1") == {
        "ok": True,
        "staged": "fs_write",
        "resource": f"fs:{here.name}/a",
        "txn_id": txn,
        "ops_count": 1,
    }
    assert agent.write(f"{here}/b", "2", txn_id=txn)["staged"] == "fs_write"
    agent.write(f"{here}/deep/c", "3", txn_id=txn)
    agent.stage(txn, "memory_set", key="k", content="v", priority=5)
    agent.stage(txn, "message_send", to_id=other.id, content={"n": 1})
    sent = agent.ask("POST /messages", to_id=other.id, content={"n": 2}, txn_id=txn)
    assert (sent["staged"], sent["ops_count"]) == ("message_send", 6)

    assert contents(here) == {}
    agent.refused("GET /fs/read", 404, path=f"{here}/a")
    agent.refused("GET /memory/read/k", 404)
    assert other.ask("GET /messages")["messages"] == []
    assert agent.text(f"{here}/a", txn_id=txn) == "1"

    assert agent.commit(txn) == {"ok": True, "txn_id": txn, "ops_count": 6, "warnings": []}
    assert contents(here) == {"a": "1", "b": "2", "deep/c": "3"}
    assert agent.ask("GET /memory/read/k") == {"key": "k", "content": "v"}
    assert [m["content"]["n"] for m in other.ask("GET /messages")["messages"]] == [1, 2]


def test_status_follows_a_transaction_to_its_rollback(agent, here):
    txn = agent.begin({f"{here}/a": "1"})
    found = agent.ask(f"GET /txn/{txn}", unknown="ignored")
    assert abs(found["created_at"] - time.time()) < 600
    assert found.pop("timeout_at") - found.pop("created_at") == pytest.approx(60)
    assert 0 < found.pop("expires_in_seconds") <= 60
    assert found == {
        "txn_id": txn,
        "agent_id": agent.id,
        "status": "open",
        "committed_at": None,
        "rolled_back_at": None,
        "rollback_reason": None,
        "conflict_resources": [],
        "ops_count": 1,
        "epoch": ANY,
        "scopes": [],
        "waiting_for": None,
    }
    for _ in range(2):
        reply = agent.ask(f"POST /txn/{txn}/rollback")
        assert reply == {"ok": True, "txn_id": txn, "reason": "explicit"}
    found = agent.ask(f"GET /txn/{txn}")
    assert found["status"] == "rolled_back" and found["rolled_back_at"] >= found["created_at"]
    assert "rolled back" in agent.commit(txn, 400)["detail"]
    agent.stage(txn, "fs_write", 400, path=f"{here}/a", content="")
    assert contents(here) == {}
    agent.refused("GET /txn/0123456789abcdef", 404)
    agent.refused("GET /txn/txn-nonsense", 404)


@pytest.mark.parametrize("writer", ["same token", "library", "editor"])
def test_a_conflict_applies_nothing_and_answers_the_same_again(server, agent, here, writer):
    populate(here, {"a": "old"})
    txn = agent.begin({f"{here}/a": "mine", f"{here}/b": "mine"})
    if writer == "same token":
        reply = agent.write(f"{here}/a", "thé")
        assert (reply["ok"], reply["path"], reply["size_bytes"]) == (True, f"{here}/a", 4)
    elif writer == "library":
        with shadowfs.Workspace(server.root, watch=False) as ws, ws.begin() as theirs:
            theirs.write_text(here / "a", "thé")
    else:
        populate(here, {"a": "thé"})
    detail = {"ok": False, "txn_id": txn, "conflicts": [f"fs:{here.name}/a"]}
    assert agent.commit(txn, 409) == agent.commit(txn, 409) == {"detail": detail}
    assert contents(here) == {"a": "thé"}
    found = agent.ask(f"GET /txn/{txn}")
    assert found["rollback_reason"] == "conflict"
    assert found["conflict_resources"] == detail["conflicts"]


def test_a_timeout_rolls_back_and_keeps_the_work(agent, here):
    txn = agent.begin({f"{here}/a": "1"}, timeout_seconds=1)
    until(lambda: agent.ask(f"GET /txn/{txn}")["rollback_reason"] == "timeout", 60)
    assert "timed out" in agent.commit(txn, 400)["detail"]
    assert contents(here) == {}
    again = agent.ask(f"POST /txn/{txn}/reopen", timeout_seconds=None)
    assert again["timeout_seconds"] is None
    agent.commit(again["txn_id"])
    assert contents(here) == {"a": "1"}


def test_a_refused_operation_stops_the_commit_until_it_is_staged_again(agent, here):
    txn = agent.begin({f"{here}/good": "1"})
    agent.stage(txn, "fs_edit", 400, path=f"{here}/b", old_string="x", new_string="y")
    assert f"fs:{here.name}/b" in agent.commit(txn, 400)["detail"]
    agent.refused(f"POST /txn/{txn}/propose")
    agent.write(f"{here}/c", "3", txn_id=txn)
    agent.commit(txn, 400)
    assert contents(here) == {}
    agent.write(f"{here.name}/./b", "2", txn_id=txn)
    agent.commit(txn)
    assert contents(here) == {"good": "1", "b": "2", "c": "3"}


def test_a_refusal_outlives_a_reopening_and_can_be_ignored(server, agent, here):
    txn = agent.begin({f"{here}/good": "1"})
    agent.stage(txn, "fs_write", 400, path="../outside", content="")
    with shadowfs.Workspace(server.root, watch=False) as ws:
        ws.transaction(txn).rollback("timeout")
    again = agent.ask(f"POST /txn/{txn}/reopen")["txn_id"]
    agent.commit(again, 400)
    agent.commit(again, ignore_refused=True)
    assert contents(here) == {"good": "1"}


def test_if_match_conflicts_once_the_file_has_moved_on(agent, here):
    path = f"{here}/a"
    absent = agent.ask("GET /fs/version", path=path)["version"]
    agent.write(path, "one", if_match=absent)
    agent.write(path, "again", 409, if_match=absent)
    old = agent.ask("GET /fs/read", path=path)["version"]
    edited = agent.ask("POST /fs/edit", path=path, old_string="one", new_string="two", if_match=old)
    assert (edited["ok"], edited["path"]) == (True, path)
    for line, fields in [
        ("POST /fs/write", {"content": "x"}),
        ("POST /fs/edit", {"old_string": "two", "new_string": "x"}),
        ("POST /fs/edit", {"old_string": "one", "new_string": "x"}),
        ("POST /fs/delete", {}),
        ("POST /fs/rename", {"to": f"{here}/b"}),
    ]:
        detail = agent.refused(line, 409, path=path, if_match=old, **fields)
        assert detail["conflicts"] == [f"fs:{here.name}/a"]
    agent.stage(txn := agent.begin(), "fs_write", path=path, content="x", if_match=old)
    agent.commit(txn, 409)
    assert contents(here) == {"a": "two"}


def test_messages_are_marked_as_read_and_a_limit_hides_no_new_one(agent, other):
    first = agent.ask("POST /messages", to_id=other.id, content={"a": 1}, ttl_seconds=600)
    agent.ask("POST /messages", to_id=other.id, content=2, msg_type="x", reply_to=first["msg_id"])
    agent.ask("POST /messages", to_id=other.id, content="expired", ttl_seconds=0)
    inbox = other.ask("GET /messages", unread_only=True, limit=1)
    [message] = inbox["messages"]
    assert abs(message.pop("timestamp") - time.time()) < 600
    assert message == {
        "msg_id": first["msg_id"],
        "from_id": agent.id,
        "to_id": other.id,
        "msg_type": "data",
        "content": {"a": 1},
        "read": False,
        "reply_to": None,
        "ttl": 600,
    }
    assert inbox["stats"] == {"total": 2, "unread": 1}
    [second] = other.ask("GET /messages", unread_only=False, limit=1)["messages"]
    assert (second["msg_type"], second["reply_to"]) == ("x", first["msg_id"])
    assert other.ask("GET /messages?unread_only=&limit=")["messages"] == []
    assert [m["read"] for m in other.ask("GET /messages?unread_only=false")["messages"]] == [1, 1]

    agent.ask("POST /messages", to_id="broadcast", content="all")
    assert [m["to_id"] for m in other.ask("GET /messages")["messages"]] == ["broadcast"]
    assert agent.ask("GET /messages")["messages"] == []


def test_memory_is_the_callers_own(agent, other):
    assert agent.ask("POST /memory/alloc", key="a/b é", content=[1, None], priority=9)["ok"]
    assert agent.ask("GET /memory")["objects"] == [{"key": "a/b é", "content": [1, None]}]
    assert other.ask("GET /memory") == {"objects": [], "count": 0}
    other.refused("GET /memory/read/a/b é", 404)
    assert other.refused("DELETE /memory/a/b é", 404) == "the memory has no key 'a/b é'"
    agent.refused("DELETE /memory/a/b é?txn_id=", 404)
    assert agent.ask("GET /memory/read/a%2Fb é")["content"] == [1, None]
    agent.ask("DELETE /memory/a/b é")
    agent.refused("GET /memory/read/a/b é", 404)


def test_event_history_filters_by_time_type_and_count(agent, here):
    agent.commit(first := agent.begin({f"{here}/a": "1"}))
    agent.ask(f"POST /txn/{agent.begin()}/rollback")
    agent.commit(last := agent.begin({f"{here}/a": "2", f"{here}/b": "2"}))

    def ids(**query):
        reply = agent.ask("GET /events/history", event_types="txn.committed,other", **query)
        assert (reply["count"], reply["since"]) == (len(reply["events"]), query.get("since"))
        return [event["payload"]["txn_id"] for event in reply["events"]]

    event = agent.ask("GET /events/history", event_types="txn.committed")["events"][0]
    assert (event["event_type"], event["source_id"]) == ("txn.committed", agent.id)
    assert event["payload"]["ops_count"] == 1 and event["payload"]["duration_ms"] > 0
    assert ids(since=0) == [first, last]
    assert ids(since=event["timestamp"]) == ids(after=event["event_id"]) == ids(limit=1) == [last]
    assert ids(after=-1, limit=1) == [first]
    assert ids(limit=0) == ids(since=int(time.time()) + 5) == []
