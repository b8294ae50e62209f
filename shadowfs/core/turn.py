"""Priority for work that keeps losing, so that nobody starves.

One retrying transaction at a time holds the turn and names the paths that it needs. Other commits
to those paths stand back for a bounded time. Only fairness rests on this, never safety.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from shadowfs.core import lock, osfs, paths
from shadowfs.core.layout import Layout

EVERYTHING = "/"
_QUEUE_SECONDS = 20.0
_YIELD_SECONDS = 2.0


def _path(layout: Layout) -> str:
    return f"{layout.state}/turn"


class Turn:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._fd: int | None = None

    @property
    def held(self) -> bool:
        return self._fd is not None

    def claim(self, wanted: Collection[str]) -> None:
        with suppress(OSError):
            if self._fd is None:
                self._fd = osfs.create(_path(self._layout), 0o600, os.O_RDWR)
                if not lock.acquire(self._fd, _QUEUE_SECONDS):
                    self.release()
                    return
            os.lseek(self._fd, 0, os.SEEK_SET)
            osfs.write_all(self._fd, json.dumps(sorted(wanted)).encode() + b"\n")

    def release(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            lock.release(fd)


class Patience:
    """How long one commit stands back."""

    def __init__(self, layout: Layout, seconds: float) -> None:
        self._path = _path(layout)
        self._until = time.monotonic() + min(seconds, _YIELD_SECONDS)

    def should_yield(self, changed: Iterable[str]) -> bool:
        if time.monotonic() >= self._until or not lock.is_locked(self._path):
            return False
        try:
            wanted = set(json.loads(osfs.read(self._path).partition(b"\n")[0]))
        except (OSError, ValueError):  # It is being written.
            return False
        return any(
            path in wanted or paths.parent(path) in wanted or EVERYTHING in wanted
            for path in changed
        )

    def wait(self) -> None:
        time.sleep(0.004)
