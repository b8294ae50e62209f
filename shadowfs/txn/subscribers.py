"""Passing events to the functions that have subscribed to them."""

import inspect
import threading
from collections.abc import Callable

from shadowfs import values
from shadowfs.core.store import events
from shadowfs.core.store.store import Store
from shadowfs.errors import InvalidValue, log_exception
from shadowfs.results import Event

_NOT_AWAITED = (
    "a subscriber is called on any thread, where nothing awaits it; "
    "subscribe `lambda event: asyncio.run_coroutine_threadsafe(function(event), loop)`"
)


class Subscribers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.callbacks: dict[object, tuple[Callable[[Event], object], int]] = {}  # With positions.
        self._cursor = 0
        self._mutex = threading.Lock()
        self._delivery = threading.Lock()

    def add(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        values.require_body(callback)
        if values.is_async(callback):
            raise InvalidValue(_NOT_AWAITED)
        key, position = object(), self._store.position()
        with self._mutex:
            if not self.callbacks:
                self._cursor = position
            self.callbacks[key] = callback, position

        def unsubscribe() -> None:
            self.callbacks.pop(key, None)

        return unsubscribe

    def deliver(self) -> None:
        # Whoever is delivering goes on until nothing is left, so a callback may itself commit.
        while self.callbacks and (end := self._store.position()) != self._cursor:
            if not self._delivery.acquire(blocking=False):
                return
            try:
                start, self._cursor = self._cursor, (end := self._store.position())
                if end < start:  # .shadowfs was removed, and positions have started again.
                    start = 0
                    self.callbacks = {k: (v[0], 0) for k, v in self.callbacks.items()}
                for event in events.between(self._store, start, end):
                    for callback, since in list(self.callbacks.values()):
                        try:
                            if event.id >= since:
                                _call(callback, event)
                        except Exception:
                            log_exception(f"a subscriber failed on {event.type}")
            finally:
                self._delivery.release()


def _call(callback: Callable[[Event], object], event: Event) -> None:
    if inspect.iscoroutine(result := callback(event)):  # As from a lambda around an async function.
        result.close()
        raise InvalidValue(_NOT_AWAITED)
