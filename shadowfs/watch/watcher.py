"""The `ChangeWatcher`: a source of changes, and the thread that judges and publishes them.

`now` and `removed_since` are called with the engine's locks held. They take only the source's and
the log's mutexes, and nobody waits for the commit lock while holding one of those.
"""

from __future__ import annotations

import os
import select
import threading
import time
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress

from shadowfs.core.staging import ownership
from shadowfs.core.store import recovery
from shadowfs.core.store.store import Store
from shadowfs.errors import ShadowError, log_exception
from shadowfs.fs import osfs, paths
from shadowfs.watch import authorship
from shadowfs.watch.changes import COMES, GOES, Batch, Kind, Log, Source, next_point
from shadowfs.watch.reports import Outbox, is_intact

_BATCH_SECONDS = 0.05
_IDLE_SECONDS = 0.25
_SLICE_SECONDS = 0.001  # Between slices of slow work, so that callers get the source's mutex.
_PATIENCE = 1.0  # How long to hope for a gap between commits, and to wait for their lock.

_running: weakref.WeakSet[Watcher] = weakref.WeakSet()


def _after_fork() -> None:
    for watcher in list(_running):
        watcher.abandon()
    _running.clear()


os.register_at_fork(after_in_child=_after_fork)


def _ring(fd: int, write: Callable[[int, bytes], int], close: Callable[[int], None]) -> None:
    """It brings its own calls, since the collector may run it while pyfakefs has replaced `os`."""
    write(fd, b"!")
    close(fd)


class Watcher:
    def __init__(self, store: Store, source: Source, log: Log) -> None:
        self.token = os.urandom(8).hex()
        self._store = weakref.ref(store)
        self._source = source
        self._log = log
        self._outbox = Outbox(self.token)
        self._publishing = threading.Lock()
        self._unfinished: dict[str, Collection[str]] = {}
        self._judged_at = time.monotonic()
        self._founded, self._refounded_at = _founded(store), 0
        self._world = osfs.backend(), ownership.generation
        self._alarm, self._bell = os.pipe()
        self._close = os.close  # By the time it is collected, `os` may be a test's pyfakefs.
        self._end = weakref.finalize(store, _ring, self._bell, os.write, self._close)
        self._end.atexit = False
        self._thread = threading.Thread(target=self._run, name="shadowfs-watch", daemon=True)
        _running.add(self)
        self._thread.start()

    def now(self) -> int:
        return self._source.catch_up()

    def removed_since(self, path: str, point: int) -> bool:
        if (store := self._store()) is None:
            return False
        self._source.catch_up()
        found, pending, position = self._log.about([path, *paths.ancestors(path)])
        if any(change.point > point for changes in pending.values() for change in changes):
            # In the order in which a failed commit leaves its traces, so that it cannot slip past.
            unfinished = dict(self._unfinished)
            tail = store.tail()
            if store.layout.ids("aborting"):
                unfinished[""] = pending
                tail = store.tail()
            pending, start = self._placed(pending, position, _founded(store))
            for each, changes in authorship.outside(
                store, pending, start, tail.end, unfinished
            ).items():
                found.setdefault(each, []).extend(changes)
        for each, changes in found.items():
            later = [c for c in changes if c.point > point and c.kind in (*COMES, *GOES)]
            if each == path:
                if later and later[0].kind in GOES:
                    return True
                if later and later[0].kind is Kind.ARRIVED and later[-1].kind in GOES:
                    return True  # The rename may have replaced what was there.
            elif later and later[0].kind is Kind.LEFT:
                return True
            elif any(change.kind is Kind.ARRIVED and change.is_dir for change in later):
                # What came along with a directory has kept its old ctime.
                if os.path.lexists(store.tree.full(path)):
                    return True
        return False

    def publish(self) -> None:
        if self._end.alive:
            self._source.catch_up()
            self._round(insist=True)

    def stop(self) -> None:
        if not self._end.alive:
            return
        try:
            if self._world == (osfs.backend(), ownership.generation):
                self._round(insist=False)
        finally:
            self._end()
            if self._thread is not threading.current_thread():
                self._thread.join()

    def abandon(self) -> None:
        """In a forked child, where reading the queue would take events from the parent."""
        if (store := self._store()) is not None:
            store.watcher = None
        ours = [self._alarm, self._source.fd, self._bell if self._end.detach() else None]
        self._source.fd = None
        for fd in ours:
            if fd is not None:
                os.close(fd)

    def _run(self) -> None:
        alarm, either = select.poll(), select.poll()
        alarm.register(self._alarm, select.POLLIN)
        either.register(self._alarm, select.POLLIN)
        if self._source.fd is not None:
            either.register(self._source.fd, select.POLLIN)
        try:
            pause = _BATCH_SECONDS
            while not alarm.poll(pause * 1000):
                busy = self._step()
                pause = _SLICE_SECONDS if busy else _BATCH_SECONDS
                if not (busy or self._log.size or self._outbox):
                    either.poll(_IDLE_SECONDS * 1000)
                    self._source.drain()  # At once, since that dates the changes.
        except Exception:
            log_exception(
                "the watcher has failed; commits still check every file by its fingerprint"
            )
            alarm.poll()
        finally:
            _running.discard(self)
            self._source.close()
            self._close(self._alarm)

    def _step(self) -> bool:
        # Under a test's pyfakefs or after its simulated crash, no old thread may act.
        if self._world != (osfs.backend(), ownership.generation):
            return False
        busy = self._source.work()
        waited = time.monotonic() - self._judged_at
        if not (self._log.size or self._log.warnings or self._outbox) and waited < _PATIENCE:
            return busy
        if not busy or waited > _BATCH_SECONDS:
            self._round(insist=waited > 2 * _PATIENCE and self._log.size > 0)
        return busy

    def _round(self, *, insist: bool) -> None:
        """Judge and publish. Whatever cannot be done now is left for the next round."""
        if (store := self._store()) is None:
            return
        with self._publishing, suppress(OSError, ShadowError):
            while self._log.warnings:
                self._outbox.warn(*self._log.warnings.popitem())
            if not is_intact(store.layout):
                return
            cut = self._cut(store)
            if cut is None and insist:
                cut = store.locked(lambda: self._cut(store), _PATIENCE, recover=False)
            if cut is not None:
                self._judge(store, *cut)
            if self._outbox and is_intact(store.layout):
                store.locked(lambda: self._send(store), _PATIENCE, recover=False)

    def _cut(self, store: Store) -> tuple[Batch, int] | None:
        """The changes so far, and a journal position with just the same commits before it."""
        tail = store.journal.tail()
        if not authorship.is_quiet(store.layout, tail):
            if tail.txn_id is not None and tail.txn_id not in self._unfinished:
                if time.monotonic() - self._judged_at > _BATCH_SECONDS:
                    # If its process has died, no record will list what recovery takes back.
                    for _, record in store.journal.read(tail.start, tail.end):
                        steps = record.get("steps", ())
                        self._unfinished = {tail.txn_id: [fields[0] for fields in steps]}
            return None
        batch = self._log.before(self._source.drain())
        same = not store.layout.ids("aborting") and store.journal.tail() is tail
        return (batch, tail.end) if same else None

    def _judge(self, store: Store, batch: Batch, end: int) -> None:
        founded = _founded(store)
        batch, start = self._placed(batch, self._log.position, founded)
        found = authorship.outside(store, batch, start, end, self._unfinished) if batch else {}
        self._log.retire(batch, found, end)
        if founded != self._founded:
            self._refounded_at, self._founded = next_point(), founded
        self._unfinished, self._judged_at = {}, time.monotonic()
        if found:
            self._outbox.add(found, authorship.earliest(found, start))

    def _send(self, store: Store) -> None:
        # An unfinished commit must stay the last record, and mending it is not a watcher's job.
        if not recovery.is_needed(store.layout, store.journal.tail()):
            self._outbox.send(store)

    def _placed(self, batch: Batch, position: int, founded: int) -> tuple[Batch, int]:
        """Positions start again when `.shadowfs` is removed and made anew."""
        anew = founded != self._founded
        if anew or self._refounded_at:
            batch = {
                path: [
                    each._replace(since=0)
                    if each.since and (anew or each.point < self._refounded_at)
                    else each
                    for each in changes
                ]
                for path, changes in batch.items()
            }
        return batch, 0 if anew else position


def _founded(store: Store) -> int:
    return os.stat(store.layout.format).st_mtime_ns
