"""Child processes that a harness can stop or kill, and that never outlive it."""

import mmap
import os
import signal
import threading
import time
import traceback

from shadowfs.core.store import recovery

PATIENCE = 20


def shared_numbers(count):
    """Integers that forked children share, so what one stored is there after it is killed."""
    return memoryview(mmap.mmap(-1, 8 * count)).cast("q")


class Child:
    def __init__(self, work, *arguments):
        self._status = None
        self._complaints, writer = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                work(*arguments)
                os._exit(0)
            except BaseException:
                os.write(writer, traceback.format_exc().encode()[-4000:])
            finally:
                os._exit(1)
        os.close(writer)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()

    def has_ended(self):
        """Raises the child's failure, if it had one."""
        if self._status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self._status = status
                assert status == 0, f"a process failed: {os.read(self._complaints, 4000).decode()}"
        return self._status is not None

    def wait_until(self, condition, complaint, seconds=PATIENCE):
        deadline = time.monotonic() + seconds
        while not condition():
            assert (not self.has_ended() and time.monotonic() < deadline) or condition(), complaint
            time.sleep(0.001)

    def join(self, seconds=PATIENCE):
        self.wait_until(self.has_ended, "a process hangs", seconds)

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        self.wait_for_stop()

    def wait_for_stop(self):
        status = os.waitpid(self.pid, os.WUNTRACED)[1]
        if not os.WIFSTOPPED(status):
            self._status = status
            raise AssertionError(f"a process ended: {os.read(self._complaints, 4000).decode()}")

    def kill(self):
        """True if the signal is what ended it."""
        if self._status is None:
            os.kill(self.pid, signal.SIGKILL)
            self._status = os.waitpid(self.pid, 0)[1]
        if self._complaints is not None:
            os.close(self._complaints)
            self._complaints = None
        return os.waitstatus_to_exitcode(self._status) == -signal.SIGKILL


def without_the_commit_lock(store, work, wait=None, *, recover=True):
    """Stands in for `Store.locked`. It still recovers, but excludes nobody."""
    if recover and not getattr(_inside, "held", False) and store.idle_tail() is None:
        recovery.recover(store.layout, store.journal, store.tree)
    outer, _inside.held = getattr(_inside, "held", False), True
    try:
        return work()
    finally:
        _inside.held = outer


_inside = threading.local()
