"""A transaction's shadow directory: its files, and the log that says what they are.

The log is the only state. Every process that works on the transaction replays it under its lock,
so a shell script can stage in one process and commit in another.
"""

import os
import weakref
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache, partial
from typing import IO, Any, Self

from shadowfs import log, resources
from shadowfs.core.promotion.blobs import LOG, UNSEARCHED, Role
from shadowfs.core.staging import ownership
from shadowfs.core.staging.entries import TABLES, Base, Node, Post
from shadowfs.core.staging.path_index import PathIndex
from shadowfs.core.staging.state import Options, Phase, TransactionState
from shadowfs.core.store import folders, pack, records
from shadowfs.core.store.records import Record
from shadowfs.core.store.store import Store
from shadowfs.errors import RecoveryError, WayOut
from shadowfs.fs import lock, mounts, osfs

_EAGER_FILES = 8
_LONG_LOG = 64 << 10
_HELD_BYTES = 16 << 20

_shadows = weakref.WeakValueDictionary[tuple[int, Store, str], "Shadow"]()


def _flush_all_handles() -> None:
    """Before a fork. A child would write its copy of each buffer again."""
    for shadow in list(_shadows.values()):
        with suppress(OSError, ValueError, RuntimeError):
            shadow.flush_handles()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_flush_all_handles)


class Gone(Exception):
    """The shadow directory is no longer where an open transaction's is."""


class Shadow:
    def __init__(self, txn_id: str, folder: str) -> None:
        self.id = txn_id
        self.folder = folder
        self._log = f"{folder}/{LOG}"
        self.state = TransactionState()
        self.tables: dict[str, dict[str, Any]] = {name: {} for name in TABLES}
        self.index = PathIndex()
        self.nodes = self.tables["nodes"] = self.index.nodes
        self.bases: dict[str, Base] = self.tables["bases"]
        self.posts: dict[str, Post] = self.tables["posts"]
        self.exposed: dict[str, bool] = self.tables["exposed"]
        self.expected: dict[str, list[str]] = self.tables["expected"]
        self.calls: dict[str, Record] = self.tables["calls"]
        self.staged_in = self.index.names_in
        self.labelled: dict[str, set[str]] = defaultdict(set)  # The paths that have had each label.
        # For each savepoint in this process: by table and key, the values that have been replaced.
        self.replaced: dict[object, dict[tuple[str, str], Any]] = {}
        self.outcome: Record | None = None  # How it ended, if this process ended it.
        self.handles: weakref.WeakKeyDictionary[IO[Any], int] = weakref.WeakKeyDictionary()
        self.lock = lock.Lock(partial(_open_log, self._log))
        self._size = 0
        self.held_bases: dict[str, bytes] = {}
        self._held_bytes = 0
        self._written = 0
        self._is_logged = bool(txn_id) and log.is_on(log.DEBUG)
        self._unsaved: list[tuple[str, str, Any, Any]] = []
        self._orphans: list[str] = []
        self._shelved: frozenset[str] = frozenset()

    @property
    def options(self) -> Options:
        return self.state.options

    @property
    def has_work(self) -> bool:
        return bool(self.nodes or self.posts or self.exposed or self.state.runs)

    @property
    def is_there(self) -> bool:
        return os.path.exists(self._log)

    @property
    def is_closed(self) -> bool:
        return self.outcome is not None or not self.is_there

    def starts_writeback(self) -> bool:
        """Whether the next file should head for the disk at once. A large batch goes as one."""
        self._written += 1
        return self._written <= _EAGER_FILES and not self.options.detached

    @property
    def started(self) -> bool:
        return self.state.ops == self._written <= _EAGER_FILES and not self.options.detached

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
        if self._shelved and name.partition("/")[0] in self._shelved:
            name = f"{UNSEARCHED}/{name}"
        return f"{self.folder}/{name}"

    def copy_in(self, source: str) -> str:
        """Copy a file to a new blob, and give its name."""
        osfs.duplicate(source, self.locate(blob := Role.STAGED.new_name()))
        return blob

    def catch_up(self, fd: int) -> None:
        """Read what others have logged. Call this on taking the lock."""
        try:
            mounts.refresh(self._log)
            size = os.stat(self._log).st_size  # By name: it may have closed while we waited.
        except FileNotFoundError:
            raise Gone from None
        if size > self._size:
            self._replay(records.read_at(fd, self._size, size - self._size))
            if self._size < size:
                osfs.truncate(fd, self._size)

    def load(self) -> Self:
        """Read a log that nobody writes to any more."""
        self._shelved = folders.shelved(self.folder)
        with suppress(FileNotFoundError):
            self._replay(osfs.read(self._log)[self._size :])
        return self

    def lock_holder(self, wait: float) -> str:
        return f"transaction {self.id} has been busy in another thread or process for {wait:g} s"

    def _replay(self, data: bytes) -> None:
        for line in records.lines(data):
            if not line.endswith(b"\n"):
                return  # An append that never finished, and so was never acknowledged.
            if (record := records.decode(line)) is None:
                cause = f"the log of transaction {self.id} is damaged."
                raise RecoveryError(cause, way_out=WayOut.REPAIR)
            self._apply(record)
            self._size += len(line)

    def _apply(self, record: Record) -> None:
        if record["t"] == "op":
            self.state = self.state.with_ops(record["n"])
            for table, key, value in record["set"]:
                self._assign(table, key, None if value is None else TABLES[table](value))
        else:
            self.state = self.state.updated(record)

    def _assign(self, table: str, key: str, value: Any) -> None:
        for replaced in self.replaced.values():
            replaced.setdefault((table, key), self.tables[table].get(key))
        if table == "nodes":
            self.index.assign(key, value)
        elif value is None:
            self.tables[table].pop(key, None)
        else:
            self.tables[table][key] = value
            if table == "bases" and value.label is not None:
                self.labelled[value.label].add(key)

    def set(self, table: str, key: str, value: Any) -> None:
        """Change a table, or remove a key with None. It lasts once `save` has run."""
        self._unsaved.append((table, key, self.tables[table].get(key), value))
        self._assign(table, key, value)

    def unsaved_count(self) -> int:
        """Pass this to `revert` to take back only the changes that come later."""
        return len(self._unsaved)

    def revert(self, first: int = 0, *, keep_bases: bool = False) -> None:
        """Take back the changes that were not saved. What was seen has still been seen."""
        undone, self._unsaved = self._unsaved[first:], self._unsaved[:first]
        for table, key, old, _ in reversed(undone):
            self._assign(table, key, old)
        if keep_bases:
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
            self._append({"t": "op", "n": self.state.ops + ops, "set": changes})
        except BaseException:
            self.revert()
            raise
        self._unsaved = []
        if self._is_logged:
            self._tell(changes)
        self.state = self.state.with_ops(self.state.ops + ops)
        while self._orphans:
            with suppress(OSError):
                osfs.unlink(self.locate(self._orphans.pop()))

    def _tell(self, changes: list[tuple[str, str, Any]]) -> None:
        for table, key, new in changes:
            if table in ("nodes", "posts"):
                label = key if table == "posts" else key in self.bases and self.bases[key].label
                verb = "unstaged" if new is None else "staged"
                log.tell(self.id, "%s %r", verb, label or resources.of_path(key), level=log.DEBUG)

    def orphan(self, node: Node | None) -> None:
        """Free a node's content at the next `save`, unless a savepoint may still need it."""
        if node and node.blob and Role.STAGED.includes(node.blob) and not self.state.savepoints:
            self._orphans.append(node.blob)

    def update(self, state: TransactionState) -> None:
        """Log a new state at once. `revert` does not take it back."""
        if state != self.state:
            self._append(state.record_after(self.state))
            self.state = state

    def end(self, record: Record) -> None:
        """Remember that this process has committed it or rolled it back."""
        phase = Phase.COMMITTED if record["t"] == "commit" else Phase.ROLLED_BACK
        self.state = self.state.to(phase)
        self.outcome = record
        ownership.release(self.folder)

    def flush(self) -> None:
        """Make the directory durable, with all that is in it."""
        folders.flush_all(self.folder, ownership.descriptor(self.folder))
        osfs.flush([os.path.dirname(self.folder)])

    def start(self, state: TransactionState) -> None:
        line = records.encode(state.record_after(self.state))
        osfs.write_new(self._log, line, 0o600)
        self.state, self._size = state, len(line)

    def _append(self, record: Record) -> None:
        assert self.lock.fd is not None, "the transaction's lock is not held"
        line = records.encode(record)
        records.append(self.lock.fd, self._size, line)
        self._size += len(line)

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


def _open_log(path: str) -> int:
    try:
        return os.open(path, os.O_RDWR | os.O_APPEND)
    except (FileNotFoundError, NotADirectoryError):
        raise Gone from None


def open_shadow(store: Store, txn_id: str) -> Shadow:
    """The one object that a workspace has, in this process, for an open transaction."""
    key = os.getpid(), store, txn_id
    folder = store.layout.folder("open", txn_id)
    return _shadows.get(key) or _shadows.setdefault(key, Shadow(txn_id, folder))


def peek(folder: str) -> TransactionState | None:
    """A transaction's state, without its lock and without replaying its work."""
    try:
        mounts.refresh(path := f"{folder}/{LOG}")
        if (info := os.stat(path)).st_size < _LONG_LOG:
            return _state_in(osfs.read(path))
        return _state_in_long(path, (info.st_ino, info.st_size, info.st_mtime_ns))
    except (FileNotFoundError, NotADirectoryError):
        return None


@lru_cache(maxsize=64)
def _state_in_long(path: str, version: tuple[int, int, int]) -> TransactionState | None:
    """Each look at a workspace's events or status peeks at every open transaction."""
    return _state_in(osfs.read(path))


def _state_in(log: bytes) -> TransactionState | None:
    stored: Record = {}
    for record in reversed(list(records.last_first(log, "info"))):
        stored.update(record)
    # Each workspace peeks every second, and one record may hold all that a command wrote.
    count = next((record["n"] for record in records.last_first(log, "op", up_to="set")), 0)
    return TransactionState(ops=count).updated(stored) if "options" in stored else None


def append_ending(folder: str, ending: Record, *, dropped: bool = False) -> None:
    """Note in a closed transaction's log how it ended, after any append that never finished."""
    with osfs.closing(os.open(f"{folder}/{LOG}", os.O_RDWR | os.O_APPEND)) as fd:
        size = os.fstat(fd).st_size
        if size and records.read_at(fd, size - 1, 1) != b"\n":
            size = records.read_at(fd, 0, size).rfind(b"\n") + 1
            osfs.truncate(fd, size)
        record = {"t": "info", "ending": ending, **({"dropped": True} if dropped else {})}
        records.append(fd, size, records.encode(record))
