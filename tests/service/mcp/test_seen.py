"""No change lands on a version that the client has not seen."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.mcp.clients import register
from tests.support import contents, populate

CHANGES = {
    "write": ("fs_write", {"path": "d/a", "content": "mine"}),
    "edit": ("fs_edit", {"path": "d/a", "old_string": "one", "new_string": "1"}),
    "delete": ("fs_delete", {"path": "d/a"}),
    "delete above": ("fs_delete", {"path": "d", "recursive": True}),
    "rename": ("fs_rename", {"path": "d/a", "to": "moved"}),
    "rename above": ("fs_rename", {"path": "d", "to": "moved"}),
    "rename over": ("fs_rename", {"path": "b", "to": "d/a"}),
    "write through a link": ("fs_write", {"path": "link", "content": "mine"}),
}


@pytest.mark.parametrize(
    ("agent", "when"),
    [("stdio", "alone"), ("http", "before begin"), ("stdio", "after begin")],
    indirect=["agent"],
)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_over_a_newer_file_is_refused_until_it_is_read(agent, here, at, change, when):
    tool, arguments = CHANGES[change]
    arguments = {key: at(v) if key in ("path", "to") else v for key, v in arguments.items()}
    populate(here, {"d/a": "one\ntwo\n", "b": "b"})
    (here / "link").symlink_to("d/a")
    agent.read(at("d/a"))
    txn = agent.begin() if when == "after begin" else None
    populate(here, {"d/a": "one\n2\n"})
    txn = agent.begin() if when == "before begin" else txn
    before = contents(here)

    for _ in range(2):
        said = agent.error(tool, txn_id=txn, **arguments)
        assert "\n-two\n+2\n" in said
        assert f'fs_read(path="{at("d/a")}"' in said
    if txn:
        assert "refused" in agent.error("txn_commit", txn_id=txn)
    assert contents(here) == before

    agent.read(at("d/a"), txn_id=txn)
    agent.ok(tool, txn_id=txn, **arguments)
    if txn:
        agent.ok("txn_commit", txn_id=txn)
    assert contents(here) != before


def test_its_own_commits_are_what_it_knows(agent, here, at):
    populate(here, {"a": "0"})
    agent.read(at("a"))
    agent.ok("fs_write", path=at("a"), content="1")
    agent.ok("fs_edit", path=at("a"), old_string="1", new_string="2")
    for ending, old, new in [("txn_rollback", "2", "x"), ("txn_commit", "2", "3")]:
        txn = agent.begin()
        agent.ok("fs_write", path=at("a"), content=f"{old}!", txn_id=txn)
        agent.read(at("a"), txn_id=txn)
        agent.ok("fs_edit", path=at("a"), old_string=f"{old}!", new_string=new, txn_id=txn)
        agent.ok(ending, txn_id=txn)
    agent.ok("fs_rename", path=at("a"), to=at("d/b"))
    agent.ok("fs_write", path=at("a"), content="again")
    agent.ok("fs_rename", path=at("d"), to=at("e"))
    agent.ok("fs_write", path=at("d/b"), content="new")
    assert contents(here) == {"a": "again", "d/b": "new", "e/b": "3"}
    populate(here, {"e/b": "theirs"})
    assert "-3\n" in agent.error("fs_write", path=at("e/b"), content="4")


def test_what_a_commit_merged_in_is_news(http_agent, here, at):
    populate(here, {"a": "1\n\n\n2\n"})
    txn = http_agent.begin()
    http_agent.ok("fs_edit", path=at("a"), old_string="1", new_string="one", txn_id=txn)
    populate(here, {"a": "1\n\n\ntwo\n"})
    http_agent.ok("txn_commit", txn_id=txn, merge=True)
    assert "+two" in http_agent.error("fs_write", path=at("a"), content="ONE\n\n\n2\n")
    assert contents(here) == {"a": "one\n\n\ntwo\n"}


def test_the_same_bytes_from_somebody_else_are_still_news(http_agent, here, at):
    populate(here, {"count": "0"})
    http_agent.read(at("count"))
    http_agent.ok("fs_write", path=at("count"), content="1", txn_id=http_agent.begin())
    populate(here, {"count": "1"})
    assert "was changed" in http_agent.error("fs_write", path=at("count"), content="1")


def test_absence_is_a_version(http_agent, here, at):
    assert "No such file" in http_agent.error("fs_read", path=at("a"))
    populate(here, {"a": "theirs"})
    assert "was created" in http_agent.error("fs_write", path=at("a"), content="mine")
    http_agent.read(at("a"))
    (here / "a").unlink()
    assert "was deleted" in http_agent.error("fs_write", path=at("a"), content="mine")
    http_agent.error("fs_read", path=at("a"))
    http_agent.ok("fs_write", path=at("a"), content="mine")
    assert contents(here) == {"a": "mine"}


def test_what_cannot_be_read_is_refused_only_once(http_agent, here, at):
    http_agent.ok("fs_write", path=at("a"), content="a")
    (here / "a").unlink()
    (here / "a").mkdir()
    assert "was changed" in http_agent.error("fs_delete", path=at("a"))
    http_agent.ok("fs_delete", path=at("a"))
    assert not (here / "a").exists()


def test_a_later_page_of_a_newer_file_does_not_count(http_agent, here, at):
    populate(here, {"a": "1\n2\n"})
    http_agent.read(at("a"), limit=1)
    populate(here, {"a": "one\n2\n"})
    assert "has changed" in http_agent.ok("fs_read", path=at("a"), offset=1)["note"]
    assert "+one" in http_agent.error("fs_write", path=at("a"), content="1\n2\n3\n")


def test_sessions_that_share_a_token_are_told_apart(server, served, here, at):
    populate(here, {"a": "0"})
    both = register(served, "twin")
    with server.connect(*both, "legacy") as first, server.connect(*both, "legacy") as second:
        first.read(at("a"))
        second.ok("fs_write", path=at("a"), content="second")
        assert "+second" in first.error("fs_write", path=at("a"), content="first")


def test_parallel_edits_of_one_file_all_land(agent, here, at):
    populate(here, {"a": "a b c d e f"})
    agent.read(at("a"))
    edits = [{"path": at("a"), "old_string": c, "new_string": c.upper()} for c in "abcdef"]
    calls = [agent.portal.start_task_soon(agent.client.call_tool, "fs_edit", e) for e in edits]
    assert not any(call.result().is_error for call in calls)
    agent.ok("fs_edit", path=at("a"), old_string="F", new_string="F!")
    assert contents(here) == {"a": "A B C D E F!"}


def test_racing_clients_lose_no_update(stdio_agent, http_agent, here, at):
    def count(agent):
        done = 0
        while done < 12:
            following = str(int(agent.read(at("n"))) + 1)
            done += not agent.call("fs_write", path=at("n"), content=following).is_error

    populate(here, {"n": "0"})
    with ThreadPoolExecutor() as pool:
        list(pool.map(count, [stdio_agent, http_agent]))
    assert contents(here) == {"n": "24"}
