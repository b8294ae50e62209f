"""The directory that a command writes to, and the record of what was in it at the start.

It is an overlay's upper directory or a whole copy of the view. The record is on disk, so the
writes of a command can be staged even after the process that ran it was killed.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field

from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging.entries import Node
from shadowfs.core.staging.view import View
from shadowfs.core.store import clock, records
from shadowfs.errors import RecoveryError
from shadowfs.fs import fingerprint, metadata, osfs
from shadowfs.fs.fingerprint import DIR, FILE
from shadowfs.fs.paths import STATE_DIR

OVERLAY, COPY = "overlay", "copy"
_RECORD = "start"


@dataclass
class Layer:
    folder: str
    backend: str
    tree: str  # Relative to the folder.
    txn_id: str
    began: int  # The transaction's stamp, and its journal position.
    since: int
    opened: int  # The command surely sees what the real tree has held since before this stamp.
    stamp: int = 0  # Later than all that was placed, and no later than the command's first write.
    placed: dict[str, list[int]] = field(default_factory=dict)  # Each one's inode and st_mode.
    staged: dict[str, str] = field(default_factory=dict)  # The `signatures` at the start.
    unreadable: list[str] = field(default_factory=list)  # What a copy had to leave out.

    @classmethod
    def new(cls, view: View, folder: str, backend: str, tree: str) -> Layer:
        state, opened = view.shadow.state, clock.stamp(view.store.layout)
        return cls(folder, backend, tree, view.shadow.id, state.stamp, state.since, opened)

    @classmethod
    def load(cls, folder: str) -> Layer | None:
        """None if its command never started."""
        try:
            record = records.decode(osfs.read(f"{folder}/{_RECORD}"))
        except FileNotFoundError:
            return None
        if record is None:
            raise RecoveryError(f"{folder}/{_RECORD} is damaged; the command's files are beside it")
        return cls(folder, **record["layer"])

    def save(self, view: View) -> None:
        self.stamp = clock.stamp(view.store.layout)
        fields = {name: value for name, value in vars(self).items() if name != "folder"}
        line = records.encode({"t": "layer", "layer": fields})
        osfs.write_atomically(f"{self.folder}/{_RECORD}", line, durable=False)

    def locate(self, path: str = "") -> str:
        return f"{self.folder}/{self.tree}/{path}" if path else f"{self.folder}/{self.tree}"

    def is_as_placed(self, path: str, info: os.stat_result) -> bool:
        placed = self.placed.get(path)
        return placed == [info.st_ino, info.st_mode] and info.st_ctime_ns < self.stamp

    def place(self, view: View, path: str, node: Node) -> None:
        """Put a node in. A directory stays open to its owner until `shut`."""
        full = self.locate(path)
        if node.kind == DIR:
            osfs.mkdir(full)
            return
        if node.kind == FILE:
            try:
                osfs.duplicate(view.content(node), full)
            except BaseException:
                osfs.remove_tree(full)
                raise
        else:
            osfs.symlink(node.target or "", full)
        self._apply_metadata(view, path, node)

    def shut(self, view: View, path: str, node: Node) -> None:
        """Finish a directory whose content is in."""
        if node.origin is not None and (real := view.tree.lstat(node.origin)) is not None:
            osfs.utime(self.locate(path), real.st_mtime_ns)
        self._apply_metadata(view, path, node)

    def _apply_metadata(self, view: View, path: str, node: Node) -> None:
        full = self.locate(path)
        if node.origin is not None:
            with suppress(FileNotFoundError, NotADirectoryError):  # That will be a conflict.
                metadata.carry(view.tree.full(node.origin), full, os.lstat(full))
        if node.kind in (FILE, DIR) and fingerprint.mode_of(os.lstat(full)) != node.mode:
            metadata.set_mode(full, node.mode)
        self.note(path)

    def note(self, path: str) -> None:
        info = os.lstat(self.locate(path))
        self.placed[path] = [info.st_ino, info.st_mode]


def holds_private_copy(directory: str) -> bool:
    """Whether the copy that a command runs in lies directly in this directory."""
    return (
        re.fullmatch(rf"(?s).*/\{STATE_DIR}/open/[^/]+/{Role.RUN}[^/]+/copy", directory) is not None
    )


def signatures(view: View, staged: dict[str, Node]) -> dict[str, str]:
    """For each staged file, something that changes when it is staged or written again."""
    found = {}
    for path, node in staged.items():
        if node.blob and (info := fingerprint.lstat(view.content(node))):
            found[path] = f"{node.blob} {info.st_size} {info.st_mtime_ns}"
    return found
