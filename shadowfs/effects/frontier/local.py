"""The frontier of one workspace: an append-only log that every process replays."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from shadowfs.core.staging.shadow import peek
from shadowfs.core.store import epochs, records
from shadowfs.core.store.store import Store
from shadowfs.effects import ledger
from shadowfs.effects.frontier.common import Blocked, Holder, Overtaken
from shadowfs.effects.scopes import overlap
from shadowfs.fs import lock, osfs
from shadowfs.resources import FILE

T = TypeVar("T")
_busy = "another process has held the frontier's lock for over {:g} s".format
_COMPACT_BYTES = 64 << 10
_RECENT_EPOCHS = 100  # A transaction that has just taken its epoch is not yet listed as open.
_LIVENESS_SECONDS = 0.1  # A holder that dies writes nothing to the log, so waiters poll.


class LocalFrontier:
    def __init__(self, store: Store, is_settled: Callable[[str], bool]) -> None:
        self._store = store
        self._is_settled = is_settled
        self._path = f"{store.layout.state}/frontier"
        self._durable_head: bytes | None = None  # Of the log whose directory entry was flushed.
        self._forget(b"")

    def _forget(self, head: bytes) -> None:
        self._head, self._size, self._compacted = head, 0, 0
        self._claims: dict[str, tuple[Holder, set[str]]] = {}
        self._marks: dict[str, Holder] = {}
        self._floor = Holder("", "", 0)  # The highest mark that compaction dropped.
        self._highest = 0

    def claim(self, who: Holder, scopes: Collection[str], *, renumber: bool = False) -> int:
        """With `renumber`, a transaction that has done nothing yet moves to the back instead."""

        def add(fd: int) -> int:
            epoch, ahead = who.epoch, next(self._ahead(who.epoch, scopes), None)
            if ahead is not None:
                epochs.raise_to(self._store.layout, self._highest)
                if not renumber:
                    raise Overtaken(ahead)
                epoch = epochs.take(self._store.layout)
            self._append(fd, {"t": "claim", "who": [*who[:2], epoch], "scopes": [*scopes]})
            return epoch

        return self._locked(add)

    def _ahead(self, epoch: int, scopes: Collection[str]) -> Iterator[Holder]:
        for scope in scopes:
            for marked in self._marks if scope.startswith(FILE) else [scope]:
                mark = self._marks.get(marked, self._floor)
                if mark.epoch > epoch and overlap(scope, marked):
                    yield mark._replace(scope=scope)
            if self._floor.epoch > epoch:
                yield self._floor._replace(scope=scope)

    def advance(self, txn_id: str) -> None:
        """Let a transaction through, or raise `Blocked`."""

        def attempt(fd: int) -> list[Holder]:
            if txn_id not in self._claims:
                return []
            who, scopes = self._claims[txn_id]
            earlier = {
                holder.txn_id: holder._replace(scope=scope)
                for holder, theirs in self._claims.values()
                if holder.epoch < who.epoch
                for scope in scopes
                if scope in theirs
                or (scope.startswith(FILE) and any(overlap(scope, each) for each in theirs))
            }
            marks = (self._marks.get(scope, self._floor) for scope in scopes)
            if not earlier and any(mark.epoch < who.epoch for mark in marks):
                self._append(fd, {"t": "mark", "who": who[:3], "scopes": [*scopes]})
            return sorted(earlier.values(), key=lambda holder: holder.epoch)

        while earlier := self._locked(attempt):
            first, seen = earlier[0], self._size
            if not self._is_settled(first.txn_id):
                # Only the next two in the queue wake at a release, and not all who wait.
                raise Blocked(first, partial(self._pause, seen, earlier[-2:][0].txn_id))
            self.release(first.txn_id)

    def _pause(self, size: int, txn_id: str, seconds: float) -> None:
        """Sleep until a transaction's claims are released or the log is replaced, at most."""
        until, step = time.monotonic() + min(seconds, _LIVENESS_SECONDS), 0.0005
        wanted, appended = records.encode(_release(txn_id)), b""
        with suppress(FileNotFoundError), open(self._path, "rb", buffering=0) as log:
            log.seek(size)
            while time.monotonic() < until:
                info, appended = os.fstat(log.fileno()), appended + log.read()
                if wanted in appended or not info.st_nlink or info.st_size < size:
                    return
                time.sleep(step := min(step * 1.3, 0.01))

    def release(self, txn_id: str) -> None:
        def remove(fd: int) -> None:
            if txn_id in self._claims:
                self._append(fd, _release(txn_id))
            if self._size > _COMPACT_BYTES + 2 * self._compacted:
                self._compact()

        self._locked(remove)

    def flush(self) -> None:
        """Make the claims durable. Call it before recording a call that depends on them.

        The epoch counter is flushed too, or a new transaction could be numbered before a claim.
        """
        if self._store.durable:
            with suppress(FileNotFoundError):  # .shadowfs was removed, and the claim with it.
                layout, head = self._store.layout, self._head
                names = [] if self._durable_head == head else [layout.state]
                osfs.flush([self._path, layout.epochs, *names])
                self._durable_head = head

    def _compact(self) -> None:
        """Rewrite the log, keeping only the marks that an open transaction could be behind."""
        layout = self._store.layout
        opened = (peek(layout.folder("open", txn_id)) for txn_id in layout.ids("open"))
        oldest = min((state.epoch for state in opened if state), default=self._highest)
        oldest = min(oldest, self._highest - _RECENT_EPOCHS)
        dropped = [mark for mark in self._marks.values() if mark.epoch <= oldest]
        floor = max([self._floor, *dropped], key=lambda mark: mark.epoch)
        kept: list[records.Record] = [
            {"t": "mark", "who": mark[:3], "scopes": [scope]}
            for scope, mark in self._marks.items()
            if mark.epoch > oldest
        ]
        kept += [
            {"t": "claim", "who": who[:3], "scopes": [*scopes]}
            for who, scopes in self._claims.values()
            if not ledger.is_settled(layout, who.txn_id)  # Its process died before releasing.
        ]
        body = b"".join(map(records.encode, kept))
        osfs.write_atomically(self._path, _header(floor, len(body)) + body)

    def _locked(self, work: Callable[[int], T]) -> T:
        held = lock.on_file(self._path, os.O_RDWR | os.O_APPEND)

        def current() -> list[T]:
            assert held.fd is not None
            info = os.fstat(held.fd)
            if not info.st_nlink:  # Compacted while we waited.
                return []
            self._catch_up(held.fd, info.st_size)
            return [work(held.fd)]

        while not (done := held.run(current, lock.WAIT, _busy)):
            pass
        return done[0]

    def _catch_up(self, fd: int, size: int) -> None:
        # An inode's number can come back, so the header's checksum says which file this is.
        if (head := os.read(fd, records.BODY)) != self._head or size < self._size:
            self._forget(head)
        if size > self._size:
            for line in records.lines(records.read_at(fd, self._size, size - self._size)):
                if not line.endswith(b"\n"):
                    osfs.truncate(fd, self._size)
                    break
                # A line damaged by a power cut was never flushed, so no call depends on it.
                self._apply(records.decode(line) or {"t": ""})
                self._size += len(line)
        if not self._size:
            records.append(fd, 0, _header(Holder("", "", 0), 0))
            os.lseek(fd, 0, os.SEEK_SET)
            self._catch_up(fd, os.fstat(fd).st_size)

    def _append(self, fd: int, record: records.Record) -> None:
        records.append(fd, self._size, line := records.encode(record))
        self._size += len(line)
        self._apply(record)

    def _apply(self, record: records.Record) -> None:
        if record["t"] == "release":
            self._claims.pop(record["id"], None)
        elif record["t"]:
            who = Holder(*record["who"])
            self._highest = max(self._highest, who.epoch)
            if record["t"] == "claim":
                self._claims.setdefault(who.txn_id, (who, set()))[1].update(record["scopes"])
            elif record["t"] == "mark":
                self._marks.update(dict.fromkeys(record["scopes"], who))
            else:
                self._floor, self._compacted = who, record["bytes"]


def _release(txn_id: str) -> records.Record:
    return {"t": "release", "id": txn_id}


def _header(floor: Holder, size: int) -> bytes:
    unique = os.urandom(8).hex()
    return records.encode({"t": "start", "who": floor[:3], "bytes": size, "unique": unique})
