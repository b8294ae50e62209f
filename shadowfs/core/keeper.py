"""A workspace's background work: timeouts, dead processes, subscribers and retention."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from shadowfs.core import events, lifecycle, osfs, retention
from shadowfs.core.errors import ShadowError, TransactionClosed
from shadowfs.core.events import Event
from shadowfs.core.shadow import Shadow
from shadowfs.core.store import Store

_REAP_SECONDS = 1.0
_POLL_SECONDS = 0.05


def report(what: str) -> None:
    """Log the exception being handled, where there is no caller to raise it to."""
    import logging

    logging.getLogger("shadowfs").exception(what)


def _life() -> tuple[int, int]:
    """Changes in a forked child and after a simulated crash, where no old thread may go on."""
    return os.getpid(), lifecycle.deaths


class Keeper:
    """Its thread runs only while there is an open transaction or a subscriber to look after."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._backend = osfs.backend()
        self._reset()

    def _reset(self) -> None:
        self._life = _life()
        self._shadows: set[Shadow] = set()
        self._subscribers: dict[object, tuple[Callable[[Event], object], int]] = {}
        self._aftermath: dict[Shadow, Callable[[Shadow], object]] = {}
        self._settling: set[Shadow] = set()
        self.attended: set[Shadow] = set()  # A caller is ending these, and settles their calls.
        self._cursor = 0
        self._mutex = threading.Lock()
        self._delivery = threading.Lock()
        self._wake = threading.Event()
        self._wakes_at = 0.0
        self._thread: threading.Thread | None = None
        self._stopped = False

    def shadows(self) -> list[Shadow]:
        """The transactions begun here that may still be open. A forked child has none."""
        if self._life != _life():
            self._reset()
        return [shadow for shadow in self._shadows.copy() if shadow.outcome is None]

    def look_after(self, shadow: Shadow) -> None:
        if self._life != _life():
            self._reset()
        self._shadows.add(shadow)
        self._ensure_thread(shadow.info["deadline"])

    def when_ended(self, shadow: Shadow, work: Callable[[Shadow], object]) -> None:
        """Call `work` once a transaction has closed, unless `forget` comes first."""
        if shadow not in self._aftermath:
            self.shadows()
            self._aftermath[shadow] = work
            self._ensure_thread(None)

    def forget(self, shadow: Shadow) -> None:
        self._aftermath.pop(shadow, None)
        self._settling.discard(shadow)

    def _closed(self) -> list[tuple[Shadow, Callable[[Shadow], object]]]:
        found = self._aftermath.copy().items()
        return [(shadow, work) for shadow, work in found if shadow.outcome or not shadow.is_there]

    def ended(self, shadow: Shadow) -> None:
        """Called with no lock held, after a call that may have closed a transaction."""
        if shadow.outcome is not None or shadow.info.get("proposed"):
            self._shadows.discard(shadow)
        if self._subscribers:
            self.deliver()

    def subscribe(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        self.shadows()
        key, position = object(), self._store.position()
        with self._mutex:
            if not self._subscribers:
                self._cursor = position
            self._subscribers[key] = callback, position
        self._ensure_thread(0.0)

        def unsubscribe() -> None:
            self._subscribers.pop(key, None)

        return unsubscribe

    def deliver(self) -> None:
        # Whoever is delivering goes on until nothing is left, so a callback may itself commit.
        while self._subscribers and (end := self._store.position()) != self._cursor:
            if not self._delivery.acquire(blocking=False):
                return
            try:
                start, self._cursor = self._cursor, (end := self._store.position())
                if end < start:  # .shadowfs was removed, and positions have started again.
                    start = 0
                    self._subscribers = {k: (v[0], 0) for k, v in self._subscribers.items()}
                for event in events.between(self._store, start, end):
                    for callback, since in list(self._subscribers.values()):
                        if event.id >= since:
                            self._call(callback, event)
            finally:
                self._delivery.release()

    def _call(self, callback: Callable[[Event], object], event: Event) -> None:
        try:
            callback(event)
        except Exception:
            report(f"a subscriber failed on {event.type}")

    def stop(self) -> None:
        self.shadows()
        self._stopped = True
        self._wake.set()
        if (thread := self._thread) is not None and thread is not threading.current_thread():
            thread.join(_REAP_SECONDS * 5)
        for shadow, work in self._closed():
            work(shadow)
        self.deliver()
        self._subscribers.clear()

    def _ensure_thread(self, due: float | None) -> None:
        with self._mutex:
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="shadowfs", daemon=True)
                self._thread.start()
            elif due is not None and due < self._wakes_at:
                self._wake.set()

    def _run(self) -> None:
        life, reap_at = self._life, time.time() + _REAP_SECONDS
        while True:
            with self._mutex:
                now = time.time()
                idle = (shadow for shadow in self.shadows() if not shadow.info.get("runs"))
                due = [shadow.info["deadline"] for shadow in idle]
                times = [reap_at, *filter(None, due)]
                times += [now + _POLL_SECONDS] if self._subscribers else []
                self._wakes_at = max(min(times), now + 0.01)
            self._wake.wait(min(self._wakes_at - now, _REAP_SECONDS))
            self._wake.clear()
            # Once a test's pyfakefs is gone, our paths would mean the real file system.
            if self._stopped or life != _life() or osfs.backend() is not self._backend:
                return
            reaping = not now <= time.time() < reap_at
            self._round(reaping)
            if reaping:
                reap_at = time.time() + _REAP_SECONDS
                with self._mutex:
                    if not (self.shadows() or self._subscribers or self._aftermath):
                        self._thread = None
                        return

    def _round(self, reaping: bool) -> None:
        store = self._store
        for shadow in self.shadows():
            deadline = shadow.info["deadline"]
            if not shadow.is_there or (deadline and deadline <= time.time()):
                self._quietly(partial(self._expire, shadow))
        if not os.path.isdir(store.layout.state):
            return  # Only a call that the user makes may bring .shadowfs back.
        for shadow, work in self._closed():
            if shadow not in self._settling and shadow not in self.attended:
                self._settling.add(shadow)  # In a thread, since a tool may take its time.
                threading.Thread(target=work, args=[shadow], name="shadowfs", daemon=True).start()
        if reaping:
            self._quietly(lambda: lifecycle.reap(store, wait=0))
            if store.sweep_due:
                self._quietly(lambda: retention.sweep(store))
        self._quietly(self.deliver)

    def _expire(self, shadow: Shadow) -> None:
        if os.path.isdir(self._store.layout.state):
            with suppress(TransactionClosed):
                lifecycle.while_open(self._store, shadow, lambda: None, wait=0)
                return
        lifecycle.disown(shadow)
        self._shadows.discard(shadow)

    def _quietly(self, work: Callable[[], object]) -> None:
        """The next call that the user makes meets the same error, and raises it."""
        with suppress(ShadowError, OSError):
            work()
