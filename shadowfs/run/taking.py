"""Taking a command's files from its layer as staged content.

A child that the command left running must not change what is committed. So a file is copied, unless
nobody can reach the layer any more. Then it is staged where it lies. Either way the layer stays
whole until the staging is logged, in case that is cut off.
"""

import os
from contextlib import suppress

from shadowfs.core.promotion import whole
from shadowfs.core.promotion.blobs import Role
from shadowfs.core.promotion.plan import OWNER_ALL
from shadowfs.core.staging.view import View
from shadowfs.fs import fingerprint, metadata, native, osfs, paths
from shadowfs.fs.generated import cache_of
from shadowfs.run.layer import COPY, Layer
from shadowfs.text.encoding import is_text


class Taker:
    def __init__(self, view: View, layer: Layer, *, is_unreachable: bool) -> None:
        self._shadow = view.shadow
        self._root = view.tree.root
        self._layer = layer
        self._is_unreachable = is_unreachable
        self._name = os.path.basename(layer.folder)
        # Where the copy was while its command ran. Some programs write that into their output.
        folder = view.store.layout.folder("open", layer.txn_id)
        self._private = f"{folder}/{self._name}/{layer.tree}"
        self._usable: set[str] = set()  # The directories in which files may stay.
        self._copies: set[str] = set()
        self.warnings: list[str] = []

    def enter(self, directory: str, info: os.stat_result) -> None:
        """Call it for each directory, before what is in it."""
        above = paths.parent(directory) in self._usable if directory else self._is_unreachable
        if above and info.st_mode & OWNER_ALL == OWNER_ALL:
            self._usable.add(directory)

    def file(self, path: str, info: os.stat_result) -> tuple[str, int] | None:
        """A new blob, and its size. None if a child that is still running has removed the file."""
        source = self._layer.locate(path)
        # Names must not share a blob, and a blob must be its owner's to read and write.
        may_stay = info.st_nlink == 1 and info.st_mode & 0o600 == 0o600
        if may_stay and path.rpartition("/")[0] in self._usable and _make_plain(source):
            return f"{self._name}/{self._layer.tree}/{path}", info.st_size
        full = self._shadow.locate(blob := Role.STAGED.new_name())
        self._copies.add(blob)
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

    def drop(self, blob: str | None) -> None:
        """Give up a blob that is not staged after all."""
        if blob in self._copies:
            osfs.unlink(self._shadow.locate(blob))

    def drop_all(self) -> None:
        for blob in self._copies:
            with suppress(OSError):
                self.drop(blob)

    def clear_layer(self) -> None:
        """Once the run has ended in the log: remove all of its folder that is not staged."""
        blobs = (node.blob for node in self._shadow.nodes.values())
        staged = {blob for blob in blobs if blob and blob.startswith(self._name)}
        if not (directories := whole.directories_of(staged)):
            osfs.remove_tree(self._layer.folder)
        for directory in directories:
            for name in os.listdir(full := self._shadow.locate(directory)):
                if (inner := f"{directory}/{name}") not in staged and inner not in directories:
                    osfs.remove_tree(f"{full}/{name}")
            _make_plain(full)


def _make_plain(full: str) -> bool:
    """Remove the attributes that a copy would lack. False if that cannot be done."""
    if not (names := native.listxattr(full)):
        return True
    unwanted = [name for name in names if not metadata.is_carried(name)]
    # Only root may remove the others, such as a capability.
    if not all(name.startswith(metadata.OVERLAY) for name in unwanted):
        return False
    for name in unwanted:
        osfs.removexattr(full, name)
    return True
