"""What a command sees of the files that other programs are writing, and what it means to them.

A command works on copies. Merely opening a live database rewrites its copy, and moving a log makes
a new file of it. Neither should end in a conflict.
"""

import os
import sys
from contextlib import closing, suppress

from shadowfs.core.staging.view import View
from shadowfs.fs import databases, descriptors, fingerprint, osfs, paths, writers

_MAX_SNAPSHOT = 256 << 20
_BUSY_SECONDS = 2


def files_in_use(view: View) -> dict[str, int]:
    """Each with its size, found without a search of the tree."""
    found = writers.sizes_below(view.tree.root).items()
    return {path: size for path, size in found if not any(map(paths.is_reserved, path.split("/")))}


def snapshot(view: View, path: str, found: writers.Writers) -> bytes | None:
    """One consistent file with all the rows, if the path is a database that is in use."""
    full = view.tree.full(path)
    staged = any(
        p in view.shadow.nodes or view.real_paths.covers(p) for p in databases.files_of(path)
    )
    if staged or not fingerprint.is_database(full) or not (pids := found.of(full)):
        return None
    # Two copies of SQLite in one process would cancel each other's locks.
    if os.path.getsize(full) > _MAX_SNAPSHOT or (
        os.getpid() in pids and "sqlite3" not in sys.modules
    ):
        return None
    import sqlite3
    from urllib.parse import quote

    address = f"file:{quote(os.fsencode(full))}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, _BUSY_SECONDS, uri=True)) as db:
        db.execute("BEGIN")
        db.execute("SELECT count(*) FROM sqlite_master").fetchall()
        return db.serialize()
    return None


def is_start_of(copy: str, real: str) -> bool:
    """Whether a file is what another held before more was appended to it."""
    with (
        suppress(OSError),
        open(copy, "rb") as start,
        descriptors.as_file(osfs.open_to_read(real)) as whole,
    ):
        while chunk := start.read(osfs.CHUNK):
            if whole.read(len(chunk)) != chunk:
                return False
        return True
    return False
