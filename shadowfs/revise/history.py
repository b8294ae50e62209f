"""Reading past commits from the journal."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from itertools import islice

from shadowfs.core import documents, paths, recovery
from shadowfs.core.commit import Receipt, receipt_of
from shadowfs.core.errors import PathError, ShadowError
from shadowfs.core.records import Record
from shadowfs.core.status import Status
from shadowfs.core.store import Store


def receipts(store: Store, given: object, limit: int | None) -> list[Receipt]:
    def wanted(record: Record) -> bool:
        steps = record.get("steps", ())
        if names is None:
            return bool(steps)
        return any(paths.within(step[0], name) for step in steps for name in names)

    names = None
    if given is not None:
        view = documents.committed_reader(store).view
        try:
            names = {view.resolve(given, follow=False)}
            with suppress(PathError, OSError):  # A symlink has a history wherever it leads.
                names.add(view.resolve(given))
        except NotADirectoryError:  # What was a directory then is a file now.
            text = paths.text_of(given)
            if os.path.isabs(text):
                text = (paths.below(store.layout.root, text) or text).lstrip("/")
            names = {os.path.normpath(text)}
    if store.settled() is None:
        store.locked(lambda: None)
    # Every record is read, so that a damaged one is reported and not passed over.
    found = filter(wanted, store.journal.backwards(store.position()))
    return [
        receipt_of(
            record,
            recovery.steps_of(record),
            recovery.held_for(store.layout.folder("history", record["id"])),
        )
        for record in islice(found, None if limit is None else min(limit, sys.maxsize))
    ]


def find(store: Store, status: Status) -> tuple[int, Record]:
    """A commit's position and record."""
    if status.state == "committed":
        for position, record in store.journal.read(0, store.position()):
            if record["t"] == "commit" and record["id"] == status.id:
                return position, record
    state = status.state.replace("_", " ")
    raise ShadowError(f"transaction {status.id} is {state}; `shadowfs log` lists the commits")
