"""Staging what a command wrote."""

import os
import stat
from collections import defaultdict
from contextlib import closing

from shadowfs.confine.choices import is_settings
from shadowfs.core.staging import in_use
from shadowfs.core.staging.entries import GONE, Base, Node
from shadowfs.core.staging.view import REMOVED, View
from shadowfs.core.staging.write import new_directory
from shadowfs.core.store import clock, folders, pack
from shadowfs.fs import databases, fingerprint, osfs, paths, writers
from shadowfs.fs.fingerprint import ABSENT, DIR, FILE, LINK, SPECIAL, Fingerprint, State
from shadowfs.fs.generated import cache_of
from shadowfs.fs.tree import TreeScan
from shadowfs.git import running
from shadowfs.run import dates, live
from shadowfs.run.layer import Layer, signatures
from shadowfs.run.originals import Originals
from shadowfs.run.taking import Taker
from shadowfs.run.written import Entry, written


class OutputStager:
    def __init__(
        self, view: View, layer: Layer, taker: Taker, originals: Originals | None = None
    ) -> None:
        self._view = view
        self._shadow = view.shadow
        self._layer = layer
        self._taker = taker
        self._originals = originals
        self._real = TreeScan(view.tree)
        self._new_directory = new_directory()
        self._vanished: dict[str, Node] = {}  # Directories that somebody removed meanwhile.
        self._taken: dict[str, Fingerprint] = {}  # What the real tree held, where it was just read.
        # For some new directories, the base of any file in them.
        self._absent: dict[str, Base] = {}
        self._sizes: dict[str, int] = {}  # Of the command's files.
        self._gone: dict[tuple[int, str], list[str]] = defaultdict(list)  # By size and digest.
        self._git = running.Output(view, layer.folder)
        self._writers = writers.Writers()
        self._created: list[str] = []
        self._removed: list[str] = []
        self._unreadable = set(layer.unreadable)
        self._above_unreadable = {up for path in layer.unreadable for up in paths.ancestors(path)}
        self._held: list[str] = []
        self._warnings = taker.warnings

    def stage(self) -> None:
        """The caller holds the transaction's lock, and saves afterwards."""
        try:
            self._stage()
        except BaseException:
            self._taker.drop_all()  # On a full disk, keeping the work needs the room.
            raise

    def _stage(self) -> None:
        view = self._view
        self._shadow.flush_handles()
        self._before = view.staged()
        now = signatures(view, self._before) if self._layer.txn_id == self._shadow.id else {}
        self._restaged = {path for path in now if now[path] != self._layer.staged.get(path)}
        with closing(written(self._layer)) as entries:
            dated, held_back, snapshots = [], defaultdict(list), self._layer.snapshots
            for entry in view.store.reporter.counted("staging the command's writes", entries):
                if snapshots and (main := databases.main_name(entry.path)) in snapshots:
                    held_back[main].append(entry)
                    continue
                self._take(entry)
                if entry.info is not None and not stat.S_ISREG(entry.info.st_mode):
                    dated.append((entry.path, entry.info))
            for main in snapshots:
                self._take_snapshot(main, held_back[main])
        for path, info in dated:
            dates.stage(view, self._layer, path, info)
        self._pair_renames()
        self._keep_inodes()
        self._depend_on_the_rest()
        folders.hold(self._shadow.folder, self._held)
        state = self._shadow.state
        warnings = [*state.warnings, *self._warnings, *self._git.warnings(), *self._held]
        self._shadow.update(state._replace(git_indexes=self._git.indexes, warnings=warnings))

    def _take(self, entry: Entry) -> None:
        path, info = entry.path, entry.info
        if info is not None and stat.S_ISREG(info.st_mode) and self._take_new_file(path, info):
            return
        if self._git.ignores(path, info, self._layer.locate(path)):
            return
        if self._unreadable and not self._unreadable.isdisjoint(paths.ancestors(path)):
            return
        reserved = self._why_reserved(path)
        if info is None:
            if reserved:
                self._warnings.append(f"{path} stays, since it {reserved}")
            else:
                self._remove(path)
        elif (kind := fingerprint.kind_of(info)) == SPECIAL:
            if not reserved and (old := self._view.get(path)) and old.kind != SPECIAL:
                self._remove(path)
        elif reserved:
            self._rescue(path, self._layer.locate(path), reserved)
        elif path in self._unreadable or (path in self._above_unreadable and entry.names is None):
            self._rescue(path, self._layer.locate(path), "would replace what could not be copied")
        elif entry.names is not None:
            self._directory(entry, fingerprint.mode_of(info))
        elif kind == LINK:
            self._link(path)
        else:
            self._file(path, info)

    def _why_reserved(self, path: str) -> str | None:
        if self._layer.keeps_settings and is_settings(path):
            return "may not be changed by a confined command"
        is_state = path and paths.is_reserved(path.rpartition("/")[2])
        return "belongs to shadowfs" if is_state else None

    def _base(self, path: str, *, keep: bool = False) -> Base:
        """What the command found at a path, or a stale base if nobody can tell any more."""
        view, layer, shadow = self._view, self._layer, self._shadow
        if (base := shadow.bases.get(path)) is not None:
            return base
        base = view.touch_content(path) if keep else view.touch(path)
        if not view.real_paths.covers(path):
            self._taken[path] = base.seen
        if original := self._originals and self._originals.other_than(path, base.seen):
            [copy] = pack.add(shadow.locate(pack.BASES), original[1])
            stale = clock.changed_since(view.store.layout, original[0].ctime, layer.began)
            base = Base(original[0], base.since, stale, copy=copy, read=True)
        elif base.state is None:
            was_there = path in layer.placed or path in self._vanished
            base = base._replace(stale=True) if was_there else base
        elif base.stale or clock.changed_since(view.store.layout, base.seen.ctime, layer.began):
            was_shown = layer.began <= base.seen.ctime < layer.opened
            base = base._replace(stale=True, read=base.read and was_shown)
        if layer.since < base.since:
            base = base._replace(since=layer.since)
        if base is not shadow.bases[path]:
            shadow.set("bases", path, base)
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
        if self._vanished:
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
        if self._git.keeps(top):
            return
        if top in self._above_unreadable or self._git.paths.holds_objects(top):
            for name in self._view.names(top):
                self._remove(paths.join(top, name), incidental)
            return
        incidental = self._in_cache(top) if incidental is None else incidental
        for path, node in reversed(list(self._view.walk(top))):
            state = self._base(path).state
            if node.kind == FILE and path not in self._before and state and state.size:
                self._gone[state.size, state.digest] += [] if incidental else [path]
            if node.kind == FILE and node.blob is None:
                self._removed.append(path)
            self._replace(path, REMOVED, incidental)

    def _directory(self, entry: Entry, mode: int) -> None:
        path, node = entry.path, self._view.get(entry.path)
        made = self._new_directory._replace(mode=mode, inherits=mode == self._new_directory.mode)
        if node is None or node.kind != DIR:
            if entry.inherited:
                self._vanished[path] = made
                return
            self._put(path, made)
            self._note_new_directory(path)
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

    def _note_new_directory(self, path: str) -> None:
        """Where there was no directory there was no file, so its files need no look at the tree."""
        base = self._shadow.bases.get(path)
        if base is None or base.stale or not self._taken.get(path) == base.seen == ABSENT:
            return
        if not (self._shadow.exposed or cache_of(path) or self._git.paths.locate(f"{path}/file")):
            self._absent[path] = base._replace(read=True)

    def _take_new_file(self, path: str, info: os.stat_result) -> bool:
        """The short way, for most of what is unpacked or installed. False if it does not apply."""
        base = self._absent.get(path.rpartition("/")[0])
        if base is None or path in self._shadow.bases or self._why_reserved(path):
            return False
        if self._originals and self._originals.other_than(path, ABSENT):
            return False
        if (taken := self._taker.file(path, info)) is not None:
            blob, self._sizes[path] = taken
            self._created.append(path)
            self._shadow.set("bases", path, base)
            self._view.put(path, Node(FILE, info.st_mode & 0o7777, blob))
        return True

    def _link(self, path: str) -> None:
        target, node = self._taker.target(path), self._view.get(path)
        if target is not None and (node is None or node.target != target):
            self._put(path, Node(LINK, 0o777, target=target))

    def _file(self, path: str, info: os.stat_result) -> None:
        if (taken := self._taker.file(path, info)) is None:
            return
        blob, self._sizes[path] = taken
        view, mode = self._view, fingerprint.mode_of(info)
        known = path in self._shadow.bases
        old, earlier = view.get(path), self._before.get(path)
        origin = old.origin if old is not None and old.kind == FILE else None
        base = self._base(path, keep=not cache_of(path))
        node = Node(FILE, mode, blob, origin)
        if earlier is not None and not earlier.incidental:
            self._git.note_index(path, base, self._layer.locate(path), path in self._before)
            self._put(path, node)
            return
        real = self._taken.get(path) or self._real.fingerprint(path)
        full, size = self._shadow.locate(blob), self._sizes[path]
        # Most files are told from the old ones by their size, and need not be read.
        state = State(FILE, mode, size, "")
        if (base.state and base.state.size == size) or (real.state and real.state.size == size):
            state = state._replace(digest=_digest(full))
        # A base from before the run is not what the command found, if the file had moved on.
        outdated = known and earlier is None and real.ctime < self._layer.opened
        unchanged = state == base.state != real.state and not outdated
        if (
            self._git.is_refresh(path, base, self._layer.locate(path), path in self._before)
            or unchanged
        ):
            osfs.unlink(full)
        elif real.state and size < real.state.size and self._has_grown(path, base, full):
            osfs.unlink(full)
            if mode != real.state.mode:
                self._put(path, Node(FILE, mode, None, path))
            self._warnings.append(f"{path} is being appended to, so its content was left alone")
        elif state != real.state:
            self._created += [path] if base.state is None else []
            self._put(path, node)
        elif real.mtime != info.st_mtime_ns and not view.real_paths.covers(path):
            # Only its mtime changed, which matters to `make`.
            self._put(path, node, incidental=True)
        else:
            osfs.unlink(full)

    def _is_in_use(self, path: str) -> bool:
        return bool(self._writers.others(self._view.tree.full(path)))

    def _has_grown(self, path: str, base: Base, copy: str) -> bool:
        """Whether the command's copy differs only by what a program has appended since."""
        appended = (
            base.stale and self._is_in_use(path) and not in_use.database_files(self._view, path)
        )
        return appended and self._is_whole_copy(copy, path)

    def _is_whole_copy(self, copy: str, path: str) -> bool:
        """Whether it is all that a file in use held at some time during the run, and no excerpt."""
        real = self._view.tree.full(path)
        size = self._layer.sizes.get(path)
        if size is None and not self._shadow.bases[path].stale:  # Its writer was out of sight.
            size = os.path.getsize(real)
        return size is not None and os.path.getsize(copy) >= size and live.is_start_of(copy, real)

    def _keep_inodes(self) -> None:
        """Where a file in use was removed and its content has a new name, stage a real move."""
        nodes = self._shadow.nodes
        for old in filter(self._is_in_use, self._removed if self._created else ()):
            real, name = self._view.tree.full(old), os.path.basename(old)
            copies = {
                p: self._view.content(nodes[p])
                for p in self._created
                if p in nodes and nodes[p].blob
            }
            found = [path for path, copy in copies.items() if self._is_whole_copy(copy, old)]
            named = [path for path in found if os.path.basename(path) == name]
            found = named or [
                p for p in found if os.path.getsize(copies[p]) or not os.path.getsize(real)
            ]
            if len(found) == 1 and nodes[old].kind == GONE:
                self._put(found[0], Node(FILE, nodes[found[0]].mode, None, old))

    def _take_snapshot(self, main: str, entries: list[Entry]) -> None:
        """Stage a live database only if the command has changed what is in it."""
        was_read = self._layer.was_read(main)
        now, *sides = (fingerprint.of(self._layer.locate(p)) for p in databases.files_of(main)[:3])
        same = now.state is not None and now.state.digest == self._layer.snapshots[main]
        if same and not any(side.state and side.state.size for side in sides):
            if was_read:
                self._warnings.append(
                    f"{main} is in use, so it was left alone: the command read a snapshot"
                )
            return
        for entry in entries:
            self._take(entry)
        for side in databases.files_of(main)[1:]:  # The command never saw the real ones.
            if not any(entry.path == side for entry in entries):
                self._remove(side)

    def _depend_on_the_rest(self) -> None:
        """The command changed a database or a repository as a whole, not only some of its files."""
        staged = [p for p, node in self._shadow.nodes.items() if self._before.get(p) != node]
        for path in filter(self._may_be_database, staged):
            for file in in_use.database_files(self._view, path):
                self._base(file)
        for path in self._git.paths.depended_on(staged):
            self._base(path, keep=True)
            self._view.guard(path)

    def _may_be_database(self, path: str) -> bool:
        """Sizes that are known already rule out most files."""
        old = self._shadow.bases[path].state
        if path.endswith(databases.SIDE_FILES) or (old and old.size % databases.PAGE == 0):
            return True
        return (
            bool(self._shadow.nodes[path].blob) and self._sizes.get(path, 0) % databases.PAGE == 0
        )

    def _pair_renames(self) -> None:
        nodes, sizes = self._shadow.nodes, {size for size, _ in self._gone}
        made = defaultdict(list)
        for path in self._created if sizes else ():
            if (size := self._sizes[path]) in sizes and (node := nodes.get(path)):
                made[size, _digest(self._view.content(node))].append(path)
        for content, (path, *others) in made.items():
            if not others and len(gone := self._gone[content]) == 1:
                if not nodes[path].incidental and nodes[gone[0]].kind == GONE:
                    self._shadow.set("nodes", path, nodes[path]._replace(origin=gone[0]))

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


def _digest(full: str) -> str:
    return fingerprint.version(fingerprint.of(full).state)
