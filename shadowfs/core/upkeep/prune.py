"""Removing before-images and kept work on request."""

import os
import time
from typing import NamedTuple

from shadowfs.core.lifecycle import status
from shadowfs.core.store import folders
from shadowfs.core.store.store import Store
from shadowfs.core.upkeep import retention
from shadowfs.errors import ShadowError
from shadowfs.fs import fingerprint


class Limits(NamedTuple):
    seconds: float | None
    commits: int | None
    size: int | None

    def passed(self, at: float, newer: int, size: int) -> bool:
        return (
            (self.seconds is not None and time.time() - at >= self.seconds)
            or (self.commits is not None and newer >= self.commits)
            or (self.size is not None and size > self.size)
        )


NONE = Limits(None, None, None)


def one(store: Store, txn_id: str) -> list[str]:
    for place in ("history", "kept"):
        if os.path.isdir(folder := store.layout.folder(place, txn_id)):
            store.locked(lambda: None)  # Recovery may still need it.
            folders.discard(folder)
            return [txn_id]
    state = status.lookup(store, txn_id).state.replace("_", " ")
    raise ShadowError(f"transaction {txn_id} is {state}, and has nothing to prune")


def beyond(store: Store, limits: Limits, *, kept: bool) -> list[str]:
    layout = store.layout
    before = {*layout.ids("history"), *layout.ids("kept")}
    if limits == NONE:
        retention.sweep(store)
    newer = size = 0
    recorded = set()
    for record in store.journal.backwards(store.position()):
        if record.get("steps"):
            recorded.add(record["id"])
            size += record["load"]
            if limits.passed(record["at"], newer, size):
                if kept:
                    folders.discard(layout.folder("history", record["id"]))
                else:
                    retention.age_out(store, record)
            newer += 1
    if kept:
        # History that has outlived its record is there only for a displaced save.
        orphans = before.intersection(layout.ids("history")) - recorded
        _prune_folders(limits, [layout.folder("history", txn_id) for txn_id in orphans])
        _prune_folders(limits, [layout.folder("kept", txn_id) for txn_id in layout.ids("kept")])
    retention.remove_leftovers(store)
    return sorted(before - {*layout.ids("history"), *layout.ids("kept")})


def _prune_folders(limits: Limits, found: list[str]) -> None:
    # The ctime is that of the move here. The mtime may be far older, as for a rejected proposal.
    dated = [(info.st_ctime, each) for each in found if (info := fingerprint.lstat(each))]
    size = 0
    for newer, (at, folder) in enumerate(sorted(dated, reverse=True)):
        for directory, _, names in os.walk(folder):
            files = (fingerprint.lstat(f"{directory}/{name}") for name in names)
            size += sum(info.st_size for info in files if info)
        if limits == NONE or limits.passed(at, newer, size):
            folders.discard(folder)
