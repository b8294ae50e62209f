"""Numbering transactions in the order in which they begin, across processes and without a lock.

The count is the length of a file, and an append tells its writer where it landed.
"""

import os

from shadowfs.core.store.layout import Layout
from shadowfs.fs import osfs


def take(layout: Layout, skip: int = 0) -> int:
    with osfs.closing(osfs.create(layout.epochs, 0o600, os.O_WRONLY | os.O_APPEND)) as fd:
        osfs.write_all(fd, bytes(skip + 1))
        return os.lseek(fd, 0, os.SEEK_CUR) or os.fstat(fd).st_size  # pyfakefs's gives None.


def raise_to(layout: Layout, epoch: int) -> None:
    """The count is seldom flushed, so after a power cut it may be behind an epoch in use."""
    if (behind := epoch - take(layout)) > 0:
        take(layout, behind)
