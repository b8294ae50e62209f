"""Telling the changes that commits made from those made outside shadowfs.

Promotion never writes into the tree and never renames within it. A step makes a name come once, go
once, or both, and may set its mode. So the kernel's events are counted off against the steps, and
what is left over is an outside change. What a scan found is compared with the last step.
"""

import os
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from shadowfs.core.promotion.plan import Step, step_from
from shadowfs.core.store.journal import Tail
from shadowfs.core.store.layout import Layout
from shadowfs.core.store.store import Store
from shadowfs.core.store.unfinished import needs_recovery
from shadowfs.fs import fingerprint
from shadowfs.watch.changes import COMES, GOES, Batch, Change, Kind


class _PastStep(NamedTuple):
    position: int
    at: float
    step: Step
    last: bool  # Whether it was its commit's last insertion.


class Commits:
    """What the journal says was done to some paths between two positions."""

    def __init__(self, store: Store, chosen: Collection[str], start: int, end: int) -> None:
        self.steps: dict[str, list[_PastStep]] = defaultdict(list)
        self.restored: set[str] = set()
        self.ids: set[str] = set()
        for position, record in store.journal.read(store.journal.start_of_line(start, end), end):
            self.restored.update(record.get("restored", ()))
            if steps := record.get("steps"):
                self.ids.add(record["id"])
                last = next((fields for fields in reversed(steps) if fields[3]), None)
                for fields in steps:
                    if fields[0] in chosen:
                        # States stay lists, since most are never looked into.
                        done = _PastStep(position, record["at"], Step(*fields), fields is last)
                        self.steps[fields[0]].append(done)


def is_idle(layout: Layout, tail: Tail) -> bool:
    """Whether no commit is under way, and every one that failed has its rollback record."""
    return not needs_recovery(layout, tail) and not layout.ids("aborting")


def earliest(batch: Batch, position: int) -> int:
    """The position of the oldest record that can bear on a batch."""
    looks = (each.since for changes in batch.values() for each in changes)
    return min([position, *(since for since in looks if since is not None)])


def outside(
    store: Store, batch: Batch, start: int, end: int, unfinished: dict[str, Collection[str]]
) -> Batch:
    """The changes that the commits between two positions do not explain.

    `unfinished` has the paths of commits that were seen under way, by id. One that is no longer in
    the journal was taken back.
    """
    commits = Commits(store, batch, earliest(batch, start), end)
    for txn_id, touched in unfinished.items():
        if txn_id not in commits.ids:
            commits.restored.update(touched)
    found: Batch = {}
    by_state: Batch = {}
    for path, changes in batch.items():
        if path in commits.restored:
            changes = _not_from_rollback(changes)
        if path in commits.steps:
            changes, by_state[path] = _not_from_commits(changes, commits, path, start)
        found[path] = changes
    differing = {
        path: doubted
        for path, changes in by_state.items()
        if changes and (doubted := _differing_from_step(store, changes, commits.steps[path][-1]))
    }
    if differing:
        # The tree was looked at just now, and a newer commit may be what was seen.
        later = Commits(store, differing, end, store.journal.tail().end)
        for path, changes in differing.items():
            if path not in later.steps and path not in later.restored:
                found[path] = sorted(found[path] + changes, key=lambda each: each.point)
    return {path: changes for path, changes in found.items() if changes}


def _not_from_commits(
    changes: list[Change], commits: Commits, path: str, start: int
) -> tuple[list[Change], list[Change]]:
    """Split changes into certain outside ones, and those that the path's state must decide."""
    history = commits.steps[path]
    recent = [done for done in history if done.position >= start]
    arrivals = sum(done.step.source is not None for done in recent)
    removals = sum(done.step.before is not None and _removes(done.step) for done in recent)
    others: list[Change] = []
    unsure: list[Change] = []
    final = None
    for change in changes:
        if change.since is not None:
            (unsure if history[-1].position >= change.since else others).append(change)
        elif change.kind in COMES and change.other is None and arrivals:
            arrivals, final = arrivals - 1, change
        elif change.kind is Kind.DELETED and removals:
            removals -= 1
        else:
            (unsure if change.kind is Kind.CHMODDED and recent else others).append(change)
    if final and final.kind is Kind.ARRIVED and recent[-1].last and not others:
        # The kernel folds an event into an equal one right before it, which may be ours.
        unsure.append(final)
    return others, unsure


def _removes(step: Step) -> bool:
    old, new = step.old, step.new
    return not (old and new and step.source) or fingerprint.DIR in (old[0], new[0])


def _not_from_rollback(changes: list[Change]) -> list[Change]:
    """The changes not explained by a rolled-back commit, which restores every name."""
    others, made = [], False
    for index, change in enumerate(changes):
        if change.since is not None or change.kind is Kind.CHMODDED:
            continue
        if change.kind in COMES and change.other is None:
            made = made or (index == 0 and (change.kind is Kind.CREATED or change.is_dir))
        else:
            undone = made or any(each.kind in COMES for each in changes[index:])
            if change.kind is not Kind.DELETED or not undone:
                others.append(change)
    return others


def _differing_from_step(store: Store, changes: list[Change], done: _PastStep) -> list[Change]:
    """What to report if a path is not as its last step left it."""
    new, full = step_from(done.step).new, store.tree.full(done.step.path)
    try:
        info = fingerprint.lstat(full)
        if info is None:
            return [each for each in changes if new and each.kind in GOES]
        if new is None:
            return [each for each in changes if each.kind in COMES and each.since is not None]
        if any(each.kind is not Kind.CHMODDED for each in changes):
            if not _has_content(full, info, new, done.at):
                return [changes[-1]._replace(kind=Kind.WRITTEN, other=None)]
    except OSError:
        return []  # Nothing can be said about what cannot be read.
    if new.kind != fingerprint.LINK and fingerprint.mode_of(info) != new.mode:
        return [changes[-1]._replace(kind=Kind.CHMODDED, other=None)]
    return []


def _has_content(full: str, info: os.stat_result, new: fingerprint.State, at: float) -> bool:
    if new.kind == fingerprint.FILE and new.size > fingerprint.SMALL:
        # Hashing every large file again would double the reading that a commit causes.
        if info.st_size != new.size or info.st_mtime <= at:
            return info.st_size == new.size
    return new.same_content(fingerprint.take(full, info)[0].state)
