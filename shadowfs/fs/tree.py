"""The real directory, looked at without following symlinks."""

import os
import stat
import unicodedata

from shadowfs.errors import PathError
from shadowfs.fs import fingerprint, osfs, paths
from shadowfs.fs.fingerprint import Fingerprint
from shadowfs.fs.paths import STATE_DIR


def fold(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


class Tree:
    """Lookups by exact spelling, even on a file system that ignores case."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.folds_case = os.path.exists(f"{root}/{STATE_DIR}/FORMAT")
        self._spellings: dict[str, tuple[int, frozenset[str]]] = {}

    def full(self, path: str) -> str:
        return f"{self.root}/{path}" if path else self.root

    def lstat(self, path: str) -> os.stat_result | None:
        """The caller knows that the path's parents are real directories."""
        info = fingerprint.lstat(self.full(path))
        if info is not None and self.folds_case and not self._spelled_exactly(path):
            return None
        return info

    def names(self, path: str) -> list[str]:
        try:
            names = os.listdir(self.full(path))
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [name for name in names if not paths.is_reserved(name)]

    def _spelled_exactly(self, path: str) -> bool:
        if not path or paths.is_internal(path):
            return True
        directory, _, name = path.rpartition("/")
        changed = os.lstat(self.full(directory)).st_mtime_ns
        seen, names = self._spellings.get(directory, (0, frozenset()))
        if seen != changed or name not in names:
            names = frozenset(self.names(directory))
            self._spellings[directory] = changed, names
        return name in names

    def refuse_nested_workspace(self, directory: str) -> None:
        if os.path.lexists(self.full(f"{directory}/{STATE_DIR}")):
            raise PathError(f"{directory} is a workspace of its own; remove its {STATE_DIR} first")

    def refuse_other_mount(self, directory: str) -> None:
        """A rename cannot cross mounts, and a copy would not be atomic."""
        if not osfs.same_mount(self.full(STATE_DIR), self.full(directory)):
            raise PathError(
                f"{directory} is on another file system or mount than the workspace's root "
                "(EXDEV), so it cannot change atomically. Open a workspace on that directory."
            )


class TreeScan:
    """One pass over paths whose parents may have been removed or swapped for symlinks."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._directories = {"": True}

    def is_dir(self, path: str) -> bool:
        if (known := self._directories.get(path)) is not None:
            return known
        for step in reversed([path, *paths.ancestors(path)]):
            if step not in self._directories:
                info = self._tree.lstat(step) if self._directories[paths.parent(step)] else None
                self._directories[step] = info is not None and stat.S_ISDIR(info.st_mode)
        return self._directories[path]

    def lstat(self, path: str) -> os.stat_result | None:
        return self._tree.lstat(path) if self.is_dir(paths.parent(path)) else None

    def fingerprint(self, path: str) -> Fingerprint:
        return fingerprint.take(self._tree.full(path), self.lstat(path))[0]
