"""Python's cached bytecode, which knows its source only by its size and its date in whole seconds.

Two versions of a source easily share both. The second would then run the code of the first.
"""

import os
from contextlib import suppress

from shadowfs.fs import fingerprint, osfs, paths

CACHE = "__pycache__"
_BY_DATE = b"\r\n\0\0\0\0"  # The end of the magic number, and flags that ask for no hash.
_DATE, _SIZE, _END = 8, 12, 16


def is_source(path: str) -> bool:
    return path.endswith(".py")


def cache_for(source: str) -> str:
    return paths.join(paths.parent(source), CACHE)


def source_of(path: str) -> str | None:
    """The source that a path holds the bytecode of, for any interpreter or for pytest."""
    if not path.endswith(".pyc"):
        return None
    above, _, cache = paths.parent(path).rpartition("/")
    # The interpreter's tag may hold dots, and the name of a module cannot.
    module = os.path.basename(path).partition(".")[0]
    return paths.join(above, f"{module}.py") if cache == CACHE else None


def by_source(cache: str, names: list[str]) -> dict[str, list[str]]:
    """The paths of the bytecode among a cache's names."""
    found: dict[str, list[str]] = {}
    for name in names:
        if source := source_of(path := f"{cache}/{name}"):
            found.setdefault(source, []).append(path)
    return found


def second_of(mtime_ns: int) -> int:
    return mtime_ns // 10**9 & 0xFFFFFFFF


def source_date(full: str) -> int | None:
    """The second in which bytecode takes its source to have been saved. None if it names none."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        if fingerprint.kind_of(os.lstat(full)) == fingerprint.FILE:
            with osfs.reading(full) as fd:
                header = os.read(fd, _END)
            if len(header) == _END and header[2:_DATE] == _BY_DATE:
                return int.from_bytes(header[_DATE:_SIZE], "little")
    return None


def expire(full: str) -> None:
    """Make a private copy of bytecode fit no source, so that Python compiles it again."""
    info = os.lstat(full)
    osfs.chmod(full, 0o600)
    with osfs.closing(osfs.create(full, flags=os.O_WRONLY)) as fd:
        os.lseek(fd, _SIZE, os.SEEK_SET)
        osfs.write_all(fd, b"\xff" * (_END - _SIZE))
    osfs.chmod(full, fingerprint.mode_of(info))
    osfs.utime(full, info.st_mtime_ns)
