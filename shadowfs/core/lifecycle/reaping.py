"""Closing the transactions that have timed out, lost their process, or lost their log."""

import os
import time
from contextlib import suppress

from shadowfs.core.lifecycle import rollback, status
from shadowfs.core.lifecycle.session import Session, overdue
from shadowfs.core.promotion import plan
from shadowfs.core.promotion.blobs import LOG
from shadowfs.core.staging import ownership
from shadowfs.core.staging.shadow import Shadow, append_ending, open_shadow, peek
from shadowfs.core.staging.state import Options, TransactionState
from shadowfs.core.store import folders
from shadowfs.core.store.store import Store
from shadowfs.errors import LockTimeout, RecoveryError, TransactionClosed, UnknownTransaction


def reap(store: Store, only: str | None = None, wait: float | None = None) -> None:
    """Roll back the transactions that are overdue: all of them, or `only` one."""
    layout = store.layout
    store.wait_until_idle(wait)
    for txn_id in [only] if only else layout.ids("open"):
        folder = layout.folder("open", txn_id)
        if (state := peek(folder)) is None:
            _reap_without_log(store, txn_id)
        elif _lost_its_move(store, folder, state):
            set_aside(store, txn_id)
        elif overdue(folder, state) or state.is_committing:
            try:
                Session(store, open_shadow(store, txn_id)).while_open(lambda: None, wait=0)
            except (TransactionClosed, LockTimeout, UnknownTransaction):
                continue
            except RecoveryError:
                # A power cut can leave holes in a log that was never flushed.
                store.locked(lambda: None)
                set_aside(store, txn_id)
    if layout.ids("aborting"):
        with suppress(LockTimeout):  # Their logs say how they ended, so it can wait.
            store.locked(lambda: rollback.record_aborted(store), 1 if wait is None else wait)


def _lost_its_move(store: Store, folder: str, state: TransactionState) -> bool:
    """Whether a power cut took a finished commit back to `open`, with a log that does not say so.

    Each commit flushes `open`, so only the newest records can be ahead of it.
    """
    if state.id in store.searched_for or ownership.has_owner(folder):
        return False
    active = store.tail().base
    since = max(state.since, [active, *store.journal.archived_positions(active)][-1])
    if (record := status.find_commit(store, state.id, since)) is None:
        store.searched_for.add(state.id)
    return record is not None


def _reap_without_log(store: Store, txn_id: str) -> None:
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
            if ownership.has_owner(folder):
                return
            if names and os.path.getsize(f"{folder}/{LOG}"):
                set_aside(store, txn_id)
            else:
                folders.discard(folder)


def _keep_stray(store: Store, txn_id: str) -> None:
    """Files that a program wrote through a path from `txn.path()` after the transaction ended."""
    folder, name = store.layout.folder("open", txn_id), status.new_id()
    if os.path.isdir(folder) and not os.path.exists(f"{folder}/{LOG}"):
        note = f"files written after transaction {txn_id} ended are in .shadowfs/kept/{name}"
        folders.hold(folder, [note])
        rollback.keep_folder(store, folder, name)
        store.recovered.append(note)


def set_aside(store: Store, txn_id: str) -> None:
    """Close a transaction whose log cannot be trusted. Unless it committed, keep all its files."""
    folder = store.layout.folder("open", txn_id)

    def close() -> None:
        if not os.path.isdir(folder):
            return
        state, now = peek(folder), time.time()
        if (record := status.find_commit(store, txn_id)) is not None:
            folders.finish(store.layout, txn_id, plan.steps_of(record))
        elif state is None or overdue(folder, state) or not _replays(txn_id, folder):
            state = state or TransactionState(txn_id, options=Options(""), began=now, deadline=now)
            record = state.ending_record("rollback", reason="server_restart")
            with suppress(OSError):
                append_ending(folder, record)
            rollback.move_to_kept(store, folder, record)

    store.locked(close)


def _replays(txn_id: str, folder: str) -> bool:
    try:
        Shadow(txn_id, folder).load()
    except RecoveryError:
        return False
    return True
