"""Looking for damage in `.shadowfs`, without changing anything."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from shadowfs.core import documents
from shadowfs.core.promotion import plan
from shadowfs.core.staging.shadow import Shadow
from shadowfs.core.store import folders, records
from shadowfs.core.store.layout import Layout
from shadowfs.core.store.store import Store
from shadowfs.core.store.unfinished import is_unfinished
from shadowfs.core.upkeep import retention
from shadowfs.errors import RecoveryError
from shadowfs.fs import osfs
from shadowfs.fs.paths import STATE_DIR


def problems(store: Store) -> list[str]:
    try:
        if not store.layout.has_format():
            return [f"{STATE_DIR}/format is missing"] if os.path.isdir(store.layout.state) else []
    except RecoveryError as error:
        return [str(error)]
    commits: dict[str, records.Record] = {}
    checks = chain(_journal(store, commits), _folders(store, commits))
    found = store.locked(lambda: list(checks), recover=False)
    for record in commits.values():
        held = folders.held_for(store.layout.folder("history", record["id"]))
        found += [save for save in retention.displaced(store, record) if save not in held]
    damaged = [*damaged_documents(store.layout), *_damaged_ledgers(store.layout)]
    return [*found, *(f"{path} is damaged" for path in damaged)]


def _damaged_ledgers(layout: Layout) -> Iterator[str]:
    for txn_id in layout.ids("effects"):
        with suppress(FileNotFoundError):
            if records.whole(osfs.read(layout.folder("effects", txn_id))) is None:
                yield f"{STATE_DIR}/effects/{txn_id}"


def segments(store: Store) -> list[str]:
    """The journal's files, oldest first."""
    layout = store.layout
    found = [f"{layout.archive}/{name}" for name in sorted(layout.ids("archive")) if name.isdigit()]
    if not os.path.exists(layout.journal):
        return found
    # A rotation that crashed leaves the active segment in the archive as well.
    header = osfs.read(layout.journal).partition(b"\n")[0]
    if found and header and osfs.read(found[-1]).startswith(header + b"\n"):
        found.pop()
    return [*found, layout.journal]


def _journal(store: Store, commits: dict[str, records.Record]) -> Iterator[str]:
    layout, last = store.layout, store.journal.last_commit()
    if not os.path.exists(layout.journal):
        yield f"{STATE_DIR}/journal is missing"
    end = None
    for path in segments(store):
        name, lines = os.path.relpath(path, layout.root), records.lines(osfs.read(path))
        header = records.decode(lines[0]) if lines else None
        if header is None or header["t"] != "start":
            yield f"the start of {name} is damaged"
        elif end is not None and header["position"] != end:
            yield f"records are missing before {name}"
        end = header.get("position") if header else None
        for number, line in enumerate(lines, 1):
            if (record := records.decode(line)) is None:
                if number > 1 and line.strip(b" \n"):
                    yield f"line {number} of {name} is cut or damaged"
            elif "steps" in record:
                commits[record["id"]] = record
        end = None if end is None else end + sum(map(len, lines))
    if last is not None and end is not None and last.end > end:
        yield f"the journal was cut: the record of commit {last.txn_id} is missing"
    elif last is not None and is_unfinished(layout, last.txn_id):
        yield f"commit {last.txn_id} was interrupted; `shadowfs recover` finishes it"


def _folders(store: Store, commits: dict[str, records.Record]) -> Iterator[str]:
    layout = store.layout
    for txn_id in layout.ids("history"):
        folder = layout.folder("history", txn_id)
        if txn_id in commits:
            for name, step in plan.before_images(plan.steps_of(commits[txn_id])).items():
                if not os.path.lexists(f"{folder}/{name}") and os.path.isdir(folder):
                    yield f"commit {txn_id} has lost its before-image of {step.resource}"
        elif held := folders.held_for(folder):
            yield from (note for note in held if retention.DISPLACED in note)
        elif os.path.isdir(folder):
            yield f"{STATE_DIR}/history/{txn_id} has no record in the journal"
    for place in ("open", "kept"):
        for txn_id in layout.ids(place):
            folder = layout.folder(place, txn_id)
            if not folders.held_for(folder) and (problem := shadow_problem(txn_id, folder)):
                yield problem


def shadow_problem(txn_id: str, folder: str) -> str | None:
    try:
        shadow = Shadow(txn_id, folder).load()
    except RecoveryError:
        return f"the log of transaction {txn_id} is damaged"
    if "/kept/" in folder[-len(txn_id) - 6 :] and not shadow.exposed:
        for path, node in shadow.nodes.items():
            if node.blob and not os.path.lexists(shadow.locate(node.blob)):
                if os.path.isdir(folder):
                    return f"transaction {txn_id} has lost its staged version of {path}"
    return None


def damaged_documents(layout: Layout) -> Iterator[str]:
    for top in ("memory", "mail", "dead-letters"):
        for directory, _, names in os.walk(f"{layout.state}/{top}"):
            for name in names:
                try:
                    documents.decode(osfs.read(f"{directory}/{name}"), name)
                except FileNotFoundError:
                    continue
                except RecoveryError:
                    yield os.path.relpath(f"{directory}/{name}", layout.root)
