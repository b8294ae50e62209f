"""What is known about a transaction, open or closed."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from typing import Any

from shadowfs.core import recovery
from shadowfs.core.errors import InvalidValue, UnknownTransaction
from shadowfs.core.records import Record
from shadowfs.core.shadow import LOG, peek
from shadowfs.core.store import Store

ID_LENGTH = 16
SCOPE = "scope "  # In front of each scope that an `info` record names.
_ENDINGS = ("commit", "rollback")


@dataclass(frozen=True)
class Status:
    """A transaction at one moment. Times are Unix seconds.

    `state` is open, proposed, committed or rolled_back, and `reason` says why it was rolled back.
    `kept` says whether its work can be reopened. While it is open, `scopes` are what it claims,
    and `waiting_for` is the id of the transaction that holds it up.
    """

    id: str
    agent: str
    state: str
    reason: str | None
    ops_count: int
    expires_in_seconds: float | None
    created_at: float
    timeout_at: float | None
    closed_at: float | None = None
    message: str | None = None
    conflicts: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    kept: bool = False
    epoch: int | None = None
    scopes: tuple[str, ...] = ()
    waiting_for: str | None = None


@dataclass(frozen=True)
class Effect:
    """A call that is not settled.

    `action` is what is owed: deliver or compensate. `state` is pending, running, failed or
    in_doubt. `id` is also the call's idempotency key.
    """

    id: str
    tool: str
    state: str
    action: str
    txn_id: str
    agent: str
    arguments: dict[str, Any]
    error: str | None


def scopes(info: Record, where: str | None = None) -> list[str]:
    """What a transaction claims, on one frontier or on any."""
    claimed = (key for key in info if key.startswith(SCOPE) and where in (None, info[key]))
    return [key.removeprefix(SCOPE) for key in claimed]


def ending(info: Record, kind: str, ops: int, **more: Any) -> Record:
    """The journal record that ends a transaction."""
    head = {"t": kind, "id": info["id"], "agent": info["options"]["agent"], "ops": ops}
    return {**head, "began": info["began"], "deadline": info["deadline"], "at": time.time(), **more}


def of_open(info: Record) -> Status:
    deadline = info["deadline"]
    return Status(
        id=info["id"],
        agent=info["options"]["agent"],
        state="proposed" if info.get("proposed") else "open",
        reason=None,
        ops_count=info["ops"],
        expires_in_seconds=None if deadline is None else max(0.0, deadline - time.time()),
        created_at=info["began"],
        timeout_at=deadline,
        message=info.get("message"),
        epoch=info.get("shared_epoch") or info.get("epoch"),
        scopes=tuple(scopes(info)),
        waiting_for=info.get("waiting"),
    )


def of_ending(store: Store, record: Record) -> Status:
    committed = record["t"] == "commit"
    folder = store.layout.folder("history" if committed else "kept", record["id"])
    return Status(
        id=record["id"],
        agent=record["agent"],
        state="committed" if committed else "rolled_back",
        reason=record.get("reason"),
        ops_count=record["ops"],
        expires_in_seconds=None if record["deadline"] is None else 0.0,
        created_at=record["began"],
        timeout_at=record["deadline"],
        closed_at=record["at"],
        message=record.get("message"),
        conflicts=tuple(conflict[0] for conflict in record.get("conflicts", ())),
        warnings=(*record.get("warnings", ()), *recovery.held_for(folder)),
        kept=not committed and os.path.exists(f"{folder}/{LOG}"),
    )


def find_ending(store: Store, txn_id: str, since: int = 0) -> Record | None:
    found = store.journal.about(txn_id, since, store.position())
    return next((r for r in found if r["t"] in _ENDINGS and r["id"] == txn_id), None)


def _of_folder(store: Store, txn_id: str) -> Status | None:
    if info := peek(store.layout.folder("open", txn_id)):
        return of_open(info)
    for stage in ("aborting", "kept"):
        if info := peek(store.layout.folder(stage, txn_id)):
            # On a full disk the log may not have taken its ending.
            record = info.get("ending") or find_ending(store, txn_id, info["since"])
            return of_ending(store, record or ending(info, "rollback", info["ops"], reason="error"))
    return None


def lookup(store: Store, txn_id: str) -> Status:
    def read() -> Status:
        if status := _of_folder(store, txn_id):
            return status
        if record := find_ending(store, txn_id):
            return of_ending(store, record)
        raise _unknown(txn_id)

    return store.consistent(read)


def current(store: Store) -> list[Status]:
    """The transactions that are open, proposed or kept, oldest first."""
    ids = {txn_id for stage in ("open", "aborting", "kept") for txn_id in store.layout.ids(stage)}
    found = (_of_folder(store, txn_id) for txn_id in ids)
    return sorted(filter(None, found), key=lambda status: status.created_at)


def notes(store: Store) -> list[str]:
    """Why directories that no transaction accounts for any more are being kept."""
    found = []
    for stage in ("history", "kept"):
        for txn_id in store.layout.ids(stage):
            folder = store.layout.folder(stage, txn_id)
            if not os.path.exists(f"{folder}/{LOG}"):
                found += recovery.held_for(folder)
    return found


def everything(store: Store) -> list[Status]:
    def read() -> list[Status]:
        found = {
            record["id"]: of_ending(store, record)
            for _, record in store.journal.read(0, store.position())
            if record["t"] in _ENDINGS
        }
        found.update((status.id, status) for status in current(store))
        return sorted(found.values(), key=lambda status: status.created_at)

    return store.consistent(read)


def complete_id(store: Store, prefix: object) -> str:
    """The id that starts with a prefix. A whole id is taken as it is."""
    if not isinstance(prefix, str):
        raise InvalidValue(f"a transaction id is a string, not {type(prefix).__name__}")
    if not prefix or prefix.strip("0123456789abcdef") or len(prefix) > ID_LENGTH:
        raise _unknown(prefix)
    if len(prefix) == ID_LENGTH:
        return prefix
    ids = {txn_id for stage in ("open", "aborting", "kept") for txn_id in store.layout.ids(stage)}
    named = store.journal.search(b'"id":"%s' % prefix.encode(), 0, store.position())
    ids.update(record["id"] for record in named if record["t"] in _ENDINGS)
    matches = sorted(txn_id for txn_id in ids if txn_id.startswith(prefix))
    if len(matches) > 1:
        raise InvalidValue(f"{prefix} starts several ids ({', '.join(matches[:5])}); give more")
    if not matches:
        raise _unknown(prefix)
    return matches[0]


def _unknown(txn_id: str) -> UnknownTransaction:
    return UnknownTransaction(
        f"no transaction {txn_id!r} is known here; `shadowfs status` lists them"
    )
