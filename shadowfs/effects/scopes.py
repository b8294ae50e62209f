"""Scopes: the names of what a transaction claims."""

from collections.abc import Iterable

from shadowfs import resources, values
from shadowfs.core.staging.view import View
from shadowfs.errors import InvalidValue, LimitError
from shadowfs.fs import paths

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
    """The canonical form of a scope. For a file, that is its path with symlinks resolved."""
    if (given := resources.path_of(_checked(scope))) is None:
        return scope
    try:
        return resources.FILE + view.resolve(given.rstrip("/") or ".")
    except NotADirectoryError as error:
        return resources.FILE + str(error.filename)


def overlap(one: str, other: str) -> bool:
    first, second = resources.path_of(one), resources.path_of(other)
    if first is None or second is None:
        return one == other
    return paths.within(first, second) or paths.within(second, first)
