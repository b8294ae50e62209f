"""Which paths belong to a git repository, and what each of them is to git."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import Enum, auto

from shadowfs.core.staging.view import View
from shadowfs.fs import fingerprint, paths
from shadowfs.fs.tree import Tree


class Part(Enum):
    OBJECT = auto()  # Named by its content, and never changed.
    OBJECT_CACHE = auto()  # A directory of objects, or an index into them that git makes again.
    LOCK = auto()
    SCRATCH = auto()  # Git overwrites it without reading it first.
    SETTING = auto()  # People write these by hand.
    STATE = auto()  # Refs, their logs, the index, and a merge or rebase in progress.


_PARTS = {
    Part.LOCK: r".*\.lock",
    Part.OBJECT: r"objects/(\w\w/\w{38,}|pack/pack-\w+\.(?!keep$)\w+)|(.*/)?sharedindex\.\w+"
    r"|lfs/objects/\w\w/\w\w/\w+",
    Part.SETTING: r"config(\.worktree)?|description|(hooks|info)(/(?!refs$).*)?"
    r"|objects/info/(http-)?alternates",
    Part.OBJECT_CACHE: r"(lfs/)?objects(/.*)?|lfs",
    Part.SCRATCH: r"COMMIT_EDITMSG|FETCH_HEAD|ORIG_HEAD|info/refs",
}
OBJECTS = (Part.OBJECT, Part.OBJECT_CACHE)


class GitPaths:
    """`exists` says whether a path is there. The answers are remembered."""

    def __init__(self, exists: Callable[[str], bool]) -> None:
        self._exists = exists
        self._known: dict[str, tuple[str, ...]] = {}

    @classmethod
    def of_tree(cls, tree: Tree, also: Iterable[str] = ()) -> GitPaths:
        listed = set(also)
        return cls(lambda path: path in listed or fingerprint.lstat(tree.full(path)) is not None)

    @classmethod
    def of_view(cls, view: View) -> GitPaths:
        """A repository that the work removes, or has yet to commit, counts too."""
        return cls(lambda path: path in view.shadow.nodes or view.get(path) is not None)

    def _repositories(self, directory: str) -> tuple[str, ...]:
        """The git directories at or above a directory, outermost first."""
        if (known := self._known.get(directory)) is not None:
            return known
        for each in reversed([directory, *paths.ancestors(directory)]):
            if each not in self._known:
                above = self._known[paths.parent(each)] if each else ()
                self._known[each] = (*above, each) if self._is_repository(each) else above
        return self._known[directory]

    def _is_repository(self, directory: str) -> bool:
        if directory.rpartition("/")[2] == ".git":
            return True
        try:
            return all(self._exists(paths.join(directory, n)) for n in ("HEAD", "objects", "refs"))
        except PermissionError:
            return False

    def outermost(self, path: str) -> str | None:
        """The outermost git directory at or above a path."""
        return next(iter(self._repositories(path)), None)

    def locate(self, path: str) -> tuple[str, str] | None:
        """The innermost git directory that holds a path, and the path's name in it."""
        directory = path.rpartition("/")[0]
        if self._known.get(directory) == () or not path or paths.is_internal(path):
            return None
        if not (found := self._repositories(directory)):
            return None
        return found[-1], path.removeprefix(found[-1]).lstrip("/")

    def part(self, path: str) -> Part | None:
        if (found := self.locate(path)) is None:
            return None
        return next(
            (part for part, rule in _PARTS.items() if re.fullmatch(rule, found[1])), Part.STATE
        )

    def is_part_of_objects(self, path: str) -> bool:
        """`shallow` counts, since it lists the commits whose parents are missing."""
        found = self.locate(path)
        return found is not None and (found[1] == "shallow" or self.part(path) in OBJECTS)

    def is_lock(self, path: str) -> bool:
        return path.endswith(".lock") and self.part(path) is Part.LOCK

    def holds_objects(self, path: str) -> bool:
        found = self.locate(path)
        rule = r"objects(/\w\w|/pack)?|lfs(/objects(/\w\w){0,2})?"
        return found is not None and re.fullmatch(rule, found[1]) is not None

    def units(self, changed: Iterable[str]) -> dict[str, list[str]]:
        """Changed paths by git directory, submodules included. Each list stands or falls whole.

        Where only settings and hooks change, they are files like any other.
        """
        found, changed = defaultdict(list), list(changed)
        for path in changed:
            if self.locate(path) is not None:
                found[self._repositories(paths.parent(path))[0]].append(path)
        return {
            directory: [directory] * (directory in changed) + inside
            for directory, inside in found.items()
            if any(self.part(path) is not Part.SETTING for path in inside)
        }

    def depended_on(self, changed: Iterable[str]) -> set[str]:
        """The files that give these their meaning: a ref may be packed, an index is for HEAD."""
        found = set()
        likely = (path for path in changed if path.endswith("index") or "refs/" in path)
        for directory, name in filter(None, map(self.locate, likely)):
            if name == "index" or name.startswith("refs/"):
                found.add(paths.join(directory, "HEAD" if name == "index" else "packed-refs"))
        return found

    def runs_code(self, path: str) -> bool:
        """Hooks, settings, a rebase's commands, and whatever tells git to look elsewhere."""
        names = path.casefold().split("/")
        if ".git" in names:
            inside = names[names.index(".git") + 1 :]
        elif found := self._repositories(paths.parent(path)):
            inside = path.removeprefix(found[0]).lstrip("/").casefold().split("/")
        else:
            return False
        if inside[:1] in (["refs"], ["logs"], ["objects"]):
            return False
        pointers = ("config", "commondir", "gitdir", "modules", "worktrees")
        # A rebase or a cherry-pick runs what its list and its options say.
        in_progress = ("rebase-merge", "rebase-apply", "sequencer")
        if not inside or inside[0] in (*pointers, *in_progress):
            return True
        return "hooks" in inside or inside[-1].startswith(pointers)
