"""Many small copies in one append-only file, which costs far less than a file for each."""

import os
from contextlib import suppress
from itertools import accumulate

from shadowfs.core.promotion.plan import Span
from shadowfs.core.store import records
from shadowfs.fs import fingerprint, osfs

BASES = "versions.read"
AFTER = "versions.new"
# The largest text file that is copied, and so can be merged.
MAX_TEXT = 32 << 20


def add(path: str, *copies: bytes) -> list[Span]:
    with osfs.closing(osfs.create(path, 0o600, os.O_WRONLY | os.O_APPEND)) as fd:
        offset = os.fstat(fd).st_size
        osfs.write_all(fd, b"".join(copies))
    sizes = list(map(len, copies))
    return list(zip(accumulate(sizes, initial=offset), sizes, strict=False))


def get(path: str, span: Span | None, state: fingerprint.State | None) -> bytes | None:
    """A copy, if it is still what `state` says. Packs are not flushed, so it may not be."""
    if span is None or state is None:
        return None
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        data = records.read_at(file.fileno(), *span)
        return data if fingerprint.digest_of(data) == state.digest else None
    return None
