"""What a savepoint remembers of a transaction's staged work, and putting it back."""

import os
from collections.abc import Collection
from typing import IO, Any

from shadowfs.core.lifecycle.session import Session
from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging.entries import Base
from shadowfs.core.staging.shadow import Shadow
from shadowfs.core.staging.view import REMOVED
from shadowfs.fs import fingerprint, osfs
from shadowfs.fs.fingerprint import DIR, FILE


class Snapshot:
    """Staged content is not written over while a savepoint is set, so the tables are enough.

    The shadow notes each entry that is replaced from now on. Files that an open handle or a program
    can still change are copied.
    """

    def __init__(self, session: Session) -> None:
        self._view = session.view
        self._shadow = shadow = session.shadow
        shadow.flush_handles()
        self._state = shadow.state
        self._exposed = dict(self._view.real_paths.walk()) if shadow.exposed else {}
        self._handles = {
            handle: os.lseek(handle.fileno(), 0, os.SEEK_CUR)
            for handle, inode in shadow.handles.items()
            if inode and not handle.closed
        }
        self._copies: dict[str, str] = {}
        exposed = (node.blob for node in self._exposed.values() if node.blob is not None)
        for blob in [*_being_written(shadow, self._handles), *exposed]:
            self._copies[blob] = copy = shadow.locate(Role.SAVEPOINT.new_name())
            osfs.duplicate(shadow.locate(blob), copy)
        # A handle follows its inode, which must come back even if its name is removed.
        self._pins: dict[str, str] = {}
        for path, node in self._exposed.items():
            if node.blob is not None and shadow.has_writer(node.blob):
                self._pins[path] = pin = shadow.locate(Role.SAVEPOINT.new_name())
                osfs.link_or_copy(shadow.locate(node.blob), pin)
        shadow.update(shadow.state._replace(savepoints=shadow.state.savepoints + 1))
        self._replaced = shadow.replaced[self] = {}

    def release(self) -> None:
        del self._shadow.replaced[self]
        state = self._shadow.state
        self._shadow.update(state._replace(savepoints=state.savepoints - 1))
        for copy in [*self._copies.values(), *self._pins.values()]:
            osfs.remove_tree(copy)

    def restore(self) -> None:
        shadow = self._shadow
        if shadow.state.is_proposed and not self._state.is_proposed:
            return
        for handle, inode in list(shadow.handles.items()):
            if inode and not handle.closed:
                handle.flush() if handle in self._handles else handle.close()
        # Before the content, since unmerged work on a rebased base would hide the conflict.
        bases = {
            path: _base_after(base, now)
            for (table, path), base in self._replaced.items()
            if table == "bases"
            and base is not None
            and (now := shadow.bases.get(path))
            and (now.state, now.since) != (base.state, base.since)
        }
        for path, earlier in bases.items():
            shadow.set("bases", path, earlier)
        shadow.save()
        self._restore_exposed()
        for blob, copy in self._copies.items():
            _write_back(copy, shadow.locate(blob))
        for handle, position in self._handles.items():
            if not handle.closed:
                handle.seek(position)
        for (table, key), wanted in list(self._replaced.items()):
            now = shadow.tables[table].get(key)
            if table == "bases" and now is not None:
                wanted = bases.get(key) or _base_after(wanted, now)
            if wanted != now:
                shadow.set(table, key, wanted)
        shadow.save(self._state.ops - shadow.state.ops)
        shadow.update(shadow.state._replace(insisted=self._state.insisted))
        if shadow.state.git_indexes is not None:  # What a command left besides its files.
            indexes, warnings = self._state.git_indexes or {}, self._state.warnings
            shadow.update(shadow.state._replace(git_indexes=indexes, warnings=warnings))

    def _restore_exposed(self) -> None:
        real_paths = self._view.real_paths
        found = []
        for path, node in real_paths.walk():
            if node.kind == DIR and node.mode & 0o500 != 0o500:  # The walk goes into it next.
                osfs.chmod(real_paths.locate(path), node.mode | 0o500)
            found.append((path, node))
        for path, node in reversed(found):
            if path not in self._exposed or self._exposed[path].kind != node.kind:
                real_paths.place(path, REMOVED, None, share=False)
        for path, node in sorted(self._exposed.items()):
            now = real_paths.get(path)
            pin = self._pins.get(path)
            if pin and not fingerprint.same_file(pin, real_paths.locate(path)):
                real_paths.place(path, node, pin, share=True)
            elif now is not None and node.kind in (FILE, DIR):
                real_paths.place(path, node, real_paths.locate(path), share=False)
            elif now is None or now.target != node.target:
                real_paths.place(path, node, self._copies.get(node.blob or ""), share=False)


def _being_written(shadow: Shadow, handles: Collection[IO[Any]]) -> set[str]:
    """The staged blobs that open handles write to."""
    blobs = {os.path.relpath(handle.name, shadow.folder) for handle in handles}
    if not all(map(_has_only_its_first_name, handles)):
        blobs = {node.blob for node in shadow.nodes.values() if node.blob}
    return {blob for blob in blobs if Role.STAGED.includes(blob) and shadow.has_writer(blob)}


def _has_only_its_first_name(handle: IO[Any]) -> bool:
    info = fingerprint.lstat(handle.name)
    return info is not None and (info.st_ino, info.st_nlink) == (
        os.fstat(handle.fileno()).st_ino,
        1,
    )


def _base_after(before: Base | None, now: Base) -> Base:
    """The base to restore. It keeps the reads that were made inside the savepoint."""
    base = before or now._replace(copied_out=False)
    wanted = base._replace(guard=now.guard, listing=base.listing or now.listing)
    if base.state == now.state:
        wanted = wanted._replace(copy=base.copy or now.copy)
    return wanted.having_read(now) if now.stale else wanted


def _write_back(copy: str, path: str) -> None:
    """Restore a file's content, in place if possible, since it may be open."""
    now, saved = fingerprint.of(path).state, fingerprint.of(copy).state
    if now is not None and saved is not None and not now.same_content(saved):
        try:
            osfs.chmod(path, now.mode | 0o200)
            osfs.copy(copy, path, in_place=True)
            osfs.chmod(path, now.mode)
        except OSError:
            osfs.replace(copy, path)  # It may be torn by now. This needs no free space.
