"""New directories that enter the tree by one rename, with their files in them.

A command's files stay where it wrote them, so the sources of its new directory lie in a directory
of the same shape. The journal lists each step all the same, and recovery can carry them out one by
one.
"""

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from shadowfs.core.promotion.plan import OWNER_ALL, Step
from shadowfs.fs import fingerprint, native, paths
from shadowfs.fs.fingerprint import DIR, Fingerprint


class Whole(NamedTuple):
    """One such directory. Whatever else the plan puts in it is inserted after the rename."""

    place: str  # Its name in the transaction's directory.
    names: dict[str, set[str]]  # For its path and each directory below, the names that come along.


def directories(found: Mapping[str, Whole]) -> set[str]:
    """Their paths, and those of the directories that come along."""
    return {path for each in found.values() for path in each.names}


def paths_inside(chosen: Iterable[Whole]) -> set[str]:
    listings = (listing for each in chosen for listing in each.names.items())
    return {f"{path}/{name}" for path, names in listings for name in names}


def ready(folder: str, steps: Sequence[Step], plain: Container[str]) -> dict[str, Whole]:
    """By path, those whose rename would have the same result as their steps.

    Only the `plain` directories are considered, which inherit nothing from their parents.
    """
    usual = _metadata(folder)[1:] if plain else ()

    def is_as_planned(step: Step, place: str, names: set[str]) -> bool:
        if step.path not in plain or step.new is None:
            return False
        is_alike = _metadata(full := f"{folder}/{place}") == (step.new.mode | OWNER_ALL, *usual)
        return is_alike and set(os.listdir(full)) == names

    return _find(steps, is_as_planned)


def remaining(found: dict[str, Whole], steps: Sequence[Step]) -> dict[str, Whole]:
    """The same for fewer steps. Where a directory has lost its own, those in it move instead."""
    if not found or found.keys() <= {step.path for step in steps}:
        return found
    accepted = directories(found)
    return _find(steps, lambda step, place, names: step.path in accepted)


def moved(folder: str, steps: Sequence[Step]) -> dict[str, Whole]:
    """By path, those that have left the transaction's directory."""
    return _find(steps, lambda step, place, names: not os.path.lexists(f"{folder}/{place}"))


def is_untouched(whole: Whole, top: str, full: str, seen: Mapping[str, Fingerprint]) -> bool:
    """Whether the directory for the path `top`, now at `full`, holds just what it came with."""
    for path, names in whole.names.items():
        if set(os.listdir(directory := full + path[len(top) :])) != names:
            return False
        for name in names:
            info, inner = os.lstat(f"{directory}/{name}"), f"{path}/{name}"
            is_same = seen[inner].still(info)
            if not (fingerprint.kind_of(info) == DIR if inner in whole.names else is_same):
                return False
    return True


def directories_of(names: Iterable[str]) -> set[str]:
    """The directories inside the transaction's own in which some of its files lie."""
    parents = {name.rpartition("/")[0] for name in names if "/" in name}
    return parents.union(*map(paths.ancestors, parents)) - {""}


def _find(
    steps: Sequence[Step], accepts: Callable[[Step, str, set[str]], bool]
) -> dict[str, Whole]:
    new = {s.path: s for s in steps if s.old is None and s.new and s.new.kind == DIR}
    places: dict[str, str] = {}
    names: dict[str, set[str]] = {}
    for step in steps if new else ():
        path, place = step.path, step.source or ""
        while place.endswith(f"/{path}") and (path := paths.parent(path)) in new:
            place, _, name = place.rpartition("/")
            if places.setdefault(path, place) != place:  # It is from another command.
                break
            if path in names:
                names[path].add(name)
                break
            names[path] = {name}
    refused = set()
    for path in sorted(places, reverse=True):
        if path in refused or not accepts(new[path], places[path], names[path]):
            refused.add(path)
            parent, _, name = path.rpartition("/")
            if name in names.get(parent, ()):
                refused.add(parent)
    found: dict[str, Whole] = {}
    around: dict[str, Whole] = {}
    for path in sorted(places.keys() - refused):
        parent, _, name = path.rpartition("/")
        if parent in around and name in names[parent]:
            around[path] = around[parent]
        else:
            around[path] = found[path] = Whole(places[path], {})
        around[path].names[path] = names[path]
    return found


def _metadata(full: str) -> tuple[object, ...]:
    info = os.lstat(full)
    xattrs = {name: native.getxattr(full, name) for name in native.listxattr(full)}
    return fingerprint.mode_of(info), info.st_uid, info.st_gid, xattrs
