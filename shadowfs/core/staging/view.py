"""A transaction's view: the real tree with its staged work laid over it."""

import errno
import os
import stat
from collections.abc import Iterator
from typing import Protocol

from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging.entries import GONE, UNSEEN, Base, Node
from shadowfs.core.staging.path_index import PathIndex
from shadowfs.core.staging.real_paths import RealPaths, blob_of
from shadowfs.core.staging.shadow import Shadow
from shadowfs.core.store import census, clock, pack
from shadowfs.core.store.store import Store
from shadowfs.errors import PathError
from shadowfs.fs import fingerprint, osfs, paths
from shadowfs.fs.fingerprint import DIR, FILE, LINK, SPECIAL
from shadowfs.fs.tree import TreeScan
from shadowfs.text.encoding import is_text

REMOVED = Node(GONE)


class Rights(Protocol):
    """Which resolved paths a view's user may reach. Each method raises to refuse one."""

    def require_visible(self, path: str) -> None: ...
    def require_changeable(self, path: str, *, as_parent: bool = False) -> None: ...


class View:
    """With an empty shadow that is never saved, this is also the view of the committed state."""

    def __init__(self, store: Store, shadow: Shadow) -> None:
        self.store = store
        self.shadow = shadow
        self.tree = store.tree
        self.real_paths = RealPaths(shadow, store.layout.root)
        self.followed: list[str] = []  # The symlinks that the last `resolve` went through.
        self.unseen: set[str] = set()  # Files that a program wrote over without having a copy.
        self.rights: Rights | None = None
        self._stats: dict[str, os.stat_result | None] = {}

    def refresh(self) -> None:
        """Forget what the real tree looked like during the last operation."""
        self._stats = {}

    def _real(self, path: str) -> os.stat_result | None:
        stats = self._stats
        if path not in stats:
            stats[path] = self.tree.lstat(path) if self._is_real_dir(paths.parent(path)) else None
        return stats[path]

    def _is_real_dir(self, path: str) -> bool:
        """Whether the real tree shows through at this directory."""
        if not path:
            return True
        if path in self.shadow.nodes:
            state = self.shadow.bases[path].state
            if state is None or state.kind != DIR:
                return False
        info = self._real(path)
        return info is not None and fingerprint.kind_of(info) == DIR

    def get(self, path: str) -> Node | None:
        if not self.shadow.exposed:
            return self._without_real_paths(path)
        upper = self.real_paths.get(path)
        if self.real_paths.covers(path) or (upper and upper.kind != DIR):
            return upper
        lower = self._without_real_paths(path)
        return lower if upper is None or (lower and lower.kind == DIR) else upper

    def existing(self, path: str) -> Node:
        if (node := self.get(path)) is None:
            raise paths.os_error(errno.ENOENT, path)
        return node

    def _without_real_paths(self, path: str) -> Node | None:
        if (node := self.shadow.nodes.get(path)) is not None:
            return None if node.kind == GONE else node
        if (info := self._real(path)) is None:
            return None
        if (kind := fingerprint.kind_of(info)) == LINK:
            return Node(LINK, 0o777, None, path, os.readlink(self.tree.full(path)))
        return Node(kind, fingerprint.mode_of(info), None, path)

    def names(self, path: str) -> list[str]:
        shadow = self.shadow
        names = set[str]()
        if not self.real_paths.covers(path):
            names.update(self.tree.names(path) if self._is_real_dir(path) else ())
            for name in shadow.staged_in.get(path, ()):
                if shadow.nodes[paths.join(path, name)].kind == GONE:
                    names.discard(name)
                else:
                    names.add(name)
        if shadow.exposed:
            names.update(self.real_paths.names(path))
            names = {name for name in names if self.get(paths.join(path, name))}
        return sorted(names)

    def walk(self, path: str) -> Iterator[tuple[str, Node]]:
        """A path and everything below it, parents first, without following symlinks."""
        pending = [path]
        while pending:
            path = pending.pop()
            if (node := self.get(path)) is not None:
                yield path, node
                if node.kind == DIR:
                    pending.extend(paths.join(path, name) for name in reversed(self.names(path)))

    def resolve(self, given: object, *, follow: bool = True, strict: bool = False) -> str:
        """With `strict`, each directory on the way must exist, as for the kernel."""
        self.followed = []

        def step(directory: str, name: str, last: bool) -> tuple[str, str | None]:
            if self.tree.folds_case and self.get(paths.join(directory, name)) is None:
                name = self.tree.spelling(name, self.names(directory))
            node = self.get(path := paths.join(directory, name))
            if node is not None and node.kind == LINK and (follow or not last):
                self.followed.append(path)
                return path, node.target
            if node is not None and node.kind != DIR and not last:
                if self.rights is not None:  # Or the error would tell that the file exists.
                    self.rights.require_visible(path)
                raise paths.os_error(errno.ENOTDIR, path)
            if strict and node is None and not last:
                raise paths.os_error(errno.ENOENT, path)
            return path, None

        path = paths.resolve(self.tree.root, given, step)
        if self.rights is not None:
            self.rights.require_visible(path)
        return path

    def content(self, node: Node) -> str:
        """Where a file's bytes are."""
        if node.blob:
            return self.shadow.locate(node.blob)
        origin = node.origin or ""
        # The origin of a moved file was resolved long ago, and may lie behind a symlink now.
        if origin in self.shadow.nodes and not TreeScan(self.tree).is_dir(paths.parent(origin)):
            raise paths.os_error(errno.ENOENT, origin)
        return self.tree.full(origin)

    def chosen_date(self, path: str, node: Node) -> int | None:
        """The date that a program set on a staged directory or symlink."""
        if self.real_paths.covers(path):
            info, state = fingerprint.lstat(self.real_paths.locate(path)), self.shadow.state
            return info.st_mtime_ns if info and info.st_mtime_ns < state.stamp else None
        info = fingerprint.lstat(self.content(node)) if node.blob else None
        return None if info is None else info.st_mtime_ns

    def stat(self, path: str, node: Node) -> os.stat_result:
        """A directory or link that is only staged has the dates of the shadow directory."""
        if node.kind == FILE:
            info = os.lstat(self.content(node))
        else:
            info = (node.origin == path and self._real(path)) or os.lstat(self.shadow.folder)
        mode = fingerprint.TYPE_BITS.get(node.kind, stat.S_IFMT(info.st_mode)) | node.mode
        size = info.st_size if node.target is None else len(os.fsencode(node.target))
        is_own = node.kind == FILE or node.origin == path
        inode = info.st_ino if is_own else int(fingerprint.digest_of(os.fsencode(path))[:15], 16)
        return fingerprint.restat(info, mode, inode, size)

    def touch(self, path: str, label: str | None = None) -> Base:
        """A path's base, which is taken now if this is the first touch."""
        base = self.shadow.bases.get(path)
        if base is None or (base.seen == UNSEEN and self._was_withdrawn(path, base)):
            base = self._read_base(path, label, read=False, known=None)
            self.shadow.set("bases", path, base)
        return base

    def _was_withdrawn(self, path: str, base: Base) -> bool:
        return not (base.guard or path in self.shadow.nodes or self.real_paths.get(path))

    def note_unseen(self, path: str) -> None:
        """Make it a conflict if a program wrote beside `txn.path()` where there was content.

        The program found nothing there, and nobody can tell whether it meant to append.
        """
        if not self.shadow.exposed or self.real_paths.covers(path):
            return
        upper = self.real_paths.get(path)
        lower = self._without_real_paths(path) if upper and upper.kind == FILE else None
        info = fingerprint.lstat(self.content(lower)) if lower and lower.kind == FILE else None
        had_content = (info and info.st_size) or (lower and lower.kind == LINK)
        # `copied_out` outlasts a `resolve`, which is how the caller insists.
        if had_content and not (base := self.touch(path)).copied_out:
            self.shadow.set("bases", path, base._replace(seen=UNSEEN, copied_out=True))

    def touch_content(self, path: str, label: str | None = None, *, latest: bool = False) -> Base:
        """Touch a file whose bytes are being read, and keep them for a merge.

        With `latest`, what is staged next is made from the bytes that are there now, so they
        become the base even if an earlier read saw others.
        """
        first = self.shadow.bases.get(path)
        if first is not None and first.read and not latest:
            # What it stages may come from either version, even if the first one comes back.
            if self._is_new_version(path, first):
                now = self._read_base(path, label, read=True, known=first)
                first = first._replace(stale=True).having_read(now)
                self.shadow.set("bases", path, first)
            return first
        base = self._read_base(path, label, read=True, known=first)
        if first is not None:
            if first.state == base.state:
                base = first._replace(copy=base.copy, read=True)
            elif first.read and first.guard:
                return first
            else:
                base = base._replace(stale=True, guard=first.guard, since=first.since)
                base = base.having_read(first)
        if base != first:
            self.shadow.set("bases", path, base)
        return base

    def _is_new_version(self, path: str, base: Base) -> bool:
        now = fingerprint.take(self.tree.full(path), self._real(path))[0]
        return path not in self.shadow.nodes and now.state not in (base.state, *dict(base.also))

    def _read_base(self, path: str, label: str | None, *, read: bool, known: Base | None) -> Base:
        state = self.shadow.state
        options = state.options
        real = None if known is None and self.real_paths.covers(path) else self._real(path)
        keep = label is None and (read or options.merge)
        limit = pack.MAX_TEXT if keep else fingerprint.SMALL if label is None else -1
        seen, data = fingerprint.take(self.tree.full(path), real, limit)
        stale = clock.changed_since(self.store.layout, seen.ctime, state.stamp)
        stale = stale or (label is None and self._was_removed(path, absent=real is None))
        if label is None and not stale:
            stale = census.is_newcomer(self.tree, self.shadow.folder, path, real)
        copy = known.copy if known and known.state == seen.state else None
        if copy is None and data is not None and is_text(data):
            if keep or options.detached:
                [copy] = pack.add(self.shadow.locate(pack.BASES), data)
            else:
                self.shadow.hold_base(path, data)
        return Base(seen, state.since, stale, False, label, copy, read)

    def take_again(self, path: str, label: str | None = None) -> bytes | None:
        """Make what a path holds now its base, which ends any conflict. Gives a file's bytes."""
        first, info = self.shadow.bases.get(path), TreeScan(self.tree).lstat(path)
        seen, data = fingerprint.take(self.tree.full(path), info, pack.MAX_TEXT)
        copy = None
        if data is not None and is_text(data):
            [copy] = pack.add(self.shadow.locate(pack.BASES), data)
        base = Base(seen, self.store.position(), False, False, label, copy, True)
        if first is not None:
            base = base._replace(guard=first.guard, label=first.label, copied_out=first.copied_out)
        self.shadow.set("bases", path, base)
        if first is not None and first.listing is not None:
            self.pin_listing(path)
        return data

    def _was_removed(self, path: str, *, absent: bool) -> bool:
        """Ask the watcher about what leaves no ctime on the path: a deletion, or a move above."""
        watcher, state = self.store.watcher, self.shadow.state
        if watcher is None or state.watcher != watcher.token or not (absent or "/" in path):
            return False
        # Either one changes a directory above, so most touches need not wait for the watcher.
        above = (self._real(directory) for directory in paths.ancestors(path))
        if not any(each and each.st_ctime_ns >= state.stamp for each in above):
            return False
        return watcher.removed_since(path, state.watch_point)

    def guard(self, path: str, label: str | None = None) -> None:
        """Have the commit check a path that may not be staged."""
        if not (base := self.touch(path, label)).guard:
            self.shadow.set("bases", path, base._replace(guard=True))

    def pin_listing(self, path: str, label: str | None = None) -> None:
        """Have the commit check that a real directory has gained and lost no name."""
        base = self.touch(path, label)
        if base.listing is None and base.state and base.state.kind == DIR:
            listing = fingerprint.listing_digest(self.tree.names(path))
            self.shadow.set("bases", path, base._replace(listing=listing))

    def put(
        self, path: str, node: Node, label: str | None = None, *, incidental: bool = False
    ) -> None:
        """Stage one path. Its parent exists in the view, and a directory that goes is empty."""
        if node.incidental != incidental:
            node = node._replace(incidental=incidental)
        if self.rights is not None and label is None:
            self.rights.require_changeable(path, as_parent=node.is_plain_new_directory)
        old = self.touch(path, label).seen.state
        is_covered = self.real_paths.covers(path)
        if node.kind == FILE:
            self.note_unseen(path)
        self._forget_parents_date(path, node)
        if old and old.kind == DIR and node.kind != DIR and not is_covered:
            self.pin_listing(path, label)
        if is_covered:
            content = self.content(node) if node.kind == FILE else None
            share = node.blob is not None and not self.shadow.state.savepoints
            self.real_paths.place(path, node, content, share=share)
            if node.kind == FILE:
                self.shadow.orphan(node)
                node = node._replace(blob=blob_of(path))
        elif self.shadow.exposed and (upper := self.real_paths.get(path)):
            if node.blob == upper.blob and node.kind == FILE:
                node = self.detach(node)
            if node.kind != DIR or upper.kind != DIR:
                self.real_paths.place(path, REMOVED, None, share=False)
        self.shadow.set("nodes", path, node)

    def _forget_parents_date(self, path: str, node: Node) -> None:
        """A directory that gains or loses a name is dated anew."""
        above = self.shadow.nodes.get(parent := paths.parent(path))
        if above and above.blob and (node.kind == GONE or self.get(path) is None):
            self.shadow.set("nodes", parent, above._replace(blob=None))

    def unstage(self, path: str) -> None:
        """Drop a staged path, as if the transaction had never touched it."""
        self.shadow.orphan(self.shadow.nodes[path])
        self.shadow.set("nodes", path, None)
        if not self.shadow.bases[path].guard:
            self.shadow.set("bases", path, None)

    def detach(self, node: Node) -> Node:
        """A node that stays good when the path it came from is removed."""
        if node.blob is None or Role.STAGED.includes(node.blob):
            return node
        blob = Role.STAGED.new_name()
        osfs.link_or_copy(self.shadow.locate(node.blob), self.shadow.locate(blob))
        return node._replace(blob=blob)

    def staged_index(self) -> PathIndex:
        """`staged`, to look things up in. Use it before anything else is staged."""
        return PathIndex(self.staged().items()) if self.shadow.exposed else self.shadow.index

    def staged(self) -> dict[str, Node]:
        """Every staged path, with what programs have done to the exposed ones."""
        shadow = self.shadow
        staged, self.unseen = dict(shadow.nodes), set()
        if not shadow.exposed:
            return staged
        for path, base in list(shadow.bases.items()):
            if (base.copied_out or path in staged) and self.real_paths.covers(path):
                if self.real_paths.get(path) is None:
                    staged[path] = REMOVED
        scaffolding = {above for path in shadow.exposed for above in paths.ancestors(path)}
        for path, node in self.real_paths.walk():
            if not self.real_paths.covers(path):
                lower = self._without_real_paths(path)
                if node.kind == DIR and path in scaffolding and path not in shadow.nodes:
                    continue
                if lower is not None and lower.kind == DIR == node.kind:
                    continue
                if lower is not None and lower.kind == DIR:
                    raise PathError(
                        f"a program put a file in place of the directory {path}; "
                        f"remove {self.real_paths.locate(path)}"
                    )
                if lower is not None:
                    self.unseen.add(path)
                    self.note_unseen(path)
            state = self.touch(path).state
            if path in staged or state is None or not self._is_unchanged(node, state):
                fresh = state is None and path not in shadow.nodes
                staged[path] = node._replace(origin=None) if fresh else node
        self._remove_children(staged)
        return staged

    def _is_unchanged(self, node: Node, state: fingerprint.State) -> bool:
        if node.kind == FILE:
            return fingerprint.of(self.content(node)).state == state
        return (node.kind, node.mode, node.target or "") == (state.kind, state.mode, state.digest)

    def _remove_children(self, staged: dict[str, Node]) -> None:
        """A directory that a program removed or replaced takes everything in it along."""
        for path, node in list(staged.items()):
            state = self.shadow.bases[path].state
            if node.kind != DIR and state is not None and state.kind == DIR:
                self.tree.refuse_nested_workspace(path)
                for name in self.tree.names(path):
                    base = self.shadow.bases.get(child := paths.join(path, name))
                    if base and base.state and base.state.kind == SPECIAL:
                        staged[child] = REMOVED
