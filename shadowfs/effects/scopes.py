"""Scopes: the names of what a transaction claims."""

from __future__ import annotations

from collections.abc import Iterable

from shadowfs.core import paths, values
from shadowfs.core.errors import InvalidValue, LimitError
from shadowfs.core.view import View

FILES = "fs:"
_LOCAL = (FILES, "mem:", "shared:", "msg:")
_MAX_LENGTH = 4096


def listed(given: object) -> list[str]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InvalidValue(f"scopes must be a list of strings, such as ['fs:src/'], not {given!r}")
    return [_checked(each) for each in given]


def _checked(scope: object) -> str:
    if not (text := values.name(scope, "a scope")):
        raise InvalidValue("a scope is empty; name what it stands for, such as 'flight:LH1'")
    if len(text) > _MAX_LENGTH:
        raise LimitError(f"a scope is over {_MAX_LENGTH} characters; shorten it")
    return text


def spelled(view: View, scope: str) -> str:
    """The one spelling of a scope. A file's is its path once symlinks are followed."""
    if not _checked(scope).startswith(FILES):
        return scope
    given = scope.removeprefix(FILES).rstrip("/") or "."
    try:
        return FILES + view.resolve(given)
    except NotADirectoryError as error:
        return FILES + str(error.filename)


def overlap(one: str, other: str) -> bool:
    if one == other or not (one.startswith(FILES) and other.startswith(FILES)):
        return one == other
    one, other = one.removeprefix(FILES), other.removeprefix(FILES)
    return paths.within(one, other) or paths.within(other, one)


def is_local(scope: str) -> bool:
    """Whether it names something in this workspace, which no other host can touch."""
    return scope.startswith(_LOCAL)
