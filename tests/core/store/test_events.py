"""Events, asked for and subscribed to."""

import asyncio
import queue

import pytest

from shadowfs import ConflictError, ShadowError, Workspace
from tests.support import in_child


def kinds(events):
    return [event.type for event in events]


@pytest.fixture
def endings(fake_ws):
    """One commit, one conflict and one rollback."""
    winner, loser, quitter = (fake_ws.begin(agent) for agent in ("winner", "loser", "quitter"))
    for txn in (winner, loser):
        txn.write_text("f", txn.agent)
    winner.send("x", 1)
    winner.commit()
    with pytest.raises(ConflictError):
        loser.commit()
    quitter.rollback()
    quitter.rollback()
    return winner, loser, quitter


def test_each_ending_is_told_once_and_in_order(fake_ws, endings):
    winner, loser, quitter = endings
    events = fake_ws.events()
    assert [(event.type, event.agent, event.payload["txn_id"]) for event in events] == [
        ("txn.committed", "winner", winner.id),
        ("txn.conflict", "loser", loser.id),
        ("txn.rolled_back", "loser", loser.id),
        ("txn.rolled_back", "quitter", quitter.id),
    ]
    assert events[0].payload["ops_count"] == 2
    assert events[0].payload["duration_ms"] > 0
    assert events[1].payload["conflicts"] == ["fs:f"]
    assert [event.payload["reason"] for event in events[2:]] == ["conflict", "explicit"]


def test_since_takes_an_event_an_id_or_a_time(fake_ws, endings):
    events = fake_ws.events()
    for index, event in enumerate(events, 1):
        assert fake_ws.events(event) == fake_ws.events(event.id) == events[index:]
    assert fake_ws.events(0) == events
    assert fake_ws.events(events[0].timestamp) == events[1:]
    with pytest.raises(ShadowError, match="since"):
        fake_ws.events("yesterday")


def test_events_outlive_their_process(root):
    txn_id = in_child(lambda: Workspace(root).begin().commit().id)
    with Workspace(root) as ws:
        assert [(event.type, event.txn_id) for event in ws.events()] == [("txn.committed", txn_id)]


def test_a_subscriber_hears_other_processes_with_nobody_calling_in(ws, root):
    ws.begin().commit()
    heard = queue.Queue()
    ws.subscribe(heard.put)
    committed = in_child(lambda: Workspace(root).begin().commit().id)
    abandoned = in_child(lambda: Workspace(root).begin().id)
    events = [heard.get(timeout=20) for _ in range(2)]
    assert [(event.type, event.txn_id, event.payload.get("reason")) for event in events] == [
        ("txn.committed", committed, None),
        ("txn.rolled_back", abandoned, "server_restart"),
    ]
    assert ws.events()[1:] == events


def test_a_subscriber_hears_a_timeout(ws):
    heard = queue.Queue()
    ws.subscribe(heard.put)
    txn = ws.begin(timeout=0.05)
    event = heard.get(timeout=20)
    assert (event.txn_id, event.payload["reason"]) == (txn.id, "timeout")


def test_nothing_is_heard_after_unsubscribing(ws):
    heard, staying = queue.Queue(), []
    stop = ws.subscribe(heard.put)
    ws.subscribe(staying.append)
    ws.begin().commit()
    assert heard.get(timeout=20).type == "txn.committed"
    stop()
    ws.begin().rollback()
    ws.close()
    assert heard.empty()
    assert kinds(staying) == ["txn.committed", "txn.rolled_back"]


def test_a_failing_subscriber_harms_neither_the_commit_nor_the_others(ws, caplog):
    heard = []
    ws.subscribe(lambda event: 1 / 0)
    ws.subscribe(heard.append)
    ws.begin().commit()
    ws.close()
    assert kinds(heard) == ["txn.committed"]
    assert "ZeroDivisionError" in caplog.text


def test_a_subscriber_sees_the_commit_and_may_commit_itself(ws):
    heard = queue.Queue()

    def react(event):
        if event.agent == "a":
            ws.atomically(lambda txn: txn.write_text("copy", ws.read_text("f")), "b")
        heard.put(event.agent)

    ws.subscribe(react)
    ws.atomically(lambda txn: txn.write_text("f", "text"), "a")
    assert [heard.get(timeout=20) for _ in range(2)] == ["a", "b"]
    assert ws.read_text("copy") == "text"


def test_a_subscriber_that_would_never_run_is_refused(ws):
    async def later(event):
        pass

    def generator(event):
        yield

    with pytest.raises(ValueError, match="run_coroutine_threadsafe"):
        ws.subscribe(later)
    with pytest.raises(ValueError, match="is a generator"):
        ws.subscribe(generator)


def test_a_coroutine_is_awaited_as_the_refusal_advises_or_is_logged(ws, caplog):
    async def main():
        loop, heard = asyncio.get_running_loop(), asyncio.Queue()
        ws.subscribe(lambda event: heard.put(event))
        ws.subscribe(lambda event: asyncio.run_coroutine_threadsafe(heard.put(event), loop))
        ws.begin().commit()
        return await asyncio.wait_for(heard.get(), 20)

    assert asyncio.run(main()).type == "txn.committed"
    assert "nothing awaits it" in caplog.text
