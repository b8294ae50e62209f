"""Coroutines. Whatever waits is let go by another task, so a blocked loop fails the test."""

import asyncio
import functools
import threading

import pytest

import shadowfs
from shadowfs.fs import osfs
from tests.effects.world import owed, waiters
from tests.support import contents


def in_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 20))

    return run


async def until(condition):
    while not condition():
        await asyncio.sleep(0.002)


async def cancelled(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.fixture
def loops(ws, world):
    """Registers async tools, and gives the loops that they ran on."""
    seen = set()

    async def act(verb, name):
        seen.add(asyncio.get_running_loop())
        await asyncio.sleep(0)
        world.act(verb, name)

    async def release(result, name):
        await act("cancel", name)

    @ws.tool(effect="compensated", compensate=release, scopes=["item:{name}"])
    async def hold(name, needs=0):
        await act("book", name)
        await until(lambda: len(world.log) >= needs)
        return name

    @ws.tool(effect="buffered")
    async def mail(name):
        await act("send", name)

    @ws.tool(effect="read", retries=2, backoff=0)
    async def look(name):
        await act("look", name)
        return name

    return seen


@in_loop
async def test_every_kind_runs_on_the_callers_loop(ws, world, loops):
    world.fail("before look", 2)
    async with ws.begin() as txn:
        assert await txn.call("look", "a") == await txn.call("hold", "a") == "a"
        assert await txn.call("mail", "a") is None
        with pytest.raises(KeyError):
            async with txn.savepoint():
                await txn.call("hold", "b")
                raise KeyError
    assert world.log == ["look a", "book a", "book b", "cancel b", "send a"]
    assert loops == {asyncio.get_running_loop()}


@in_loop
async def test_nothing_is_flushed_on_the_loop(root, monkeypatch):
    async def nothing(result=None): ...

    threads = set()
    with shadowfs.Workspace(root, watch=False) as ws:
        ws.tool(effect="compensated", compensate=nothing, scopes=["x"], name="hold")(nothing)
        ws.tool(effect="buffered", scopes=["y"], name="mail")(nothing)
        ws.begin().rollback()  # An agent's first begin ever makes its inbox, durably.
        with monkeypatch.context() as patch:
            patch.setattr(osfs, "fsync", lambda fd: threads.add(threading.current_thread()))
            async with ws.begin(scopes=["z"]) as txn:
                await txn.call("mail")
                await txn.call("hold")
    assert threads
    assert threading.current_thread() not in threads


@in_loop
async def test_gathered_calls_run_side_by_side(ws, world, loops):
    async with ws.begin() as txn:
        assert await asyncio.gather(*(txn.call("hold", n, needs=5) for n in "abcde")) == [*"abcde"]
    assert (world.booked, owed(ws)) == ([*"abcde"], [])


@in_loop
async def test_when_one_gathered_call_fails_the_stragglers_are_undone_too(ws, world, loops):
    async def fail():
        await until(lambda: world.log)
        raise KeyError

    with pytest.raises(KeyError) as caught:
        async with ws.begin() as txn:
            slow = asyncio.ensure_future(txn.call("hold", "a", needs=2))
            await asyncio.gather(slow, fail())
    assert "hold is not settled yet" in caught.value.__notes__[0]
    world.act("go", "on")
    with pytest.raises(shadowfs.TransactionClosed):
        await slow
    assert (world.booked, owed(ws)) == ([], [])


@in_loop
async def test_a_cancelled_call_is_compensated_before_its_task_ends(ws, world, loops):
    async def agent():
        async with ws.begin() as txn:
            await txn.call("hold", "a")
            await txn.call("mail", "a")
            await txn.call("hold", "b", needs=99)

    task = asyncio.create_task(agent())
    await until(lambda: len(world.log) == 2)
    await cancelled(task)
    assert (world.log, owed(ws)) == (["book a", "book b", "cancel b", "cancel a"], [])


@in_loop
async def test_a_timeout_error_keeps_its_note_of_what_is_owed(ws, world, loops):
    world.fail("after book", error=TimeoutError)
    world.fail("before cancel")
    async with ws.begin() as txn:
        with pytest.raises(TimeoutError) as caught:
            await txn.call("hold", "a")
    assert ws.effects()[0].id in caught.value.__notes__[0]


@in_loop
async def test_tasks_queue_on_a_scope_without_blocking_each_other(ws):
    async def add():
        async with ws.begin(scopes=["shared:n"], wait=10) as txn:
            count = txn.shared_memory.get("n", 0)
            await asyncio.sleep(0)
            txn.shared_memory["n"] = count + 1

    await asyncio.gather(*(add() for _ in range(12)))
    assert ws.shared_memory["n"] == 12


async def claim(txn):
    txn.write_text("plan", "ours")
    await txn.call("hold", "a")


async def as_block(ws, **args):
    async with ws.begin("waiter", **args) as txn:
        await claim(txn)


WAYS = {
    "block": as_block,
    "atomically": lambda ws, **args: ws.atomically(claim, "waiter", **args),
    "speculate": lambda ws, **args: ws.speculate([claim], "waiter", **args),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("scopes", [["item:a"], []], ids=["at begin", "at commit"])
@in_loop
async def test_cancelling_a_waiter_ends_it_and_commits_nothing(ws, world, loops, root, way, scopes):
    holder = ws.begin(scopes=["item:a"])
    task = asyncio.ensure_future(WAYS[way](ws, scopes=scopes))
    await until(lambda: waiters(ws))
    await cancelled(task)
    assert [each.id for each in ws.transactions() if each.state != "rolled_back"] == [holder.id]
    assert (contents(root), world.booked, owed(ws)) == ({}, [], [])


@in_loop
async def test_waiting_for_the_tasks_own_block_raises_at_once(ws, loops):
    async with ws.begin(scopes=["item:a"]):
        for way in WAYS.values():
            for scopes in (["item:a"], []):
                with pytest.raises(shadowfs.FrontierTimeout, match="inside its `with` block"):
                    await way(ws, scopes=scopes)


@in_loop
async def test_atomically_awaits_each_attempt(ws, world, loops):
    async def attempt(txn):
        await claim(txn)
        return 1 / (len(world.log) - 1)

    assert await ws.atomically(attempt, retry_on=ZeroDivisionError) == 0.5
    assert world.log == ["book a", "cancel a", "book a"]
    with pytest.raises(ValueError, match="gave a coroutine"):
        ws.atomically(lambda txn: attempt(txn))


@in_loop
async def test_async_losers_are_cancelled_and_compensated(ws, world, loops):
    async def stuck(txn):
        await txn.call("mail", "loser")
        await txn.call("hold", "a", needs=99)

    async def quick(txn):
        await txn.call("mail", "winner")
        return await txn.call("hold", "b", needs=2)

    assert await ws.speculate([stuck, quick]) == "b"
    assert (world.booked, world.sent, owed(ws)) == (["b"], ["winner"], [])


def test_async_tools_are_settled_after_their_loop_has_gone(ws, world, loops):
    for name, end in (("a", "commit"), ("b", "rollback")):
        txn = ws.begin()
        asyncio.run(txn.call("hold", name))
        asyncio.run(txn.call("mail", name))
        getattr(txn, end)()
    assert world.log == ["book a", "send a", "book b", "cancel b"]


@in_loop
async def test_speculation_refuses_what_it_could_not_await(ws, root):
    async def write(txn):
        txn.write_text("plan", "")

    with pytest.raises(ValueError, match="gave a coroutine"):
        await ws.speculate([lambda txn: write(txn)])
    with pytest.raises(ValueError, match="choose must be a plain function"):
        await ws.speculate([write], choose=write)
    assert not (root / "plan").exists()


@in_loop
async def test_a_plain_tools_async_compensation_runs_on_the_callers_loop(ws):
    loops = []

    async def undo(result):
        loops.append(asyncio.get_running_loop())

    async def fail(txn):
        txn.call("hold")
        raise KeyError

    ws.tool(effect="compensated", compensate=undo, name="hold")(lambda: None)
    async with ws.begin() as txn:
        with pytest.raises(KeyError):
            async with txn.savepoint():
                await fail(txn)
    with pytest.raises(KeyError):
        await ws.atomically(fail)
    with pytest.raises(KeyError):
        await ws.speculate([fail])
    assert loops == [asyncio.get_running_loop()] * 3
