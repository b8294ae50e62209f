"""File changes, and the bounded log that holds them before and after they are classified."""

import itertools
import threading
from collections import deque
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple, Protocol

from shadowfs.fs import paths
from shadowfs.fs.generated import GENERATED

MAX_PENDING = 100_000
MAX_REMEMBERED = 50_000
STILL_SAFE = "Commits still check every file by its fingerprint."

next_point = itertools.count(1).__next__


def is_ignored(directory: str, name: str) -> bool:
    return paths.is_reserved(name) or (not directory and name in GENERATED)


class Kind(Enum):
    CREATED = "created"
    ARRIVED = "arrived"  # By a rename, which may have replaced something.
    WRITTEN = "written"
    CHMODDED = "chmodded"
    DELETED = "deleted"
    LEFT = "left"  # By a rename.


COMES = (Kind.CREATED, Kind.ARRIVED)
GOES = (Kind.DELETED, Kind.LEFT)


class Change(NamedTuple):
    """One thing that happened to a path, after `point`.

    The kernel reports each operation. A scan shows only the result, so a change that it finds has
    `since`: the journal position from which on a commit may be the cause.
    """

    kind: Kind
    point: int
    at: float
    is_dir: bool
    other: str | None = None  # The other name in a rename, if that is watched too.
    since: int | None = None


Batch = dict[str, list[Change]]


class Source(Protocol):
    """Where changes come from. It adds them to a `Log`."""

    fd: int | None  # Readable when there is something to drain.

    def drain(self) -> int:
        """Log what the kernel has queued, and return a point after it."""

    def catch_up(self) -> int:
        """Drain, and scan as much of the tree as a caller can wait for."""

    def work(self) -> bool:
        """Do some of the slow work. Returns whether more is waiting."""

    def close(self) -> None: ...


class Log:
    """Pending changes and recent outside ones. Its mutex is never held across a system call."""

    def __init__(self, position: int) -> None:
        self.position = position  # No commit before it has anything to do with what is pending.
        self.warnings: dict[str, str] = {}  # By reason.
        self.size = 0
        self._mutex = threading.Lock()
        self._pending: Batch = {}
        self._outside: Batch = {}
        self._oldest_first: deque[str] = deque()

    def add(self, found: Iterable[tuple[str, Change]]) -> None:
        with self._mutex:
            for path, change in found:
                if self.size >= MAX_PENDING:
                    self.lost()
                    return
                self._pending.setdefault(path, []).append(change)
                self.size += 1

    def lost(self) -> None:
        self.warnings["overflow"] = (
            f"changes came faster than the watcher could read, and some were lost. {STILL_SAFE}"
        )

    def before(self, point: int) -> Batch:
        with self._mutex:
            return {
                path: early
                for path, changes in self._pending.items()
                if (early := list(itertools.takewhile(lambda each: each.point < point, changes)))
            }

    def retire(self, batch: Batch, outside: Batch, position: int) -> None:
        """Drop a classified batch, and remember its outside creations and removals."""
        with self._mutex:
            self.position = position
            for path, changes in batch.items():
                self.size -= len(changes)
                _drop(self._pending, path, len(changes))
            for path, changes in outside.items():
                for change in changes:
                    if change.kind in COMES or change.kind in GOES:
                        self._outside.setdefault(path, []).append(change)
                        self._oldest_first.append(path)
            while len(self._oldest_first) > MAX_REMEMBERED:
                _drop(self._outside, self._oldest_first.popleft(), 1)

    def about(self, chosen: list[str]) -> tuple[Batch, Batch, int]:
        """Some paths' outside changes, their pending ones, and the position to classify from."""
        with self._mutex:
            outside, pending = (
                {path: list(batch[path]) for path in chosen if path in batch}
                for batch in (self._outside, self._pending)
            )
            return outside, pending, self.position


def _drop(batch: Batch, path: str, count: int) -> None:
    del batch[path][:count]
    if not batch[path]:
        del batch[path]
