"""Beginning a transaction, working in it while it is open, and rolling it back."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from shadowfs.core import clock, epochs, lock, osfs, recovery, status
from shadowfs.core.errors import (
    Conflict,
    LockTimeout,
    RecoveryError,
    TransactionClosed,
    UnknownTransaction,
)
from shadowfs.core.records import Record
from shadowfs.core.shadow import LOG, Gone, Shadow, append_ending, peek
from shadowfs.core.staged import Options
from shadowfs.core.store import Store

T = TypeVar("T")
REASONS = ("explicit", "conflict", "timeout", "server_restart", "error")

# A live process holds a lock on each shadow directory that it owns; here are this process's.
_owned: dict[str, int] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_owned.clear)

deaths = 0  # How many the fault injector has simulated.

_WHY = {
    "explicit": "was rolled back",
    "conflict": "was rolled back after a conflict",
    "timeout": "timed out and was rolled back (begin takes a longer timeout, and extend adds time)",
    "server_restart": "was rolled back because its process died",
    "error": "was rolled back after an error",
}


def begin(
    store: Store, options: Options, *, queued: bool = False, epoch: int | None = None
) -> Shadow:
    """A `queued` one has still to wait for its scopes, and then to be admitted."""
    shadow, info = store.shadow(new_id()), _starting_point(store, options)
    info.update(id=shadow.id, options=vars(options), pid=os.getpid())
    info["epoch"] = epoch or epochs.take(store.layout)
    if queued:
        info.update(queued=True, deadline=info["deadline"] and info["deadline"] + options.wait)
    try:
        osfs.mkdir(shadow.folder)
    except FileNotFoundError:
        store.layout.ensure()
        osfs.mkdir(shadow.folder)
    try:
        _owned[shadow.folder] = fd = os.open(shadow.folder, os.O_RDONLY)
        lock.acquire(fd, lock.WAIT)
        shadow.start(info)
        if options.detached and not queued:
            disown(shadow)
    except BaseException:
        disown(shadow)
        with suppress(OSError):
            osfs.remove_tree(shadow.folder)
        raise
    return shadow


def _starting_point(store: Store, options: Options) -> Record:
    """Where the timeout and the conflict window start."""
    if store.settled() is None:
        with suppress(LockTimeout):  # A live commit needs no recovery, and is not waited for.
            store.locked(lambda: None, wait=0)
    since, now = store.position(), time.time()
    point: Record = {"began": now, "deadline": options.timeout and now + options.timeout}
    point.update(since=since, oldest=since, stamp=clock.stamp(store.layout))
    if store.lookout is not None:
        point.update(lookout=store.lookout.token, point=store.lookout.now())
    return point


def admit(store: Store, shadow: Shadow) -> None:
    if shadow.info.get("queued"):
        # The one ahead may be closed but still tidying, and must be outside the conflict window.
        last = store.tail().txn_id
        if last and os.path.exists(f"{store.layout.folder('history', last)}/{LOG}"):
            store.locked(lambda: None)
        shadow.note(queued=False, **_starting_point(store, shadow.options))
        if shadow.options.detached:
            disown(shadow)


def is_ours(shadow: Shadow) -> bool:
    return shadow.folder in _owned


def anchor(shadow: Shadow) -> int | None:
    """A descriptor that is older than everything this transaction wrote."""
    return _owned.get(shadow.folder)


def disown(shadow: Shadow) -> None:
    if (fd := _owned.pop(shadow.folder, None)) is not None:
        lock.release(fd)


def disown_all() -> None:
    """What the death of this process would do to its transactions."""
    global deaths
    deaths += 1
    while _owned:
        lock.release(_owned.popitem()[1])


def _has_owner(folder: str) -> bool:
    """Whether a live process, this one or another, holds a transaction's directory."""
    return folder in _owned or lock.is_locked(folder)


def _overdue(folder: str, info: Record) -> str | None:
    """Why a transaction must be rolled back without being asked, if it must."""
    unowned = (info["options"]["detached"] and not info.get("queued")) or info.get("proposed")
    if not (unowned or _has_owner(folder)):
        return "server_restart"
    if runs := info.get("runs"):
        # No timeout ends a running command. What a killed one wrote so far must not be committed.
        return None if all(lock.is_locked(f"{folder}/{run}") for run in runs) else "server_restart"
    deadline = info["deadline"]
    return "timeout" if deadline is not None and time.time() >= deadline else None


def while_open(store: Store, shadow: Shadow, work: Callable[[], T], wait: float | None = None) -> T:
    """Call `work` under a transaction's lock, or raise `TransactionClosed`."""

    def checked() -> T:
        if not shadow.info:
            raise Gone
        if shadow.info.get("committing"):
            store.locked(lambda: _after_interrupted_commit(store, shadow))
        if reason := _overdue(shadow.folder, shadow.info):
            close(store, shadow, reason, keep=True)
            store.recovered.append(f"transaction {shadow.id} {_WHY[reason]}")
            raise Gone
        return work()

    try:
        if shadow.outcome is not None:
            raise Gone
        return shadow.locked(checked, lock.WAIT if wait is None else wait)
    except Gone:
        pass
    disown(shadow)
    with suppress(OSError):
        shadow.close_handles()
    raise _closed(store, shadow)


def _after_interrupted_commit(store: Store, shadow: Shadow) -> None:
    if not shadow.is_there:
        raise Gone
    # After a power cut the journal can be ahead of the directory's move to history.
    record = status.find_ending(store, shadow.id, shadow.info["since"])
    if record is not None and record["t"] == "commit":
        recovery.finish(store.layout, shadow.id, recovery.steps_of(record))
        raise Gone
    recovery.drop_links(shadow.folder)
    with suppress(OSError):
        shadow.note(committing=False)


def _closed(store: Store, shadow: Shadow) -> TransactionClosed:
    try:
        if shadow.outcome is not None:
            now = status.of_ending(store, shadow.outcome)
        else:
            now = status.lookup(store, shadow.id)
    except UnknownTransaction:
        if not shadow.info:
            raise
        return TransactionClosed(
            f"transaction {shadow.id} is gone: .shadowfs was removed while it was open, as `git "
            "clean -fdx` does. Nothing was applied. Begin again.",
            "error",
        )
    if now.state == "committed":
        return TransactionClosed(f"transaction {now.id} is committed; begin another", "committed")
    reason = now.reason or "error"
    way_out = f"`shadowfs reopen {now.id}` brings its work back" if now.kept else "begin another"
    return TransactionClosed(f"transaction {now.id} {_WHY[reason]}; {way_out}", reason)


def close(
    store: Store, shadow: Shadow, reason: str, *, keep: bool, conflicts: Sequence[Conflict] = ()
) -> None:
    """Roll back a transaction whose lock is held. It must work on a full disk."""
    with suppress(OSError):
        shadow.close_handles()
    layout, keep = store.layout, keep and shadow.has_work
    if keep:
        with suppress(OSError):
            shadow.spill_bases()
    listed = [[each.resource, each.reason, each.writer, each.writer_txn] for each in conflicts]
    record = status.ending(shadow.info, "rollback", shadow.ops, reason=reason, conflicts=listed)
    if message := shadow.info.get("message"):
        record["message"] = message
    if warnings := shadow.info.get("closing_warnings"):
        record["warnings"] = warnings
    if shadow.restored:
        record["restored"] = shadow.restored
    kept = layout.folder("kept", shadow.id)

    def end() -> None:
        folder = layout.folder("aborting", shadow.id)
        if not os.path.isdir(folder):
            if not shadow.is_there:
                raise Gone
            osfs.replace(shadow.folder, folder)  # That directory is never full, as `kept` can be.
        shadow.outcome = record
        if shadow.info.get("committing"):
            with suppress(OSError):
                recovery.drop_links(folder)
                if relinked := _relinked(store, shadow):
                    record["relinked"] = relinked
        _file_away(store, folder, kept, record)

    try:
        store.locked(end, shadow.options.wait)
    finally:
        if shadow.outcome is not None:
            disown(shadow)
    with suppress(OSError):
        if keep and store.durable:
            recovery.flush_all(kept)
            osfs.flush([os.path.dirname(kept), f"{layout.state}/open"])
        elif not keep and not recovery.held_for(kept):
            discard(store, kept)


def _relinked(store: Store, shadow: Shadow) -> list[tuple[str, int, int]]:
    """The ctimes that a failed commit's links moved, which others must not take for changes."""
    found = ((path, seen, store.tree.lstat(path)) for path, seen in shadow.linked.items())
    return [
        (path, seen.ctime, now.st_ctime_ns) for path, seen, now in found if now and seen.still(now)
    ]


def _file_away(store: Store, folder: str, kept: str, record: Record) -> None:
    with suppress(OSError):
        append_ending(folder, record)
    with suppress(OSError):
        append(store, record)
    with suppress(OSError):  # Left in `aborting`, it is filed away by the next `reap`.
        osfs.replace(folder, kept)


def append(store: Store, record: Record) -> None:
    """Add a record that needs no flush, under the commit lock."""
    make_room(store)
    store.journal.append(record)


def make_room(store: Store) -> None:
    if store.journal.is_full():
        store.journal.rotate()
        store.sweep_due = True


def discard(store: Store, folder: str) -> None:
    """Remove a closed transaction's directory. It is hidden first, so no half of it is seen."""
    hidden = f"{os.path.dirname(folder)}/.{os.path.basename(folder)}"
    with suppress(FileNotFoundError):
        osfs.replace(folder, hidden)
    osfs.remove_tree(hidden)


def reap(store: Store, only: str | None = None, wait: float | None = None) -> None:
    """Roll back the transactions that have timed out or lost their process."""
    layout = store.layout
    if store.settled() is None:
        store.locked(lambda: None, wait)
    for txn_id in [only] if only else layout.ids("open"):
        folder = layout.folder("open", txn_id)
        if (info := peek(folder)) is None:
            _reap_nameless(store, txn_id)
        elif _lost_its_move(store, folder, info):
            set_aside(store, txn_id)
        elif _overdue(folder, info) or info.get("committing"):
            try:
                while_open(store, store.shadow(txn_id), lambda: None, wait=0)
            except (TransactionClosed, LockTimeout, UnknownTransaction):
                continue
            except RecoveryError:
                # A power cut can leave holes in a log that was never flushed.
                store.locked(lambda: None)
                set_aside(store, txn_id)
    if layout.ids("aborting"):
        store.locked(lambda: _reap_aborted(store))


def _lost_its_move(store: Store, folder: str, info: Record) -> bool:
    """Whether a power cut took a finished commit back to `open`, with a log that does not say so.

    Each commit flushes `open`, so only the newest records can be ahead of it.
    """
    if info["id"] in store.vetted or _has_owner(folder):
        return False
    active = store.tail().base
    since = max(info["since"], [active, *store.journal.bases(active)][-1])
    if (record := status.find_ending(store, info["id"], since)) is None:
        store.vetted.add(info["id"])
    return record is not None and record["t"] == "commit"


def _reap_aborted(store: Store) -> None:
    for txn_id in store.layout.ids("aborting"):
        folder, kept = (store.layout.folder(stage, txn_id) for stage in ("aborting", "kept"))
        info = peek(folder)
        if info is None or status.find_ending(store, txn_id, info["since"]):
            with suppress(OSError):
                osfs.replace(folder, kept)
        else:
            record = status.ending(info, "rollback", info["ops"], reason="error")
            _file_away(store, folder, kept, info.get("ending") or record)


def _reap_nameless(store: Store, txn_id: str) -> None:
    """A directory without a log is a begin() under way, or the remains of a crash."""
    folder = store.layout.folder("open", txn_id)
    with suppress(FileNotFoundError):
        names = set(os.listdir(folder))
        if names and LOG not in names:
            store.locked(lambda: _keep_stray(store, txn_id))
        elif names - {LOG}:
            set_aside(store, txn_id)
        elif names or time.time() - os.stat(folder).st_mtime > 60:
            # begin() locks the directory before it makes the log, and until that is written.
            if _has_owner(folder):
                return
            if names and os.path.getsize(f"{folder}/{LOG}"):
                set_aside(store, txn_id)
            else:
                discard(store, folder)


def _keep_stray(store: Store, txn_id: str) -> None:
    """Files that a program wrote through a path from `txn.path()` after the transaction ended."""
    folder, name = store.layout.folder("open", txn_id), new_id()
    if os.path.isdir(folder) and not os.path.exists(f"{folder}/{LOG}"):
        note = f"files written after transaction {txn_id} ended are in .shadowfs/kept/{name}"
        recovery.hold(folder, [note])
        osfs.replace(folder, store.layout.folder("kept", name))
        store.recovered.append(note)


def new_id() -> str:
    return os.urandom(status.ID_LENGTH // 2).hex()


def set_aside(store: Store, txn_id: str) -> None:
    """Close a transaction whose log cannot be trusted. Unless it committed, keep all its files."""
    folder = store.layout.folder("open", txn_id)

    def end() -> None:
        if not os.path.isdir(folder):
            return
        record, info = status.find_ending(store, txn_id), peek(folder)
        if record is not None and record["t"] == "commit":
            recovery.finish(store.layout, txn_id, recovery.steps_of(record))
        elif info is None or _overdue(folder, info) or not _replays(txn_id, folder):
            now = time.time()
            info = info or {"id": txn_id, "options": {"agent": ""}, "began": now, "deadline": now}
            record = status.ending(info, "rollback", info.get("ops", 0), reason="server_restart")
            _file_away(store, folder, store.layout.folder("kept", txn_id), record)

    store.locked(end)


def _replays(txn_id: str, folder: str) -> bool:
    try:
        Shadow(txn_id, folder).load()
    except RecoveryError:
        return False
    return True


def drop_kept(store: Store, txn_id: str) -> None:
    """Remove the kept work of an attempt that is being redone, unless it holds somebody's save."""
    kept = store.layout.folder("kept", txn_id)
    if os.path.isdir(kept) and not recovery.held_for(kept):
        discard(store, kept)
