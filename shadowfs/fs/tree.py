"""The real directory, looked at without following symlinks."""

import os
import stat
import time
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

from shadowfs.errors import PathError
from shadowfs.fs import fingerprint, mounts, osfs, paths
from shadowfs.fs.fingerprint import Fingerprint
from shadowfs.fs.paths import STATE_DIR

_SECOND = 10**9


def _fold(name: str) -> str:
    """Equal for names that some file system may take for one. Which it does, only it can say."""
    return unicodedata.normalize("NFD", name).upper().casefold()


class Tree:
    """Lookups by exact spelling, even on a file system that ignores case."""

    def __init__(self, root: str, state: str | None = None) -> None:
        self.root = root
        self._state = state or f"{root}/{STATE_DIR}"
        self.folds_case = os.path.exists(f"{self._state}/FORMAT")
        self._spellings: dict[str, tuple[int, frozenset[str]]] = {}
        self._same_names: dict[tuple[str, str], bool] = {}

    def full(self, path: str) -> str:
        return f"{self.root}/{path}" if path else self.root

    def lstat(self, path: str) -> os.stat_result | None:
        """The caller knows that the path's parents are real directories."""
        try:
            mounts.refresh(full := f"{self.root}/{path}" if path else self.root)
            info = os.lstat(full)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return None if self.folds_case and not self._spelled_exactly(path) else info

    def names(self, path: str) -> list[str]:
        try:
            names = os.listdir(self.full(path))
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [name for name in names if not paths.is_reserved(name)]

    def spelling(self, name: str, among: Iterable[str]) -> str:
        """The one of some names that the file system takes `name` for, or else `name`."""
        folded = _fold(name)
        alike = (own for own in among if _fold(own) == folded)
        return next((own for own in alike if self._same_name(name, own)), name)

    def same_path(self, one: str, other: str) -> bool:
        if not self.folds_case or _fold(one) != _fold(other):
            return one == other
        return all(map(self._same_name, one.split("/"), other.split("/")))

    def _same_name(self, one: str, other: str) -> bool:
        """For names that fold alike. exFAT tells ß from ss, for one, and APFS does not."""
        if one == other or (one + other).isascii():
            return True
        if (one, other) not in self._same_names:
            probe = f"{self._state}/names.{os.urandom(4).hex()}.tmp"
            try:
                osfs.mkdir(probe)
                osfs.write_new(f"{probe}/{one}", b"")
                self._same_names[one, other] = os.path.lexists(f"{probe}/{other}")
            except OSError:
                return False  # The safe guess: if it is wrong, the commit finds a conflict.
            finally:
                with suppress(OSError):
                    osfs.remove_tree(probe)
        return self._same_names[one, other]

    def _spelled_exactly(self, path: str) -> bool:
        if not path or paths.within(path, STATE_DIR):
            return True
        directory, _, name = path.rpartition("/")
        changed = os.lstat(self.full(directory)).st_mtime_ns
        seen, names = self._spellings.get(directory, (0, frozenset()))
        if seen != changed or name not in names:
            names = frozenset(self.names(directory))
            # Where dates are whole seconds, a recent one may stay as it is at the next change.
            if changed % _SECOND or time.time_ns() - changed > 2 * _SECOND:
                self._spellings[directory] = changed, names
        return name in names

    def refuse_nested_workspace(self, directory: str) -> None:
        if os.path.lexists(self.full(f"{directory}/{STATE_DIR}")):
            raise PathError(f"{directory} is a workspace of its own; remove its {STATE_DIR} first")

    def refuse_other_mount(self, directory: str) -> None:
        """A rename cannot cross mounts, and a copy would not be atomic."""
        if not osfs.same_mount(self._state, self.full(directory)):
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
