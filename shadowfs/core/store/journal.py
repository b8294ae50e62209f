"""The journal: one append-only sequence of checksummed records, for every process.

A `commit` record that is durable is the commit point. The same records are the history, the
events and the answer to "who changed this since I began". A record's position is its byte offset
counted from the workspace's creation. `journal` holds the newest records; full segments move to
`archive/`. Appends happen only under the commit lock.

`journal.last` is a second copy of the newest commit record, written once that record is durable.
It is how a journal that was cut afterwards is told from an append that never finished.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from shadowfs.core.store import records
from shadowfs.core.store.layout import Layout, segment_header
from shadowfs.errors import RecoveryError, WayOut
from shadowfs.fs import mounts, osfs

SEGMENT_BYTES = 256 << 10
# Retention drops whole segments, so one must not cover too many before-images or too long a time.
SEGMENT_LOAD = 256 << 20
SEGMENT_SECONDS = 24 * 3600
_HEADER_BYTES = 256


class LastCommit(NamedTuple):
    """The newest commit record's place, and the bytes of history that its segment has gathered."""

    txn_id: str
    start: int
    end: int
    load: int


class Tail(NamedTuple):
    """How the journal ends. `txn_id` is set if the last whole record is a commit with steps."""

    start: int  # Of the last whole record.
    end: int  # Of the last whole record.
    txn_id: str | None
    torn: bool  # Whether bytes that are no record follow it.
    base: int  # The position of the active segment.
    started_at: float
    last_commit: LastCommit | None


class Journal:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._known: tuple[tuple[int, int, int], Tail] | None = None

    def token(self) -> tuple[int, int, int]:
        """Something that changes whenever the journal does."""
        mounts.refresh(self._layout.journal)
        info = os.stat(self._layout.journal)
        return info.st_ino, info.st_size, info.st_mtime_ns

    def tail(self) -> Tail:
        token, known = self.token(), self._known
        if known is not None and known[0] == token:
            return known[1]
        last = self.last_commit()
        with open(self._layout.journal, "rb", buffering=0) as file:
            tail = self._read_tail(file.fileno(), last)
        if not tail.torn and (tail.txn_id is None or (last and last.end == tail.end)):
            self._known = token, tail
        return tail

    def _read_tail(self, fd: int, last: LastCommit | None) -> Tail:
        header = self._header(fd)
        base, began, size = header["position"], header["at"], os.fstat(fd).st_size
        if last is not None and last.end == base + size and last.start > base:
            if records.read_at(fd, size - 1, 1) == b"\n":
                return Tail(last.start, last.end, last.txn_id, False, base, began, last)
        window = 4096
        while True:
            offset = max(0, size - window)
            end = size
            for line in reversed(records.lines(records.read_at(fd, offset, size - offset))):
                if (record := records.decode(line)) is not None:
                    txn_id = record["id"] if record.get("steps") else None
                    start = base + end - len(line)
                    return Tail(start, base + end, txn_id, end != size, base, began, last)
                end -= len(line)
            if offset == 0:
                raise damaged(base)
            window *= 16

    def _header(self, fd: int) -> records.Record:
        line = records.read_at(fd, 0, _HEADER_BYTES).partition(b"\n")[0] + b"\n"
        header = records.decode(line)
        if header is None or header["t"] != "start":
            cause = f"the start of {self._layout.journal} is damaged."
            raise RecoveryError(cause, way_out=WayOut.REPAIR)
        return header

    def last_commit(self) -> LastCommit | None:
        try:
            mounts.refresh(self._layout.last_commit)
            with open(self._layout.last_commit, "rb") as file:
                record = records.decode(file.readline(_HEADER_BYTES))
        except FileNotFoundError:
            return None
        return LastCommit(*record["mark"]) if record and record["t"] == "mark" else None

    def append(self, record: records.Record, flush: Callable[[], None] | None = None) -> None:
        """Add a record. With `flush` it is made durable, and `flush` is called right after."""
        tail, line = self.tail(), records.encode(record)
        end = tail.end + len(line)
        with osfs.closing(os.open(self._layout.journal, os.O_WRONLY | os.O_APPEND)) as fd:
            if tail.torn:
                osfs.truncate(fd, tail.end - tail.base)
            records.append(fd, tail.end - tail.base, line)
            if flush is not None:
                osfs.fsync(fd)
                flush()
        txn_id, last = None, tail.last_commit
        if record.get("steps"):
            txn_id = record["id"]
            last = LastCommit(txn_id, tail.end, end, _load(tail) + record["load"])
            self.write_last_commit(last, line)
        tail = tail._replace(start=tail.end, end=end, txn_id=txn_id, torn=False, last_commit=last)
        self._known = self.token(), tail

    def write_last_commit(self, last: LastCommit, line: bytes) -> None:
        self._known = None
        # Overwritten in place and never truncated, which would make ext4 flush it.
        with osfs.closing(osfs.create(self._layout.last_commit, 0o600, os.O_WRONLY)) as fd:
            osfs.write_all(fd, records.encode({"t": "mark", "mark": last}) + line)

    def cut(self, position: int) -> None:
        """Durably drop everything from a position in the active segment."""
        with open(self._layout.journal, "r+b", buffering=0) as file:
            self._known, fd = None, file.fileno()
            osfs.truncate(fd, position - self._header(fd)["position"])
            osfs.fsync(fd)

    def forget_last_commit(self, txn_id: str) -> None:
        if (last := self.last_commit()) is not None and last.txn_id == txn_id:
            self._known = None
            osfs.unlink(self._layout.last_commit)
            osfs.flush([self._layout.state])

    def is_full(self) -> bool:
        tail = self.tail()
        old = time.time() - tail.started_at > SEGMENT_SECONDS
        return old or tail.end - tail.base > SEGMENT_BYTES or _load(tail) > SEGMENT_LOAD

    def rotate(self) -> None:
        """Archive the active segment and start another."""
        layout, tail = self._layout, self.tail()
        archived = self.archived(tail.base)
        osfs.remove_tree(archived)  # Left by a rotation that crashed.
        osfs.link_or_copy(layout.journal, archived)
        osfs.flush([archived, layout.archive])
        osfs.write_atomically(layout.journal, segment_header(tail.end))

    def archived(self, base: int) -> str:
        return f"{self._layout.archive}/{base:020d}"

    def archived_positions(self, active: int) -> list[int]:
        """The positions of the archived segments, oldest first."""
        names = [name for name in self._layout.ids("archive") if name.isdigit()]
        return sorted(base for base in map(int, names) if base < active)

    def chunks(
        self, start: int, end: int, *, backwards: bool = False
    ) -> Iterator[tuple[int, bytes]]:
        """The bytes between two positions that still exist, a segment at a time."""
        with open(self._layout.journal, "rb", buffering=0) as file:
            active = self._header(fd := file.fileno())["position"]
            offset = max(start, active)
            newest = records.read_at(fd, offset - active, end - offset) if end > offset else b""
        if backwards:
            yield offset, newest
        bases = self.archived_positions(active) if start < active else []
        spans = list(zip(bases, [*bases[1:], active], strict=False))
        for base, following in reversed(spans) if backwards else spans:
            if following > start and base < end:
                with suppress(FileNotFoundError):  # It has just aged out.
                    data = osfs.read(self.archived(base))
                    if base + len(data) != following:
                        raise damaged(base + len(data))
                    yield max(start, base), data[max(0, start - base) : end - base]
        if not backwards:
            yield offset, newest

    def read(self, start: int, end: int) -> Iterator[tuple[int, records.Record]]:
        """The records from the position of one up to that of another, oldest first."""
        if start < end:
            for position, data in self.chunks(start, end):
                yield from parse(position, data)

    def backwards(self, end: int) -> Iterator[records.Record]:
        for position, data in self.chunks(0, end, backwards=True):
            yield from (record for _, record in reversed(list(parse(position, data))))

    def search(self, needle: bytes, start: int, end: int) -> Iterator[records.Record]:
        """The records that contain some bytes, newest first."""
        for position, data in self.chunks(start, end, backwards=True):
            stop = len(data)
            while (hit := data.rfind(needle, 0, stop)) >= 0:
                stop = data.rfind(b"\n", 0, hit) + 1
                record = records.decode(data[stop : data.find(b"\n", hit) + 1])
                if record is None:
                    raise damaged(position + stop)
                yield record

    def start_of_line(self, position: int, end: int) -> int:
        """The position of the first record that starts at or after a position."""
        for offset, data in self.chunks(max(0, position - 1), end):
            if offset >= position:
                return offset
            if (newline := data.find(b"\n")) >= 0:
                return offset + newline + 1
        return end

    def about(self, txn_id: str, start: int, end: int) -> Iterator[records.Record]:
        return self.search(b'"id":"%s"' % txn_id.encode(), start, end)


def parse(position: int, data: bytes, up_to: str = "") -> Iterator[tuple[int, records.Record]]:
    """`up_to` is as for `records.decode`."""
    for line in records.lines(data):
        if (record := records.decode(line, up_to)) is not None:
            yield position, record
        elif line.strip(b" \n"):  # Repair blanks what it cannot read, to keep the positions.
            raise damaged(position)
        position += len(line)


def damaged(position: int) -> RecoveryError:
    cause = f"the journal is cut or damaged at position {position}."
    return RecoveryError(cause, way_out=WayOut.REPAIR)


def _load(tail: Tail) -> int:
    return tail.last_commit.load if tail.last_commit and tail.last_commit.start > tail.base else 0
