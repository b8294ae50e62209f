"""Listing files as the frameworks expect it."""

import errno
from collections.abc import Iterator
from contextlib import suppress

from shadowfs.errors import InvalidValue
from shadowfs.fs import paths
from shadowfs.interface.files import Files
from shadowfs.results import DirEntry
from shadowfs.transaction import Transaction
from shadowfs.workspace import Workspace


def entry(source: Transaction | Workspace, path: str) -> DirEntry:
    try:
        return Files(source).entry(path)
    except NotADirectoryError:
        raise paths.os_error(errno.ENOENT, path) from None


def entries(source: Transaction | Workspace, path: str) -> list[DirEntry]:
    """What a directory holds. For anything else, that itself."""
    try:
        return Files(source).scandir(path)
    except NotADirectoryError:
        return [entry(source, path)]


def files(txn: Transaction, path: str) -> Iterator[DirEntry]:
    """The files at or below a path, leaving out `.git` and links to directories."""
    pending = entries(txn, path)[::-1]
    while pending:
        if (each := pending.pop()).is_file():
            yield each
        elif each.is_dir(follow_symlinks=False) and each.name != ".git":
            with suppress(PermissionError, FileNotFoundError):
                pending += entries(txn, each.path)[::-1]


def size(entry: DirEntry) -> int:
    return entry.stat().st_size if entry.is_file() else 0


def require_transaction(txn: object) -> Transaction:
    if not isinstance(txn, Transaction):
        raise InvalidValue(f"give a transaction, from Workspace.begin(timeout=None), not {txn!r}")
    return txn
