"""How a transaction ends: the gate, the merge, the commit or rollback, and what is owed after."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from shadowfs.core import lifecycle, values
from shadowfs.core.commit import Receipt
from shadowfs.core.errors import (
    Conflict,
    ConflictError,
    FrontierTimeout,
    ShadowError,
    TransactionClosed,
)
from shadowfs.core.keeper import Keeper
from shadowfs.core.session import Session
from shadowfs.core.status import Effect

if TYPE_CHECKING:
    from shadowfs.effects.engine import Effects

T = TypeVar("T")


class Ending:
    def __init__(self, session: Session, keeper: Keeper, effects: Callable[[], Effects]) -> None:
        self._session = session
        self._keeper = keeper
        self._effects = effects
        self._ended_here = False
        self.is_branch = False  # Then only `speculate` may commit it.
        self.unsettled: list[Effect] = []

    def leave(self, error: BaseException | None) -> None:
        """The end of a `with` block."""
        if self._ended_here:
            return
        if error is not None:
            self._leave_after(error)
            return
        try:
            self.commit()
        except BaseException as failure:
            shadow = self._session.shadow
            if isinstance(failure, FrontierTimeout):
                self.abandon("timeout", keep=True)  # Nobody is left to try the commit again.
            elif not isinstance(failure, Exception) and shadow.info.get("gated"):
                if shadow.outcome is None:  # Its wait was interrupted or cancelled.
                    self.abandon("error", keep=True)
            self.tell_what_is_owed(failure)
            raise

    def _leave_after(self, error: BaseException) -> None:
        if isinstance(error, ConflictError) and error.txn_id == self._session.shadow.id:
            self.abandon("conflict", self._session.keep_conflicted, error.conflicts)
        else:
            self.abandon("error", keep=False)
        self.tell_what_is_owed(error)

    def tell_what_is_owed(self, error: BaseException) -> None:
        for each in self.unsettled:
            error.add_note(f"{each.tool} is not settled yet: see ws.effects(), id {each.id}.")

    def abandon(self, reason: str, keep: bool, conflicts: list[Conflict] | None = None) -> None:
        with suppress(TransactionClosed):
            self._end(lambda: self._session.rollback(reason, keep=keep, conflicts=conflicts))

    def _end(self, work: Callable[[], T]) -> T:
        shadow = self._session.shadow
        self._keeper.attended.add(shadow)
        try:
            return work()
        finally:
            try:
                if shadow.info.get("gated"):
                    self.unsettled = self._effects().after(shadow)
            finally:
                self._keeper.attended.discard(shadow)
            self._keeper.ended(shadow)

    def _refuse_branch(self) -> None:
        if self.is_branch:
            raise ShadowError("a branch returns its result, and speculate commits the one it chose")

    def commit(self, message: str | None = None, merge: bool = False) -> Receipt:
        self._refuse_branch()
        if message is not None:
            values.name(message, "the message")
        session = self._session
        session.ready()
        try:
            receipt = self._end(lambda: self._commit(message, merge))
        finally:
            # After a timeout nothing was ended here, so a `with` block must still raise.
            ending = session.shadow.outcome
            self._ended_here = ending is not None and ending.get("reason") != "timeout"
        if receipt.changes and session.shadow.info.get("ran"):
            from shadowfs.run import gitindex

            gitindex.refresh(session.store.tree, session.shadow.info["ran"])
        if self.unsettled:
            return self._effects().with_outcome(receipt, self.unsettled)
        return receipt

    def _commit(self, message: str | None, merge: bool) -> Receipt:
        session, shadow = self._session, self._session.shadow

        def settle() -> bool:
            from shadowfs.revise import merging

            # A proposal lands as it was shown, unless its reviewer asks for a merge.
            wanted = merge or (shadow.options.merge and not shadow.info.get("proposed"))
            gave_way = self.give_way()
            return (wanted and merging.merge_all(session)) or gave_way

        def commit() -> Receipt:
            may_settle = merge or shadow.options.merge or "ran" in shadow.info
            return session.commit(message, settle if may_settle else None)

        def ungated() -> Receipt | None:
            return None if shadow.info.get("gated") or shadow.info.get("queued") else commit()

        receipt = lifecycle.while_open(session.store, shadow, ungated)
        return receipt or self._effects().commit(session, commit)

    def give_way(self) -> bool:
        if "ran" not in self._session.shadow.info:
            return False
        from shadowfs.run import incidental

        return incidental.give_way(self._session)

    def rollback(self, reason: str, *, keep: bool) -> None:
        self._end(lambda: self._session.rollback(reason, keep=keep))
        self._ended_here = True

    def propose(self, message: str | None) -> None:
        from shadowfs.revise.proposal import propose

        self._refuse_branch()
        message = None if message is None else values.name(message, "the message")
        self._end(lambda: propose(self._session, message))
        self._ended_here = True
