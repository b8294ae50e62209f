"""File locks that end with their process, with a bounded wait that names the holder."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from shadowfs.core import osfs
from shadowfs.core.errors import LockTimeout

with suppress(ImportError):  # Opening a workspace reports an unsupported platform.
    import fcntl

T = TypeVar("T")
WAIT = 30.0

_descriptors: set[int] = set()
_mutexes: dict[str, threading.RLock] = {}
_inside: set[str] = set()


def _after_fork() -> None:
    # A child shares its parent's locks, and would keep them alive after the parent's death.
    for fd in _descriptors:
        with suppress(OSError):
            os.close(fd)
    _descriptors.clear()
    _mutexes.clear()
    _inside.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def try_lock(fd: int, *, shared: bool = False) -> bool:
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def acquire(fd: int, wait: float) -> bool:
    """Lock an open file. The caller ends with `release(fd)`, whatever the answer."""
    if not osfs.simulated():
        _descriptors.add(fd)
    if try_lock(fd):
        return True
    if wait <= 0:
        return False
    # flock has no timeout, and polling is slow and unfair. So a thread blocks on a duplicate,
    # which shares the lock; if we have given up by then, closing it lets go at once.
    twin = os.dup(fd)
    _descriptors.add(twin)
    granted = threading.Event()

    def block() -> None:
        try:
            fcntl.flock(twin, fcntl.LOCK_EX)
        finally:
            _descriptors.discard(twin)
            os.close(twin)
        granted.set()

    threading.Thread(target=block, name="shadowfs-lock", daemon=True).start()
    return granted.wait(min(wait, threading.TIMEOUT_MAX))


def release(fd: int) -> None:
    _descriptors.discard(fd)
    try:
        # A child between fork and exec has a copy of the descriptor, so closing is not enough.
        fcntl.flock(fd, fcntl.LOCK_UN)
    finally:
        os.close(fd)


def is_locked(path: str) -> bool:
    """Whether a live process holds the lock on a file or directory."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not try_lock(fd, shared=True)
    finally:
        release(fd)


class Lock:
    """A lock between threads and processes. The thread that holds it may take it again."""

    def __init__(self, path: str) -> None:
        self._path = path

    def run(self, work: Callable[[bool], T], wait: float) -> T:
        """Call `work` under the lock, telling it whether this is the outermost hold."""
        deadline = time.monotonic() + wait
        mutex = _mutexes.get(self._path) or _mutexes.setdefault(self._path, threading.RLock())
        taken = False
        try:
            if not (taken := mutex.acquire(timeout=wait)):
                raise self._timeout(wait)
            if self._path in _inside:
                return work(False)
            fd = osfs.create(self._path, 0o600, os.O_RDWR)
            try:
                if not acquire(fd, deadline - time.monotonic()):
                    raise self._timeout(wait)
                _inside.add(self._path)
                with suppress(OSError):  # Only a courtesy to whoever times out.
                    osfs.write(fd, b"%-20d" % os.getpid())
                return work(True)
            finally:
                _inside.discard(self._path)
                release(fd)
        finally:
            if taken:
                mutex.release()

    def _timeout(self, wait: float) -> LockTimeout:
        pid = "unknown"
        with suppress(OSError, ValueError):
            pid = str(int(osfs.read(self._path)))
        return LockTimeout(
            f"process {pid} has held the workspace's lock for over {wait:g} s. If it is stopped, "
            "continue it or end it; its commit is then finished or taken back whole."
        )
