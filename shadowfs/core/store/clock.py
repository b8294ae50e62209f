"""Stamps from the file system's own clock, which is the one that sets ctimes."""

import os
import time

from shadowfs.core.store.layout import Layout
from shadowfs.fs import osfs

_LONGEST_TICK_MS = 2500  # FAT counts in steps of two seconds.


def stamp(layout: Layout) -> int:
    """A time later than every change made so far, and no later than any made from now on."""
    with osfs.closing(osfs.create(f"{layout.state}/clock", 0o600, os.O_WRONLY)) as fd:
        first = now = _touch(fd)
        for attempt in range(_LONGEST_TICK_MS):
            if (now := _touch(fd)) != first:
                break
            if attempt:
                time.sleep(0.001)
        return now


def _touch(fd: int) -> int:
    os.lseek(fd, 0, os.SEEK_SET)
    osfs.write(fd, os.urandom(8))  # pyfakefs takes the same bytes for no change.
    return os.fstat(fd).st_mtime_ns


def changed_since(layout: Layout, ctime: int, since: int) -> bool:
    """Whether a ctime shows a change after the stamp `since`.

    A ctime in the future comes from a clock that was set back. Trusting it would make the file
    conflict with every transaction until the clock catches up.
    """
    return since <= ctime and (ctime <= time.time_ns() or ctime <= stamp(layout))
