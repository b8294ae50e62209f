"""The engine by id and dict."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from shadowfs.core.errors import ConflictError, TransactionClosed
from shadowfs.core.paths import PathArg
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

    def _open(self, txn_id: str) -> Transaction:
        return self.workspace.transaction(txn_id)

    def stage(self, txn_id: str, op_type: str, params: Mapping[str, Any]) -> Reply:
        txn = self._open(txn_id)
        resource = operations.apply(txn, op_type, params)
        count = txn._session.shadow.ops
        return {
            "ok": True,
            "staged": op_type,
            "resource": resource,
            "txn_id": txn.id,
            "ops_count": count,
        }

    def commit(self, txn_id: str, **commit_args: Any) -> Reply:
        """Sent again, it gives the same answer and applies nothing twice."""
        try:
            self._open(txn_id).commit(**commit_args)
        except ConflictError:
            pass
        except TransactionClosed as closed:
            if closed.reason not in ("committed", "conflict"):
                raise
        status = self.workspace.status(txn_id)
        if status.state != "committed":
            return {"ok": False, "txn_id": status.id, "conflicts": list(status.conflicts)}
        warnings = list(status.warnings)
        return {
            "ok": True,
            "txn_id": status.id,
            "ops_count": status.ops_count,
            "warnings": warnings,
        }

    def rollback(self, txn_id: str, reason: str = "explicit") -> Reply:
        try:
            self._open(txn_id).rollback(reason)
        except TransactionClosed as closed:
            if closed.reason == "committed":
                raise
        status = self.workspace.status(txn_id)
        return {"ok": True, "txn_id": status.id, "reason": status.reason}

    def status(self, txn_id: str) -> Reply:
        status = self.workspace.status(txn_id)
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
        }
