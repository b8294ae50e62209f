"""Taking a command's files out of its layer, as staged content.

A child that the command left running must not change what is committed. So a file is copied, unless
nobody can reach the layer any more. Then it is linked, which leaves the layer whole in case the
staging is cut off.
"""

import os
from contextlib import suppress

from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging.view import View
from shadowfs.fs import fingerprint, metadata, native, osfs
from shadowfs.fs.generated import cache_of
from shadowfs.run.layer import COPY, Layer
from shadowfs.text.encoding import is_text


class Taker:
    def __init__(self, view: View, layer: Layer, *, is_unreachable: bool) -> None:
        self._shadow = view.shadow
        self._root = view.tree.root
        self._layer = layer
        self._is_unreachable = is_unreachable
        # Where the copy was while its command ran. Some programs write that into their output.
        folder = view.store.layout.folder("open", layer.txn_id)
        self._private = f"{folder}/{os.path.basename(layer.folder)}/{layer.tree}"
        self._made: list[str] = []
        self.warnings: list[str] = []

    def file(self, path: str, info: os.stat_result) -> tuple[str, int] | None:
        """A new blob, and its size. None if a child that is still running has removed the file."""
        source, full = self._layer.locate(path), self._shadow.locate(blob := Role.STAGED.new_name())
        self._made.append(full)
        # Names must not share a blob, and a blob must be its owner's to read and write.
        may_link = self._is_unreachable and info.st_nlink == 1 and info.st_mode & 0o600 == 0o600
        if may_link and _link(source, full):
            return blob, info.st_size
        try:
            osfs.copy(source, full)
            copy = os.lstat(full)
            if self._layer.backend == COPY and copy.st_size <= fingerprint.SMALL:
                copy = self._relocate(path, full, copy)
            metadata.carry(source, full, copy)
        except (FileNotFoundError, NotADirectoryError):
            if not os.path.isdir(self._layer.locate()):
                raise
            osfs.remove_tree(full)
            return None
        osfs.chmod(full, 0o600)
        osfs.utime(full, info.st_mtime_ns)
        return blob, copy.st_size

    def _relocate(self, path: str, full: str, info: os.stat_result) -> os.stat_result:
        """Replace the private copy's path by the workspace's, as in the scripts of a new venv."""
        if (private := os.fsencode(self._private)) not in (data := osfs.read(full)):
            return info
        if is_text(data):
            osfs.overwrite(full, data.replace(private, os.fsencode(self._root)))
        elif not cache_of(path):
            self.warnings.append(f"{path} is binary, and names the private copy it was made in")
        return os.lstat(full)

    def target(self, path: str) -> str | None:
        """A symlink's target. None if a child that is still running has removed it."""
        try:
            return os.readlink(self._layer.locate(path)).replace(self._private, self._root)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def drop_all(self) -> None:
        for full in self._made:
            with suppress(OSError):
                osfs.unlink(full)


def _link(source: str, full: str) -> bool:
    """Link a file, without the attributes that a copy would lack. False if that cannot be done."""
    unwanted = [name for name in native.listxattr(source) if not metadata.is_carried(name)]
    # Only root may remove the others, such as a capability.
    if not all(name.startswith(metadata.OVERLAY) for name in unwanted):
        return False
    if not osfs.try_link(source, full):
        return False
    for name in unwanted:
        osfs.removexattr(full, name)
    return True
