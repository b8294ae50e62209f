"""Seeing outside changes on a file system that keeps no ctime, such as exFAT through FUSE.

There, a file that is renamed into place looks as if it had always been there. So a transaction
begins by noting every file's size and date, to compare when it first touches one.
"""

import json
import os
import stat
from contextlib import suppress
from functools import lru_cache

from shadowfs.fs import mounts, osfs, paths
from shadowfs.fs.fingerprint import lstat
from shadowfs.fs.tree import Tree

_NAME = "census"
_LONG_AGO = 10**18


def take(tree: Tree, folder: str) -> None:
    if not mounts.on_fuse(folder) or _keeps_ctime(folder):
        return
    found, pending = {}, [""]
    while pending:
        directory = pending.pop()
        with suppress(PermissionError):
            for path in (paths.join(directory, name) for name in tree.names(directory)):
                if (info := lstat(tree.full(path))) is not None and stat.S_ISDIR(info.st_mode):
                    pending.append(path)
                elif info is not None:
                    found[path] = _mark(info)
    osfs.write_atomically(f"{folder}/{_NAME}", json.dumps(found).encode(), durable=False)


def _keeps_ctime(folder: str) -> bool:
    osfs.write_new(probe := f"{folder}/{_NAME}.tmp", b"")
    try:
        osfs.utime(probe, _LONG_AGO)
        return os.lstat(probe).st_ctime_ns != _LONG_AGO
    except OSError:
        return True  # It lets nobody set a date, so this cannot be told.
    finally:
        osfs.unlink(probe)


def _mark(info: os.stat_result) -> str:
    return f"{info.st_size} {info.st_mtime_ns}"


def is_newcomer(tree: Tree, folder: str, path: str, info: os.stat_result | None) -> bool:
    """Whether the file at a path may be another than when the census was taken."""
    if info is None or stat.S_ISDIR(info.st_mode) or not mounts.on_fuse(folder):
        return False
    try:
        alike = _load(census := f"{folder}/{_NAME}", _mark(os.lstat(census))).get(_mark(info), ())
    except FileNotFoundError:
        return False
    except ValueError:  # A power cut tore it.
        return True
    # A file with the same size and date that has left its place may have come here.
    return path not in alike or not all(os.path.lexists(tree.full(other)) for other in alike)


@lru_cache(maxsize=4)
def _load(census: str, version: str) -> dict[str, set[str]]:
    """The paths that had each size and date."""
    by_mark: dict[str, set[str]] = {}
    for path, mark in json.loads(osfs.read(census)).items():
        by_mark.setdefault(mark, set()).add(path)
    return by_mark
