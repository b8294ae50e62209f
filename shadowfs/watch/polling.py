"""Comparing snapshots, where the kernel reports nothing or its queue cannot be drained."""

import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver
from watchdog.utils.dirsnapshot import DirectorySnapshot

from shadowfs.core.store.journal import Journal
from shadowfs.core.store.layout import Layout
from shadowfs.errors import ShadowError
from shadowfs.fs import paths
from shadowfs.watch.authorship import is_idle
from shadowfs.watch.changes import Change, Kind, Log, is_ignored, next_point

SMALL_ENTRIES = 256  # The most that a caller is made to wait for.
INTERVAL = 0.5
_IDLE_FACTOR = 10  # Scanning takes at most about a tenth of the time.


class _TooLarge(Exception):
    """The tree has more entries than the caller can wait for."""


class _Scan(NamedTuple):
    """The tree's entries, with the point, time and journal position from before the scan."""

    entries: dict[str, os.stat_result]
    point: int
    at: float
    position: int


class Polling(FileSystemEventHandler):
    """Scans the tree at intervals. With `notified`, only after watchdog reports an event."""

    fd: int | None = None

    def __init__(self, layout: Layout, log: Log, *, notified: bool = False) -> None:
        self._layout = layout
        self._journal = Journal(layout)
        self._root = layout.root
        self._log = log
        self._mutex = threading.Lock()
        self._last: _Scan | None = None
        self._small = True
        self._due = 0.0
        self._dirty = True
        self._observer: BaseObserver | None = None
        if notified:
            self._observer = Observer()
            self._observer.schedule(self, self._root, recursive=True)
            self._observer.start()
        self.catch_up()

    def on_any_event(self, event: FileSystemEvent) -> None:
        if event.event_type in ("created", "modified", "deleted", "moved"):
            for path in filter(None, (event.src_path, event.dest_path)):
                if not is_ignored("", self._relative(os.fsdecode(path)).partition("/")[0] or "."):
                    self._dirty = True

    def drain(self) -> int:
        return next_point()

    def catch_up(self) -> int:
        point = next_point()
        if self._small:
            with suppress(_TooLarge):
                self._scan(SMALL_ENTRIES)
        return point

    def work(self) -> bool:
        if (started := time.monotonic()) >= self._due and (self._dirty or not self._observer):
            self._dirty = False
            self._scan(None)
            self._due = started + max(INTERVAL, (time.monotonic() - started) * _IDLE_FACTOR)
        return False

    def close(self) -> None:
        self._small, self._last = False, None
        if self._observer is not None:
            self._observer.stop()
            self._observer.join()

    def _relative(self, full: str) -> str:
        return full[len(self._root) + 1 :]

    def _position(self) -> int:
        """A journal position before which every commit has ended."""
        with suppress(OSError, ShadowError):
            tail = self._journal.tail()
            if is_idle(self._layout, tail) and self._journal.tail() is tail:
                return tail.end
        return self._log.position

    def _scan(self, limit: int | None) -> None:
        count = 0

        def listing(directory: str | None) -> Iterator[os.DirEntry[str]]:
            nonlocal count
            inside = self._relative(directory or "")
            with os.scandir(directory or self._root) as entries:
                for entry in entries:
                    if not is_ignored(inside, entry.name):
                        if (count := count + 1) > SMALL_ENTRIES:
                            self._small = False
                            if limit is not None:
                                raise _TooLarge
                        yield entry

        with self._mutex, suppress(OSError):  # The root has gone, or its mount is away for now.
            began = next_point(), time.time(), self._position()
            snapshot = DirectorySnapshot(self._root, stat=os.lstat, listdir=listing)
            found = {self._relative(os.fsdecode(p)): snapshot.stat_info(p) for p in snapshot.paths}
            del found[""]
            last, self._last = self._last, _Scan(found, *began)
            self._small = count <= SMALL_ENTRIES
            if last is not None:
                self._log.add(list(_differences(last, found)))


def _identity(info: os.stat_result) -> tuple[int, ...]:
    """Inode numbers are reused at once, so a file must have kept its date and size too."""
    dated = () if stat.S_ISDIR(info.st_mode) else (info.st_mtime_ns, info.st_size)
    return info.st_dev, info.st_ino, stat.S_IFMT(info.st_mode), *dated


def _differences(last: _Scan, new: dict[str, os.stat_result]) -> Iterator[tuple[str, Change]]:
    """Changes are dated at the earlier scan, so none seems later than a begin() it preceded."""
    old = last.entries

    def change(kind: Kind, info: os.stat_result, other: str | None = None) -> Change:
        return Change(kind, last.point, last.at, stat.S_ISDIR(info.st_mode), other, last.position)

    fresh = {p for p in new if p not in old or _identity(old[p]) != _identity(new[p])}
    by_identity = {_identity(new[path]): path for path in fresh}
    moved: dict[str, str] = {}
    for path in sorted(old):
        info = old[path]
        if path in new and path not in fresh:
            if info.st_mode != new[path].st_mode:
                yield path, change(Kind.CHMODDED, info)
        elif (to := by_identity.pop(_identity(info), None)) is not None:
            moved[path] = to
            directory, _, name = path.rpartition("/")
            if directory not in moved or paths.join(moved[directory], name) != to:
                yield path, change(Kind.LEFT, info, to)
                yield to, change(Kind.ARRIVED, info, path)
        elif path not in new:
            yield path, change(Kind.DELETED, info)
    for path in sorted(fresh.difference(moved.values())):
        stayed = path in old and path not in moved
        yield path, change(Kind.WRITTEN if stayed else Kind.CREATED, new[path])
