"""Carrying a plan out on the real tree.

It opens read-only directories, removes and inserts names in the `order` that readers need, and sets
modes and directories' dates. A new name is made by a hard link, which never overwrites. An existing
file is swapped by `os.replace`, with one look at it immediately before.
"""

import errno
import json
import os
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from shadowfs.core.promotion import order
from shadowfs.core.promotion.blobs import DATES
from shadowfs.core.promotion.plan import OWNER_ALL, Step
from shadowfs.fs import bytecode, fingerprint, osfs, paths
from shadowfs.fs.fingerprint import DIR, LINK, Fingerprint
from shadowfs.fs.tree import Tree, TreeScan

# What the kernel answers when somebody changed a name between our look and our call.
_MOVED = {errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR, errno.ELOOP}


class Raced(Exception):
    """A path was changed by somebody else while the plan was being carried out."""

    def __init__(self, step: Step) -> None:
        super().__init__(step.path)
        self.step = step


def shadow_mode(state: fingerprint.State) -> int:
    """The mode that something has until promotion's last pass, so that its owner can handle it."""
    return state.mode | (OWNER_ALL if state.kind == DIR else stat.S_IRUSR)


class Promotion:
    """One pass over a plan. `seen` has a fingerprint of each path that the plan changes.

    The `live` ones are being written to, and need only be the same files.
    """

    def __init__(
        self, tree: Tree, folder: str, seen: Mapping[str, Fingerprint], live: Collection[str] = ()
    ) -> None:
        self._live = live
        self._tree = tree
        self._folder = folder
        self._seen = seen
        self._open: list[tuple[str, int]] = []
        self._dates: dict[str, int] = {}
        self.reached: set[str] = set()  # The paths that may have been changed so far.

    def run(
        self, steps: Sequence[Step], skipped: list[Step] | None = None, *, dates: bool = True
    ) -> None:
        """Raises `Raced` at a path that is not as seen, or else adds it to `skipped`."""
        self._drop_stale_bytecode(steps)
        passes: list[tuple[Callable[[Step, int, str], None], list[Step]]] = [
            (self._make_writable, [step for step in steps if _is_read_only_directory(step)]),
        ]
        for going, coming in order.batches(self._tree, steps):
            passes += [(self._remove, going), (self._insert, coming)]
        passes.append((self._set_mode, [step for step in reversed(steps) if _needs_mode(step)]))
        if dates and any(step.new and step.new.kind == DIR for step in steps):
            with suppress(FileNotFoundError, ValueError):  # A power cut can take them.
                self._dates = json.loads(osfs.read(f"{self._folder}/{DATES}"))
            passes.append((self._set_date, [step for step in steps if step.path in self._dates]))
        left_alone: set[str] = set()
        for action, chosen in passes:
            try:
                for step in chosen:
                    if step.path not in left_alone and not self._attempt(action, step):
                        if skipped is None:
                            raise Raced(step)
                        skipped.append(step)
                        left_alone.add(step.path)
            finally:
                while self._open:
                    os.close(self._open.pop()[1])

    def _drop_stale_bytecode(self, steps: Sequence[Step]) -> None:
        """Remove what Python would take for a new version's bytecode. It makes that again."""
        sources = [step for step in steps if step.source and bytecode.is_source(step.path)]
        planned, scan = {step.path for step in sources and steps}, TreeScan(self._tree)
        caches: dict[str, dict[str, list[str]]] = {}
        for step in sources:
            with suppress(PermissionError, FileNotFoundError):
                if (cache := bytecode.cache_for(step.path)) not in caches:
                    names = self._tree.names(cache) if scan.is_dir(cache) else []
                    caches[cache] = bytecode.by_source(cache, names)
                for path in set(caches[cache].get(step.path, ())) - planned:
                    date = bytecode.second_of(os.lstat(f"{self._folder}/{step.source}").st_mtime_ns)
                    if bytecode.source_date(self._tree.full(path)) == date:
                        osfs.unlink(self._tree.full(path))
                        osfs.flush([self._tree.full(cache)])

    def _attempt(self, action: Callable[[Step, int, str], None], step: Step) -> bool:
        directory, _, name = step.path.rpartition("/")
        first = step.path not in self.reached
        self.reached.add(step.path)
        try:
            action(step, self._directory(directory), name or ".")
        except (Raced, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _MOVED:
                paths.name_in_error(error, step.path)
                raise
            if first:
                self.reached.discard(step.path)
            return False
        return True

    def _directory(self, path: str) -> int:
        """Open a directory name by name, so that a symlink swapped in is never followed."""
        chain = self._open
        if chain and chain[-1][0] == path:
            return chain[-1][1]
        while chain and not paths.within(path, chain[-1][0]):
            os.close(chain.pop()[1])
        if not chain:
            chain.append(("", osfs.open_directory(self._tree.root)))
        for name in filter(None, path[len(chain[-1][0]) :].split("/")):
            above, fd = chain[-1]
            chain.append((paths.join(above, name), osfs.open_directory(name, fd)))
            if len(chain) > 32:
                os.close(chain.pop(1)[1])
        return chain[-1][1]

    def _last_look(self, step: Step, at: int, name: str) -> None:
        seen = self._seen[step.path]
        info = os.lstat(name, dir_fd=at)
        if not seen.still(info) and not (step.path in self._live and seen.inode == info.st_ino):
            # On an overlay, linking the before-image copies the file up to a new inode.
            linked = seen._replace(inode=os.lstat(f"{self._folder}/{step.before}").st_ino)
            if not linked.still(os.lstat(name, dir_fd=at)):
                raise Raced(step)

    def _make_writable(self, step: Step, at: int, name: str) -> None:
        assert step.old is not None
        _chmod(step, at, name, DIR, shadow_mode(step.old))

    def _remove(self, step: Step, at: int, name: str) -> None:
        assert step.old is not None
        if step.old.kind == DIR:
            osfs.rmdir(name, at)
        else:
            self._last_look(step, at, name)
            osfs.unlink(name, at)

    def _insert(self, step: Step, at: int, name: str) -> None:
        assert step.new is not None
        source = f"{self._folder}/{step.source}"
        if step.replaces:
            self._last_look(step, at, name)
            osfs.replace(source, name, at)
        elif step.new.kind == DIR:
            osfs.replace(source, name, at)  # Fails on anything but an empty directory.
        elif not osfs.try_link(source, name, at):
            try:
                os.lstat(name, dir_fd=at)
            except FileNotFoundError:
                osfs.replace(source, name, at)
            else:
                raise Raced(step)

    def _set_mode(self, step: Step, at: int, name: str) -> None:
        assert step.new is not None
        _chmod(step, at, name, step.new.kind, step.new.mode)

    def _set_date(self, step: Step, at: int, name: str) -> None:
        with suppress(PermissionError):  # Only its owner may.
            osfs.utime(name, self._dates[step.path], at)


def _chmod(step: Step, at: int, name: str, kind: str, mode: int) -> None:
    info = os.lstat(name, dir_fd=at)
    if fingerprint.kind_of(info) != kind:
        raise Raced(step)
    if fingerprint.mode_of(info) != mode:
        osfs.chmod(name, mode, at)


def _is_read_only_directory(step: Step) -> bool:
    return step.old is not None and step.old.kind == DIR and shadow_mode(step.old) != step.old.mode


def _needs_mode(step: Step) -> bool:
    """Only a new version made for this commit can have its final mode already."""
    if step.new is None or step.new.kind == LINK:
        return False
    return step.source is None or step.moves or shadow_mode(step.new) != step.new.mode


def flush(tree: Tree, steps: Sequence[Step], anchor: int | None = None) -> None:
    """Make a plan that was carried out durable."""
    scan = TreeScan(tree)
    changed = {paths.parent(step.path) for step in steps if step.source or step.before}
    try:
        changed = {path for path in changed if scan.is_dir(path)}
        for step in filter(_needs_mode, steps):
            info = scan.lstat(step.path)
            if info is not None and fingerprint.kind_of(info) in (DIR, fingerprint.FILE):
                changed.add(step.path)
    except PermissionError:  # The plan has closed a directory to its owner.
        osfs.flush_everything()
        return
    osfs.flush([tree.full(path) for path in sorted(changed)], anchor)
