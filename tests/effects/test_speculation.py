import threading

import pytest

import shadowfs
from tests.effects.world import background, die, killed, owed, waiters
from tests.support import contents, until


def branch(name, meanwhile=lambda txn: None):
    def run(txn):
        txn.write_text("plan", name)
        txn.write_text(name, "")
        txn.memory[name] = txn.shared_memory[name] = True
        txn.send("reader", name)
        txn.call("book", name)
        txn.call("send", name)
        meanwhile(txn)
        return name

    return run


def assert_only(name, ws, world):
    assert contents(ws.root) == {"plan": name, name: ""}
    assert [*ws.memory()] == [*ws.shared_memory] == [m.content for m in ws.inbox("reader")]
    assert ([*ws.memory()], world.booked, world.sent, owed(ws)) == ([name], [name], [name], [])
    assert [each.id for each in ws.transactions() if each.kept or each.state == "open"] == []


def test_branches_run_side_by_side_in_private_at_one_epoch_and_the_best_wins(ws, world, root):
    together, seen = threading.Barrier(4, timeout=20), []

    def meet(txn):
        together.wait()
        seen.append((txn.epoch, len(txn.listdir()), len(contents(root)), len(world.sent)))

    scores = {"a": 1, "b": 9, "c": 9, "d": 2}
    branches = [branch(name, meet) for name in scores]
    assert ws.speculate(branches, choose=scores.get, scopes=["fs:plan"]) == "b"
    assert seen == [(seen[0][0], 2, 0, 0)] * 4
    assert len({each["key"] for each in world.entries if each["verb"] == "book"}) == 4
    assert_only("b", ws, world)


def test_the_first_to_succeed_wins_and_a_straggler_reaches_nothing(ws, world):
    ready, go, ended = threading.Barrier(3, timeout=20), threading.Event(), []

    def straggle(txn):
        ready.wait()
        go.wait(20)
        with pytest.raises(shadowfs.TransactionClosed):
            txn.call("book", "late")
        ended.append(True)

    failing = branch("failing", lambda txn: (ready.wait(), 1 / 0))
    assert ws.speculate([branch("slow", straggle), failing, branch("a", lambda _: ready.wait())])
    assert_only("a", ws, world)
    go.set()
    until(lambda: ended)
    assert_only("a", ws, world)


def test_a_losers_running_call_is_undone_before_speculate_returns(ws, world):
    arrived, go = world.pause("after book slow")
    world.on("after send", lambda: threading.Timer(0.05, go.set).start())
    assert ws.speculate([branch("slow"), branch("a", lambda _: arrived.wait(20))]) == "a"
    assert_only("a", ws, world)


def test_the_next_best_commits_if_the_best_conflicts(ws, world, root):
    def doomed(txn):
        txn.write_text("other", "ours")
        (root / "other").write_text("theirs")

    assert ws.speculate([branch("a"), branch("best", doomed)], choose=len) == "a"
    (root / "other").unlink()
    assert_only("a", ws, world)


@pytest.mark.parametrize("end", ["commit", "propose", "rollback"])
def test_a_branch_that_ends_its_own_transaction_does_not_win(ws, world, end):
    rogue = branch("rogue", lambda txn: getattr(txn, end)())
    assert ws.speculate([rogue, branch("a")], choose=len) == "a"
    assert_only("a", ws, world)


def test_a_winner_that_was_rolled_back_meanwhile_is_not_reported(ws, root):
    with pytest.raises(shadowfs.TransactionClosed):
        ws.speculate([lambda txn: txn], choose=lambda txn: txn.rollback() or 1)


def test_when_every_branch_fails_each_error_is_told(ws, world, root):
    with pytest.raises(ZeroDivisionError) as caught:
        ws.speculate([branch("a", lambda _: 1 / 0), branch("b", lambda _: {}["key"])])
    assert caught.value.__notes__ == ["Another branch failed too: KeyError: 'key'"]
    assert (contents(root), world.booked, world.sent) == ({}, [], [])


def test_a_failing_score_rolls_all_back(ws, world, root):
    with pytest.raises(ValueError, match="invalid literal"):
        ws.speculate([branch("a"), branch("b")], choose=int)
    assert (contents(root), world.booked, world.sent) == ({}, [], [])


def test_a_later_transaction_waits_for_the_losers_compensation(ws, world):
    arrived, go = world.pause("before cancel")
    racing = background(lambda: ws.speculate([branch("a"), branch("bb")], choose=len))
    assert arrived.wait(20)
    later = background(lambda: (ws.begin("later", scopes=["item:a"]), world.booked)[1])
    until(lambda: waiters(ws))
    go.set()
    assert (racing.result(20), later.result(20)) == ("bb", ["bb"])


def test_losers_are_compensated_after_a_death_that_follows_the_commit(ws, world, root):
    def run():
        world.on("before send", die)
        mine = world.equip(shadowfs.Workspace(root, watch=False))
        mine.speculate([branch("a"), branch("bb")], choose=len)

    killed(run)
    assert ws.resume_effects() == []
    assert (world.booked, world.sent, contents(root)["plan"]) == (["bb"], ["bb"], "bb")


def test_a_score_that_is_not_a_number_ranks_last(ws):
    scores = {"a": float("nan"), "b": 1, "c": 3, "d": 2}
    assert ws.speculate([branch(name) for name in scores], choose=scores.get) == "c"


def test_the_error_tells_what_the_branches_still_owe(ws, world):
    world.fail("before cancel")
    with pytest.raises(ZeroDivisionError) as caught:
        ws.speculate([branch("a", lambda txn: 1 / 0)])
    (left,) = ws.effects()
    assert [left.id in note for note in caught.value.__notes__] == [True]
