"""Clients often ignore the reply to an operation, so a refused one stops the commit."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from shadowfs import resources
from shadowfs.errors import ShadowError, TransactionClosed
from shadowfs.interface.files import Files
from shadowfs.interface.transactions import TransactionControl
from shadowfs.transaction import Transaction

_LISTED = 100
_OTHERS = {"further operations": "too many to list"}


class Refused(ShadowError):
    """A commit was asked for, though one of the transaction's operations had been refused."""


def remember(txn: Transaction, op_type: Any, params: Any, why: str | None) -> None:
    """Note why an operation was refused, or with no reason that its resource is staged now."""
    control = TransactionControl(txn)

    def note() -> None:
        subject = _subject(txn, op_type, params)
        after = {each: reason for each, reason in control.state.refused.items() if each != subject}
        if why:
            after |= {subject: why[:300]} if len(after) < _LISTED else _OTHERS
        if not control.state.is_proposed:
            control.set_refused(after)

    if why or control.state.refused:
        with suppress(TransactionClosed):
            control.locked(note)


def require_none(txn: Transaction) -> None:
    if refused := TransactionControl(txn).state.refused:
        listed = "; ".join(f"{subject}: {why}" for subject, why in refused.items())
        raise Refused(
            f"nothing was applied, since an operation was refused ({listed}). Stage it again, "
            "roll back, or commit with ignore_refused."
        )


def _subject(txn: Transaction, op_type: Any, params: Any) -> str:
    """What an operation was about, as far as can be told even of a bad one."""
    params = params if isinstance(params, Mapping) else {}
    if isinstance(path := params.get("path"), str):
        with suppress(ShadowError, OSError):
            path = Files(txn).resolve(path, follow=False)
        return resources.FILE + path[:4096]
    if isinstance(key := params.get("key"), str):
        return f"{'shared' if params.get('shared') else 'memory'}:{key[:4096]}"
    if isinstance(recipient := params.get("to_id"), str):
        return f"message to {recipient[:300]}"
    return f"operation {op_type[:80] if isinstance(op_type, str) else 'of unknown type'}"
