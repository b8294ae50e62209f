"""Blocking work, on few threads while it is quick and on as many as it takes while it waits.

A pool of fixed size would fill with requests that wait for a lock, and leave no thread for the
commit that frees it. With a thread for every request, time goes to passing the GIL around.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Job = Callable[[], None]
_WORKERS = 4
_BLOCKED_AFTER_SECONDS = 0.025


class Threads:
    """For one event loop. They are daemons, so that no waiting request keeps the process alive."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._workers: list[_Worker] = []
        self._watching = False

    async def run(self, work: Callable[[], T]) -> T:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        self._jobs.put(partial(_run, work, future))
        if not self._watching:
            self._watch()
        return await future

    def _watch(self) -> None:
        """Replace each worker that is blocked. If all are, nothing queues behind them."""
        overdue = time.monotonic() - _BLOCKED_AFTER_SECONDS
        blocked = [each for each in self._workers if each.busy_since < overdue]
        try:
            for each in blocked:
                each.retired = True
                self._workers.remove(each)
            while len(self._workers) < _WORKERS:
                self._workers.append(_Worker(self._jobs))
            for _ in range(self._jobs.qsize() if len(blocked) == _WORKERS else 0):
                threading.Thread(target=self._run_one_job, daemon=True).start()
        finally:
            self._watching = not self._jobs.empty()
            if self._watching:
                asyncio.get_running_loop().call_later(_BLOCKED_AFTER_SECONDS, self._watch)

    def _run_one_job(self) -> None:
        with suppress(Empty):
            self._jobs.get_nowait()()


class _Worker:
    def __init__(self, jobs: SimpleQueue[Job]) -> None:
        self.busy_since = float("inf")
        self.retired = False
        threading.Thread(target=self._work, args=(jobs,), daemon=True).start()

    def _work(self, jobs: SimpleQueue[Job]) -> None:
        while not self.retired:
            job = jobs.get()
            self.busy_since = time.monotonic()
            job()
            del job  # It may hold a large body.
            self.busy_since = float("inf")


def _run(work: Callable[[], Any], future: asyncio.Future[Any]) -> None:
    try:
        finish = partial(future.set_result, work())
    except BaseException as error:
        finish = partial(future.set_exception, error)
    with suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(lambda: future.cancelled() or finish())
