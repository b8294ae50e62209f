"""The one commit path.

Invariants, which docs/internals/invariants.md explains:

1. Nothing in the tree changes before the journal record is durable.
2. Every new version is durable before the record is written.
3. Nothing is replaced or removed unless it has a durable before-image.
4. The record stays the journal's last until the tree is durably all new, or all old.
"""

import errno
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from shadowfs.core.commit import priority
from shadowfs.core.commit.participant import Participant
from shadowfs.core.commit.prepare import PreparedPlan
from shadowfs.core.promotion import plan, promote
from shadowfs.core.promotion.changes import describe
from shadowfs.core.promotion.plan import Step
from shadowfs.core.staging import ownership
from shadowfs.core.staging.conflicts import ConflictCheck, RecentCommits
from shadowfs.core.staging.state import Phase
from shadowfs.core.staging.view import View
from shadowfs.core.store import folders, recovery
from shadowfs.core.store.records import Record
from shadowfs.errors import IN_USE, Conflict, ConflictError
from shadowfs.fs import fingerprint, metadata, osfs, paths, writers
from shadowfs.fs.fingerprint import DIR, FILE, Fingerprint
from shadowfs.results import Call, Receipt

Seen = dict[str, Fingerprint]  # What each path of a plan held under the commit lock.
# Even with `wait=0`, a watcher or a reader that has the lock for a moment must not fail a commit.
_BRIEF_WAIT = 0.5


def receipt_of(
    record: Record, steps: list[Step] | None = None, held: Iterable[str] = ()
) -> Receipt:
    changes = describe(plan.non_incidental_steps(record, steps))
    about = record["agent"], record["message"], record["at"], record["ops"]
    calls = [Call(*fields) for fields in record.get("calls", ())]
    return Receipt(record["id"], changes, [*record["warnings"], *held], *about, calls=calls)


class Commit:
    """The attempts at one commit, made under the transaction's lock.

    If `attempt` raises, the tree is as it was, unless the error is a `RecoveryError` or it is an
    interrupt that came after the last step.
    """

    def __init__(self, view: View, joined: Sequence[Participant], message: str | None) -> None:
        self._view = view
        self._store = view.store
        self._shadow = view.shadow
        self._joined = joined
        self._message = message
        self._recent = RecentCommits(view.store)
        self._linked: Seen = {}  # The files that an attempt took before-images of.
        self._restored: list[str] = []  # The paths that an attempt changed and put back.

    def attempt(self, *, has_turn: bool) -> Record:
        """Make every staged change visible and durable, or none. Gives the journal record."""
        prepared, wait = self._prepare(), self._shadow.options.wait
        yield_until = time.monotonic() + (0 if has_turn else min(wait, priority.YIELD_SECONDS))
        apply = partial(self._apply, prepared, yield_until)
        self._store.reporter.progress("waiting for another commit")
        while (record := self._store.locked(apply, wait or _BRIEF_WAIT)) is None:
            time.sleep(0.004)
        return record

    def _prepare(self) -> PreparedPlan:
        """All the work that needs no commit lock."""
        shadow, view = self._shadow, self._view
        shadow.close_handles()
        view.refresh()
        staged = view.staged()
        shadow.save()
        state = shadow.state
        shadow.update(state.to(Phase.ACCEPTING if state.is_proposed else Phase.COMMITTING))
        anchor = ownership.descriptor(shadow.folder) if self._store.durable else None
        with osfs.flushing_ahead(sum(1 for node in staged.values() if node.blob), anchor):
            prepared = PreparedPlan(view, staged, write=True)
        prepared.warnings += state.warnings
        prepared.warnings += [
            f"{path} was replaced whole by a program that never saw it; path() gives it a copy"
            for path in sorted(view.unseen)
        ]
        made = (step for step in prepared.steps if step.new and step.new.kind in (FILE, DIR))
        new = [step.source for step in made if step.source and not step.moves]
        new += [blob for participant in self._joined for blob in participant.prepare()]
        if prepared.steps or new:
            self._store.reporter.progress("writing to the disk")
            above = shadow.folder, os.path.dirname(shadow.folder)
            self._flush([*map(shadow.locate, new), *above], started=shadow.started)
        self._recent.update(state.oldest)
        return prepared

    def _apply(self, prepared: PreparedPlan, yield_until: float) -> Record | None:
        """Under the commit lock. None if a transaction that keeps losing must go first."""
        store, shadow = self._store, self._shadow
        store.reporter.progress("checking for conflicts")
        steps, seen, live = self._check(prepared)
        store.reporter.progress("applying the commit")
        if time.monotonic() < yield_until:
            if priority.is_wanted(store.layout, (step.path for step in steps)):
                if not (shadow.state.scopes and priority.is_awaited(store.layout, shadow.id)):
                    return None
        store.make_room()
        prepared.refresh(steps, seen)
        for participant in self._joined:
            for step, now in participant.steps():
                steps.append(step)
                seen[step.path] = now
        directories = self._keep_before_images(steps, seen)
        record = self._record(prepared, steps, seen)
        if not steps:
            store.journal.append(record)
            with suppress(OSError):
                folders.discard(shadow.folder)
            return record
        # Recovery can link the before-images again, so their flush may follow the journal's. By
        # then a journalling file system has written them anyway.
        flush_links = partial(self._flush, [*directories, shadow.folder]) if store.durable else None
        promotion = promote.Promotion(store.tree, shadow.folder, seen, live)
        try:
            store.journal.append(record, flush_links)  # A crash after this line rolls forward.
            promotion.run(steps)
            if store.durable:
                promote.flush(store.tree, steps, ownership.descriptor(shadow.folder))
            self._verify_before_images(steps, live)
            folders.finish(store.layout, shadow.id, steps)
        except BaseException as error:
            self._take_back(steps, promotion.reached, error)
            raise
        return record

    def _flush(self, chosen: list[str], *, started: bool = False) -> None:
        if self._store.durable:
            osfs.flush(chosen, ownership.descriptor(self._shadow.folder), started=started)

    def _check(self, prepared: PreparedPlan) -> tuple[list[Step], Seen, set[str]]:
        if not self._shadow.is_there:
            raise paths.os_error(errno.ENOENT, self._shadow.folder)
        check = ConflictCheck(self._view, self._recent).everything(
            prepared.staged, prepared.no_databases
        )
        if check.found:
            raise ConflictError(check.conflicts(), self._shadow.id)
        # What passed the check and is there unexpectedly is a directory that we both made.
        seen = check.seen
        steps = [step for step in prepared.steps if step.old or not seen[step.path].state]
        if check.live:
            steps = plan.with_content(steps, {path: seen[path].state for path in check.live})
        return steps, seen, check.live

    def _keep_before_images(self, steps: list[Step], seen: Seen) -> list[str]:
        """Gives the directories that it made."""
        made = []
        for step in steps:
            if step.before is None or step.old is None:
                continue
            real, before = self._store.tree.full(step.path), self._shadow.locate(step.before)
            try:
                if step.old.kind == DIR:
                    # Made now, so that taking the commit back needs no free space.
                    osfs.mkdir(before)
                    metadata.carry(real, before, os.lstat(before))
                    made.append(before)
                else:
                    self._linked[step.path] = seen[step.path]
                    osfs.link_or_copy(real, before)
            except (FileNotFoundError, NotADirectoryError):
                raise self._conflict_at(step) from None
            except OSError as error:
                paths.name_in_error(error, step.path)
                raise
        return made

    def _record(self, prepared: PreparedPlan, steps: list[Step], seen: Seen) -> Record:
        load = sum(step.old.size for step in steps if step.old and step.before)
        load += sum(step.copy[1] for step in steps if step.copy)
        warnings = prepared.warnings + [
            f"{step.path} had other hard links, and those names keep the old bytes"
            for step in plan.before_images(steps).values()
            if seen[step.path].links > 1 and step.replaces and step.label is None
        ]
        record = self._shadow.state.ending_record("commit", load=load, message=self._message)
        record.update(warnings=warnings, steps=steps)
        if incidental := [path for path, node in prepared.staged.items() if node.incidental]:
            record["incidental"] = incidental
        if undone := self._shadow.state.undoes:
            record["undoes"] = undone
        if draft := self._shadow.state.draft:
            record["draft"] = draft
        for participant in self._joined:
            participant.describe(record)
        return record

    def _verify_before_images(self, steps: list[Step], live: set[str]) -> None:
        """A program that opened a file after the check has the before-image now.

        Nobody can open that any more, so once it has no writer, its hash is final.
        """
        found = writers.Writers()
        for name, step in plan.before_images(steps).items():
            if step.path not in live and step.old is not None:
                before = self._shadow.locate(name)
                now = writers.fingerprint_if_idle(before, step.old.size)
                if now is None and not (step.may_be_in_use and found.others(before)):
                    now = fingerprint.of(before)
                if now is None or not step.old.same_content(now.state):
                    raise promote.Raced(step)

    def _take_back(self, steps: list[Step], reached: set[str], error: BaseException) -> None:
        store, txn_id = self._store, self._shadow.id
        if os.path.isdir(store.layout.folder("history", txn_id)):
            return  # It was interrupted after its last step.
        self._restored = sorted(reached)
        steps = [step for step in steps if step.path in reached]
        try:
            recovery.take_back(store.layout, store.journal, store.tree, txn_id, steps)
        except OSError as second:
            raise recovery.unfinished_error(txn_id, second) from error
        if isinstance(error, promote.Raced):
            raise self._conflict_at(error.step) from None

    def _conflict_at(self, step: Step) -> ConflictError:
        pids = writers.Writers().others(self._store.tree.full(step.path))
        reason = f"{IN_USE} {writers.describe(pids)}" if pids else "changed during the commit"
        conflict = Conflict(step.resource, reason)
        return ConflictError([conflict], self._shadow.id)

    def traces(self) -> Record:
        """What failed attempts did to the tree, which others must not take for changes."""
        found = ((path, seen, self._store.tree.lstat(path)) for path, seen in self._linked.items())
        moved = [(p, old.ctime, now.st_ctime_ns) for p, old, now in found if now and old.still(now)]
        traces: Record = {"restored": self._restored, "relinked": moved}
        return {key: listed for key, listed in traces.items() if listed}
