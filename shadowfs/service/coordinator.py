"""Transactions named by id, with dicts as replies."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from shadowfs.errors import ConflictError, TransactionClosed
from shadowfs.fs.paths import PathArg
from shadowfs.interface.transactions import TransactionControl
from shadowfs.results import Receipt, Status
from shadowfs.service import operations
from shadowfs.transaction import Transaction
from shadowfs.workspace import Workspace

Reply = dict[str, Any]


class TransactionCoordinator:
    """Transactions for callers that hold an id rather than an object.

    A conflict is an answer, with `ok` false. Every other failure raises, as in the library.
    """

    def __init__(self, root: PathArg, **workspace_args: Any) -> None:
        self.workspace = Workspace(root, **workspace_args)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self.workspace.close()

    def begin(self, agent_id: str, **begin_args: Any) -> str:
        return self.workspace.begin(agent_id, **begin_args).id

    def stage(self, txn_id: str, op_type: str, params: Mapping[str, Any]) -> Reply:
        return staged(self.workspace.transaction(txn_id), op_type, params)

    def commit(self, txn_id: str, **commit_args: Any) -> Reply:
        """Sent again, it gives the same answer and applies nothing twice."""
        try:
            txn = self.workspace.transaction(txn_id)
        except TransactionClosed as closed:
            return _outcome(self.workspace, txn_id, closed)
        return commit_reply(self.workspace, txn, lambda: txn.commit(**commit_args))

    def rollback(self, txn_id: str, reason: str = "explicit") -> Reply:
        try:
            self.workspace.transaction(txn_id).rollback(reason)
        except TransactionClosed as closed:
            if closed.reason == "committed":
                raise
        status = self.workspace.status(txn_id)
        return {"ok": True, "txn_id": status.id, "reason": status.reason}

    def status(self, txn_id: str) -> Reply:
        return described(self.workspace.status(txn_id))


def described(status: Status) -> Reply:
    return {
        "txn_id": status.id,
        "agent_id": status.agent,
        "status": status.state,
        "created_at": status.created_at,
        "timeout_at": status.timeout_at,
        "committed_at": status.closed_at if status.state == "committed" else None,
        "rolled_back_at": status.closed_at if status.state == "rolled_back" else None,
        "rollback_reason": status.reason,
        "conflict_resources": list(status.conflicts),
        "ops_count": status.ops_count,
        "expires_in_seconds": status.expires_in_seconds,
        "epoch": status.epoch,
        "scopes": list(status.scopes),
        "waiting_for": status.waiting_for,
    }


def staged(txn: Transaction, op_type: str, params: Mapping[str, Any]) -> Reply:
    reply = {"ok": True, "staged": op_type, "resource": operations.apply(txn, op_type, params)}
    return {**reply, "txn_id": txn.id, "ops_count": TransactionControl(txn).state.ops}


def commit_reply(workspace: Workspace, txn: Transaction, commit: Callable[[], Receipt]) -> Reply:
    try:
        receipt = commit()
    except (ConflictError, TransactionClosed) as error:
        return _outcome(workspace, txn.id, error)
    return _committed(receipt.id, receipt.ops_count, receipt.warnings)


def _outcome(workspace: Workspace, txn_id: str, error: Exception) -> Reply:
    """From the record, so that it is the same however often it is asked for."""
    if isinstance(error, TransactionClosed) and error.reason not in ("committed", "conflict"):
        raise error
    status = workspace.status(txn_id)
    if status.state == "committed":
        return _committed(status.id, status.ops_count, status.warnings)
    return {"ok": False, "txn_id": status.id, "conflicts": list(status.conflicts)}


def _committed(txn_id: str, ops_count: int, warnings: Iterable[str]) -> Reply:
    return {"ok": True, "txn_id": txn_id, "ops_count": ops_count, "warnings": list(warnings)}
