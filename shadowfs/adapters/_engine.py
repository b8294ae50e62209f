"""What the adapters need beyond the public API: kinds, sizes, and a rewrite in one step."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple, TypeVar

from shadowfs.core import paths
from shadowfs.core.errors import InvalidValue, PathError
from shadowfs.core.fingerprint import DIR, FILE, LINK
from shadowfs.core.reading import Reader
from shadowfs.transaction import Transaction
from shadowfs.workspace import Workspace

T = TypeVar("T")
Source = Transaction | Workspace


class Entry(NamedTuple):
    """What a path leads to. A broken link, or a special file, is neither file nor directory."""

    path: str  # As the caller spelled it. The root is the empty string.
    resolved: str
    is_link: bool
    is_dir: bool = False
    is_file: bool = False
    size: int = 0
    mtime: float | None = None


def _through(source: Source, read: Callable[[Reader], T]) -> T:
    if isinstance(source, Workspace):
        reader = source._reader()
        return reader.between_commits(lambda: read(reader))
    session = source._session

    def look() -> T:
        session.shadow.flush_handles()
        return session.reader.between_commits(lambda: read(session.reader))

    return session.look(look)


def _describe(reader: Reader, shown: str, path: str) -> Entry | None:
    if (node := reader.view.get(path)) is None:
        return None
    if is_link := node.kind == LINK:
        with suppress(PathError, OSError):
            node = reader.view.get(path := reader.locate(path)) or node
    if node.kind != FILE:
        return Entry(shown, path, is_link, is_dir=node.kind == DIR)
    try:
        info = os.stat(reader.view.content(node))
    except FileNotFoundError:
        return None
    return Entry(shown, path, is_link, False, True, info.st_size, info.st_mtime)


def entry(source: Source, path: str) -> Entry:
    def read(reader: Reader) -> Entry | None:
        with suppress(NotADirectoryError):
            reader.note(found := reader.locate(path or ".", follow=False))
            return _describe(reader, path, found)
        return None

    if (found := _through(source, read)) is None:
        raise paths.os_error(errno.ENOENT, path)
    return found


def entries(source: Source, path: str) -> list[Entry]:
    """What a directory holds. For anything else, that itself."""

    def read(reader: Reader) -> list[Entry]:
        directory = reader.locate(path or ".")
        found = (
            _describe(reader, paths.join(path, name), paths.join(directory, name))
            for name in reader.names(directory)
        )
        return [each for each in found if each is not None]

    try:
        return _through(source, read)
    except NotADirectoryError:
        return [entry(source, path)]


def files(source: Source, path: str) -> Iterator[Entry]:
    """The files at or below a path, leaving out `.git` and links to directories."""
    pending = entries(source, path)[::-1]
    while pending:
        if (each := pending.pop()).is_file:
            yield each
        elif each.is_dir and not each.is_link and os.path.basename(each.path) != ".git":
            with suppress(PermissionError, FileNotFoundError):
                pending += entries(source, each.path)[::-1]


def open_to_read(source: Source, path: str) -> IO[bytes]:
    if isinstance(source, Transaction):
        return source.open(path, "rb")
    return open(source._reader().open(path), "rb")


def peek(txn: Transaction, path: str) -> bytes:
    """Read for a search, which must not keep a copy of the whole tree as bases for a merge."""
    if txn._session.shadow.options.serializable:
        return txn.read_bytes(path)
    return txn._session.look(lambda: Reader(txn._session.view, tracked=False).read_bytes(path))


def rewrite(txn: Transaction, path: str, change: Callable[[str, bytes], bytes]) -> None:
    """No other thread's write comes between the read and the write."""
    txn._session.stage(lambda: txn._files.rewrite(path, change))


def require_transaction(txn: object) -> Transaction:
    if not isinstance(txn, Transaction):
        raise InvalidValue(f"give a transaction, from Workspace.begin(timeout=None), not {txn!r}")
    return txn
