import re

import shadowfs
from tests.programs import Appender
from tests.support import cli, contents, populate

LINES = "".join(f"line {number}\n" for number in range(20))


def time_out(served, txn):
    """Move the deadline into the past, rather than wait for it."""
    with shadowfs.Workspace(served, watch=False) as workspace:
        session = workspace.transaction(txn)._session
        shadow = session.shadow
        session.run_locked(lambda: shadow.update(shadow.state._replace(deadline=1.0)))


def test_files_memory_and_a_message_are_invisible_and_then_commit_together(agent, server, here, at):
    populate(here, {"b": "old b", "gone": "x", "from": "moved"})
    before, txn = contents(here), agent.begin()
    with server.agent("other") as other:
        agent.ok("fs_write", path=at("new/a"), content="é\r\n", txn_id=txn)
        agent.ok("fs_edit", path=at("b"), old_string="old", new_string="new", txn_id=txn)
        agent.ok("fs_write", path=str(here / "c"), content="", txn_id=txn)
        agent.ok("fs_delete", path=at("gone"), txn_id=txn)
        agent.ok("fs_rename", path=at("from"), to=at("to"), txn_id=txn)
        agent.ok("memory_set", key=here.name, content="[1]", shared=True, txn_id=txn)
        agent.ok("message_send", to_id=other.name, content={"n": 1}, txn_id=txn)

        assert agent.read(at("b"), txn_id=txn) == "new b"
        listed = agent.ok("fs_list", path=here.name, txn_id=txn)["entries"]
        assert [entry["name"] for entry in listed] == ["b", "c", "new", "to"]
        assert "+new b" in agent.ok("txn_diff", txn_id=txn)["diff"]
        assert contents(here) == before
        assert other.read(at("b")) == "old b"
        assert "no memory key" in other.error("memory_get", key=here.name, shared=True)
        assert other.ok("message_inbox")["messages"] == []

        reply = agent.ok("txn_commit", txn_id=txn)
        assert (reply["status"], reply["ops_count"]) == ("committed", 7)
        assert agent.ok("txn_commit", txn_id=txn) == reply
        assert contents(here) == {"new/a": "é\r\n", "b": "new b", "c": "", "to": "moved"}
        assert other.ok("memory_get", key=here.name, shared=True)["content"] == "[1]"
        [message] = other.ok("message_inbox")["messages"]
        assert (message["from_id"], message["content"]) == (agent.name, {"n": 1})


def test_rollback_leaves_nothing(agent, here, at):
    txn = agent.begin()
    agent.ok("fs_write", path=at("a"), content="a", txn_id=txn)
    assert agent.ok("txn_rollback", txn_id=txn)["reason"] == "explicit"
    assert "txn_begin" in agent.error("txn_commit", txn_id=txn)
    assert contents(here) == {}


def test_a_refused_or_malformed_operation_stops_the_commit(agent, here, at):
    txn = agent.begin()
    agent.ok("fs_write", path=at("a"), content="a", txn_id=txn)
    assert "content" in agent.error("fs_write", path=at("b"), content=5, txn_id=txn)
    assert at("b") in agent.error("txn_commit", txn_id=txn)
    agent.ok("fs_write", path=at("b"), content="5", txn_id=txn)
    agent.error("fs_write", path=at("a/below"), content="x", txn_id=txn)
    assert "ignore_refused" in agent.error("txn_commit", txn_id=txn)
    assert contents(here) == {}
    agent.ok("txn_commit", txn_id=txn, ignore_refused=True)
    assert contents(here) == {"a": "a", "b": "5"}


def test_a_refusal_outlasts_a_timeout(http_agent, served, here, at):
    txn = http_agent.begin()
    http_agent.ok("fs_write", path=at("a"), content="a", txn_id=txn)
    http_agent.error("fs_delete", path=at("missing"), txn_id=txn)
    time_out(served, txn)
    again = http_agent.ok("txn_reopen", txn_id=txn)["txn_id"]
    assert at("missing") in http_agent.error("txn_commit", txn_id=again)
    assert contents(here) == {}


def conflict(agent, here, at, theirs):
    populate(here, {"a": LINES})
    txn = agent.begin()
    agent.read(at("a"), txn_id=txn)
    agent.ok("fs_write", path=at("a"), content=LINES.replace("line 2\n", "ours\n"), txn_id=txn)
    agent.ok("fs_write", path=at("b"), content="b", txn_id=txn)
    populate(here, {"a": theirs})
    assert agent.ok("txn_status", txn_id=txn)["conflict_resources"] == [f"fs:{at('a')}"]
    said = agent.error("txn_commit", txn_id=txn)
    assert agent.error("txn_commit", txn_id=txn) == said
    assert contents(here) == {"a": theirs}
    [kept] = re.findall(r'txn_reopen\(txn_id="(\w+)"\)', said)
    return said, agent.ok("txn_reopen", txn_id=kept)["txn_id"]


def test_a_conflict_shows_the_change_and_its_advice_merges_it(agent, here, at):
    theirs = LINES.replace("line 15\n", "theirs\n")
    said, txn = conflict(agent, here, at, theirs)
    assert f"{at('a')}: modified outside shadowfs" in said
    assert "\n-line 15\n+theirs\n" in said
    assert "line 5" not in said
    assert agent.ok("txn_rebase", txn_id=txn)["conflicts"] == []
    # It has not seen the merged text, so writing from memory would drop their line.
    assert "+theirs" in agent.error("fs_write", path=at("a"), content=LINES, txn_id=txn)
    agent.ok("txn_commit", txn_id=txn, ignore_refused=True)
    assert contents(here) == {"a": theirs.replace("line 2\n", "ours\n"), "b": "b"}


def test_the_advice_for_a_collision_works(agent, here, at):
    _, txn = conflict(agent, here, at, LINES.replace("line 2\n", "theirs\n"))
    left = agent.ok("txn_rebase", txn_id=txn)
    assert left["conflicts"] == [f"fs:{at('a')}"]
    assert "txn_resolve" in left["note"]
    both = agent.read(at("a")).replace("theirs", "both")
    agent.ok("fs_write", path=at("a"), content=both, txn_id=txn)
    populate(here, {"a": contents(here)["a"] + "later\n"})
    said = agent.error("txn_resolve", txn_id=txn, path=at("a"), side="ours")
    assert "+later" in said and f'fs_read(path="{at("a")}")' in said
    both = agent.read(at("a")).replace("theirs", "both")
    agent.ok("fs_write", path=at("a"), content=both, txn_id=txn)
    assert agent.ok("txn_resolve", txn_id=txn, path=at("a"), side="ours")["conflicts"] == []
    agent.ok("txn_commit", txn_id=txn)
    assert contents(here) == {"a": both, "b": "b"}


def test_the_advice_for_a_file_in_use_leaves_it_to_its_program(http_agent, here, at):
    with Appender(here / "log") as log:
        log.append("one")
        http_agent.read(at("log"))
        assert "ask the user" in http_agent.error("fs_write", path=at("log"), content="ours")
        txn = http_agent.begin()
        for name in ("log", "b"):
            http_agent.ok("fs_write", path=at(name), content="ours", txn_id=txn)
        said = http_agent.error("txn_commit", txn_id=txn)
        assert f"(process {log.pid})" in said and "changed after" not in said
        txn = http_agent.ok("txn_reopen", txn_id=txn)["txn_id"]
        note = http_agent.ok("txn_rebase", txn_id=txn)["note"]
        assert 'side="theirs"' in note and 'side="ours"' not in note
        http_agent.ok("txn_resolve", txn_id=txn, path=at("log"), side="theirs")
        http_agent.ok("txn_commit", txn_id=txn)
        log.append("two")
    assert contents(here) == {"log": "one\ntwo\n", "b": "ours"}


def test_reading_one_conflict_does_not_vouch_for_another(http_agent, here, at):
    populate(here, {"a": "base", "b": "base"})
    txn = http_agent.begin()
    for name in "ab":
        http_agent.ok("fs_write", path=at(name), content="ours", txn_id=txn)
    populate(here, {"a": "theirs", "b": "theirs"})
    assert len(http_agent.ok("txn_rebase", txn_id=txn)["conflicts"]) == 2
    populate(here, {"a": "later", "b": "later"})
    http_agent.read(at("a"))
    http_agent.ok("txn_resolve", txn_id=txn, path=at("a"), side="ours")
    assert "changed again" in http_agent.error("txn_resolve", txn_id=txn, path=at("b"), side="ours")
    http_agent.ok("txn_resolve", txn_id=txn, path=at("b"), side="theirs")
    http_agent.ok("txn_commit", txn_id=txn)
    assert contents(here) == {"a": "ours", "b": "later"}


def test_taking_theirs_keeps_the_rest(http_agent, here, at):
    said, txn = conflict(http_agent, here, at, "x" * 9000 + "\n" + "theirs\n" * 5000)
    assert len(said) < 2000
    http_agent.read(at("a"))
    http_agent.ok("txn_resolve", txn_id=txn, path=at("a"), side="theirs")
    http_agent.ok("txn_commit", txn_id=txn)
    assert contents(here)["a"].endswith("theirs\n")
    http_agent.ok("fs_delete", path=at("a"))
    assert contents(here) == {"b": "b"}


def test_a_timed_out_transaction_says_to_reopen(agent, served, here, at):
    txn = agent.begin(timeout_seconds=100)
    agent.ok("fs_write", path=at("a"), content="a", txn_id=txn)
    assert agent.ok("txn_extend", txn_id=txn, seconds=500)["expires_in_seconds"] > 500
    time_out(served, txn)
    for tool, arguments in [("fs_read", {"path": at("a")}), ("txn_extend", {}), ("txn_commit", {})]:
        said = agent.error(tool, txn_id=txn, **arguments)
        assert "timed out" in said
        assert f'txn_reopen(txn_id="{txn}"' in said
    assert contents(here) == {}
    agent.ok("txn_commit", txn_id=agent.ok("txn_reopen", txn_id=txn)["txn_id"])
    assert contents(here) == {"a": "a"}
    assert "reopened already" in agent.error("txn_reopen", txn_id=txn)


def test_rejected_work_is_not_advised_to_be_sent_again(http_agent, served, at):
    txn = http_agent.begin()
    http_agent.ok("fs_write", path=at("a"), content="a", txn_id=txn)
    with shadowfs.Workspace(served, watch=False) as workspace:
        workspace.transaction(txn).propose()
    cli(served, "review", txn, "--reject")
    said = http_agent.error("txn_commit", txn_id=txn)
    assert "rejected" in said and "repeat" not in said


def test_an_empty_transaction_that_timed_out_says_to_begin(http_agent):
    txn = http_agent.begin(timeout_seconds=1e-6)
    assert re.search("timed out.*txn_begin", http_agent.error("txn_commit", txn_id=txn))


def test_serializable_checks_what_was_only_read(http_agent, here, at):
    populate(here, {"a": "1"})
    txn = http_agent.begin(isolation="serializable")
    http_agent.ok(
        "fs_write", path=at("b"), content=http_agent.read(at("a"), txn_id=txn), txn_id=txn
    )
    populate(here, {"a": "2"})
    assert "txn_rollback" in http_agent.error("fs_read", path=at("a"), txn_id=txn)
    assert at("a") in http_agent.error("txn_commit", txn_id=txn)
    assert contents(here) == {"a": "2"}


def test_a_message_is_taken_only_by_a_commit(server, http_agent):
    with server.agent(mode="legacy") as reader:
        http_agent.ok("message_send", to_id=reader.name, content="job")
        for ending, left in [("txn_rollback", 1), ("txn_commit", 0)]:
            txn = reader.begin()
            assert reader.ok("message_inbox", txn_id=txn)["messages"][0]["content"] == "job"
            reader.ok(ending, txn_id=txn)
            assert reader.ok("message_inbox")["stats"]["total"] == left
        reader.ok("memory_set", key="k", content=None)
        assert reader.ok("memory_get")["keys"] == ["k"]
        reader.ok("memory_delete", key="k")
        assert reader.ok("memory_get")["keys"] == []


def test_calls_that_wait_hold_up_no_other(agent, served, here, at):
    populate(here, {"a": "a"})
    txn, free = agent.begin(), agent.begin()
    agent.ok("fs_write", path=at("b"), content="b", txn_id=txn)

    def while_it_is_locked():
        # More than the 40 threads that the event loop's own pool has.
        waiting = [
            agent.portal.start_task_soon(agent.client.call_tool, "txn_commit", {"txn_id": txn})
            for _ in range(45)
        ]
        agent.ok("fs_write", path=at("c"), content=agent.read(at("a")), txn_id=free)
        agent.ok("txn_commit", txn_id=free)
        assert not any(each.done() for each in waiting)
        return waiting

    with shadowfs.Workspace(served, watch=False) as workspace:
        waiting = workspace.transaction(txn)._session.run_locked(while_it_is_locked)
    assert {each.result().structured_content["status"] for each in waiting} == {"committed"}
    assert contents(here) == {"a": "a", "b": "b", "c": "a"}
