"""How history ages out. Kept work and displaced saves never do."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

from shadowfs.core.promotion import plan
from shadowfs.core.staging.shadow import peek
from shadowfs.core.staging.state import Phase
from shadowfs.core.store import folders
from shadowfs.core.store.journal import parse
from shadowfs.core.store.records import Record
from shadowfs.core.store.store import Store
from shadowfs.fs import fingerprint, osfs
from shadowfs.fs.paths import STATE_DIR

DISPLACED = "a program wrote to the old file"
MAX_COMMITS = 5000
MAX_BYTES = 2 << 30
MAX_SECONDS = 30 * 24 * 3600
MAX_JOURNAL_BYTES = 64 << 20
_WITH_STEPS = b',"steps":[['  # Finding it takes far less time than decoding them.


def displaced(store: Store, record: Record) -> list[str]:
    """A commit's before-images that are not what it replaced.

    A program that had the old file open has written to it since, and this is the only copy.
    """
    folder = store.layout.folder("history", record["id"])
    found = []
    for name, step in plan.before_images(plan.steps_of(record)).items():
        now = fingerprint.of(f"{folder}/{name}").state
        if now is not None and not now.same_content(step.old):
            found.append(
                f"{step.resource}: {DISPLACED} after commit {record['id']} "
                f"replaced it; that save is {STATE_DIR}/history/{record['id']}/{name}"
            )
    return found


def age_out(store: Store, record: Record) -> None:
    """Remove a commit's before-images, unless one of them holds something found nowhere else."""
    folder = store.layout.folder("history", record["id"])
    if os.path.isdir(folder) and not folders.held_for(folder):
        if saves := displaced(store, record):
            folders.hold(folder, saves)
        else:
            folders.discard(folder)


def sweep(store: Store) -> None:
    """Drop the oldest journal segments, with their commits, while the newer ones pass a limit."""
    store.sweep_due = False
    journal, tail = store.journal, store.tail()
    needed = min([tail.base, *_positions_in_use(store)])
    commits = load = 0
    expired = False
    dropped = []
    for base, data in journal.chunks(0, store.position(), backwards=True):
        found = [record for _, record in parse(base, data, up_to="steps")]
        young = any(time.time() - record["at"] < MAX_SECONDS for record in found)
        expired = expired or (commits > 0 and not young)
        if expired and base + len(data) <= needed:
            dropped.append((base, data))
        commits += data.count(_WITH_STEPS)
        load += sum(record.get("load", 0) for record in found)
        too_long = tail.end - base >= MAX_JOURNAL_BYTES
        expired = expired or commits >= MAX_COMMITS or load >= MAX_BYTES or too_long
    for base, data in reversed(dropped):
        for _, record in parse(base, data):
            if record.get("steps"):
                age_out(store, record)
        osfs.flush([f"{store.layout.state}/history"])
        with suppress(FileNotFoundError):
            osfs.unlink(journal.archived(base))
    remove_leftovers(store)


def _positions_in_use(store: Store) -> Iterable[int]:
    """An open transaction needs the journal from its beginning, to find its conflicts."""
    for txn_id in store.layout.ids("open"):
        state = peek(store.layout.folder("open", txn_id))
        if state and state.phase is not Phase.PROPOSED:
            yield state.since


def remove_leftovers(store: Store) -> None:
    """What a crash left of a directory that was being removed."""
    for place in ("open", "history", "kept"):
        folder = f"{store.layout.state}/{place}"
        for name in os.listdir(folder):
            if name.startswith("."):
                with suppress(OSError):
                    osfs.remove_tree(f"{folder}/{name}")
