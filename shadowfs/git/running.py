"""Git under a command's run: what the command is told, and which of its writes count."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from shadowfs.core.staging.entries import Base
from shadowfs.core.staging.view import View
from shadowfs.fs import osfs, paths
from shadowfs.fs.fingerprint import DIR
from shadowfs.git import index
from shadowfs.git.layout import GitPaths, Part

_SETTINGS = {
    # A monitor watches the real tree, and would hide the command's edits from git.
    "core.fsmonitor": "false",
    # A run removes no object, so housekeeping would only add copies, again at every commit.
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_INDEX_AT_START = "index"


def environment(env: Mapping[str, str]) -> dict[str, str]:
    given = env.get("GIT_CONFIG_COUNT") or "0"
    if not given.isdecimal():
        return {}
    more = {}
    for number, (key, value) in enumerate(_SETTINGS.items(), int(given)):
        more.update({f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value})
    return {**more, "GIT_CONFIG_COUNT": str(int(given) + len(_SETTINGS))}


def hidden_paths(view: View) -> list[str]:
    """A command has an index of its own, so an editor's lock on the real one must not stop it."""
    node = view.get(paths.parent(index.TOP))
    return [f"{index.TOP}.lock"] if node is not None and node.kind == DIR else []


def remember_index(tree: str, folder: str) -> None:
    """`tree` is the one that the command reads. The real index may be newer than its copy."""
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        osfs.copy(f"{tree}/{index.TOP}", f"{folder}/{_INDEX_AT_START}")


def outside_repository(root: str, env: Mapping[str, str]) -> str | None:
    """A note, if git would work on a repository that is not part of the workspace."""
    given = env.get("GIT_DIR")
    with suppress(OSError):
        if not given and os.path.islink(f"{root}/.git"):
            given = ".git"
        given = given or os.fsdecode(osfs.read(f"{root}/.git")).removeprefix("gitdir:").strip()
    if not given or paths.within(directory := os.path.realpath(os.path.join(root, given)), root):
        return None
    return (
        f"this workspace's git directory is {directory}, which is outside it, so what git commits, "
        "adds or checks out there is real, even in a dry run, and is not undone"
    )


def surrounding_repository(root: str) -> str | None:
    """A note, if the workspace is only part of a repository's working tree."""
    top = next((p for p in [root, *paths.ancestors(root)] if os.path.lexists(f"{p}/.git")), root)
    if top == root:
        return None
    return (
        f"the workspace {root} lies inside the repository at {top or '/'}, which a command here "
        f"cannot see; to use git, run it with that as the workspace: shadowfs -C {top or '/'} run"
    )


class Output:
    """Decides what is staged of a command's writes to repositories."""

    def __init__(self, view: View, folder: str) -> None:
        self._view = view
        self._folder = folder
        self._kept_in: set[str] = set()
        self.paths = GitPaths.of_view(view)
        self.indexes = dict(view.shadow.state.git_indexes or {})

    def ignores(self, path: str, info: os.stat_result | None, copy: str) -> bool:
        """Locks, and objects that are there already. Git touches those whenever it needs one."""
        part = self.paths.part(path)
        if part is not Part.OBJECT or info is None:
            return part is Part.LOCK
        # A pack that was only touched has no index beside it, and may have been repacked since.
        touched = path.endswith(".pack") and not os.path.exists(f"{copy.removesuffix('pack')}idx")
        return touched or self._view.get(path) is not None

    def keeps(self, path: str) -> bool:
        """An object stays as long as its repository does: the real one may need it by now."""
        if self.paths.part(path) is not Part.OBJECT:
            return False
        if (found := self.paths.locate(path)) and self._view.get(path) is not None:
            self._kept_in.add(found[0] or ".")
        return True

    def warnings(self) -> list[str]:
        return [
            f"{directory} keeps the objects that the command removed; run `git gc` directly"
            for directory in sorted(self._kept_in)
        ]

    def is_refresh(self, path: str, base: Base, copy: str, was_staged: bool) -> bool:
        if (known := self.note_index(path, base, copy, was_staged)) is None:
            return False
        before, new = known
        return new is not None and new in (before, index.entries(self._view.tree, path))

    def note_index(
        self, path: str, base: Base, copy: str, was_staged: bool
    ) -> Sequence[str | None] | None:
        """Remember the entries that an index had, and those that it is to have."""
        tree = self._view.tree
        if not index.is_index(tree, path, copy):
            return None
        if was_staged:
            before = self.indexes.get(path, [None])[0]
        elif path == index.TOP:
            before = index.entries(tree, path, f"{self._folder}/{_INDEX_AT_START}")
        else:
            before = None if base.stale else index.entries(tree, path)
        self.indexes[path] = known = [before, index.entries(tree, path, copy)]
        return known
