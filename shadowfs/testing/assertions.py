"""Asserting what a transaction changes."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from shadowfs.errors import InvalidValue, PathError
from shadowfs.fs import paths
from shadowfs.interface.files import Files
from shadowfs.text import patch
from shadowfs.transaction import Transaction

Expected = Mapping[Any, str | bytes] | Iterable[paths.PathArg]
_SHOWN_LINES = 200


def assert_changes(
    txn: Transaction,
    *,
    created: Expected = (),
    modified: Expected = (),
    deleted: Iterable[paths.PathArg] = (),
) -> None:
    """Fail, with a diff, unless an open transaction changes exactly these files.

    A mapping gives their content too. A rename counts as a deletion and a creation, and a directory
    that only comes or goes with its content is not named.
    """
    __tracebackhide__ = True
    if not isinstance(txn, Transaction):
        raise InvalidValue(f"give an open transaction or a view, not a {type(txn).__name__}")
    wanted: dict[str, str] = {}
    contents: dict[str, bytes] = {}
    for kind, files in (("created", created), ("modified", modified), ("deleted", deleted)):
        if isinstance(files, str | bytes | os.PathLike) or not isinstance(files, Iterable):
            raise InvalidValue(f"{kind} takes a list of paths, such as [{files!r}]")
        for given in files:
            if wanted.setdefault(path := _relative(txn, given), kind) != kind:
                raise InvalidValue(f"{path} cannot be both {wanted[path]} and {kind}")
            if isinstance(files, Mapping) and kind != "deleted":
                contents[path] = _encoded(path, files[given])
    found = _changes(txn)
    problems = []
    for path in sorted(found.keys() | wanted.keys()):
        is_, should = found.get(path, "unchanged"), wanted.get(path, "unchanged")
        if path not in found and any(paths.within(each, path) for each in found):
            problems.append(f"{path}: it is a directory, so name the files in it instead")
        elif is_ != should:
            problems.append(f"{path}: expected {should}, but it is {is_}")
        elif path in contents:
            problems += _difference(txn, path, contents[path])
    if problems:
        staged = _readable(txn.diff()) or ["nothing"]
        raise AssertionError("\n".join([*problems, "", "The transaction stages:", *staged]))


def _relative(txn: Transaction, given: paths.PathArg) -> str:
    """Symlinks are not followed, since the transaction may have changed them."""
    path = paths.text_of(given)
    if not os.path.isabs(path):
        return os.path.normpath(path)
    rest = paths.below(Files(txn).root, path)
    if rest is None or paths.is_internal(path := os.path.normpath(rest.lstrip("/"))):
        raise InvalidValue(f"name {given} by its path relative to the transaction's root")
    return path


def _difference(txn: Transaction, path: str, expected: bytes) -> list[str]:
    try:
        data = txn.read_bytes(path)
    except (OSError, PathError) as error:  # A directory, or a symlink that leads to no file.
        return [f"{path}: expected content, but it cannot be read ({error})"]
    if data == expected:
        return []
    old, new = (patch.Side(path, 0o100644, side) for side in (expected, data))
    lines = _readable(patch.render([patch.FileChange(old, new)]))
    return [f"{path}: the content differs (- expected, + found)", *lines[2:]]


def _encoded(path: str, content: object) -> bytes:
    if not isinstance(content, str | bytes):
        raise InvalidValue(f"the content of {path} must be text or bytes, not {content!r}")
    return content.encode() if isinstance(content, str) else content


def _changes(txn: Transaction) -> dict[str, str]:
    changes = [change for change in txn.changes() if change.path is not None]
    found = {change.old_path: "deleted" for change in changes if change.old_path}
    for change in changes:
        path = change.path or "."
        kind = "created" if change.kind == "renamed" else change.kind
        found[path] = "modified" if path in found else kind
    return found


def _readable(text: str) -> list[str]:
    """A patch's lines, with control characters spelled out, and not too many of them."""
    lines = re.sub(r"\x1b\[\d+m", "", patch.for_terminal(text)).splitlines()
    more = len(lines) - _SHOWN_LINES
    return lines[:_SHOWN_LINES] + [f"({more} more lines)"] * (more > 0)
