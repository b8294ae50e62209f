"""Finding out what a command did to its layer."""

from __future__ import annotations

import os
import stat
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from shadowfs.fs import fingerprint, osfs, paths
from shadowfs.fs.fingerprint import DIR, FILE, SPECIAL
from shadowfs.fs.paths import STATE_DIR
from shadowfs.run import overlay
from shadowfs.run.layer import OVERLAY, Layer


class Entry(NamedTuple):
    """A path that the command may have changed. Without `info`, it removed the path."""

    path: str
    info: os.stat_result | None
    inherited: bool = False  # The directory was there before the command.
    names: frozenset[str] | None = None  # What the layer holds in a directory.
    anew: bool = False  # The directory was made anew, and holds nothing else.


def written(layer: Layer) -> Generator[Entry, None, None]:
    """Parents come first. What is given stays readable until the iterator is closed."""
    placed_in = defaultdict(set)
    for path in filter(None, layer.placed):
        placed_in[paths.parent(path)].add(path.rpartition("/")[2])
    pending = [("", False)]
    with ExitStack() as opened:
        while pending:
            path, hidden = pending.pop()
            try:
                entry = _look(layer, path, hidden, opened)
            except (FileNotFoundError, NotADirectoryError):
                if not path:
                    raise
                continue  # A child that is still running has removed it.
            if entry is None:
                continue
            yield entry
            if entry.names is not None and not (path and paths.is_reserved(os.path.basename(path))):
                below = sorted(entry.names | placed_in[path], reverse=True)
                pending += [(paths.join(path, name), entry.anew) for name in below]


def _look(layer: Layer, path: str, hidden: bool, opened: ExitStack) -> Entry | None:
    """`hidden` says that a directory above was made anew, which an overlay marks only there."""
    if (info := fingerprint.lstat(full := layer.locate(path))) is None:
        return Entry(path, None) if path in layer.placed else None
    kind = fingerprint.kind_of(info)
    if kind != DIR and layer.is_as_placed(path, info):
        return None
    if kind == SPECIAL:
        # A socket or a pipe holds no bytes, but it may stand where a file was.
        if overlay.is_whiteout(info) or path in layer.placed:
            return Entry(path, None) if path != STATE_DIR else None
        return Entry(path, info) if layer.backend == OVERLAY else None
    opened.enter_context(_opened(full, info, {DIR: 0o700, FILE: 0o400}.get(kind, 0)))
    if kind != DIR:
        return Entry(path, info)
    opaque, copied = overlay.directory_flags(full) if layer.backend == OVERLAY else (False, False)
    was = layer.placed.get(path)
    inherited = copied or (was is not None and stat.S_ISDIR(was[1]))
    return Entry(path, info, inherited, frozenset(os.listdir(full)), opaque or hidden)


@contextmanager
def _opened(full: str, info: os.stat_result, bits: int) -> Iterator[None]:
    mode = fingerprint.mode_of(info)
    if shut := mode & bits != bits and os.geteuid() != 0:
        osfs.chmod(full, mode | bits)
    try:
        yield
    finally:
        if shut:
            with suppress(FileNotFoundError):
                osfs.chmod(full, mode)
