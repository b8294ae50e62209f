"""What a path holds, and how to tell that it has changed."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from xxhash import xxh3_128, xxh3_128_hexdigest

from shadowfs.fs import databases, descriptors, osfs

FILE, DIR, LINK, SPECIAL = "f", "d", "l", "s"
UNREADABLE = "?"
SMALL = 1 << 20
digest_of = xxh3_128_hexdigest

_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: DIR, stat.S_IFLNK: LINK}
TYPE_BITS = {kind: bits for bits, kind in _KINDS.items()}
_TIMES = [f"st_{which}time{unit}" for which in "amc" for unit in ("", "_ns")]


class State(NamedTuple):
    """The part of a fingerprint that survives a copy. A symlink's digest is its target."""

    kind: str
    mode: int
    size: int
    digest: str

    def same_content(self, other: State | None) -> bool:
        if other is None or self.size != other.size or self.kind != other.kind:
            return False
        digests = self.digest, other.digest
        return digests[0] == digests[1] or (self.kind == FILE and UNREADABLE in digests)


class Fingerprint(NamedTuple):
    state: State | None
    inode: int = 0
    mtime: int = 0
    ctime: int = 0
    links: int = 0

    def still(self, info: os.stat_result) -> bool:
        """Whether a stat shows this very file, unwritten. Our own links move ctime."""
        state = self.state
        return (
            state is not None
            and (self.inode, self.mtime) == (info.st_ino, info.st_mtime_ns)
            and (state.kind != FILE or (state.size, state.mode) == (info.st_size, mode_of(info)))
        )


ABSENT = Fingerprint(None)


def kind_of(info: os.stat_result) -> str:
    return _KINDS.get(info.st_mode & 0o170000, SPECIAL)


def mode_of(info: os.stat_result) -> int:
    return info.st_mode & 0o7777


def restat(info: os.stat_result, mode: int, inode: int, size: int) -> os.stat_result:
    """A stat with another mode, inode and size."""
    rest = {
        name: getattr(info, name, 0) for name in (*_TIMES, "st_blocks", "st_blksize", "st_rdev")
    }
    return os.stat_result((mode, inode, *tuple(info)[2:6], size, *tuple(info)[7:10]), rest)


def state_from(fields: Sequence[Any] | None) -> State | None:
    return None if fields is None else State(*fields)


def lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def same_file(first: str, second: str) -> bool:
    one, other = lstat(first), lstat(second)
    return one is not None and other is not None and os.path.samestat(one, other)


def of(path: str) -> Fingerprint:
    return take(path, lstat(path))[0]


def take(path: str, info: os.stat_result | None, keep: int = 0) -> tuple[Fingerprint, bytes | None]:
    """Fingerprint a path whose lstat is `info`. A file of up to `keep` bytes comes with it."""
    if info is None:
        return ABSENT, None
    kind = _KINDS.get(info.st_mode & 0o170000, SPECIAL)
    try:
        if kind == FILE:
            fd, start = osfs.open_to_read(path), None
            try:
                seen, start = read(fd, info.st_size, keep)
            finally:
                descriptors.close(fd, start)
            return seen, start if seen.state and seen.state.size == len(start) <= keep else None
        if kind == LINK:
            state = State(LINK, 0o777, 0, os.readlink(path))
        else:
            state = State(kind, mode_of(info), 0, "")
    except PermissionError:
        state = State(kind, mode_of(info), info.st_size, UNREADABLE)
    except OSError as error:
        # It may have been swapped for something else since the lstat.
        now = lstat(path)
        if now is not None and kind_of(now) == kind and error.errno != errno.ENOENT:
            raise
        return take(path, now, keep)
    return Fingerprint(state, info.st_ino, info.st_mtime_ns, info.st_ctime_ns, info.st_nlink), None


def read(fd: int, expected: int, keep: int = 0) -> tuple[Fingerprint, bytes]:
    """An open file's fingerprint, and its start. That is all of it if it has up to `keep` bytes."""
    info, size, digest, start = hashed(fd, expected, keep)
    state = State(FILE, info.st_mode & 0o7777, size, digest)
    return Fingerprint(state, info.st_ino, info.st_mtime_ns, info.st_ctime_ns, info.st_nlink), start


def hashed(fd: int, expected: int, keep: int) -> tuple[os.stat_result, int, str, bytes]:
    """Read an open file. Gives its stat, the size and digest of what was read, and its start."""
    is_whole = expected <= keep or expected < SMALL
    start = os.read(fd, expected + databases.PAGE if is_whole else osfs.CHUNK)
    # The stat comes after the read, so that a write during the read shows in its ctime.
    info = os.fstat(fd)
    if info.st_size == (size := len(start)):
        digest = digest_of(start)
    else:
        hasher = xxh3_128(start)
        while chunk := os.read(fd, osfs.CHUNK):
            hasher.update(chunk)
            size += len(chunk)
        info, digest = os.fstat(fd), hasher.hexdigest()
    return info, size, digest, start


def is_database(path: str) -> bool:
    """Whether a path is the main file of a SQLite database."""
    with suppress(OSError):
        info = os.lstat(path)
        if kind_of(info) == FILE and info.st_size % databases.PAGE == 0:
            if databases.has_shared_memory(path, info.st_size):
                return True
            with osfs.reading(path) as fd:
                return os.read(fd, len(databases.HEADER)) == databases.HEADER
    return False


def listing_digest(names: Iterable[str]) -> str:
    return digest_of(os.fsencode("/".join(sorted(names))))


def version(state: State | None) -> str:
    """The token that `Workspace.version` gives and `Transaction.expect` takes."""
    if state is None:
        return "absent"
    return state.digest if state.kind == FILE else f"not-a-file-{state.kind}"
