"""The one commit path.

Invariants, which docs/invariants.md explains:

1. Nothing in the tree changes before the journal record is durable.
2. Every new version is durable before the record is written.
3. Nothing is replaced or removed unless it has a durable before-image.
4. The record stays the journal's last until the tree is durably all new, or all old.
"""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from shadowfs.core import (
    fingerprint,
    lifecycle,
    metadata,
    osfs,
    paths,
    plan,
    promote,
    recovery,
    turn,
)
from shadowfs.core import status as statuses
from shadowfs.core.conflicts import Check, Recent
from shadowfs.core.errors import Conflict, ConflictError
from shadowfs.core.fingerprint import DIR, FILE, Fingerprint
from shadowfs.core.plan import Change, Step
from shadowfs.core.promote import Promotion, Raced
from shadowfs.core.records import Record
from shadowfs.core.seal import Seal
from shadowfs.core.status import Effect
from shadowfs.core.view import View

# From a post's address, the journal position and the post's number, to the paths it goes to.
Router = Callable[[str, int, int], Iterable[str]]
_DATE_STEP = 100  # Nanoseconds.


@dataclass(frozen=True)
class Receipt:
    """A commit that happened."""

    id: str
    changes: list[Change]
    warnings: list[str]
    agent: str
    message: str | None
    committed_at: float
    ops_count: int
    effects: list[Effect] = field(default_factory=list)  # Its calls that are not settled.


def receipt_of(record: Record, steps: list[Step], held: Iterable[str] = ()) -> Receipt:
    return Receipt(
        record["id"],
        plan.describe(recovery.meant(record, steps)),
        [*record["warnings"], *held],
        record["agent"],
        record["message"],
        record["at"],
        record["ops"],
    )


class Commit:
    """One attempt, made under the transaction's lock.

    If `run` raises, the tree is as it was, unless the error is a `RecoveryError`. The caller then
    closes the transaction.
    """

    def __init__(self, view: View, route: Router, message: str | None) -> None:
        self._view = view
        self._store = view.store
        self._shadow = view.shadow
        self._route = route
        self._message = message
        self._recent = Recent(view.store)
        self._seen: dict[str, Fingerprint] = {}
        self._steps: list[Step] = []
        self._warnings: list[str] = []

    def run(self, *, has_turn: bool) -> Receipt:
        """Make every staged change visible and durable, or none."""
        self._prepare()
        wait = self._shadow.options.wait
        patience = turn.Patience(self._store.layout, 0 if has_turn else wait)
        while (record := self._store.locked(lambda: self._commit(patience), wait)) is None:
            patience.wait()
        return receipt_of(record, self._steps)

    def _prepare(self) -> None:
        """All the work that needs no lock."""
        shadow = self._shadow
        shadow.close_handles()
        self._view.refresh()
        self._staged = self._view.staged()
        shadow.save()
        shadow.note(committing=True)
        self._seal = Seal(self._view, self._staged, prepare=True)
        self._steps, self._warnings = self._seal.steps, self._seal.warnings
        self._warnings += shadow.info.get("warnings", ())
        self._warnings += [
            f"{path} was replaced whole by a program that never saw it; path() gives it a copy"
            for path in sorted(self._view.unseen)
        ]
        fresh = [
            step.source
            for step in self._steps
            if step.source and not step.moves and step.new and step.new.kind in (FILE, DIR)
        ]
        fresh += [post.blob for post in shadow.posts.values()]
        self._ledger = self._prepare_ledger()
        fresh += [step.source for step in self._ledger if step.source]
        if self._steps or self._ledger or fresh:
            folders = shadow.folder, os.path.dirname(shadow.folder)
            self._flush([*map(shadow.locate, fresh), *folders], started=shadow.started)
        self._recent.update(shadow.info["oldest"])

    def _prepare_ledger(self) -> list[Step]:
        """The step that swaps the calls that a rollback would owe for those that a commit does."""
        if self._shadow.handover is None:
            return []
        path, data = self._shadow.handover
        self._ledger_seen = old = fingerprint.of(self._store.tree.full(path))
        source = new = None
        if data:
            full = self._shadow.locate(source := self._shadow.new_name("s"))
            osfs.write_new(full, data, 0o600)
            new = fingerprint.of(full).state
        before = "b-calls" if old.state else None
        step = Step(path, old.state, new, source, before, label=f"calls:{self._shadow.id}")
        return [step] if old.state or new else []

    def _commit(self, patience: turn.Patience) -> Record | None:
        self._refuse_conflicts()
        if patience.should_yield(step.path for step in self._steps):
            return None
        lifecycle.make_room(self._store)
        self._route_posts()
        for step in self._ledger:
            self._steps.append(step)
            self._seen[step.path] = self._ledger_seen
        self._freshen()
        made = self._keep_before_images()
        record = self._record()
        promotion = Promotion(self._store.tree, self._shadow.folder, self._seen)
        try:
            self._journal(record, made)  # A crash after this line rolls forward.
            promotion.run(self._steps)
            if self._store.durable:
                promote.flush(self._store.tree, self._steps, lifecycle.anchor(self._shadow))
            self._verify_before_images()
            self._finish(record)
        except BaseException as error:
            self._abort(record, promotion, error)
            raise
        return record

    def _flush(self, chosen: list[str], *, started: bool = False) -> None:
        if self._store.durable:
            osfs.flush(chosen, lifecycle.anchor(self._shadow), started=started)

    def _refuse_conflicts(self) -> None:
        if not self._shadow.is_there:
            raise paths.os_error(errno.ENOENT, self._shadow.folder)
        check = Check(self._view, self._recent).everything(self._staged)
        if check.found:
            raise ConflictError(list(check.found.values()), self._shadow.id)
        self._seen = seen = check.seen
        # What passed the check and is there unexpectedly is a directory that we both made.
        self._steps = [step for step in self._steps if step.old or not seen[step.path].state]

    def _route_posts(self) -> None:
        shadow, position = self._shadow, self._store.tail().end
        inboxes, unflushed = set(), set[str]()
        for number, post in enumerate(shadow.posts.values()):
            state = fingerprint.of(shadow.locate(post.blob)).state
            for recipient, path in enumerate(self._route(post.address, position, number)):
                source = shadow.new_name("s") if recipient else post.blob
                if recipient:
                    osfs.link_or_copy(shadow.locate(post.blob), shadow.locate(source))
                    unflushed.add(shadow.folder)
                self._steps.append(Step(path, None, state, source, label=post.label))
                inboxes.add(self._store.tree.full(paths.parent(path)))
        for inbox in inboxes:
            if not os.path.isdir(inbox):
                osfs.make_dirs(inbox)
                unflushed.add(os.path.dirname(inbox))
        self._flush(sorted(unflushed))

    def _freshen(self) -> None:
        """Date the new files from now, so that `make` sees them as newer than any earlier build.

        Among themselves they keep their order. A date from before the transaction, or from the
        future, was set on purpose and stays.
        """
        now, info = time.time_ns(), self._shadow.info
        stamp: int = info.get("dated_from") or info["stamp"]  # Reopened work is older.
        ours = sorted({each for each in self._seal.mtimes.values() if stamp <= each <= now})
        dates = {each: now - rank * _DATE_STEP for rank, each in enumerate(reversed(ours))}
        for step in self._steps:
            mtime = self._seal.mtimes.get(step.path)
            if mtime is None or step.source is None or step.label is not None:
                continue
            source = self._shadow.locate(step.source)
            if mtime in dates:
                osfs.utime(source, dates[mtime])
            origin = self._staged[step.path].origin
            if origin in self._seen and self._seen[origin] != self._shadow.bases[origin].seen:
                # Same bytes, but its owner or attributes may have changed since they were copied.
                self._seal.carry(step.path, origin, source, os.lstat(source))
                assert step.new is not None
                osfs.chmod(source, promote.shadow_mode(step.new))
                self._flush([source])

    def _keep_before_images(self) -> list[str]:
        """Returns the directories that it made."""
        tree, moved = self._store.tree, {step.source for step in self._steps}
        made = []
        for step in self._steps:
            if step.before is None or step.old is None:
                continue
            real, before = tree.full(step.path), self._shadow.locate(step.before)
            try:
                if step.old.kind == DIR:
                    # Made now, so that taking the commit back needs no free space.
                    osfs.mkdir(before)
                    metadata.carry(real, before, os.lstat(before))
                    made.append(before)
                else:
                    self._shadow.linked[step.path] = self._seen[step.path]
                    osfs.link_or_copy(real, before)
            except (FileNotFoundError, NotADirectoryError):
                raise self._raced(step) from None
            except OSError as error:
                error.filename, error.filename2 = step.path, None
                raise
            shared = step.old.kind == FILE and self._seen[step.path].links > 1
            if shared and step.replaces and step.before not in moved and step.label is None:
                self._warnings.append(
                    f"{step.path} had other hard links, and those names keep the old bytes"
                )
        return made

    def _record(self) -> Record:
        load = sum(step.old.size for step in self._steps if step.old and step.before)
        load += sum(step.copy[1] for step in self._steps if step.copy)
        record = statuses.ending(self._shadow.info, "commit", self._shadow.ops, load=load)
        record.update(message=self._message, warnings=self._warnings, steps=self._steps)
        incidental = [path for path, node in self._staged.items() if node.incidental]
        if incidental := incidental + [step.path for step in self._ledger]:
            record["incidental"] = incidental
        if indexes := self._shadow.info.get("ran"):
            record["indexes"] = {path: new for path, (_, new) in indexes.items() if new}
        return record

    def _journal(self, record: Record, made: list[str]) -> None:
        # Recovery can link the before-images again, so their flush may come second. By then a
        # journalling file system has written them anyway.
        flush = partial(self._flush, [*made, self._shadow.folder])
        self._store.journal.append(record, flush if self._store.durable and self._steps else None)

    def _verify_before_images(self) -> None:
        """A save in place that came after the last look went into the before-image."""
        stamp = self._shadow.info["stamp"]
        for name, step in recovery.before_images(self._steps).items():
            before, seen = self._shadow.locate(name), self._seen[step.path]
            info = os.lstat(before)
            # Our own link and replace moved its ctime, so that one cannot vouch for it.
            now = fingerprint.retake(before, info, seen, stamp, relinked=True).state
            if now is None or not now.same_content(step.old):
                raise Raced(step)

    def _finish(self, record: Record) -> None:
        if self._steps:
            recovery.finish(self._store.layout, self._shadow.id, self._steps)
        self._shadow.outcome = record
        lifecycle.disown(self._shadow)
        if not self._steps:
            with suppress(OSError):
                lifecycle.discard(self._store, self._shadow.folder)

    def _abort(self, record: Record, promotion: Promotion, error: BaseException) -> None:
        store, txn_id = self._store, self._shadow.id
        if not self._steps:
            done = statuses.find_ending(store, txn_id, self._shadow.info["since"]) is not None
        else:
            done = os.path.isdir(store.layout.folder("history", txn_id))
        if done:  # Interrupted on its way out.
            self._shadow.outcome = record
            lifecycle.disown(self._shadow)
            return
        if self._steps:
            self._shadow.restored = sorted(promotion.reached)
            try:
                recovery.take_back(
                    store.layout, store.journal, store.tree, txn_id, self._steps, promotion.reached
                )
            except OSError as second:
                raise recovery.unsettled(txn_id, second) from error
        if isinstance(error, Raced):
            raise self._raced(error.step) from None

    def _raced(self, step: Step) -> ConflictError:
        return ConflictError(
            [Conflict(step.resource, "changed during the commit")], self._shadow.id
        )
