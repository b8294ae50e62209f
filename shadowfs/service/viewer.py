"""What one agent may read: its paths, its own memory and inbox, and its share of the history."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import shadowfs_mailbox as mail
from shadowfs.core import documents, events, fingerprint, lifecycle, osfs, paths, status
from shadowfs.core.commit import Receipt
from shadowfs.core.errors import InvalidValue, LimitError
from shadowfs.core.events import Event
from shadowfs.core.fingerprint import DIR, FILE, LINK
from shadowfs.core.plan import Change
from shadowfs.core.reading import Reader
from shadowfs.service.caller import Caller
from shadowfs.service.coordinator import Reply, described

T = TypeVar("T")
MAX_READ_BYTES = 64 << 20
_TYPES = {FILE: "file", DIR: "directory", LINK: "symlink"}
_marking = threading.Lock()


class File(NamedTuple):
    path: str  # Resolved, and relative to the root.
    data: bytes
    version: str  # Of the committed file that it is, or that it was staged over.


class Viewer:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._principal = caller.principal
        self._workspace = caller.workspace

    def _through(self, txn_id: str | None, read: Callable[[Reader], T]) -> T:
        if txn_id is not None:
            session = self._caller.transaction(txn_id)._session
            return session.look(
                lambda: session.reader.between_commits(lambda: read(session.reader))
            )
        reader = self._workspace._reader()
        reader.view.permit = self._principal.permit
        return reader.between_commits(lambda: read(reader))

    def _file(self, reader: Reader, given: str) -> str:
        if not self._principal.sees(path := reader.locate(given)):
            self._principal.permit(path, reader.view.get(path))
        return path

    def read(self, given: str, txn_id: str | None = None) -> File:
        def read(reader: Reader) -> File:
            with open(reader.descriptor(path := self._file(reader, given)), "rb") as file:
                data = file.read(MAX_READ_BYTES + 1)
            if len(data) > MAX_READ_BYTES:
                raise LimitError(f"{path} is over {MAX_READ_BYTES >> 20} MiB; read it on the host")
            shadow = reader.view.shadow
            if path in shadow.nodes:
                return File(path, data, fingerprint.version(shadow.bases[path].state))
            return File(path, data, fingerprint.digest_of(data))

        return self._through(txn_id, read)

    def version(self, given: str) -> tuple[str, str]:
        """A path as it resolves, and its committed version."""
        path = self._through(None, lambda reader: self._file(reader, given))
        return path, self._workspace.version(path or ".")

    def entries(self, given: str = ".", txn_id: str | None = None) -> list[dict[str, str]]:
        def read(reader: Reader) -> list[dict[str, str]]:
            directory, found = reader.locate(given), []
            for name in reader.names(directory):
                node = reader.view.get(path := paths.join(directory, name))
                if node is not None and self._principal.passes_through(path):
                    found.append(
                        {"name": name, "path": path, "type": _TYPES.get(node.kind, "special")}
                    )
            return found

        return self._through(txn_id, read)

    def memory(self, txn_id: str | None = None, *, shared: bool = False) -> Mapping[str, Any]:
        if txn_id is not None:
            txn = self._caller.transaction(txn_id)
            return txn.shared_memory if shared else txn.memory
        workspace = self._workspace
        return workspace.shared_memory if shared else workspace.memory(self._principal.agent_id)

    def messages(
        self, *, unread_only: bool, limit: int | None
    ) -> tuple[list[tuple[mail.Message, bool]], dict[str, int]]:
        """Messages in order, each with whether it had been read, and the counts afterwards.

        A limit keeps the oldest unread ones, and then the newest of the rest. They are
        marked as read, and stay in the inbox until a transaction receives them.
        """
        store, agent = self._workspace._store, self._principal.agent_id
        marks = f"{store.layout.state}/read/{mail.inbox_folder(agent).rpartition('/')[2]}"
        with _marking:
            waiting, read = self._workspace.inbox(agent), set[str]()
            with suppress(FileNotFoundError, ValueError):
                read = set(json.loads(osfs.read(marks))) & {message.id for message in waiting}
            wanted = [m.id for m in waiting if m.id not in read]
            wanted += [] if unread_only else [m.id for m in reversed(waiting) if m.id in read]
            shown = set(wanted[:limit])
            chosen = [(m, m.id in read) for m in waiting if m.id in shown]
            if not all(was_read for _, was_read in chosen):
                read.update(message.id for message, _ in chosen)
                documents.make_folder(store, "read")
                osfs.write_atomically(marks, json.dumps(sorted(read)).encode(), durable=False)
        return chosen, {"total": len(waiting), "unread": len(waiting) - len(read)}

    def transactions(self) -> list[Reply]:
        """Those that are open, proposed or have kept work, oldest first."""
        lifecycle.reap(store := self._workspace._store)
        me = self._principal
        return [described(s) for s in status.current(store) if me.admin or s.agent == me.agent_id]

    def history(self, given: str | None = None, limit: int | None = None) -> list[Receipt]:
        if given is not None:
            self._through(None, lambda reader: reader.locate(given, follow=False))
        if self._principal.admin:
            return self._workspace.history(given, limit=limit)
        found = []
        for receipt in self._workspace.history(given):
            if receipt.agent != self._principal.agent_id:
                changes = [change for change in receipt.changes if self._sees(change)]
                receipt = replace(receipt, changes=changes, warnings=[])
            found += [receipt] if receipt.changes else []
        return found[:limit]

    def _sees(self, change: Change) -> bool:
        if change.path is None:
            return change.resource.startswith("shared:")
        return all(self._principal.sees(path) for path in (change.path, change.old_path) if path)

    def may_see(self, event: Event) -> bool:
        if self._principal.admin or event.agent == self._principal.agent_id:
            return True
        named = (event.payload.get(key) for key in ("path", "to"))
        return event.txn_id is None and all(self._principal.sees(path) for path in named if path)

    def events(self, since: int | float | None = None) -> list[Event]:
        return [event for event in self._workspace.events(since) if self.may_see(event)]

    def place(self, after: int | None) -> int:
        """Where following starts: after an event's id, or else now."""
        store = self._workspace._store
        if after is None:
            return store.position() - 1
        if after >= store.tail().end:
            raise InvalidValue(f"no event has the id {after} yet; start again without an id")
        return after

    def follow(self, place: int) -> tuple[list[Event], int]:
        """The events after a place, and the place to go on from."""
        found = events.after(self._workspace._store, place)
        return list(filter(self.may_see, found)), found[-1].id if found else place
