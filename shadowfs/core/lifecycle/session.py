"""Working in an open transaction. Each call is made under its lock, and is whole."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from shadowfs.core.commit.participant import NotYet
from shadowfs.core.lifecycle import rollback, status
from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging import ownership
from shadowfs.core.staging.read import Reader
from shadowfs.core.staging.shadow import Gone, Shadow
from shadowfs.core.staging.state import Phase, TransactionState
from shadowfs.core.staging.view import View
from shadowfs.core.staging.write import Stager
from shadowfs.core.store.store import Store
from shadowfs.errors import ShadowError, TransactionClosed, UnknownTransaction, WayOut
from shadowfs.fs import lock, osfs

T = TypeVar("T")
NOT_RESTORED = "a savepoint could not be taken back, so the kept work may hold part of its block"


def overdue(folder: str, state: TransactionState) -> str | None:
    """Why a transaction must be rolled back without being asked, if it must."""
    needs_owner = state.phase is Phase.QUEUED or not (state.options.detached or state.is_proposed)
    if needs_owner and not ownership.has_owner(folder):
        return "server_restart"
    if state.runs:
        # No timeout ends a running command. What a killed one wrote so far must not be committed.
        alive = all(lock.is_locked(f"{folder}/{run}") for run in state.runs)
        return None if alive else "server_restart"
    return "timeout" if state.deadline is not None and time.time() >= state.deadline else None


class Session:
    """One handle on an open transaction. Several may share its shadow."""

    def __init__(self, store: Store, shadow: Shadow) -> None:
        self.store = store
        self.shadow = shadow
        self.view = View(store, shadow)
        self.reader = Reader(self.view)
        self.stager = Stager(self.reader)
        self.rest_of_begin: Callable[[], None] | None = None  # A wait that a coroutine put off.

    def finish_begin(self) -> None:
        wait, self.rest_of_begin = self.rest_of_begin, None
        if wait is not None:
            wait()

    def while_open(self, work: Callable[[], T], wait: float | None = None) -> T:
        """Call `work` under the transaction's lock, or raise `TransactionClosed`.

        If it raises `NotYet`, it is called again after the pause.
        """
        shadow, wait = self.shadow, lock.WAIT if wait is None else wait
        while shadow.outcome is None:
            try:
                return shadow.lock.run(work, wait, shadow.lock_holder, self._catch_up)
            except NotYet as not_yet:
                pause = not_yet.pause
            except Gone:
                break
            pause()
        ownership.release(shadow.folder)
        with suppress(OSError):
            shadow.close_handles()
        raise self._closed()

    def _catch_up(self, fd: int) -> None:
        store, shadow = self.store, self.shadow
        shadow.catch_up(fd)
        if not shadow.state.id or shadow.outcome is not None:
            raise Gone
        if shadow.state.is_committing:  # Nobody has the lock, so that attempt was cut off.
            committed = store.locked(partial(rollback.finish_if_committed, store, shadow))
            if committed or not shadow.is_there:
                raise Gone
            with suppress(OSError):  # On a full disk it must still be possible to roll back.
                rollback.end_attempt(shadow)
        if shadow.state.restoring:  # Likewise, and part of the block's work may still be there.
            shadow.state = shadow.state._replace(closing_warnings=[NOT_RESTORED])
        if reason := "error" if shadow.state.restoring else overdue(shadow.folder, shadow.state):
            rollback.roll_back(store, shadow, reason, keep=True)
            store.recovered.append(f"transaction {shadow.id} {rollback.REASONS[reason]}")
            raise Gone

    def _closed(self) -> TransactionClosed:
        store, shadow, name = self.store, self.shadow, f"transaction {self.shadow.id}"
        try:
            record = shadow.outcome
            now = status.of_ending(store, record) if record else status.lookup(store, shadow.id)
        except UnknownTransaction:
            if not shadow.state.id:
                raise
            why = ".shadowfs was removed while it was open, as `git clean -fdx` does"
            cause = f"{name} is gone: {why}, and nothing was applied"
            return TransactionClosed(cause, "error", way_out=WayOut.BEGIN)
        if now.state == "committed":
            return TransactionClosed(f"{name} is committed", "committed", way_out=WayOut.BEGIN)
        reason, way_out = now.reason or "error", WayOut.REOPEN if now.kept else WayOut.BEGIN
        cause = f"{name} {rollback.REASONS[reason]}"
        return TransactionClosed(cause, reason, way_out=way_out, txn_id=now.id)

    def run_locked(self, work: Callable[[], T], *, counts_as_op: bool = False) -> T:
        """Run one call. If it raises, nothing is staged, though what it saw is remembered."""
        self.finish_begin()
        return self.while_open(partial(self._run_whole, work, counts_as_op))

    def _run_whole(self, work: Callable[[], T], counts_as_op: bool) -> T:
        if counts_as_op:
            self.require_unfrozen()
        self.view.refresh()
        try:
            result = work()
        except BaseException:
            self.shadow.revert(keep_bases=True)
            with suppress(OSError):
                self.shadow.save()
            raise
        self.shadow.save(int(counts_as_op))
        return result

    def stage(self, work: Callable[[], T]) -> T:
        return self.run_locked(work, counts_as_op=True)

    def read(self, work: Callable[[], T]) -> T:
        """Run one call that sees no part of another transaction's commit."""
        return self.run_locked(partial(self.reader.between_commits, work))

    def write_stream(self, given: object, chunks: Iterable[bytes]) -> None:
        """Stage a file only once all of it has come, holding no lock in the meantime.

        The producer may be reading the same file through this transaction, or may fail half way.
        """
        self.run_locked(lambda: self.stager.writable(self.stager.locate_file(given)))
        spool = self.shadow.locate(Role.STAGED.new_name())
        try:
            with osfs.closing(osfs.create(spool)) as fd:
                for chunk in chunks:
                    osfs.write_all(fd, chunk)
            self.stage(lambda: self.stager.adopt(given, spool))
        finally:
            osfs.remove_tree(spool)

    def require_open(self) -> None:
        self.run_locked(lambda: None)

    def require_unfrozen(self) -> None:
        if self.shadow.state.is_proposed:
            cause = f"transaction {self.shadow.id} is proposed, so its work is frozen"
            raise TransactionClosed(cause, "proposed")

    def require_idle(self) -> None:
        if self.shadow.state.runs:
            raise ShadowError(
                f"a command is still running in transaction {self.shadow.id}; wait for it to end"
            )

    def extend(self, seconds: float) -> None:
        def later() -> None:
            if (deadline := (state := self.shadow.state).deadline) is not None:
                self.shadow.update(state._replace(deadline=max(deadline, time.time()) + seconds))

        self.run_locked(later)
