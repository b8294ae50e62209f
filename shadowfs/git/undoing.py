"""What an undo leaves of a repository, and when it would leave a broken one."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from shadowfs.core.promotion.plan import Step
from shadowfs.errors import ShadowError
from shadowfs.fs import osfs, paths
from shadowfs.fs.tree import Tree
from shadowfs.git import index
from shadowfs.git.layout import OBJECTS, GitPaths, Part
from shadowfs.git.program import git

_NAMES_OBJECTS = r"(logs/)?(HEAD|refs/.*)|packed-refs|(MERGE|CHERRY_PICK|REVERT)_HEAD"


class Repositories:
    """The repositories that a commit's steps changed."""

    def __init__(self, tree: Tree, steps: Sequence[Step]) -> None:
        self._tree = tree
        self._paths = GitPaths.of_tree(tree, (step.path for step in steps))
        self._steps = [(s, found) for s in steps if (found := self._paths.locate(s.path))]
        heads = [(step, found[0]) for step, found in self._steps if found[1] == "HEAD"]
        self._created = {directory for step, directory in heads if step.old is None}
        self._removed = {directory for step, directory in heads if step.new is None}

    def __bool__(self) -> bool:
        return bool(self._steps)

    def goes_whole(self, path: str) -> bool:
        """Whether it is in a repository that the commit made, of which no part may stay behind."""
        return any(paths.within(path, directory) for directory in self._created)

    def stays(self, step: Step) -> bool:
        """Whether an undo must leave a step alone, since later commits may use its object."""
        if (found := self._paths.locate(step.path)) is None or found[0] in self._removed:
            return False
        part = self._paths.part(step.path)
        restores_object = part is Part.OBJECT and step.new is None
        return part in OBJECTS and not restores_object and not self.goes_whole(step.path)

    def require_objects(self, restored: Callable[[str], str | None]) -> None:
        """Refuse to bring back a ref or an index whose objects git has removed since.

        `restored` gives the file with the content that a path is to have.
        """
        wanted: dict[str, set[bytes]] = {}
        complete = self._removed | self._created
        complete |= {
            d
            for s, (d, _) in self._steps
            if s.new is None and self._paths.part(s.path) is Part.OBJECT
        }
        for step, (directory, name) in self._steps:
            if directory not in complete and (file := restored(step.path)) is not None:
                now, then = (
                    self._ids(directory, name, f) for f in (self._tree.full(step.path), file)
                )
                if then is None and now is not None:  # Its shared index has expired.
                    raise _broken(directory)
                wanted.setdefault(directory, set()).update((then or set()) - (now or set()))
        for directory, ids in wanted.items():
            if ids and not self._has_all(directory, ids) and self._has_all(directory, set()):
                raise _broken(directory)

    def _ids(self, directory: str, name: str, file: str) -> set[bytes] | None:
        """The objects that a file of a repository names. None for an unreadable index."""
        if name == "index":
            if (listing := index.listing(self._tree.full(directory), file)) is None:
                return None
            entries = (entry.split(maxsplit=3) for entry in listing.split(b"\0") if entry)
            return {fields[2] for fields in entries if fields[1] != b"160000"}  # Not submodules.
        with suppress(OSError):
            if re.fullmatch(_NAMES_OBJECTS, name) and os.path.isfile(file):
                # A line starts with an id; a line of a reflog starts with two.
                words = (word for line in osfs.read(file).splitlines() for word in line.split()[:2])
                return {w for w in words if re.fullmatch(rb"[0-9a-f]{40,64}", w) and w.strip(b"0")}
        return set()

    def _has_all(self, directory: str, ids: set[bytes]) -> bool:
        walk = "rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin"
        given = b"".join(each + b"\n" for each in ids)
        return git(self._tree.full(directory), *walk, "--not", "--all", input=given) is not None


def _broken(directory: str) -> ShadowError:
    return ShadowError(
        f"git has since removed objects that the earlier state of {directory or '.'} needs, so "
        "nothing was undone. Use `git revert` or `git reset` instead."
    )
