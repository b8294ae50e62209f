"""The coordinator as one agent may use it. HTTP and MCP translate to this, and add no rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from shadowfs.core import recovery, values
from shadowfs.core.errors import (
    Conflict,
    ShadowError,
    TransactionClosed,
)
from shadowfs.core.fingerprint import DIR
from shadowfs.core.status import Status
from shadowfs.core.view import REMOVED
from shadowfs.service import coordinator
from shadowfs.service.access import Forbidden, Principal
from shadowfs.service.coordinator import Reply
from shadowfs.service.gateway import Gateway
from shadowfs.transaction import Transaction

_ALONE_ATTEMPTS = 10


class Refused(ShadowError):
    """A commit was asked for, though one of the transaction's operations had been refused."""


class Caller:
    def __init__(self, gateway: Gateway, principal: Principal) -> None:
        self.gateway = gateway
        self.principal = principal
        self.workspace = gateway.workspace
        self._coordinator = gateway.coordinator

    def owned(self, txn_id: str) -> Status:
        return self._own(self.workspace.status(txn_id))

    def _own(self, status: Status) -> Status:
        self._require_owner(status.id, status.agent)
        return status

    def _require_owner(self, txn_id: str, agent: str) -> None:
        if agent != self.principal.agent_id and not self.principal.admin:
            raise Forbidden(f"transaction {txn_id} belongs to another agent")

    def _require_writer(self) -> None:
        if self.principal.read_only:
            raise Forbidden("this agent is registered read-only")

    def transaction(self, txn_id: str) -> Transaction:
        """An open transaction of this agent's, confined to the agent's paths."""
        try:
            txn = self.workspace.transaction(txn_id)
        except TransactionClosed:
            self.owned(txn_id)
            raise
        self._require_owner(txn.id, txn.agent)
        return self._confined(txn)

    def _confined(self, txn: Transaction) -> Transaction:
        txn._session.view.permit = self.principal.permit
        return txn

    def _admitted(self, txn: Transaction, keep: bool = False) -> Transaction:
        try:
            self.gateway.admit(self.principal.agent_id, txn._session.shadow)
        except ShadowError:
            txn._session.rollback("error", keep=keep)
            raise
        return self._confined(txn)

    def begin(self, **options: Any) -> Reply:
        txn = self._admitted(self.workspace.begin(self.principal.agent_id, **options))
        return _begun(txn)

    def reopen(self, txn_id: str, timeout: float | None = 60.0) -> Reply:
        txn = self.workspace.reopen(self.owned(txn_id).id, timeout=timeout)
        return _begun(self._admitted(txn, keep=True))

    def stage(self, txn_id: str, op_type: Any, params: Any) -> Reply:
        """Clients often ignore the reply, so a refusal is remembered and stops the commit."""
        txn = self.transaction(txn_id)
        try:
            reply = self._stage(txn, op_type, params)
        except (ShadowError, OSError, KeyError, UnicodeError) as error:
            self._remember(txn, op_type, params, str(error))
            raise
        self._remember(txn, op_type, params, None)
        return reply

    def refuse(self, txn_id: str, op_type: Any, params: Any, why: str) -> None:
        """Note an operation that was refused before it got here, as a malformed one is."""
        with suppress(ShadowError):
            self._remember(self.transaction(txn_id), op_type, params, why)

    def _stage(self, txn: Transaction, op_type: Any, params: Any) -> Reply:
        self._require_writer()
        size = len(values.dump(params)) if op_type != "fs_write" else _length(params)
        self.gateway.admit(self.principal.agent_id, txn._session.shadow, size)
        return coordinator.staged(txn, op_type, params)

    def _remember(self, txn: Transaction, op_type: Any, params: Any, why: str | None) -> None:
        session = txn._session

        def note() -> None:
            refused = dict(session.shadow.info.get("refused", {}))
            refused.pop(subject := _subject(txn, op_type, params), None)
            session.shadow.note(refused=refused | ({subject: why[:300]} if why else {}))

        if why or session.shadow.info.get("refused"):
            with suppress(TransactionClosed):
                session.look(note)

    def alone(self, op_type: Any, params: Any) -> Reply:
        """One operation as a whole transaction. Without a condition, a conflict is tried again."""
        return self._alone(lambda txn: self._stage(txn, op_type, params), _conditional(params))

    def _alone(self, work: Callable[[Transaction], Reply], once: bool = False) -> Reply:
        def attempt(txn: Transaction) -> Reply:
            txn._session.keep_conflicted = False  # The client still has what it sent.
            reply = work(self._confined(txn))
            if self._needs_approval(txn):
                txn.propose()
                return {**reply, **_proposed(txn.id)}
            return reply

        attempts = 1 if once else _ALONE_ATTEMPTS
        return self.workspace.atomically(attempt, self.principal.agent_id, attempts=attempts)

    def _needs_approval(self, txn: Transaction) -> bool:
        exempt = self.principal.admin or not self.gateway.require_approval
        return not exempt and (
            txn._session.shadow.has_work or bool(txn._session.shadow.info.get("proposed"))
        )

    def commit(
        self,
        txn_id: str,
        *,
        message: str | None = None,
        merge: bool = False,
        ignore_refused: bool = False,
    ) -> Reply:
        """A conflict is a reply with `ok` false. Sent again, it gives the same answer."""
        try:
            txn = self.transaction(txn_id)
        except TransactionClosed:
            return self._coordinator.commit(txn_id)
        info = txn._session.shadow.info
        if info.get("proposed") and not self.principal.admin:
            return _proposed(txn.id)
        if (refused := info.get("refused")) and not ignore_refused:
            listed = "; ".join(f"{subject}: {why}" for subject, why in refused.items())
            raise Refused(
                f"nothing was applied, since an operation was refused ({listed}). Stage it again, "
                "roll back, or commit with ignore_refused."
            )
        if not self._needs_approval(txn):
            return self._coordinator.commit(txn.id, message=message, merge=merge)
        if merge or txn._session.shadow.options.merge:
            txn.rebase()
        txn.propose(message)
        return _proposed(txn.id)

    def propose(self, txn_id: str, message: str | None = None) -> Reply:
        (txn := self.transaction(txn_id)).propose(message)
        return _proposed(txn.id)

    def rollback(self, txn_id: str) -> Reply:
        return self._coordinator.rollback(self.owned(txn_id).id)

    def status(self, txn_id: str) -> Reply:
        reply = self._coordinator.status(txn_id)
        self._require_owner(reply["txn_id"], reply["agent_id"])
        return reply

    def extend(self, txn_id: str, seconds: float) -> Reply:
        self.transaction(txn_id).extend(seconds)
        return self.status(txn_id)

    def diff(self, txn_id: str) -> str:
        return self.workspace.diff(self.owned(txn_id).id)

    def conflicts(self, txn_id: str) -> list[Conflict]:
        """Those that an open transaction would meet, or a kept one if it were reopened."""
        try:
            return self.transaction(txn_id).conflicts()
        except TransactionClosed:
            return self.workspace._kept_conflicts(txn_id)

    def rebase(self, txn_id: str) -> list[Conflict]:
        return self.transaction(txn_id).rebase()

    def resolve(self, txn_id: str, path: str, side: str) -> None:
        self.transaction(txn_id).resolve(path, side)

    def receive(self, txn_id: str, limit: int | None = None) -> list[Any]:
        self._require_writer()
        return self.transaction(txn_id).receive(limit)

    def undo(self, txn_id: str, *, merge: bool = False) -> Reply:
        """Answers as `commit` does."""
        from shadowfs.revise import history, undoing

        self._require_writer()
        position, record = history.find(self.workspace._store, self.owned(txn_id))
        for step in recovery.steps_of(record):
            if step.label is None and (
                step.old is not None or step.new is None or step.new.kind != DIR
            ):
                self.principal.permit(step.path, REMOVED)
        txn = self._admitted(self.workspace.begin(self.principal.agent_id, timeout=None))
        try:
            undoing.stage(txn._session, position, record)
        except BaseException:
            txn.rollback("error")
            raise
        return self.commit(txn.id, message=f"Undo {record['id']}", merge=merge)


def _begun(txn: Transaction) -> Reply:
    timeout = txn._session.shadow.options.timeout
    whole = timeout is not None and timeout.is_integer()
    return {"txn_id": txn.id, "timeout_seconds": int(timeout or 0) if whole else timeout}


def _proposed(txn_id: str) -> Reply:
    return {"ok": True, "txn_id": txn_id, "status": "proposed"}


def _length(params: Any) -> int:
    content = params.get("content") if isinstance(params, Mapping) else None
    return len(content) if isinstance(content, str) else 0


def _conditional(params: Any) -> bool:
    return isinstance(params, Mapping) and params.get("if_match") is not None


def _subject(txn: Transaction, op_type: Any, params: Any) -> str:
    """What an operation was about, as far as can be told even of a bad one."""
    params = params if isinstance(params, Mapping) else {}
    if isinstance(path := params.get("path"), str):
        with suppress(ShadowError, OSError):
            path = txn._session.view.resolve(path)
        return f"fs:{path[:300]}"
    if isinstance(key := params.get("key"), str):
        return f"{'shared' if params.get('shared') else 'memory'}:{key[:300]}"
    if isinstance(recipient := params.get("to_id"), str):
        return f"message to {recipient[:300]}"
    return f"operation {str(op_type)[:80]}"
