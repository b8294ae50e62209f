"""Running the blocking engine from coroutines, and coroutines from the engine."""

from __future__ import annotations

import contextvars
import inspect
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, TypeVar

from shadowfs.effects import callers
from shadowfs.errors import ShadowError

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
_loops: weakref.WeakKeyDictionary[object, asyncio.AbstractEventLoop] = weakref.WeakKeyDictionary()


def spawn(work: Callable[[], T]) -> Future[T]:
    """Run `work` in a new thread. In a pool, long waits could starve what they wait for."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[run], name="shadowfs-work", daemon=True).start()
    return future


async def in_thread(work: Callable[[], T], on_cancel: Callable[[], object] | None = None) -> T:
    """Await `work` in a thread. If cancelled, call `on_cancel` and still wait for it to end."""
    import asyncio

    context, cancellation = contextvars.copy_context(), threading.Event()
    context.run(callers.awaited_by.set, callers.caller())
    context.run(callers.cancellation.set, cancellation)
    running = [asyncio.wrap_future(outcome := context.run(spawn, work))]
    cancelled = None
    while not all(each.done() for each in running):
        try:
            await asyncio.wait(running)
        except asyncio.CancelledError as error:
            if cancelled is None and on_cancel is not None:
                running.append(asyncio.wrap_future(spawn(on_cancel)))  # type: ignore[arg-type]
            cancellation.set()
            cancelled = error
    errors = [each.exception() for each in running]
    if cancelled is not None:
        for note in (note for each in errors for note in getattr(each, "__notes__", ())):
            cancelled.add_note(note)  # The notes name unsettled calls, so they must survive.
        raise cancelled
    return outcome.result()  # asyncio's own copy of a TimeoutError has lost its notes.


class Bridge:
    """Lets a thread await coroutines: on the given loop while it runs, else on a new one."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._loop = loop
        self._task: asyncio.Future[Any] | None = None
        self.cancelled = threading.Event()

    def finish(self, result: Any) -> Any:
        if not inspect.isawaitable(result):
            return result
        import asyncio

        loop = self._loop
        if loop is None or not loop.is_running() or loop is callers.running_loop():
            return spawn(lambda: asyncio.run(asyncio.wait_for(result, None))).result()
        outcome: Future[asyncio.Future[Any]] = Future()

        def start() -> None:
            self._task = asyncio.ensure_future(result)
            self._task.add_done_callback(outcome.set_result)
            if self.cancelled.is_set():
                self._task.cancel()

        context = contextvars.copy_context()
        context.run(callers.awaited_by.set, None)
        context.run(callers.cancellation.set, None)
        loop.call_soon_threadsafe(start, context=context)
        while not wait([outcome], 0.2).done:
            if not loop.is_running() and not outcome.done():
                raise ShadowError("its event loop stopped while it ran")
        return outcome.result().result()

    def cancel(self) -> None:
        self.cancelled.set()
        if self._loop is not None and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())


def remember_loop(owner: object, loop: asyncio.AbstractEventLoop | None = None) -> None:
    """Have `owner`'s later coroutines run on a loop: by default, the one that is running now."""
    if (loop := loop or callers.running_loop()) is not None:
        _loops[owner] = loop


def for_owner(owner: object) -> Bridge:
    return Bridge(_loops.get(owner))
