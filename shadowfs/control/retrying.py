"""Starting a transaction again until it commits."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from shadowfs.core import lifecycle, turn, values
from shadowfs.core.errors import ConflictError, InvalidValue
from shadowfs.core.store import Store
from shadowfs.effects import blocks
from shadowfs.transaction import Transaction

T = TypeVar("T")


def atomically(
    store: Store,
    begin: Callable[[], Transaction],
    fn: Callable[[Transaction], T],
    attempts: int,
    retry_on: tuple[type[BaseException], ...],
) -> T:
    values.require_body(fn)
    retried: tuple[type[BaseException], ...] = (ConflictError, *retry_on)
    priority, needed = turn.Turn(store.layout), set[str]()
    try:
        while True:
            attempts -= 1
            txn = begin()
            txn._session.has_turn = priority.held
            txn._session.keep_conflicted = attempts == 0
            try:
                with txn:
                    return finished(fn(txn))
            except retried as error:
                ending = txn._session.shadow.outcome
                if attempts == 0 or (ending is not None and ending["t"] == "commit"):
                    raise
                # A compensation that came later could take back what the next attempt does.
                if txn._ending.unsettled and txn._effects().wait_for_calls(txn._session.shadow):
                    raise
                lifecycle.drop_kept(store, txn.id)
                if not isinstance(error, ConflictError):
                    priority.release()
                    time.sleep(0.01)
                elif needed:
                    # It lost even with priority, so it needs something new each time.
                    needed.update([turn.EVERYTHING] if priority.held else ())
                    priority.claim(needed.union(txn._session.shadow.bases))
                needed.update(txn._session.shadow.bases, txn._session.shadow.expected)
    finally:
        priority.release()


def finished(result: T) -> T:
    """Committing beside a coroutine that has not run would commit nothing, and say that it had."""
    if hasattr(result, "cr_frame") and hasattr(result, "close"):
        result.close()
        raise InvalidValue(
            "the function gave a coroutine; pass the `async def` function itself, "
            "or a functools.partial of it"
        )
    return result


async def atomically_async(
    store: Store,
    begin: Callable[[], Transaction],
    fn: Callable[[Transaction], Awaitable[Any]],
    attempts: int,
    retry_on: tuple[type[BaseException], ...],
) -> Any:
    from shadowfs.effects.bridge import Bridge, in_thread

    way = Bridge(blocks.running_loop())

    async def attempt(txn: Transaction) -> Any:
        blocks.entered[txn.id] = blocks.caller()
        txn._session.shadow.loop = blocks.running_loop()
        return await fn(txn)

    return await in_thread(
        lambda: atomically(store, begin, lambda txn: way.finish(attempt(txn)), attempts, retry_on),
        way.cancel,
    )
