"""One workspace's effects: where they meet the beginning and the end of a transaction."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from shadowfs.core import lifecycle, lock, osfs, status, values
from shadowfs.core.commit import Receipt
from shadowfs.core.errors import (
    CommitError,
    ConflictError,
    InvalidValue,
    RecoveryError,
    ShadowError,
    TransactionClosed,
    UnknownTransaction,
)
from shadowfs.core.keeper import Keeper, report
from shadowfs.core.session import Session
from shadowfs.core.shadow import LOG, Shadow
from shadowfs.core.status import Effect
from shadowfs.core.store import Store
from shadowfs.effects import blocks, ledger, settling
from shadowfs.effects.bridge import Bridge
from shadowfs.effects.calling import Call, busy
from shadowfs.effects.claims import LOCAL, Claims
from shadowfs.effects.frontier import Blocked, Unavailable
from shadowfs.effects.ledger import COMPENSATE, DELIVER
from shadowfs.effects.settling import Settler
from shadowfs.effects.tools import Toolbox

if TYPE_CHECKING:
    from shadowfs.effects.address import Address


class Effects:
    def __init__(self, store: Store, keeper: Keeper, address: Address | None) -> None:
        self._store = store
        self._keeper = keeper
        self.tools = Toolbox()
        self.named_ledgers: WeakSet[Shadow] = WeakSet()  # Their ledger's name is durable.
        self.claims = Claims(store, address)
        self.settler = Settler(store, self.tools, self.claims)

    def call(
        self, session: Session, given: object, args: Sequence[Any], named: dict[str, Any]
    ) -> Any:
        tool = self.tools.find(given)
        return Call(self, session, tool, tool.bind(args, named)).make()

    def look_after(self, session: Session) -> None:
        """Have its calls settled even if a timeout or another process ends it."""
        self._keeper.when_ended(session.shadow, self.after)

    # The beginning

    def queue(self, session: Session, wanted: list[str]) -> None:
        """Wait for the declared scopes. In a coroutine, leave any waiting to the first use."""
        shadow, claims = session.shadow, self.claims
        until = time.monotonic() + shadow.options.wait
        local = [scope for scope in wanted if not claims.is_shared(scope)]
        self.look_after(session)

        def attempt(chosen: list[str]) -> None:
            claims.claim(shadow, chosen, at_begin=True)
            claims.advance(shadow)
            if len(chosen) == len(wanted):
                lifecycle.admit(self._store, shadow)

        def wait() -> None:
            # The local ones first, so that nobody waits at home while holding up other hosts.
            left = shadow.options.wait
            if local and local != wanted:
                claims.until_clear(session, lambda: attempt(local), left)
                left = max(0.0, until - time.monotonic())
            claims.until_clear(session, lambda: attempt(wanted), left)

        def take_a_place() -> None:
            with suppress(Blocked):
                lifecycle.while_open(self._store, shadow, lambda: attempt(local))
            if shadow.info.get("queued"):
                session.pending = partial(self._or_roll_back, session, wait)

        self._or_roll_back(session, wait if blocks.running_loop() is None else take_a_place)

    def _or_roll_back(self, session: Session, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException:
            with suppress(ShadowError, OSError):
                session.rollback("error", keep=False)
            self.after(session.shadow)
            raise

    # The end

    def commit(self, session: Session, commit: Callable[[], Receipt]) -> Receipt:
        """Commit once the transaction is the frontier and none of its calls is running."""
        shadow = session.shadow

        def gated() -> Receipt:
            with ExitStack() as stack:
                recorded = {}
                with suppress(FileNotFoundError):
                    book = stack.enter_context(self.settler.open(shadow.id))
                    if not lock.try_lock(book.fd):
                        raise busy()
                    recorded = book.calls()
                self._pass_gate(session)
                # What a savepoint or a failure left uncompensated is still owed.
                owed = [call for key, call in recorded.items() if key not in shadow.calls]
                ticket = self.claims.ticket(shadow)
                held = (call for call in shadow.calls.values() if call["action"] == DELIVER)
                left = [*owed, *({**call, "ticket": ticket} for call in held)]
                if left and status.scopes(shadow.info, LOCAL):
                    self.claims.local.flush()
                shadow.handover = ledger.path_of(shadow.id), ledger.encode(left)
                return commit()

        return self.claims.until_clear(session, gated, shadow.options.wait)

    def _pass_gate(self, session: Session) -> None:
        try:
            self.claims.advance(session.shadow)
        except ConflictError as error:
            session.rollback("conflict", keep=session.keep_conflicted, conflicts=error.conflicts)
            raise
        except Unavailable as error:
            if not self.claims.spans_hosts:
                raise CommitError(f"nothing was applied, since {error}") from error
            why = f"it could not pass the commit gate: {error}"
            session.shadow.note(closing_warnings=[why])
            session.rollback("error", keep=True)
            raise CommitError(
                f"nothing was applied, and it was rolled back, since {why}"
            ) from error

    def after(self, shadow: Shadow) -> list[Effect]:
        """If it has closed, settle its calls and free its scopes. Gives what is unsettled."""
        layout = self._store.layout
        if shadow.outcome is None and shadow.is_there:
            return []
        try:
            if shadow.outcome is None and self._store.consistent(lambda: self._was_wiped(shadow)):
                self._record_again(shadow)
            # If it ended here, its shadow knows every claim, and they are all freed below.
            elsewhere = shadow.outcome is None
            left = self.settler.settle(shadow.id, Bridge(shadow.loop), release=elsewhere)
        except (OSError, ShadowError) as error:
            # The outcome stands, and must not be hidden by this. The calls stay recorded.
            report(f"the calls of transaction {shadow.id} could not be settled")
            left = _as_last_known(shadow, error)
            with suppress(OSError, ShadowError):
                left = self.settler.listing(shadow.id)
        if ledger.is_settled(layout, shadow.id) and not shadow.released:
            shadow.released = True
            local = bool(status.scopes(shadow.info, LOCAL))
            self.claims.release(shadow.id, local=local, lease=shadow.info.get("lease"))
        self._keeper.forget(shadow)
        return left

    def wait_for_calls(self, shadow: Shadow) -> list[Effect]:
        """Let the calls of a closed transaction return, however long they take, and settle them."""
        with suppress(FileNotFoundError), self.settler.open(shadow.id) as book:
            lock.acquire(book.fd, math.inf)
        return self.after(shadow)

    def _was_wiped(self, shadow: Shadow) -> bool:
        try:
            status.lookup(self._store, shadow.id)
        except UnknownTransaction:
            return True
        return False

    def _record_again(self, shadow: Shadow) -> None:
        """`git clean -fdx` took the ledger, but this process still knows what it called."""
        calls = [shadow.calls.pop(key) for key in list(shadow.calls)]
        if owed := [call for call in calls if call["action"] == COMPENSATE]:
            osfs.write_atomically(ledger.locate(self._store.layout, shadow.id), ledger.encode(owed))

    def with_outcome(self, receipt: Receipt, left: list[Effect]) -> Receipt:
        notes = [
            f"the {'delivery' if each.action == DELIVER else 'compensation'} of {each.tool} "
            f"({each.id}) is {each.state.replace('_', ' ')}: "
            f"{each.error or 'resume_effects() in a process that has the tool makes it'}"
            for each in left
        ]
        return replace(receipt, effects=left, warnings=[*receipt.warnings, *notes])

    def take_back(self, session: Session, keys: Collection[str]) -> None:
        """Compensate the calls that a savepoint or a discard has taken out of a transaction."""
        with suppress(FileNotFoundError, TransactionClosed):
            if self._store.durable:  # Or a power cut could give a detached one its calls back.
                osfs.flush([session.shadow.locate(LOG)])
            with self.settler.open(session.shadow.id) as book:
                until = time.monotonic() + lock.WAIT
                while (
                    not (ours := lock.try_lock(book.fd, shared=True)) and time.monotonic() < until
                ):
                    time.sleep(0.002)
                if ours and book.is_current:
                    self.settler.undo_now(book, keys, Bridge(session.shadow.loop))
        self.after(session.shadow)

    # For a later process

    def listing(self) -> list[Effect]:
        lifecycle.reap(self._store)
        return [each for txn in self.settler.transactions() for each in self.settler.listing(txn)]

    def resume(self) -> list[Effect]:
        lifecycle.reap(self._store)
        left: list[Effect] = []
        failure = None
        for txn_id in self.settler.transactions():
            try:
                left += self.settler.settle(txn_id, Bridge(), again=True)
            except RecoveryError as error:  # One damaged ledger must not hold up the others.
                failure = failure or error
        if failure is not None:
            raise failure
        return left

    def resolve(self, given: object, outcome: object) -> None:
        chosen = values.choice(outcome, "the outcome", ("done", "drop", "retry"))
        prefix = values.name(given, "a call's id")
        found = [each.id for each in self.listing() if prefix and each.id.startswith(prefix)]
        if len(found) > 1:
            raise InvalidValue(f"{prefix} starts several ids ({', '.join(found[:5])}); give more")
        if not found:
            raise settling.unknown(prefix)
        self.settler.resolve(found[0], chosen, Bridge())


def _as_last_known(shadow: Shadow, error: Exception) -> list[Effect]:
    """When the ledger cannot be read, nothing that the ending owes may pass for settled."""
    owed = DELIVER if shadow.outcome and shadow.outcome["t"] == "commit" else COMPENSATE
    about = shadow.id, shadow.options.agent
    return [
        Effect(key, call["tool"], ledger.IN_DOUBT, owed, *about, call["arguments"], str(error))
        for key, call in shadow.calls.items()
        if call["action"] == owed
    ]
