"""Finding out what a command did to its layer."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from shadowfs.core import fingerprint, osfs, paths
from shadowfs.core.fingerprint import DIR, FILE, SPECIAL
from shadowfs.core.layout import NAME
from shadowfs.run import overlay
from shadowfs.run.layer import OVERLAY, Layer


class Entry(NamedTuple):
    """A path that the command may have changed. Without `info`, it removed the path."""

    path: str
    info: os.stat_result | None
    inherited: bool = False  # The directory was there before the command.
    only: frozenset[str] | None = None  # The directory was made anew, and holds just these names.


def written(layer: Layer) -> Iterator[Entry]:
    """Parents come first. What is given is readable until the next one is asked for."""
    placed_in = defaultdict(set)
    for path in filter(None, layer.placed):
        placed_in[paths.parent(path)].add(path.rpartition("/")[2])
    pending = [""]
    with ExitStack() as directories:
        while pending:
            info = fingerprint.lstat(full := layer.locate(path := pending.pop()))
            kind = info and fingerprint.kind_of(info)
            if info is None or (kind != DIR and layer.is_as_placed(path, info)):
                if info is None and path in layer.placed:
                    yield Entry(path, None)
            elif kind == SPECIAL:
                # A socket or a pipe holds no bytes, but it may stand where a file was.
                if path != NAME and (overlay.is_whiteout(info) or path in layer.placed):
                    yield Entry(path, None)
            elif kind != DIR:
                with _opened(full, info, 0o400 if kind == FILE else 0):
                    yield Entry(path, info)
            else:
                directories.enter_context(_opened(full, info, 0o700))
                names = frozenset(os.listdir(full))
                opaque, copied = overlay.marks(full) if layer.backend == OVERLAY else (False, False)
                was = layer.placed.get(path)
                inherited = copied or (was is not None and was[1] >> 12 == info.st_mode >> 12)
                yield Entry(path, info, inherited, names if opaque else None)
                if not (path and paths.is_reserved(path.rpartition("/")[2])):
                    below = sorted(names | placed_in[path], reverse=True)
                    pending += [paths.join(path, name) for name in below]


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
