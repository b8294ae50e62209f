"""One handle on an open transaction: each call is whole, and an ending is always recorded."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from shadowfs.core import lifecycle, osfs, plan, recovery, versions
from shadowfs.core.commit import Commit, Receipt, Router
from shadowfs.core.conflicts import Check, Recent
from shadowfs.core.errors import (
    CommitError,
    Conflict,
    ConflictError,
    LockTimeout,
    PathError,
    RecoveryError,
    ShadowError,
    TransactionClosed,
)
from shadowfs.core.reading import Reader
from shadowfs.core.seal import Seal
from shadowfs.core.shadow import Gone, Shadow
from shadowfs.core.staging import Stager
from shadowfs.core.store import Store
from shadowfs.core.view import View

T = TypeVar("T")

_MERGE_ATTEMPTS = 3
_CAUSES = {
    errno.EXDEV: "it is a mount point or on another mount, so no rename can replace it",
    errno.EBUSY: "it is a mount point, as a file bind-mounted into a container is",
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "free some space",
    errno.EACCES: "check the permissions of its directory",
}


class Session:
    def __init__(self, store: Store, shadow: Shadow, route: Router) -> None:
        self.store = store
        self.shadow = shadow
        self.view = View(store, shadow)
        self.reader = Reader(self.view)
        self.stager = Stager(self.reader)
        self.has_turn = False
        self.keep_conflicted = True
        self.pending: Callable[[], None] | None = None  # A wait that begin() could not make.
        self._route = route

    def ready(self) -> None:
        wait, self.pending = self.pending, None
        if wait is not None:
            wait()

    def look(self, work: Callable[[], T], ops: int = 0) -> T:
        """Run one call. If it raises, nothing is staged, though what it saw is remembered."""
        shadow = self.shadow
        if self.pending is not None:
            self.ready()

        def whole() -> T:
            if ops:
                self.require_unfrozen()
            self.view.refresh()
            try:
                result = work()
            except BaseException:
                shadow.revert(spare_bases=True)
                with suppress(OSError):
                    shadow.save()
                raise
            shadow.save(ops)
            return result

        return lifecycle.while_open(self.store, shadow, whole)

    def stage(self, work: Callable[[], T]) -> T:
        return self.look(work, 1)

    def write_stream(self, given: object, chunks: Iterable[bytes]) -> None:
        """Stage a file only once all of it has come, holding no lock in the meantime.

        The producer may be reading the same file through this transaction, or may fail half way.
        """
        self.look(lambda: self.stager.writable(self.stager.locate_file(given)))
        spool = self.shadow.locate(self.shadow.new_name())
        try:
            fd = osfs.create(spool)
            try:
                for chunk in chunks:
                    osfs.write_all(fd, chunk)
            finally:
                os.close(fd)
            self.stage(lambda: self.stager.adopt(given, spool))
        finally:
            osfs.remove_tree(spool)

    def steps(self) -> list[plan.Step]:
        """The plan as it stands. The transaction's lock is held."""
        self.shadow.flush_handles()
        return Seal(self.view, self.view.staged(), prepare=False).steps

    def changes(self) -> list[plan.Change]:
        def describe() -> list[plan.Change]:
            sent = [plan.Change(post.label, "sent") for post in self.shadow.posts.values()]
            calls = [plan.Change(f"call:{key}", "called") for key in self.shadow.calls]
            return [*plan.describe(self.steps()), *sent, *calls]

        return self.look(describe)

    def check(self) -> Check:
        """The conflicts as they stand. The transaction's lock is held."""
        self.shadow.flush_handles()
        staged, recent = self.view.staged(), Recent(self.store)
        return self.store.consistent(lambda: Check(self.view, recent).everything(staged))

    def conflicts(self) -> list[Conflict]:
        return self.look(lambda: versions.explain(self.view, self.check().found.values()))

    def require_open(self) -> None:
        self.look(lambda: None)

    def require_unfrozen(self) -> None:
        if self.shadow.info.get("proposed"):
            raise TransactionClosed(
                f"transaction {self.shadow.id} is proposed, so its work is frozen", "proposed"
            )

    def require_idle(self) -> None:
        if self.shadow.info.get("runs"):
            raise ShadowError(
                f"a command is still running in transaction {self.shadow.id}; wait for it to end"
            )

    def extend(self, seconds: float) -> None:
        def later() -> None:
            if (deadline := self.shadow.info["deadline"]) is not None:
                self.shadow.note(deadline=max(deadline, time.time()) + seconds)

        self.look(later)

    def rollback(self, reason: str, *, keep: bool, conflicts: list[Conflict] | None = None) -> None:
        """Rolling back twice is no error; rolling back a commit is."""

        def close() -> None:
            lifecycle.close(self.store, self.shadow, reason, keep=keep, conflicts=conflicts or ())

        try:
            lifecycle.while_open(self.store, self.shadow, close)
        except TransactionClosed as closed:
            if closed.reason == "committed":
                raise

    def commit(self, message: str | None, merge: Callable[[], bool] | None = None) -> Receipt:
        """`merge` settles conflicts in the staged view, and says whether to try again."""
        return lifecycle.while_open(self.store, self.shadow, lambda: self._commit(message, merge))

    def _attempts(self, message: str | None, merge: Callable[[], bool] | None) -> Receipt:
        message = self.shadow.info.get("message") if message is None else message

        def merged() -> Receipt | None:
            # Under the commit lock, so that only an outside writer can get in between.
            recovery.drop_links(self.shadow.folder)
            if merge is None or not self.look(merge):
                return None
            return Commit(self.view, self._route, message).run(has_turn=True)

        try:
            return Commit(self.view, self._route, message).run(has_turn=self.has_turn)
        except ConflictError as error:
            conflict = error
        for _ in range(_MERGE_ATTEMPTS if merge else 0):
            try:
                if not self.shadow.is_there:
                    break
                if (receipt := self.store.locked(merged, self.shadow.options.wait)) is None:
                    break
                return receipt
            except ConflictError as error:
                conflict = error
        raise conflict

    def _commit(self, message: str | None, merge: Callable[[], bool] | None) -> Receipt:
        self.require_idle()
        try:
            return self._attempts(message, merge)
        except ConflictError as error:
            if self.keep_conflicted:
                error.conflicts = versions.explain(self.view, error.conflicts)
            self._close("conflict", self.keep_conflicted, error.conflicts)
            raise
        except LockTimeout as error:
            raise CommitError(
                f"nothing was applied, and the transaction is still open: {error}"
            ) from error
        except (RecoveryError, PathError):
            self.shadow.revert()
            raise
        except BaseException as error:
            self._close("error", True, [])
            if not isinstance(error, OSError):
                raise
            advice = _CAUSES.get(error.errno or 0)
            raise CommitError(
                f"the commit failed, and nothing was applied: {error}"
                f"{f' ({advice})' if advice else ''}. "
                f"`shadowfs reopen {self.shadow.id}` brings the work back."
            ) from error

    def _close(self, reason: str, keep: bool, conflicts: list[Conflict]) -> None:
        if self.shadow.outcome is None:
            # If even this fails, the transaction stays as it is until it times out.
            with suppress(Gone, OSError, ShadowError):
                lifecycle.close(self.store, self.shadow, reason, keep=keep, conflicts=conflicts)
