"""The `ChangeWatcher`: a source of changes, and the thread that classifies and publishes them.

`now` and `removed_since` are called with the engine's locks held. They take only the source's and
the log's mutexes, and nobody waits for the commit lock while holding one of those.
"""

from __future__ import annotations

import math
import os
import select
import sys
import threading
import time
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress

from shadowfs.core.staging import ownership
from shadowfs.core.store.store import Store
from shadowfs.core.store.unfinished import needs_recovery
from shadowfs.errors import ShadowError, log_exception
from shadowfs.fs import osfs, paths
from shadowfs.watch import authorship
from shadowfs.watch.changes import COMES, GOES, STILL_SAFE, Batch, Kind, Log, Source, next_point
from shadowfs.watch.reports import Outbox, is_intact, warning

_BATCH_SECONDS = 0.05
_IDLE_SECONDS = 0.25
_SLICE_SECONDS = 0.001  # Between slices of slow work, so that callers get the source's mutex.
_WAIT_SECONDS = 1.0  # How long to wait for a gap between commits, and for their lock.
_FAILED = "the watcher has failed; commits still check every file by its fingerprint"

_running: weakref.WeakSet[Watcher] = weakref.WeakSet()


def _after_fork() -> None:
    for watcher in list(_running):
        watcher.abandon()
    _running.clear()


os.register_at_fork(after_in_child=_after_fork)


def _signal_stop(fd: int, write: Callable[[int, bytes], int], close: Callable[[int], None]) -> None:
    """Takes `write` and `close`, since the collector may run it while pyfakefs replaces `os`."""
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
        self._classified_at = time.monotonic()
        self._created, self._recreated_at = _creation_time(store), 0
        self._environment = osfs.backend(), ownership.generation
        self._stop_reader, self._stop_writer = os.pipe()
        self._close = os.close  # By the time it is collected, `os` may be a test's pyfakefs.
        self._end = weakref.finalize(store, _signal_stop, self._stop_writer, os.write, self._close)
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
            pending, start = self._repositioned(pending, position, _creation_time(store))
            outside = authorship.outside(store, pending, start, tail.end, unfinished)
            for each, changes in outside.items():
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
            self._round(force=True)

    def stop(self, *, wait: bool = True) -> None:
        if not self._end.alive:
            return
        try:
            if self._environment == (osfs.backend(), ownership.generation):
                self._round(force=False)
        finally:
            self._end()
            if wait and self._thread is not threading.current_thread():
                self._thread.join()

    def abandon(self) -> None:
        """Close the descriptors in a forked child, which would take its parent's events."""
        if (store := self._store()) is not None:
            store.watcher = None
        writer = self._stop_writer if self._end.detach() else None
        ours = self._stop_reader, self._source.fd, writer
        self._source.fd = None
        for fd in ours:
            if fd is not None:
                os.close(fd)

    def _run(self) -> None:
        stop, either = select.poll(), select.poll()
        stop.register(self._stop_reader, select.POLLIN)
        either.register(self._stop_reader, select.POLLIN)
        if self._source.fd is not None:
            either.register(self._source.fd, select.POLLIN)
        try:
            pause = _BATCH_SECONDS
            while not stop.poll(pause * 1000):
                busy = self._step()
                pause = _SLICE_SECONDS if busy else _BATCH_SECONDS
                if not (busy or self._log.size or self._outbox):
                    either.poll(_IDLE_SECONDS * 1000)
                    self._source.drain()  # At once, since that dates the changes.
        except Exception:
            log_exception(_FAILED)
            stop.poll()
        finally:
            _running.discard(self)
            self._source.close()
            self._close(self._stop_reader)

    def _step(self) -> bool:
        # Under a test's pyfakefs or after its simulated crash, no old thread may act.
        if self._environment != (osfs.backend(), ownership.generation):
            return False
        busy = self._source.work()
        waited = time.monotonic() - self._classified_at
        if not (self._log.size or self._log.warnings or self._outbox) and waited < _WAIT_SECONDS:
            return busy
        if not busy or waited > _BATCH_SECONDS:
            self._round(force=waited > 2 * _WAIT_SECONDS and self._log.size > 0)
        return busy

    def _round(self, *, force: bool) -> None:
        """Classify and publish. With `force`, take the commit lock to get a batch if need be."""
        if (store := self._store()) is None:
            return
        with self._publishing, suppress(OSError, ShadowError):
            while self._log.warnings:
                self._outbox.warn(*self._log.warnings.popitem())
            if not is_intact(store.layout):
                return
            ready = self._next_batch(store)
            if ready is None and force:
                ready = store.locked(lambda: self._next_batch(store), _WAIT_SECONDS, recover=False)
            if ready is not None:
                self._classify(store, *ready)
            if self._outbox and is_intact(store.layout):
                store.locked(lambda: self._send(store), _WAIT_SECONDS, recover=False)

    def _next_batch(self, store: Store) -> tuple[Batch, int] | None:
        """The changes so far and the matching journal position. None during a commit."""
        tail = store.journal.tail()
        if not authorship.is_idle(store.layout, tail):
            if tail.txn_id is not None and tail.txn_id not in self._unfinished:
                if time.monotonic() - self._classified_at > _BATCH_SECONDS:
                    # If its process has died, no record will list what recovery takes back.
                    for _, record in store.journal.read(tail.start, tail.end):
                        steps = record.get("steps", ())
                        self._unfinished = {tail.txn_id: [fields[0] for fields in steps]}
            return None
        batch = self._log.before(self._source.drain())
        same = not store.layout.ids("aborting") and store.journal.tail() is tail
        return (batch, tail.end) if same else None

    def _classify(self, store: Store, batch: Batch, end: int) -> None:
        created = _creation_time(store)
        batch, start = self._repositioned(batch, self._log.position, created)
        found = authorship.outside(store, batch, start, end, self._unfinished) if batch else {}
        self._log.retire(batch, found, end)
        if created != self._created:
            self._recreated_at, self._created = next_point(), created
        self._unfinished, self._classified_at = {}, time.monotonic()
        if found:
            self._outbox.add(found, authorship.earliest(found, start))

    def _send(self, store: Store) -> None:
        # An unfinished commit must stay the last record, and a watcher does not run recovery.
        if not needs_recovery(store.layout, store.journal.tail()):
            self._outbox.send(store)

    def _repositioned(self, batch: Batch, position: int, created: int) -> tuple[Batch, int]:
        """Reset journal positions to 0 if they date from before `.shadowfs` was recreated."""
        recreated = created != self._created
        if recreated or self._recreated_at:
            cutoff = math.inf if recreated else self._recreated_at
            batch = {
                path: [c._replace(since=0) if c.since and c.point < cutoff else c for c in changes]
                for path, changes in batch.items()
            }
        return batch, 0 if recreated else position


def _creation_time(store: Store) -> int:
    return os.stat(store.layout.format).st_mtime_ns


def start(store: Store, *, polling: bool) -> Watcher | None:
    """Watch a workspace until `stop()`, or until its store is collected. None on failure."""
    log = Log(store.position())
    source: Source | None = None
    try:
        if sys.platform == "linux" and not polling:
            from shadowfs.watch.inotify import Inotify

            source = Inotify(store.layout.root, log)
        else:
            from shadowfs.watch.polling import Polling

            source = Polling(store.layout, log, notified=not polling)
        return Watcher(store, source, log)
    except (OSError, ImportError, RuntimeError) as error:
        if source is not None:
            source.close()
        record = warning("not_started", f"nothing is watched: {error}. {STILL_SAFE}")
    store.announce(record, wait=1)
    return None
