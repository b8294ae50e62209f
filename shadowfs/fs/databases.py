"""SQLite databases, whose content is spread over a main file and its side files."""

import os
from contextlib import suppress

SHARED_MEMORY = "-shm"  # An index into the write-ahead log, which SQLite can always make again.
SIDE_FILES = ("-wal", "-journal", SHARED_MEMORY)
PAGE = 512  # The size of every database is a multiple of this.
HEADER = b"SQLite format 3\0"


def files_of(main: str) -> list[str]:
    return [main, *(main + suffix for suffix in SIDE_FILES)]


def main_name(path: str) -> str:
    """The name that the main file would have, if this path were part of a database."""
    return next((path.removesuffix(end) for end in SIDE_FILES if path.endswith(end)), path)


def has_header(fd: int) -> bool:
    with suppress(OSError):
        return os.pread(fd, len(HEADER), 0) == HEADER
    return False
