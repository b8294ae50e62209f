"""The file operations. Each ends in the view that the same call would have made directly."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging import stale_bytecode
from shadowfs.core.staging.entries import Node, Post
from shadowfs.core.staging.read import Reader, require_file, require_mode
from shadowfs.core.staging.view import REMOVED, View
from shadowfs.errors import InvalidValue, PathError
from shadowfs.fs import descriptors, metadata, osfs, paths
from shadowfs.fs.fingerprint import DIR, FILE, LINK, SPECIAL, mode_of


class Stager:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.view: View = reader.view
        self._shadow = reader.view.shadow
        self._on_our_mount = {""}

    def locate(self, given: object, *, follow: bool = True) -> str:
        """Resolve a path to be changed. The symlinks on the way must hold until the commit."""
        path = self.view.resolve(given, follow=follow)
        for link in self.view.followed:
            self.view.guard(link)
        if _names_directory(given) and (node := self.view.get(path)) and node.kind != DIR:
            raise paths.os_error(errno.ENOTDIR, paths.text_of(given))
        return path

    def locate_file(self, given: object) -> str:
        if _names_directory(given):
            raise paths.os_error(errno.EISDIR, paths.text_of(given))
        return self.locate(given)

    def write(self, path: str, data: bytes, label: str | None = None) -> None:
        self.put_bytes(path, self.writable(path, label), data, label)

    def put_bytes(
        self, path: str, node: Node | None, data: bytes, label: str | None = None
    ) -> None:
        if node and self._may_be_open(node):
            self._shadow.flush_handles()
            osfs.overwrite(self.view.content(node), data)
            stale_bytecode.expire_in_real_paths(self.view, [path])
        else:
            start = self._shadow.starts_writeback() and self.view.store.durable
            self.fill(path, node, lambda blob: osfs.write_new(blob, data, start=start), label)

    def fill(
        self, path: str, node: Node | None, make: Callable[[str], None], label: str | None = None
    ) -> Node:
        """Stage a file whose content `make` creates, in place of `node`."""
        blob = Role.STAGED.new_name()
        try:
            make(full := self._shadow.locate(blob))
            if node is None:
                self.make_parents(path, label)
                new = Node(FILE, mode_of(os.lstat(full)), blob, inherits=True)
            else:
                new = Node(FILE, node.mode, blob, node.origin, None, node.inherits)
            self.view.put(path, new, label)
        except BaseException:
            with suppress(OSError):
                osfs.unlink(self._shadow.locate(blob))
            raise
        self._shadow.orphan(node)
        stale_bytecode.expire_in_real_paths(self.view, [path])
        return self._shadow.nodes[path]

    def adopt(self, given: object, made: str) -> None:
        """Stage a file that is already in the shadow directory."""
        node = self.writable(path := self.locate_file(given))
        if node and self._may_be_open(node):
            self.put_bytes(path, node, osfs.read(made))
        else:
            self.fill(path, node, lambda blob: osfs.replace(made, blob))

    def rewrite(self, given: object, change: Callable[[str, bytes], bytes]) -> None:
        """Stage a file's new content, made from its present content."""

        def read() -> tuple[str, bytes]:
            path = self.locate(given)
            return path, self.reader.content(path, latest=True)

        path, data = self.reader.between_commits(read)
        self.write(path, change(path, data))

    def open(self, given: object, mode: str, **text: Any) -> IO[Any]:
        """A handle that writes to the shadow copy."""
        node = self.writable(path := self.locate_file(given), exclusive="x" in mode)
        if node is None and "r" in mode:
            raise paths.os_error(errno.ENOENT, path)
        if node is None or not self._can_write_in_place(node, truncating="w" in mode):
            if node is None or "w" in mode:
                node = self.fill(path, node, lambda blob: osfs.write_new(blob, b""))
            else:
                node = self.fill(path, node, lambda blob: self._copy(path, blob))
        content, mode = self.view.content(node), mode.replace("x", "w")
        handle: IO[Any] = open(content, mode, opener=osfs.opener, **text)  # noqa: SIM115
        self._shadow.handles[handle] = os.fstat(handle.fileno()).st_ino
        stale_bytecode.expire_in_real_paths(self.view, [path])
        return handle

    def _copy(self, path: str, blob: str) -> None:
        def read() -> None:
            descriptors.close(self.reader.descriptor(path, latest=True))
            osfs.copy(self.view.content(require_file(path, self.view.get(path))), blob)

        self.reader.between_commits(read, lambda: osfs.remove_tree(blob))

    def _may_be_open(self, node: Node) -> bool:
        """Whether a handle or a program may go on writing to this very file."""
        if node.blob is None:
            return False
        exposed = not Role.STAGED.includes(node.blob)
        unshared = exposed and os.lstat(self.view.content(node)).st_nlink == 1
        return unshared or self._shadow.has_writer(node.blob)

    def _can_write_in_place(self, node: Node, *, truncating: bool) -> bool:
        if node.blob is None:
            return False
        if self._may_be_open(node):
            return True
        needed = bool(self._shadow.state.savepoints)
        return not (truncating or needed) and os.access(self.view.content(node), os.W_OK)

    def writable(self, path: str, label: str | None = None, exclusive: bool = False) -> Node | None:
        """The file at a path, or None if there is none, once it is sure to be writable."""
        if (node := self.view.get(path)) is None:
            self.require_entry(path)
            return None
        if exclusive:
            raise paths.os_error(errno.EEXIST, path)
        require_file(path, node)
        if label is None:
            self._require_access(path, node, os.W_OK)
            self.require_our_mount(paths.parent(path))
        return node

    def _require_access(self, path: str, node: Node, access: int) -> None:
        staged = self._shadow.nodes.get(path)
        base = self._shadow.bases.get(node.origin) if node.origin is not None else None
        mode_is_real = staged is None or (base and base.state and base.state.mode == node.mode)
        real = self.view.tree.full(node.origin or "")
        if node.origin is None or not mode_is_real or self.view.real_paths.covers(path):
            require_mode(path, node, access << 6)
        elif not os.access(real, access, effective_ids=True) and os.path.lexists(real):
            raise paths.os_error(errno.EROFS if osfs.is_read_only(real) else errno.EACCES, path)

    def require_entry(self, path: str) -> None:
        """Refuse if a name cannot be added or removed at this path."""
        for directory in () if paths.is_internal(path) else paths.ancestors(path):
            if (node := self.view.get(directory)) is not None:
                self.require_our_mount(directory)
                self._require_access(directory, node, os.W_OK | os.X_OK)
                return

    def require_our_mount(self, directory: str) -> None:
        if directory not in self._on_our_mount:
            node = self.view.get(directory)
            if node and node.origin == directory and os.path.isdir(self.view.tree.full(directory)):
                self.view.tree.refuse_other_mount(directory)
            self._on_our_mount.add(directory)

    def make_parents(self, path: str, label: str | None = None) -> None:
        missing = []
        for directory in paths.ancestors(path):
            if self.view.get(directory) is not None:
                break
            missing.append(directory)
        for directory in reversed(missing):
            self.view.put(directory, new_directory(), label)

    def mkdir(self, given: object, *, exist_ok: bool) -> None:
        path = self.locate(given, follow=exist_ok)
        if (node := self.view.get(path)) is None:
            self._create(path, new_directory())
        elif not exist_ok or node.kind != DIR:
            raise paths.os_error(errno.EEXIST, path)

    def symlink(self, given: object, target: object) -> None:
        text = paths.text_of(target)
        if len(os.fsencode(text)) >= paths.PATH_MAX:
            raise paths.os_error(errno.ENAMETOOLONG, text[:80])
        if self.view.get(path := self.locate(given, follow=False)) is not None:
            raise paths.os_error(errno.EEXIST, path)
        if _names_directory(given):
            raise paths.os_error(errno.ENOENT, paths.text_of(given))
        self._create(path, Node(LINK, 0o777, target=text))

    def _create(self, path: str, node: Node) -> None:
        self.require_entry(path)
        self.make_parents(path)
        self.view.put(path, node)

    def chmod(self, given: object, mode: object) -> None:
        if not isinstance(mode, int) or isinstance(mode, bool) or not 0 <= mode <= 0o177777:
            raise InvalidValue(f"a mode is a number such as 0o755, not {mode!r}")
        node = self.view.existing(path := self.locate(given))
        if node.kind != DIR:
            require_file(path, node)
        elif not path:
            raise PathError("the workspace's root is not part of a transaction; use os.chmod")
        info = None if node.origin is None else self.view.tree.lstat(node.origin)
        if info is not None and os.geteuid() not in (0, info.st_uid):
            raise paths.os_error(errno.EPERM, path)
        self.require_our_mount(path if node.kind == DIR else paths.parent(path))
        self.view.put(path, node._replace(mode=mode & 0o7777, inherits=False))

    def _removable(self, path: str) -> list[tuple[str, Node]]:
        """A path and all below it, parents first, once it is sure that they can go."""
        if not path:
            raise PathError("the workspace's root cannot be deleted, moved or replaced")
        self.view.existing(path)
        self.require_entry(path)
        found = []
        for below, node in self.view.walk(path):
            if node.kind == DIR:
                self.require_our_mount(below)
                if node.origin is not None:
                    self.view.tree.refuse_nested_workspace(node.origin)
            found.append((below, node))
        return found

    def delete(self, given: object, *, recursive: bool) -> None:
        node = self.view.existing(path := self.locate(given, follow=False))
        if node.kind == DIR and path and not recursive and self.view.names(path):
            raise OSError(errno.ENOTEMPTY, "Directory not empty; delete it recursively", path)
        going = self._removable(path)
        for below, node in going:
            if node.kind == DIR and self.view.names(below):
                self._require_access(below, node, os.W_OK | os.X_OK)
        self._remove(going)
        for _, node in going:
            self._shadow.orphan(node)

    def _remove(self, going: list[tuple[str, Node]]) -> None:
        for path, _ in reversed(going):
            self.view.put(path, REMOVED)

    def rename(self, source: object, destination: object) -> None:
        view = self.view
        old, new = self.locate(source, follow=False), self.locate(destination, follow=False)
        moving = self._removable(old)
        if _names_directory(destination) and moving[0][1].kind != DIR:
            hint = "Only a directory can take a name that ends in a slash; give the file's new name"
            raise OSError(errno.ENOTDIR, hint, paths.text_of(destination))
        respelled = paths.join(paths.parent(new), os.path.basename(paths.text_of(destination)))
        if old == new:
            if respelled == old or not view.tree.same_path(respelled, old):
                return
            new = respelled
        if paths.within(new, old):
            raise OSError(errno.EINVAL, f"Cannot move {old} into itself", new)
        self.require_entry(new)
        if (replaced := view.get(new)) is not None:
            if (moving[0][1].kind == DIR) != (replaced.kind == DIR):
                raise paths.os_error(errno.EISDIR if replaced.kind == DIR else errno.ENOTDIR, new)
            if replaced.kind == DIR and view.names(new):
                raise paths.os_error(errno.ENOTEMPTY, new)
            self._removable(new)
        if view.real_paths.covers(new) and any(node.kind == SPECIAL for _, node in moving):
            raise PathError(f"{old} holds a special file, which cannot go where path() points")
        for path, _ in moving:
            view.touch(path)
            view.note_unseen(path)
        moved = [(new + path[len(old) :], view.detach(node)) for path, node in moving]
        self.make_parents(new)
        if replaced is not None and replaced.kind == DIR:
            view.put(new, REMOVED)
        # Where both names are one file, the old must go first. Otherwise it goes last, so that
        # a failure half way loses nothing that a program wrote through path().
        same = view.tree.same_path(old, new)
        self._remove(moving if same else [])
        for path, node in moved:
            view.put(path, node)
        self._remove([] if same else moving)
        self._shadow.orphan(replaced)
        stale_bytecode.expire_in_real_paths(view, [new])

    def expect(self, given: object, version: object) -> None:
        if not isinstance(version, str):
            raise InvalidValue(f"a version is a string from version(), not {version!r}")
        self.expect_at(self.locate(given), version)

    def expect_at(self, path: str, version: str) -> None:
        self._shadow.set("expected", path, [*self._shadow.expected.get(path, ()), version])

    def post(self, address: str, data: bytes, label: str) -> None:
        osfs.write_new(self._shadow.locate(blob := Role.STAGED.new_name()), data, 0o600)
        self._shadow.set("posts", label, Post(blob, address, label))


def _names_directory(given: object) -> bool:
    return paths.text_of(given).endswith(("/", "/."))


def new_directory() -> Node:
    return Node(DIR, 0o777 & ~metadata.umask(), inherits=True)
