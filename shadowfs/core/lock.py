"""File locks that end with their process, with a bounded wait that names the holder."""

from __future__ import annotations

import os
import threading
import time
import weakref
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
_guards: weakref.WeakValueDictionary[str, Guard] = weakref.WeakValueDictionary()
_registry = threading.Lock()


def _after_fork() -> None:
    global _registry
    # A child shares its parent's locks, and would keep them alive after the parent's death.
    for fd in _descriptors:
        with suppress(OSError):
            os.close(fd)
    _descriptors.clear()
    _guards.clear()
    _registry = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def try_lock(fd: int, *, shared: bool = False) -> bool:
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_UN)


def register(fd: int) -> None:
    """Have a forked child close a descriptor. The caller ends with `release(fd)`."""
    if not osfs.simulated():
        _descriptors.add(fd)


def acquire(fd: int, wait: float) -> bool:
    """Lock an open file. The caller ends with `release(fd)`, whatever the answer."""
    register(fd)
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
        unlock(fd)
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


class Guard:
    """Exclusion between threads and, through a file, between processes."""

    def __init__(self) -> None:
        self.fd: int | None = None
        self._mutex = threading.RLock()
        self._thread: int | None = None

    @property
    def held_here(self) -> bool:
        return self._thread == threading.get_ident()

    def run(
        self,
        open_file: Callable[[], int],
        work: Callable[[int], T],
        wait: float,
        busy: Callable[[float], Exception],
    ) -> T:
        deadline = time.monotonic() + wait
        # Twice, so that a KeyboardInterrupt inside the first cannot leave the lock held.
        try:
            try:
                if not self._mutex.acquire(timeout=wait):
                    raise busy(wait)
                self._thread = threading.get_ident()
                self.fd = open_file()
                if not acquire(self.fd, deadline - time.monotonic()):
                    raise busy(wait)
                return work(self.fd)
            finally:
                self._leave()
        finally:
            self._leave()

    def _leave(self) -> None:
        if self._thread == threading.get_ident():
            if (fd := self.fd) is not None:
                unlock(fd)
                _descriptors.discard(fd)
                self.fd = None
                os.close(fd)
            self._thread = None
        try:  # noqa: SIM105 - this runs for every operation, and `suppress` is slow.
            self._mutex.release()
        except RuntimeError:
            pass


def guard_for(path: str) -> Guard:
    """One for each path, since pyfakefs's flock excludes nobody."""
    with _registry:
        return _guards.setdefault(path, Guard())


class Lock:
    """The commit lock. The thread that holds it may take it again."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._guard = guard_for(path)
        self._pid = os.getpid()

    def run(self, work: Callable[[bool], T], wait: float) -> T:
        """Call `work` under the lock, telling it whether this is the outermost hold."""
        if self._pid != os.getpid():
            self._guard = guard_for(self._path)
            self._pid = os.getpid()
        guard = self._guard
        if guard.held_here:
            return work(False)

        def signed(fd: int) -> T:
            with suppress(OSError):  # Only a courtesy to whoever times out.
                osfs.write(fd, b"%-20d" % os.getpid())
            return work(True)

        return guard.run(
            lambda: osfs.create(self._path, 0o600, os.O_RDWR), signed, wait, self._timeout
        )

    def _timeout(self, wait: float) -> LockTimeout:
        pid = "unknown"
        with suppress(OSError, ValueError):
            pid = str(int(osfs.read(self._path)))
        return LockTimeout(
            f"process {pid} has held the workspace's lock for over {wait:g} s. If it is stopped, "
            "continue it or end it; its commit is then finished or taken back whole."
        )
