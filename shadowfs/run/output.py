"""Staging what a command wrote.

Every file is copied out of the layer, so a child that the command left running cannot change what
is committed.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging.entries import GONE, Base, Node
from shadowfs.core.staging.view import REMOVED, View
from shadowfs.core.staging.write import new_directory
from shadowfs.core.store import clock, folders, pack
from shadowfs.fs import fingerprint, metadata, osfs, paths
from shadowfs.fs.fingerprint import DIR, FILE, LINK, SPECIAL, State
from shadowfs.fs.generated import cache_of
from shadowfs.fs.tree import TreeScan
from shadowfs.git import index
from shadowfs.run import dates, overlay
from shadowfs.run.layer import COPY, OVERLAY, Layer, Originals, signatures
from shadowfs.text.encoding import is_text

INDEX_AT_START = "index"


class Entry(NamedTuple):
    """A path that the command may have changed. Without `info`, it removed the path."""

    path: str
    info: os.stat_result | None
    inherited: bool = False  # The directory was there before the command.
    names: frozenset[str] | None = None  # What the layer holds in a directory.
    recreated: bool = False  # The directory was removed and created again.


def written(layer: Layer) -> Generator[Entry, None, None]:
    """What the command changed, parents first. It stays readable until the iterator is closed."""
    placed_in = defaultdict(set)
    for path in filter(None, layer.placed):
        placed_in[paths.parent(path)].add(path.rpartition("/")[2])
    pending = [("", False)]
    with ExitStack() as opened:
        while pending:
            path, hidden = pending.pop()
            try:
                entry = _entry_at(layer, path, hidden, opened)
            except (FileNotFoundError, NotADirectoryError):
                if not path:
                    raise
                continue  # A child that is still running has removed it.
            if entry is None:
                continue
            yield entry
            if entry.names is not None and not (path and paths.is_reserved(os.path.basename(path))):
                below = sorted(entry.names | placed_in[path], reverse=True)
                pending += [(paths.join(path, name), entry.recreated) for name in below]


def _entry_at(layer: Layer, path: str, hidden: bool, opened: ExitStack) -> Entry | None:
    """`hidden` means that an ancestor was recreated. An overlay flags only that ancestor."""
    if (info := fingerprint.lstat(full := layer.locate(path))) is None:
        return Entry(path, None) if path in layer.placed else None
    kind = fingerprint.kind_of(info)
    if kind != DIR and layer.is_as_placed(path, info):
        return None
    if kind == SPECIAL:
        # A socket or a pipe holds no bytes, but it may stand where a file was.
        is_whiteout = stat.S_ISCHR(info.st_mode) and info.st_rdev == 0
        if is_whiteout or path in layer.placed:
            return Entry(path, None) if path != paths.STATE_DIR else None
        return Entry(path, info) if layer.backend == OVERLAY else None
    mode, needed = fingerprint.mode_of(info), {DIR: 0o700, FILE: 0o400}.get(kind, 0)
    if mode & needed != needed and os.geteuid() != 0:
        osfs.chmod(full, mode | needed)
        opened.callback(_restore_mode, full, mode)
    if kind != DIR:
        return Entry(path, info)
    opaque, copied = overlay.directory_flags(full) if layer.backend == OVERLAY else (False, False)
    was = layer.placed.get(path)
    inherited = copied or (was is not None and stat.S_ISDIR(was[1]))
    return Entry(path, info, inherited, frozenset(os.listdir(full)), opaque or hidden)


def _restore_mode(full: str, mode: int) -> None:
    with suppress(FileNotFoundError):
        osfs.chmod(full, mode)


class OutputStager:
    def __init__(self, view: View, layer: Layer, originals: Originals | None = None) -> None:
        self._view = view
        self._shadow = view.shadow
        self._layer = layer
        self._originals = originals
        self._real = TreeScan(view.tree)
        # Where the copy was while its command ran. Some programs write that into their output.
        folder = view.store.layout.folder("open", layer.txn_id)
        self._private = f"{folder}/{os.path.basename(layer.folder)}/{layer.tree}"
        self._new_directory = new_directory()
        self._vanished: dict[str, Node] = {}  # Directories that somebody removed meanwhile.
        self._made: dict[str, list[str]] = defaultdict(list)  # Paths, by their content's digest.
        self._gone: dict[str, list[str]] = defaultdict(list)
        self._indexes = dict(view.shadow.state.git_indexes or {})
        self._unreadable = set(layer.unreadable)
        self._above_unreadable = {up for path in layer.unreadable for up in paths.ancestors(path)}
        self._blobs: list[str] = []
        self._held: list[str] = []
        self._warnings: list[str] = []

    def stage(self) -> None:
        """The caller holds the transaction's lock, and saves afterwards."""
        try:
            self._stage()
        except BaseException:
            for blob in self._blobs:  # On a full disk, keeping the work needs the room.
                with suppress(OSError):
                    osfs.unlink(blob)
            raise

    def _stage(self) -> None:
        view = self._view
        self._shadow.flush_handles()
        self._before = view.staged()
        now = signatures(view, self._before) if self._layer.txn_id == self._shadow.id else {}
        self._restaged = {path for path in now if now[path] != self._layer.staged.get(path)}
        with closing(written(self._layer)) as entries:
            taken = []
            for entry in entries:
                self._take(entry)
                taken.append(entry)
        for path, info, *_ in taken:
            if info is not None and not stat.S_ISREG(info.st_mode):
                dates.stage(view, self._layer, path, info)
        self._pair_renames()
        folders.hold(self._shadow.folder, self._held)
        state = self._shadow.state
        warnings = [*state.warnings, *self._warnings, *self._held]
        self._shadow.update(state._replace(git_indexes=self._indexes, warnings=warnings))

    def _take(self, entry: Entry) -> None:
        path, info = entry.path, entry.info
        if path == index.LOCK or not self._unreadable.isdisjoint(paths.ancestors(path)):
            return
        reserved = bool(path) and paths.is_reserved(os.path.basename(path))
        if info is None:
            if reserved:
                self._warnings.append(f"{path} stays, since it belongs to shadowfs")
            else:
                self._remove(path)
        elif fingerprint.kind_of(info) == SPECIAL:
            if not reserved and (old := self._view.get(path)) and old.kind != SPECIAL:
                self._remove(path)
        elif reserved:
            self._rescue(path, self._layer.locate(path), "belongs to shadowfs")
        elif path in self._unreadable or (path in self._above_unreadable and entry.names is None):
            self._rescue(path, self._layer.locate(path), "would replace what could not be copied")
        elif entry.names is not None:
            self._directory(entry, fingerprint.mode_of(info))
        elif fingerprint.kind_of(info) == LINK:
            self._link(path)
        else:
            self._file(path, info)

    def _base(self, path: str, *, keep: bool = False) -> Base:
        """What the command found at a path, or a stale base if nobody can tell any more."""
        view, layer, shadow = self._view, self._layer, self._shadow
        if (base := shadow.bases.get(path)) is not None:
            return base
        base = view.touch_content(path) if keep else view.touch(path)
        original = self._originals.get(path) if self._originals else None
        if original and original[0] != base.seen:
            [copy] = pack.add(shadow.locate(pack.BASES), original[1])
            stale = clock.changed_since(view.store.layout, original[0].ctime, layer.began)
            base = Base(original[0], base.since, stale, copy=copy, read=True)
        elif base.state is None:
            was_there = path in layer.placed or path in self._vanished
            base = base._replace(stale=base.stale or was_there)
        elif base.stale or clock.changed_since(view.store.layout, base.seen.ctime, layer.began):
            was_shown = layer.began <= base.seen.ctime < layer.opened
            base = base._replace(stale=True, read=base.read and was_shown)
        shadow.set("bases", path, base := base._replace(since=min(base.since, layer.since)))
        return base

    def _in_cache(self, path: str) -> bool:
        """Whether a path is in a cache whose surroundings stay as they are."""
        if (cache := cache_of(path)) is None:
            return False
        earlier = self._before.get(path)
        around = self._shadow.nodes.get(parent := paths.parent(cache))
        stays = around is None or (around.kind == DIR and self._real.is_dir(parent))
        covered = self._view.real_paths.covers(path)
        return stays and not covered and (earlier is None or earlier.incidental)

    def _put(self, path: str, node: Node, *, incidental: bool = False) -> None:
        incidental = incidental or self._in_cache(path)
        missing = [above for above in paths.ancestors(path) if above in self._vanished]
        if missing and incidental:
            self._shadow.orphan(node)
            return
        for above in reversed(missing):
            self._base(above)
            self._replace(above, self._vanished.pop(above), False)
        self._replace(path, node, incidental)

    def _replace(self, path: str, node: Node, incidental: bool) -> None:
        old = self._view.get(path)
        if old is not None and old.kind == DIR != node.kind:
            for name in self._view.names(path):
                self._remove(paths.join(path, name), incidental)
        if old is not None and old.blob is not None and path in self._restaged:
            why = "was staged while a command ran, and the command changed it too"
            self._rescue(path, self._view.content(old), why)
        self._base(path)
        self._view.put(path, node, incidental=incidental)
        self._shadow.orphan(old)

    def _remove(self, top: str, incidental: bool | None = None) -> None:
        if top in self._unreadable:
            self._warnings.append(f"{top} stays, since it could not be copied for the command")
            return
        if top in self._above_unreadable:
            for name in self._view.names(top):
                self._remove(paths.join(top, name), incidental)
            return
        incidental = self._in_cache(top) if incidental is None else incidental
        for path, node in reversed(list(self._view.walk(top))):
            state = self._base(path).state
            if node.kind == FILE and path not in self._before and state and state.size:
                self._gone[state.digest] += [] if incidental else [path]
            self._replace(path, REMOVED, incidental)

    def _directory(self, entry: Entry, mode: int) -> None:
        path, node = entry.path, self._view.get(entry.path)
        made = self._new_directory._replace(mode=mode, inherits=mode == self._new_directory.mode)
        if node is None or node.kind != DIR:
            if entry.inherited:
                self._vanished[path] = made
            else:
                self._put(path, made)
            return
        was = self._layer.placed.get(path)
        if mode != node.mode and (was is None or mode != was[1] & 0o7777):
            if path:
                self._put(path, node._replace(mode=mode, inherits=False))
            else:
                self._warnings.append("the mode of the workspace's root is not staged")
        if entry.recreated:
            for name in sorted(set(self._view.names(path)).difference(entry.names or ())):
                self._remove(paths.join(path, name))

    def _link(self, path: str) -> None:
        try:
            target = os.readlink(self._layer.locate(path))
        except (FileNotFoundError, NotADirectoryError):
            return  # A child that is still running has removed it.
        target = target.replace(self._private, self._view.tree.root)
        node = self._view.get(path)
        if node is None or node.target != target:
            self._put(path, Node(LINK, 0o777, target=target))

    def _file(self, path: str, info: os.stat_result) -> None:
        view, mode = self._view, fingerprint.mode_of(info)
        blob = Role.STAGED.new_name()
        self._blobs.append(full := self._shadow.locate(blob))
        if (state := self._copy(path, info, full)) is None:
            return
        old, earlier = view.get(path), self._before.get(path)
        origin = old.origin if old is not None and old.kind == FILE else None
        known = path in self._shadow.bases
        base = self._base(path, keep=not cache_of(path))
        node = Node(FILE, mode, blob, origin)
        if earlier is not None and not earlier.incidental:
            self._note_index(path, base, full)
            self._put(path, node)
            return
        real = self._real.fingerprint(path)
        # A base from before the run is not what the command found, if the file had moved on.
        outdated = known and earlier is None and real.ctime < self._layer.opened
        unchanged = state == base.state != real.state and not outdated
        if self._is_refresh(path, base, full) or unchanged:
            osfs.unlink(full)
        elif state != real.state:
            self._made[state.digest] += [path] if base.state is None else []
            self._put(path, node)
        elif real.mtime != info.st_mtime_ns and not view.real_paths.covers(path):
            # Only its mtime changed, which matters to `make`.
            self._put(path, node, incidental=True)
        else:
            osfs.unlink(full)

    def _copy(self, path: str, info: os.stat_result, full: str) -> State | None:
        source = self._layer.locate(path)
        try:
            osfs.copy(source, full)
            seen, data = fingerprint.take(full, os.lstat(full), fingerprint.SMALL)
            if self._layer.backend == COPY and data and os.fsencode(self._private) in data:
                seen = self._relocate(path, full, data)
            metadata.carry(source, full, os.lstat(full))
        except (FileNotFoundError, NotADirectoryError):
            if not os.path.isdir(self._layer.locate()):
                raise
            osfs.remove_tree(full)  # A child that is still running has removed it.
            return None
        osfs.chmod(full, 0o600)
        osfs.utime(full, info.st_mtime_ns)
        return seen.state and seen.state._replace(mode=fingerprint.mode_of(info))

    def _relocate(self, path: str, full: str, data: bytes) -> fingerprint.Fingerprint:
        """Replace the private copy's path by the workspace's, as in the scripts of a new venv."""
        if is_text(data):
            private, root = map(os.fsencode, (self._private, self._view.tree.root))
            osfs.overwrite(full, data.replace(private, root))
        elif not cache_of(path):
            self._warnings.append(f"{path} is binary, and names the private copy it was made in")
        return fingerprint.of(full)

    def _is_refresh(self, path: str, base: Base, full: str) -> bool:
        if (known := self._note_index(path, base, full)) is None:
            return False
        before, new = known
        return new is not None and new in (before, index.entries(self._view.tree, path))

    def _note_index(self, path: str, base: Base, full: str) -> Sequence[str | None] | None:
        """Remember the entries that a git index had, and those that it is to have."""
        tree = self._view.tree
        if not index.is_index(tree, path):
            return None
        if path in self._before:
            before = self._indexes.get(path, [None])[0]
        elif path == index.TOP:
            before = index.entries(tree, path, f"{self._layer.folder}/{INDEX_AT_START}")
        else:
            before = None if base.stale else index.entries(tree, path)
        self._indexes[path] = known = [before, index.entries(tree, path, full)]
        return known

    def _pair_renames(self) -> None:
        nodes = self._shadow.nodes
        for digest, made in self._made.items():
            if len(made) == 1 == len(gone := self._gone[digest]):
                node = nodes.get(made[0])
                if node and not node.incidental and nodes[gone[0]].kind == GONE:
                    self._shadow.set("nodes", made[0], node._replace(origin=gone[0]))

    def _rescue(self, path: str, source: str, why: str) -> None:
        """Keep what cannot be staged beside the transaction, until somebody prunes it."""
        name = f"{folders.RESCUED}/{os.path.basename(self._layer.folder)}/{path}"
        osfs.remove_tree(kept := self._shadow.locate(name))
        osfs.make_dirs(os.path.dirname(kept))
        osfs.copy_tree(source, kept)
        self._held.append(
            f"{path} {why}; it is kept as {name} in {paths.STATE_DIR}/history/{self._shadow.id}, "
            "or in kept/ after a rollback"
        )
