"""A transaction's shadow directory: its files, and the log that says what they are.

The log is the only state. Every process that works on the transaction replays it under its lock,
so a shell script can stage in one process and commit in another.
"""

from __future__ import annotations

import os
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar

from shadowfs.core import lock, osfs, pack, records
from shadowfs.core.errors import LockTimeout, RecoveryError
from shadowfs.core.fingerprint import Fingerprint
from shadowfs.core.records import Record
from shadowfs.core.staged import TABLES, Base, Node, Options, Post

T = TypeVar("T")
LOG = "log"
TREE = "tree"
_EAGER_FILES = 8
_HELD_BYTES = 16 << 20


class Gone(Exception):
    """The shadow directory is no longer where an open transaction's is."""


class Shadow:
    def __init__(self, txn_id: str, folder: str) -> None:
        self.id = txn_id
        self.folder = folder
        self.info: Record = {}  # The begin record, with every later `info` record laid over it.
        self.options = Options()
        self.ops = 0
        self.tables: dict[str, dict[str, Any]] = {name: {} for name in TABLES}
        self.nodes: dict[str, Node] = self.tables["nodes"]
        self.bases: dict[str, Base] = self.tables["bases"]
        self.posts: dict[str, Post] = self.tables["posts"]
        self.exposed: dict[str, bool] = self.tables["exposed"]
        self.expected: dict[str, list[str]] = self.tables["expected"]
        self.calls: dict[str, Record] = self.tables["calls"]
        self.handover: tuple[str, bytes] | None = None  # What the commit leaves in the ledger.
        self.released = False  # Whether this process has freed its scopes.
        self.loop: Any = None  # The event loop that its async tools were called from.
        self.branches: Record | None = None  # Shared by the branches of one speculation.
        self.staged_in: dict[str, set[str]] = defaultdict(set)  # Directory to staged names.
        self.outcome: Record | None = None  # How it ended, if this process ended it.
        self.restored: list[str] = []  # The paths that a failed commit changed and put back.
        self.linked: dict[str, Fingerprint] = {}  # The files that it took before-images of.
        self.handles: weakref.WeakKeyDictionary[IO[Any], int] = weakref.WeakKeyDictionary()
        self._guard = lock.Guard()
        self._size = 0
        self.held_bases: dict[str, bytes] = {}
        self._held_bytes = 0
        self._written = 0
        self._unsaved: list[tuple[str, str, Any, Any]] = []
        self._orphans: list[str] = []

    @property
    def has_work(self) -> bool:
        return bool(self.nodes or self.posts or self.exposed or self.info.get("runs"))

    @property
    def is_there(self) -> bool:
        return os.path.exists(self.locate(LOG))

    def starts_writeback(self) -> bool:
        """Whether the next file should head for the disk at once. A large batch goes as one."""
        self._written += 1
        return self._written <= _EAGER_FILES and not self.options.detached

    @property
    def started(self) -> bool:
        return self.ops == self._written <= _EAGER_FILES and not self.options.detached

    def hold_base(self, path: str, data: bytes) -> None:
        """Remember a file that is overwritten blindly. Most commits never need it on disk."""
        if (held := self._held_bytes + len(data)) <= _HELD_BYTES:
            self.held_bases[path], self._held_bytes = data, held

    def spill_bases(self) -> None:
        held, self.held_bases = self.held_bases, {}
        wanted = {p: data for p, data in held.items() if p in self.bases and not self.bases[p].copy}
        if wanted:
            spans = pack.add(self.locate(pack.BASES), *wanted.values())
            for path, span in zip(wanted, spans, strict=True):
                self.set("bases", path, self.bases[path]._replace(copy=span))
            self.save()

    def locate(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def new_name(self, prefix: str = "f") -> str:
        """Staged content starts with `f`, and what only one commit attempt needs with `s`."""
        return prefix + os.urandom(8).hex()

    def locked(self, work: Callable[[], T], wait: float) -> T:
        """Call `work` alone and up to date. Raises `Gone` if the transaction is not open."""
        if self._guard.held_here:
            return work()
        log = f"{self.folder}/{LOG}"

        def open_log() -> int:
            try:
                return os.open(log, os.O_RDWR | os.O_APPEND)
            except (FileNotFoundError, NotADirectoryError):
                raise Gone from None

        def caught_up(fd: int) -> T:
            try:
                size = os.stat(log).st_size  # By name: it may have closed while we waited.
            except FileNotFoundError:
                raise Gone from None
            if size > self._size:
                self._catch_up(records.read_at(fd, self._size, size - self._size))
                if self._size < size:
                    osfs.truncate(fd, self._size)
            return work()

        return self._guard.run(open_log, caught_up, wait, self._busy)

    def load(self) -> Shadow:
        """Read a log that nobody writes to any more."""
        with suppress(FileNotFoundError):
            self._catch_up(osfs.read(self.locate(LOG))[self._size :])
        return self

    def _busy(self, wait: float) -> LockTimeout:
        return LockTimeout(
            f"transaction {self.id} has been busy in another thread or process for over {wait:g} s"
        )

    def _catch_up(self, data: bytes) -> None:
        for line in records.lines(data):
            if not line.endswith(b"\n"):
                return  # An append that never finished, and so was never acknowledged.
            if (record := records.decode(line)) is None:
                raise RecoveryError(
                    f"the log of transaction {self.id} is damaged. "
                    "`shadowfs recover --repair` keeps what can be read of its work."
                )
            self._apply(record)
            self._size += len(line)

    def _apply(self, record: Record) -> None:
        if record["t"] == "op":
            self.ops = record["n"]
            for table, key, value in record["set"]:
                self._assign(table, key, None if value is None else TABLES[table](value))
        else:
            self.info.update(record)
            if "options" in record:
                self.options = Options(**record["options"])

    def _assign(self, table: str, key: str, value: Any) -> None:
        if value is None:
            self.tables[table].pop(key, None)
        else:
            self.tables[table][key] = value
        if table == "nodes" and key:
            directory, _, name = key.rpartition("/")
            if value is None:
                self.staged_in[directory].discard(name)
            else:
                self.staged_in[directory].add(name)

    def set(self, table: str, key: str, value: Any) -> None:
        """Change a table, or remove a key with None. It lasts once `save` has run."""
        self._unsaved.append((table, key, self.tables[table].get(key), value))
        self._assign(table, key, value)

    def mark(self) -> int:
        return len(self._unsaved)

    def revert(self, mark: int = 0, *, spare_bases: bool = False) -> None:
        """Take back the changes that were not saved. What was seen has still been seen."""
        undone, self._unsaved = self._unsaved[mark:], self._unsaved[:mark]
        for table, key, old, _ in reversed(undone):
            self._assign(table, key, old)
        if spare_bases:
            for table, key, _, new in undone:
                if table == "bases":
                    self.set(table, key, new)
        self._orphans.clear()

    def save(self, ops: int = 0) -> None:
        """Log the unsaved changes as one record, so that they all happen or none does."""
        if not (self._unsaved or ops):
            return
        changes = [(table, key, new) for table, key, _, new in self._unsaved]
        try:
            self._append({"t": "op", "n": self.ops + ops, "set": changes})
        except BaseException:
            self.revert()
            raise
        self._unsaved = []
        self.ops += ops
        if self._orphans:
            orphans, self._orphans = self._orphans, []
            self._drop(orphans)

    def orphan(self, node: Node | None) -> None:
        """Free a node's content at the next `save`, unless a savepoint may still need it."""
        if node and node.blob and node.blob[0] == "f" and not self.info.get("savepoints"):
            self._orphans.append(node.blob)

    def note(self, **info: Any) -> None:
        record = {"t": "info", **info}
        self._append(record)
        self._apply(record)

    def start(self, info: Record) -> None:
        line = records.encode(record := {"t": "info", **info})
        osfs.write_new(self.locate(LOG), line, 0o600)
        self._apply(record)
        self._size = len(line)

    def _append(self, record: Record) -> None:
        assert self._guard.fd is not None, "the transaction's lock is not held"
        line = records.encode(record)
        records.append(self._guard.fd, self._size, line)
        self._size += len(line)

    def _drop(self, blobs: list[str]) -> None:
        for blob in blobs:
            with suppress(OSError):
                osfs.unlink(self.locate(blob))

    def has_writer(self, blob: str) -> bool:
        """Whether a handle from `open` can still write to some content."""
        inodes = {inode for handle, inode in self.handles.items() if not _is_closed(handle)}
        return any(inodes) and os.lstat(self.locate(blob)).st_ino in inodes

    def flush_handles(self) -> None:
        for handle, inode in list(self.handles.items()):
            if inode and not _is_closed(handle):
                handle.flush()

    def close_handles(self) -> None:
        """Close them all, and then raise the first failure."""
        failure = None
        for handle in list(self.handles):
            try:
                if not _is_closed(handle):
                    handle.close()
            except OSError as error:
                failure = failure or error
        self.handles.clear()
        if failure is not None:
            raise failure


def _is_closed(handle: IO[Any]) -> bool:
    try:
        return handle.closed
    except ValueError:  # Its buffer was detached.
        return True


def peek(folder: str) -> Record | None:
    """A transaction's `info` and its count of operations, without replaying its work."""
    try:
        lines = records.lines(osfs.read(f"{folder}/{LOG}"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    info: Record = {"ops": 0}
    for line in lines:
        if line.startswith(b'{"t":"info"', records.BODY):
            info.update(records.decode(line) or {})
    for line in reversed(lines):
        if line.startswith(b'{"t":"op"', records.BODY) and (record := records.decode(line)):
            info["ops"] = record["n"]
            break
    return info if "options" in info else None


def append_ending(folder: str, ending: Record) -> None:
    """Note in a closed transaction's log how it ended, after any append that never finished."""
    fd = os.open(f"{folder}/{LOG}", os.O_RDWR | os.O_APPEND)
    try:
        size = os.fstat(fd).st_size
        if size and records.read_at(fd, size - 1, 1) != b"\n":
            size = records.read_at(fd, 0, size).rfind(b"\n") + 1
            osfs.truncate(fd, size)
        records.append(fd, size, records.encode({"t": "info", "ending": ending}))
    finally:
        os.close(fd)
