"""One workspace's shared state: the commit lock, and reads that never see part of a commit."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar

from shadowfs.core.store.journal import Journal, Tail
from shadowfs.core.store.layout import Layout
from shadowfs.core.store.records import Record
from shadowfs.core.store.timeline import Timeline
from shadowfs.core.store.unfinished import needs_recovery
from shadowfs.errors import RecoveryError, ShadowError, WayOut
from shadowfs.fs import lock, osfs
from shadowfs.fs.tree import Tree
from shadowfs.reporter import Reporter

T = TypeVar("T")


class ChangeWatcher(Protocol):
    """What the core needs of a watcher, which sees the changes that leave no timestamp."""

    token: str  # Unique to this watcher; its points mean nothing to another.

    def now(self) -> int:
        """A point after every change so far, including those still in the kernel's queue."""

    def removed_since(self, path: str, point: int) -> bool:
        """Whether what was at a path at that point has been deleted or moved around shadowfs.

        That includes a move of a directory above it, and events that are still in the queue.
        """

    def publish(self) -> None:
        """Put every outside change so far into the journal. Called with no lock held."""

    def stop(self, *, wait: bool = True) -> None:
        """Its thread then closes inotify, which takes the kernel some 20 ms."""


class Store:
    def __init__(self, layout: Layout, *, durable: bool = True) -> None:
        self.layout = layout
        self.durable = durable
        self.journal = Journal(layout)
        self.timeline = Timeline(self.journal)
        self.tree = Tree(layout.root, layout.state)
        self.watcher: ChangeWatcher | None = None
        self.reporter = Reporter()
        self.sweep_due = False
        self.searched_for: set[str] = set()  # Open transactions known not to be in the journal.
        self.recovered: deque[str] = deque(maxlen=1000)  # What recovery did here, in words.
        self._idle: Tail | None = None

    def tail(self) -> Tail:
        try:
            return self.journal.tail()
        except FileNotFoundError:
            self.layout.ensure()  # `git clean -fdx` removes .shadowfs whole.
        try:
            return self.journal.tail()
        except FileNotFoundError:
            cause = f"{self.layout.journal} is missing."
            raise RecoveryError(cause, way_out=WayOut.REPAIR) from None

    def idle_tail(self) -> Tail | None:
        """The journal's end, or None if a commit is under way or needs recovery."""
        tail = self.tail()
        if tail is not self._idle:
            if needs_recovery(self.layout, tail) or self.tail() != tail:
                return None
            self._idle = tail
        return tail

    def position(self) -> int:
        """The position up to which every record stands. Never waits."""
        if (tail := self.idle_tail()) is not None:
            return tail.end
        tail = self.tail()
        if tail.txn_id is None:
            return tail.end
        # The last whole record may be long finished, with the next one half written behind it.
        done = self.layout.folder("history", tail.txn_id)
        return tail.end if tail.torn and os.path.isdir(done) else tail.start

    def locked(
        self, work: Callable[[], T], wait: float | None = None, *, recover: bool = True
    ) -> T:
        """Call `work` under the commit lock, after any recovery that is needed."""
        layout = self.layout
        if not os.path.exists(layout.lock):
            layout.ensure()
        wait = lock.WAIT if wait is None else min(wait, lock.WAIT)
        on_acquire = self._sign_and_recover if recover else layout.sign_lock
        return lock.on_file(layout.lock).run(work, wait, layout.lock_holder, on_acquire)

    def _sign_and_recover(self, fd: int) -> None:
        self.layout.sign_lock(fd)
        if self.idle_tail() is None:
            from shadowfs.core.store import recovery

            self.recovered.extend(recovery.recover(self.layout, self.journal, self.tree))

    def wait_until_idle(self, wait: float | None = None) -> None:
        """Wait for a commit that is under way, or recover one that was interrupted."""
        if self.idle_tail() is None:
            self.locked(lambda: None, wait)

    def make_room(self) -> None:
        if self.journal.is_full():
            self.journal.rotate()
            self.sweep_due = True

    def append(self, record: Record) -> None:
        """Add a record that needs no flush, under the commit lock."""
        self.make_room()
        self.journal.append(record)

    def announce(self, record: Record, wait: float | None = None) -> None:
        """Add a record that only tells of something, so a failure to add it is no error."""
        with suppress(OSError, ShadowError):
            self.locked(lambda: self.append(record), wait)

    def flush(self, *chosen: str) -> None:
        if self.durable:
            osfs.flush(chosen)

    def make_folder(self, folder: str) -> None:
        if not os.path.isdir(path := f"{self.layout.state}/{folder}"):
            osfs.make_dirs(path)
            self.flush(os.path.dirname(path))

    def consistent(
        self,
        read: Callable[[], T],
        discard: Callable[[], None] | None = None,
        wait: float | None = None,
    ) -> T:
        """Call `read` between commits. It takes no lock unless a commit gets in its way.

        `discard` cleans up after a first try whose result cannot be used.
        """
        if (before := self.idle_tail()) is not None:
            try:
                result = read()
            except Exception:
                if self.tail() is before:
                    raise
            else:
                if self.tail() is before:
                    return result
            if discard is not None:
                discard()
        return self.locked(read, wait)
