"""Delivering buffered calls and compensating the others, here or in a later process."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from shadowfs.core.lifecycle import status
from shadowfs.core.staging.shadow import Shadow
from shadowfs.core.store.records import Record
from shadowfs.core.store.store import Store
from shadowfs.effects import callers, ledger, scopes
from shadowfs.effects.bridge import Bridge
from shadowfs.effects.claims import Claims
from shadowfs.effects.frontier.common import Blocked, Overtaken
from shadowfs.effects.ledger import (
    CALLING,
    COMPENSATE,
    DELIVER,
    DONE,
    FAILED,
    IN_DOUBT,
    PENDING,
    STARTED,
    Ledger,
)
from shadowfs.effects.tools import BUFFERED, KEY, Tool, Toolbox
from shadowfs.errors import ShadowError, Unavailable, UnknownCall
from shadowfs.fs import lock
from shadowfs.results import Effect

_CUT_OFF = "its process ended while it ran, so it may or may not have taken effect"


class Settler:
    def __init__(self, store: Store, tools: Toolbox, claims: Claims) -> None:
        self._store = store
        self._tools = tools
        self._claims = claims
        self._troubled: set[str] = set()  # The transactions with a call that failed here.

    def open(self, txn_id: str, *, create: bool = False) -> Ledger:
        return Ledger(self._store.layout, txn_id, durable=self._store.durable, create=create)

    @contextmanager
    def _holding(self, txn_id: str, wait: float) -> Iterator[tuple[Ledger | None, bool]]:
        """A ledger, if there is one, and whether it is ours alone."""
        while True:
            try:
                ledger_file = self.open(txn_id)
            except FileNotFoundError:
                yield None, False
                return
            with ledger_file:
                alone = ledger_file.take(0 if callers.caller_settles(txn_id) else wait)
                if self._store.consistent(lambda: ledger_file.is_current):  # noqa: B023
                    yield ledger_file, alone
                    return

    def _due(self, ledger_file: Ledger, *, alone: bool) -> tuple[list[Record], bool]:
        """What is to be done, in order, and whether the transaction has closed."""
        layout, txn_id = self._store.layout, ledger_file.txn_id

        def read() -> tuple[list[Record], bool]:
            calls, closed = list(ledger_file.calls().values()), status.is_closed(layout, txn_id)
            if not ledger_file.is_current:
                return [], False
            if not closed:
                held = Shadow(txn_id, layout.folder("open", txn_id)).load()
                calls = [call for call in calls if held.state.id and call["id"] not in held.calls]
                # One that has just returned is on its way into the transaction.
                calls = [call for call in calls if alone or call["state"] not in (CALLING, PENDING)]
            return calls, closed

        calls, closed = self._store.consistent(read)
        undo = [call for call in reversed(calls) if call["action"] == COMPENSATE]
        return undo + [call for call in calls if call["action"] == DELIVER], closed

    def _notice_deaths(self, ledger_file: Ledger, calls: list[Record]) -> None:
        for call in calls:
            if call["state"] in (CALLING, STARTED) and call["keyed"]:
                call["state"] = PENDING
            elif call["state"] in (CALLING, STARTED):
                # If it is the call itself that is in doubt, its compensation has still to run.
                self._trouble(
                    ledger_file, call, IN_DOUBT, _CUT_OFF, undoable=call["state"] == CALLING
                )

    def listing(self, txn_id: str) -> list[Effect]:
        with self._holding(txn_id, 0) as (ledger_file, alone):
            if ledger_file is None:
                return []
            calls, _ = self._due(ledger_file, alone=alone)
            if alone:
                with suppress(OSError):  # It is in doubt whether or not the disk can say so.
                    self._notice_deaths(ledger_file, calls)
            return [_effect(call, alone) for call in calls]

    def settle(
        self, txn_id: str, bridge: Bridge, *, again: bool = False, release: bool = True
    ) -> list[Effect]:
        """Do what is due, and give what is left. With `again`, what has failed is tried too.

        Without `release`, the caller frees the scopes.
        """
        with self._holding(txn_id, lock.WAIT) as (ledger_file, alone):
            if ledger_file is None:
                return []
            calls, closed = self._due(ledger_file, alone=alone)
            if alone:
                self._notice_deaths(ledger_file, calls)
                self._work_through(ledger_file, calls, bridge, again)
                if self._finish(ledger_file, calls, closed) and release:
                    self._release(txn_id, calls)
            return [_effect(call, alone) for call in calls if call["state"] != DONE]

    def _work_through(
        self, ledger_file: Ledger, calls: list[Record], bridge: Bridge, again: bool
    ) -> None:
        if calls:
            # Or a power cut could reopen the transaction, or promote its list of calls again.
            state = self._store.layout.state
            self._store.flush(*(f"{state}/{place}" for place in ("open", "history", "kept")))
        stuck: list[str] = []
        for call in calls:
            wanted = call["state"] == PENDING or call.get("undoable")
            behind = any(scopes.overlap(one, other) for one in call["scopes"] for other in stuck)
            if (wanted or (again and call["state"] == FAILED)) and not (
                behind and call["action"] == DELIVER
            ):
                if (tool := self._tools.by_name.get(call["tool"])) is None:
                    return  # A process that has the tool goes on from here, in order.
                self.run(ledger_file, call, tool, bridge)
            stuck += call["scopes"] if call["state"] != DONE else []

    def _finish(self, ledger_file: Ledger, calls: list[Record], closed: bool) -> bool:
        """Remove the ledger if nothing more can be owed."""
        if finished := closed and all(call["state"] == DONE for call in calls):
            if calls:
                ledger_file.flush()
            ledger_file.remove()
            self._troubled.discard(ledger_file.txn_id)
        return finished

    def _release(self, txn_id: str, calls: list[Record]) -> None:
        lease = next((call["ticket"]["lease"] for call in calls if call.get("ticket")), None)
        self._claims.release(txn_id, local=any(call["scopes"] for call in calls), lease=lease)

    def run(self, ledger_file: Ledger, call: Record, tool: Tool, bridge: Bridge) -> None:
        """One delivery or compensation, with its retries."""
        undo, troubled = call["action"] == COMPENSATE, "error" in call
        if changed := _changed(tool, call):
            self._trouble(ledger_file, call, FAILED, f"{changed}; register the tool as it was")
            return
        keyed = call["keyed"] and tool.keyed
        for pause in chain(tool.pauses(), [None]):
            if not undo and not self._may_leave(ledger_file, call):
                return
            # A call with a key is safe to repeat, so its start need not be durable.
            ledger_file.write(call, state=STARTED, undoable=False, keyed=keyed, flush=not keyed)
            try:
                with callers.settling(ledger_file.txn_id):
                    bridge.finish(_start(tool, call))
            except _failures() as error:
                repeatable = undo or tool.may_repeat(error)
                if pause is None or not repeatable or not isinstance(error, Exception):
                    self._trouble(
                        ledger_file, call, FAILED if repeatable else IN_DOUBT, _text(error)
                    )
                    if _stops_the_program(error):
                        raise
                    return
                ledger_file.write(call, state=PENDING, flush=False)
                time.sleep(pause)
            else:
                ledger_file.write(call, state=DONE, flush=False)
                if troubled:
                    self._announce("effect.settled", call)
                return

    def _may_leave(self, ledger_file: Ledger, call: Record) -> bool:
        if not call.get("ticket") or call.get("forced"):
            return True
        try:
            self._claims.confirm(ledger_file.txn_id, call["agent"], call["ticket"])
        except (Overtaken, Unavailable) as error:
            self._trouble(ledger_file, call, FAILED, f"it was held back: {error}")
        except Blocked as blocked:
            self._trouble(ledger_file, call, FAILED, f"it was held back behind {blocked.holder}")
        else:
            return True
        return False

    def _trouble(
        self, ledger_file: Ledger, call: Record, state: str, error: str, **more: object
    ) -> None:
        what = "compensation" if call["action"] == COMPENSATE else "delivery"
        logging.getLogger("shadowfs").warning(
            "the %s of %s (%s) is unsettled: %s", what, call["tool"], call["id"], error
        )
        self._troubled.add(ledger_file.txn_id)
        ledger_file.write(call, flush=True, state=state, error=error, **more)
        self._announce(f"effect.{state}", call)

    def _announce(self, kind: str, call: Record) -> None:
        payload = {name: call.get(name) for name in ("tool", "action", "error")}
        about = {"id": call["txn_id"], "agent": call["agent"], "at": time.time()}
        record = {
            "t": "event",
            "type": kind,
            **about,
            "payload": {"effect_id": call["id"], **payload},
        }
        self._store.announce(record)

    def resolve(self, effect_id: str, outcome: str, bridge: Bridge) -> list[Effect]:
        txn_id = effect_id.partition("-")[0]
        with self._holding(txn_id, lock.WAIT) as (ledger_file, alone):
            calls, closed = self._due(ledger_file, alone=alone) if ledger_file else ([], False)
            call = next((each for each in calls if each["id"] == effect_id), None)
            if ledger_file is None or call is None:
                raise UnknownCall(effect_id)
            if not alone:
                raise ShadowError(f"a call of transaction {txn_id} is running; try again later")
            if outcome == "retry":
                # It is a person's word that it may go, in order or not.
                ledger_file.write(call, state=PENDING, forced=True)
            else:
                ledger_file.write(call, state=DONE)
                self._announce("effect.settled", {**call, "error": f"resolved as {outcome}"})
            if self._finish(ledger_file, calls, closed):
                self._release(txn_id, calls)
        return self.settle(txn_id, bridge)

    def transactions(self) -> list[str]:
        """Those with a ledger, earliest epoch first."""

        def epoch(txn_id: str) -> int:
            with suppress(FileNotFoundError, ShadowError):
                calls = ledger.read(self._store.layout, txn_id).values()
                return min((call["epoch"] for call in calls), default=0)
            return 0

        return sorted(self._store.layout.ids(ledger.FOLDER), key=epoch)

    def require_no_twin(self, ledger_file: Ledger, call: Record) -> None:
        """Without a key, a compensation that is still owed cannot tell its call from a repeat."""
        if call["keyed"] or ledger_file.txn_id not in self._troubled:
            return
        for old in ledger_file.calls().values():
            if "error" in old and all(old[name] == call[name] for name in ("tool", "arguments")):
                raise ShadowError(
                    f"{call['tool']} did not run: the compensation of the same call ({old['id']}) "
                    "is unsettled, and could take this one back. Settle it first, with "
                    "resume_effects() or resolve_effect()."
                )

    def undo_now(self, ledger_file: Ledger, chosen: Collection[str], bridge: Bridge) -> None:
        """Compensate calls of a transaction that stays open, and that no longer holds them."""
        for call in reversed(ledger_file.calls().values()):
            tool = self._tools.by_name.get(call["tool"])
            if call["id"] in chosen and call["state"] == PENDING and tool is not None:
                self.run(ledger_file, call, tool, bridge)


def _changed(tool: Tool, call: Record) -> str | None:
    """Why the tool that has this name now cannot make a call that an earlier one recorded."""
    if call["action"] == COMPENSATE:
        return None if tool.compensate else f"{tool.name} is registered without a compensation"
    if tool.effect != BUFFERED:
        return f"{tool.name} is no longer buffered"
    if call["keyed"] and not tool.keyed and not call.get("forced"):
        return f"{tool.name} no longer takes {KEY}, so this call could take effect twice"
    return tool.misfit(call["arguments"])


def _start(tool: Tool, call: Record) -> object:
    if call["action"] == COMPENSATE:
        return tool.start_undo(call["id"], call["arguments"], call.get("result"))
    return tool.start(call["id"], call["arguments"])


def _failures() -> tuple[type[BaseException], ...]:
    """All that a tool may raise. A simulated crash is not among them."""
    cancelled = [sys.modules["asyncio"].CancelledError] if "asyncio" in sys.modules else []
    return Exception, KeyboardInterrupt, SystemExit, *cancelled


def _stops_the_program(error: BaseException) -> bool:
    """In any other thread it would only leave the remaining calls unmade."""
    in_main = threading.current_thread() is threading.main_thread()
    return in_main and isinstance(error, KeyboardInterrupt | SystemExit)


def _text(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"[:2000]
    except Exception:  # Its own __str__ is broken.
        return type(error).__name__


def _effect(call: Record, alone: bool) -> Effect:
    state = call["state"]
    if state in (CALLING, STARTED):
        state = (PENDING if call["keyed"] else IN_DOUBT) if alone else "running"
    fields = call["txn_id"], call["agent"], call["arguments"], call.get("error")
    return Effect(call["id"], call["tool"], state, call["action"], *fields)
