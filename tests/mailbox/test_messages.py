"""Messages between agents."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shadowfs import ConflictError, LimitError, ShadowError, Workspace
from shadowfs.values import MAX_BYTES
from tests.support import contents, in_child


def bodies(messages):
    return [message.content for message in messages]


def post(ws, *sent, to="b", **options):
    with ws.begin("a") as txn:
        return [txn.send(to, content, **options) for content in sent]


def test_a_message_arrives_at_commit_with_its_fields(fake_ws):
    txn = fake_ws.begin("a")
    sent = txn.send("b", {"review": 1}, type="task", reply_to="earlier")
    assert fake_ws.inbox("b") == []
    assert [change.resource for change in txn.commit().changes] == [f"msg:{sent}"]
    [got] = fake_ws.inbox("b")
    assert (got.id, got.sender, got.to, got.type) == (sent, "a", "b", "task")
    assert (got.content, got.reply_to) == ({"review": 1}, "earlier")
    assert (fake_ws.inbox("a"), fake_ws.inbox("b")) == ([], [got])


def test_neither_a_rollback_nor_a_conflict_sends_anything(ws, root):
    dropped, beaten = ws.begin("a"), ws.begin("a")
    dropped.send("b", 1)
    dropped.rollback()
    beaten.send("b", 2)
    beaten.write_text("f", "ours")
    (root / "f").write_text("theirs")
    with pytest.raises(ConflictError):
        beaten.commit()
    assert ws.inbox("b") == []


def test_order_is_commit_order_and_then_send_order(fake_ws):
    early, late = fake_ws.begin("x"), fake_ws.begin("y")
    early.send("b", "sent first")
    for number in range(12):
        late.send("b", number)
    late.commit()
    early.commit()
    expected = [*range(12), "sent first"]
    assert bodies(fake_ws.inbox("b")) == bodies(fake_ws.begin("b").receive()) == expected


def test_a_broadcast_goes_to_every_other_agent_known_at_commit(fake_ws):
    fake_ws.begin("before").commit()
    txn = fake_ws.begin("a")
    txn.broadcast("all", type="news")
    fake_ws.begin("meanwhile")
    txn.commit()
    fake_ws.begin("after")
    got = [bodies(fake_ws.inbox(agent)) for agent in ("a", "before", "meanwhile", "after")]
    assert got == [[], ["all"], ["all"], []]
    [message] = fake_ws.atomically(lambda txn: txn.receive(), "before")
    assert (message.sender, message.to, message.type) == ("a", "before", "news")
    assert bodies(fake_ws.inbox("meanwhile")) == ["all"]


def test_a_broadcast_to_nobody_commits(fake_ws):
    with fake_ws.begin("a") as txn:
        txn.broadcast(1)
    assert (fake_ws.status(txn.id).state, fake_ws.inbox("a")) == ("committed", [])
    assert fake_ws.check() == []


def test_any_text_is_a_recipient(ws, root):
    names = ["", "..", "../../x", "a/b", "a\0", "B", "b", "broadcast", "all-but:", "\udcff"]
    with ws.begin("../sender") as txn:
        for name in names:
            txn.send(name, name)
    assert [bodies(ws.inbox(name)) for name in names] == [[name] for name in names]
    assert (os.listdir(root.parent), os.listdir(root)) == (["project"], [".shadowfs"])


def test_an_expired_message_is_neither_shown_nor_received_nor_counted(fake_ws):
    post(fake_ws, "brief", ttl=0.01)
    post(fake_ws, "lasting", ttl=3600)
    post(fake_ws, "forever")
    time.sleep(0.02)
    assert bodies(fake_ws.inbox("b")) == ["lasting", "forever"]
    assert bodies(fake_ws.begin("b").receive(1)) == ["lasting"]


def test_an_expired_message_makes_no_conflict_between_transactions_that_never_saw_it(ws, root):
    post(ws, "brief", ttl=0.01)
    time.sleep(0.02)
    one, two = ws.begin("b"), ws.begin("b")
    assert one.receive() == two.receive() == []
    two.write_text("f", "work")
    one.commit()
    two.commit()
    assert contents(root) == {"f": "work"}


def test_a_message_leaves_the_inbox_only_if_its_receiver_commits(fake_ws):
    post(fake_ws, 1, 2, 3)
    txn = fake_ws.begin("b")
    assert [bodies(txn.receive(n)) for n in (0, 2, None, None)] == [[], [1, 2], [3], []]
    assert bodies(fake_ws.inbox("b")) == [1, 2, 3]
    txn.rollback()
    with fake_ws.begin("b") as txn:
        assert bodies(txn.receive(1)) == [1]
    assert bodies(fake_ws.inbox("b")) == [2, 3]


def test_of_two_receivers_of_one_message_the_second_conflicts(ws, root):
    [sent] = post(ws, "job")
    one, two = ws.begin("b"), ws.begin("b")
    assert bodies(one.receive()) == bodies(two.receive()) == ["job"]
    two.write_text("done twice", "")
    one.commit()
    with pytest.raises(ConflictError) as caught:
        two.commit()
    assert [(c.resource, c.writer) for c in caught.value.conflicts] == [(f"msg:{sent}", "b")]
    assert contents(root) == {}


def test_mail_that_arrives_during_a_transaction_is_no_conflict(ws):
    with ws.begin("b") as txn:
        post(ws, 1)
        assert bodies(txn.receive()) == [1]
        post(ws, 2)
    assert bodies(ws.inbox("b")) == [2]


def test_a_message_outlives_a_receiver_that_dies(root):
    in_child(lambda: post(Workspace(root), "job"))
    assert in_child(lambda: bodies(Workspace(root).begin("b").receive())) == ["job"]
    with Workspace(root) as ws:
        assert bodies(ws.inbox("b")) == ["job"]


def test_racing_workers_handle_each_message_exactly_once(ws, root):
    post(ws, *range(15))

    def work(_):
        handled = []
        with Workspace(root, durable=False) as own:
            while got := own.atomically(lambda txn: txn.receive(1), "b", attempts=100):
                handled += bodies(got)
        return handled

    with ThreadPoolExecutor(3) as pool:
        assert sorted(n for handled in pool.map(work, range(3)) for n in handled) == [*range(15)]
    assert ws.inbox("b") == []


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda txn: txn.send("b", b"x"), ShadowError, "not JSON"),
        (lambda txn: txn.broadcast(float("nan")), ShadowError, "not JSON"),
        (lambda txn: txn.send("b", "x" * MAX_BYTES), LimitError, "MiB"),
        (lambda txn: txn.send(None, 1), ShadowError, "recipient"),
        (lambda txn: txn.send("b", 1, ttl=-1), ShadowError, "ttl"),
        (lambda txn: txn.send("b", 1, type=1), ShadowError, "type"),
        (lambda txn: txn.receive(-1), ShadowError, "limit"),
    ],
)
def test_bad_input_is_refused_and_the_transaction_goes_on(fake_ws, call, error, words):
    with fake_ws.begin("a") as txn:
        with pytest.raises(error, match=words):
            call(txn)
        txn.send("b", "good")
    assert bodies(fake_ws.inbox("b")) == ["good"]
