"""One workspace's shared state: the commit lock, and reads that never see part of a commit."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable
from typing import Protocol, TypeVar

from shadowfs.core import lock, recovery
from shadowfs.core.errors import RecoveryError
from shadowfs.core.journal import Journal, Tail
from shadowfs.core.layout import REPAIR, Layout
from shadowfs.core.shadow import Shadow
from shadowfs.core.tree import Tree

T = TypeVar("T")


class Lookout(Protocol):
    """Something that sees changes which leave no timestamp, such as deletions."""

    token: str  # Unique to this lookout; its points mean nothing to another.

    def now(self) -> int:
        """A point after every change so far, including those still in the kernel's queue."""

    def removed_since(self, path: str, point: int) -> bool:
        """Whether what was at a path at that point has been deleted or moved around shadowfs.

        That includes a move of a directory above it, and events that are still in the queue.
        """

    def publish(self) -> None:
        """Put every outside change so far into the journal. Called with no lock held."""

    def stop(self) -> None: ...


class Store:
    def __init__(self, layout: Layout, *, durable: bool = True) -> None:
        self.layout = layout
        self.durable = durable
        self.journal = Journal(layout)
        self.tree = Tree(layout)
        self.lookout: Lookout | None = None
        self.sweep_due = False
        self.vetted: set[str] = set()  # Open transactions that the journal was searched for.
        self.recovered: deque[str] = deque(maxlen=1000)  # What recovery did here, in words.
        self._lock = lock.Lock(layout.lock)
        self._settled: Tail | None = None
        self._shadows: weakref.WeakValueDictionary[tuple[int, str], Shadow]
        self._shadows = weakref.WeakValueDictionary()

    def shadow(self, txn_id: str) -> Shadow:
        """This process's one object for an open transaction."""
        fresh = Shadow(txn_id, self.layout.folder("open", txn_id))
        return self._shadows.setdefault((os.getpid(), txn_id), fresh)

    def tail(self) -> Tail:
        try:
            return self.journal.tail()
        except FileNotFoundError:
            self.layout.ensure()  # `git clean -fdx` removes .shadowfs whole.
        try:
            return self.journal.tail()
        except FileNotFoundError:
            raise RecoveryError(f"{self.layout.journal} is missing. {REPAIR}") from None

    def settled(self) -> Tail | None:
        """The journal's end, or None if a commit is under way or needs recovery."""
        tail = self.tail()
        if tail is not self._settled:
            if recovery.is_needed(self.layout, tail) or self.tail() != tail:
                return None
            self._settled = tail
        return tail

    def position(self) -> int:
        """The position up to which every record stands. Never waits."""
        if (tail := self.settled()) is not None:
            return tail.end
        tail = self.tail()
        if tail.txn_id is None:
            return tail.end
        # The last whole record may be long finished, with the next one half written behind it.
        done = self.layout.folder("history", tail.txn_id)
        return tail.end if tail.torn and os.path.isdir(done) else tail.start

    def locked(self, work: Callable[[], T], wait: float | None = None, *, mend: bool = True) -> T:
        """Call `work` under the commit lock, after any recovery that is needed."""

        def recovered(outermost: bool) -> T:
            if outermost and mend and self.settled() is None:
                self.recovered.extend(recovery.recover(self.layout, self.journal, self.tree))
            return work()

        if not os.path.exists(self.layout.lock):
            self.layout.ensure()
        return self._lock.run(recovered, lock.WAIT if wait is None else min(wait, lock.WAIT))

    def consistent(
        self,
        read: Callable[[], T],
        discard: Callable[[], None] | None = None,
        wait: float | None = None,
    ) -> T:
        """Call `read` between commits. It takes no lock unless a commit gets in its way.

        `discard` cleans up after a first try whose result cannot be used.
        """
        if (before := self.settled()) is not None:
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
