"""A transaction's claims, each on the frontier that it belongs to, and the waiting for them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, TypeVar

from shadowfs.core import lifecycle, status
from shadowfs.core.errors import Conflict, ConflictError, FrontierTimeout, ShadowError
from shadowfs.core.records import Record
from shadowfs.core.session import Session
from shadowfs.core.shadow import Shadow, peek
from shadowfs.core.status import SCOPE
from shadowfs.core.store import Store
from shadowfs.effects import blocks, ledger, scopes
from shadowfs.effects.frontier import Blocked, Holder, NoLease, Overtaken, Unavailable
from shadowfs.effects.local import LocalFrontier

if TYPE_CHECKING:
    from shadowfs.effects.address import Address
    from shadowfs.effects.etcd import SharedFrontier

T = TypeVar("T")
LOCAL, SHARED = "local", "shared"
_DAY = 86400.0
_GLANCE = 1.0  # Even with wait=0, somebody who only lists the calls must not fail a commit.


class Claims:
    """The transaction's lock is held, except in `until_clear`, `release` and `confirm`."""

    def __init__(self, store: Store, address: Address | None) -> None:
        self._store = store
        self.local = LocalFrontier(store, self._is_settled)
        self._shared: SharedFrontier | None = None
        self._leases: dict[str, int] = {}  # Taken again for deliveries, after the first ended.
        self._numbering = threading.Lock()
        self.spans_hosts = address is not None
        if address is not None:
            from shadowfs.effects.etcd import SharedFrontier

            self._shared = SharedFrontier(address, self._is_settled)

    def _is_settled(self, txn_id: str) -> bool:
        with suppress(ShadowError):  # It is busy, and so alive.
            lifecycle.reap(self._store, txn_id, wait=0)
        return ledger.is_settled(self._store.layout, txn_id)

    @property
    def shared(self) -> SharedFrontier:
        if self._shared is None:
            raise Unavailable(
                "it claims scopes in etcd, and this workspace was opened without that frontier; "
                "give frontier=, or set SHADOWFS_FRONTIER for the command line"
            )
        return self._shared

    def is_shared(self, scope: str) -> bool:
        return self._shared is not None and not scopes.is_local(scope)

    def epoch(self, shadow: Shadow) -> int:
        """With etcd, the epoch that other hosts know the transaction by."""
        if self._shared is None:
            return int(shadow.info["epoch"])
        if not shadow.info.get("shared_epoch"):
            branches = shadow.branches or {}
            with self._numbering if branches else nullcontext():
                branches["epoch"] = branches.get("epoch") or self._shared.new_epoch()
            shadow.note(shared_epoch=branches["epoch"])
        return int(shadow.info["shared_epoch"])

    def claim(self, shadow: Shadow, wanted: Iterable[str], *, at_begin: bool = False) -> None:
        info = shadow.info
        new = [scope for scope in dict.fromkeys(wanted) if SCOPE + scope not in info]
        shared = [scope for scope in new if self.is_shared(scope)]
        try:
            if local := [scope for scope in new if scope not in shared]:
                who = Holder(shadow.id, shadow.options.agent, info["epoch"])
                epoch = self.local.claim(who, local, renumber=at_begin)
                shadow.note(gated=True, epoch=epoch, **{SCOPE + scope: LOCAL for scope in local})
            if shared:
                self._claim_shared(shadow, shared)
        except Overtaken as error:
            raise _overtaken(shadow, error.holder, "The tool did not run") from None

    def _claim_shared(self, shadow: Shadow, wanted: list[str]) -> None:
        info, options = shadow.info, shadow.options
        if "lease" not in info:
            lasts = options.wait + (options.timeout or _DAY) if options.detached else None
            shadow.note(gated=True, lease=self.shared.lease(shadow.id, lasts))
        # The earlier ones go along, so that the limit on their number holds for all together.
        held = status.scopes(info, SHARED)
        known = self.epoch(shadow) if shadow.branches else info.get("shared_epoch", 0)
        who = Holder(shadow.id, options.agent, known)
        epoch = self.shared.claim(who, info["lease"], [*held, *wanted])
        shadow.note(shared_epoch=epoch, **{SCOPE + scope: SHARED for scope in wanted})

    def advance(self, shadow: Shadow) -> None:
        """Raises `Blocked` unless the transaction is the frontier of all its scopes."""
        info = shadow.info
        if status.scopes(info, LOCAL):
            try:
                self.local.advance(shadow.id)
            except Blocked as blocked:
                if blocked.holder and self._may_wait_for_us(blocked.holder.txn_id, info):
                    why = "Its holder may be waiting for this transaction, so nothing was applied"
                    raise _overtaken(shadow, blocked.holder, why) from None
                raise
        if shared := status.scopes(info, SHARED):
            self.shared.advance(
                Holder(shadow.id, shadow.options.agent, info["shared_epoch"]), shared
            )

    def _may_wait_for_us(self, txn_id: str, ours: Record) -> bool:
        """The two frontiers number apart, so a local wait can lead to a later shared epoch.

        Every circle of waits has such a step, even one that passes through other hosts.
        """
        if not status.scopes(ours, SHARED):
            return False
        seen: set[str] = set()
        while txn_id not in seen:
            seen.add(txn_id)
            theirs = peek(self._store.layout.folder("open", txn_id)) or {}
            if not theirs.get("waiting"):
                break
            if theirs.get("shared_epoch", 0) > ours["shared_epoch"]:
                return True
            txn_id = theirs["waiting"]
        return False

    def until_clear(self, session: Session, attempt: Callable[[], T], wait: float) -> T:
        """Call `attempt` under the transaction's lock until it gets through. Waits hold no lock."""
        store, shadow = session.store, session.shadow
        until = time.monotonic() + wait
        patient = until + max(0.0, _GLANCE - wait)

        def tell(holder: Holder | None) -> None:
            waiting = holder and holder.txn_id
            if shadow.outcome is None and shadow.info.get("waiting") != waiting:
                with suppress(OSError):  # It is a hint, for `status` and for finding circles.
                    shadow.note(waiting=waiting)

        def once() -> T:
            try:
                result = attempt()
            except Blocked as blocked:
                holder = blocked.holder
                hopeless = holder is not None and (
                    blocks.encloses_caller(holder.txn_id) or blocks.caller_settles(holder.txn_id)
                )
                over = hopeless or time.monotonic() >= (until if holder else patient)
                tell(None if over else holder)
                if over and holder is None:
                    text = f"a call of transaction {shadow.id} is still running after {wait:g} s"
                    raise FrontierTimeout(f"{text}; let it return first", "", shadow.id) from None
                if over and holder is not None:
                    raise self._timeout(holder, wait, hopeless) from None
                raise
            tell(None)
            return result

        while True:
            try:
                return lifecycle.while_open(store, shadow, once)
            except Blocked as blocked:
                pause = blocked.pause
            pause(max(0.0, until - time.monotonic()))
            blocks.stop_if_cancelled()

    def _timeout(self, holder: Holder, wait: float, hopeless: bool) -> FrontierTimeout:
        if blocks.caller_settles(holder.txn_id):
            text = (
                f"{holder.scope} is held by {holder} until this very tool returns. A tool has "
                "its transaction's scopes already, so leave that scope out."
            )
        elif hopeless:
            text = (
                f"{holder.scope} is held by {holder}, which cannot end while this code waits "
                "inside its `with` block. Use that transaction, end it first, or use `async with`."
            )
        else:
            way_out = "Give a longer wait, or end that transaction"
            if ledger.is_closed(self._store.layout, holder.txn_id) and not holder.host:
                way_out = "It has ended, with unsettled calls that `shadowfs effects` lists"
            text = f"waited {wait:g} s for {holder.scope}, which is held by {holder}. {way_out}."
        return FrontierTimeout(text, holder.scope, holder.txn_id)

    def ticket(self, shadow: Shadow) -> Record | None:
        """What a delivery needs to know of its transaction's shared claims."""
        if not (shared := status.scopes(shadow.info, SHARED)):
            return None
        return {
            "lease": shadow.info["lease"],
            "epoch": shadow.info["shared_epoch"],
            "scopes": shared,
        }

    def confirm(self, txn_id: str, agent: str, ticket: Record) -> None:
        """Before a delivery. An ended lease is taken again, unless somebody has gone ahead."""
        who = Holder(txn_id, agent, ticket["epoch"])
        try:
            self.shared.advance(who, ticket["scopes"])
        except NoLease:
            self._leases[txn_id] = lease = self.shared.lease(txn_id)
            try:
                self.shared.claim(who, lease, ticket["scopes"])
                self.shared.advance(who, ticket["scopes"])
            except BaseException:
                self.shared.release(self._leases.pop(txn_id))
                raise

    def release(self, txn_id: str, *, local: bool, lease: int | None) -> None:
        with suppress(OSError, ShadowError):  # Whoever waits finds out that it is settled.
            if local:
                self.local.release(txn_id)
        for each in (lease, self._leases.pop(txn_id, None)):
            if each and self._shared is not None:
                self._shared.release(each)

    def close(self) -> None:
        if self._shared is not None:
            self._shared.close()


def _overtaken(shadow: Shadow, holder: Holder, outcome: str) -> ConflictError:
    found = Conflict(holder.scope, "taken at a later epoch", holder.agent, holder.txn_id)
    error = ConflictError([found], shadow.id)
    # Its usual advice is to merge, which cannot help here.
    advice = "Begin again, and declare that scope to wait for it instead."
    error.args = (f"conflict: {found}. {outcome}. {advice}",)
    return error
