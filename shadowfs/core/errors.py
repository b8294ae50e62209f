"""The error tree. The type of an error says whether trying again can help."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


class ShadowError(Exception):
    """The base of every error that shadowfs defines."""


@dataclass(frozen=True)
class Conflict:
    """One resource that somebody else changed.

    `writer` is the agent and `writer_txn` its transaction; both are None for a change made around
    shadowfs. `base`, `ours` and `theirs` are a staged file's three versions, None where the file is
    absent, too large to hold or was never read.
    """

    resource: str
    reason: str
    writer: str | None = None
    writer_txn: str | None = None
    base: bytes | None = field(default=None, repr=False, compare=False)
    ours: bytes | None = field(default=None, repr=False, compare=False)
    theirs: bytes | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        who = "outside shadowfs" if self.writer is None else f"by {self.writer}"
        return f"{self.resource}: {self.reason} {who}"


class ConflictError(ShadowError):
    """Somebody else changed what the transaction depends on. Starting again can succeed."""

    def __init__(self, conflicts: Sequence[Conflict], txn_id: str = "") -> None:
        self.conflicts = list(conflicts)
        self.txn_id = txn_id
        lines = [
            "conflict: changed after this transaction began:",
            *(f"  {conflict}".replace("\n", "\\n") for conflict in self.conflicts),
            "Nothing was applied, and your changes are kept.",
            f"  see them:    shadowfs diff {txn_id}",
            f"  merge them:  shadowfs commit --merge $(shadowfs reopen {txn_id})",
        ]
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.conflicts, self.txn_id)


class TransactionClosed(ShadowError):
    """The transaction takes no more work. `reason` is a rollback reason, or its state."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class PathError(ShadowError, ValueError):
    """The path is outside the workspace, or names something that shadowfs cannot stage."""


class EditError(ShadowError, ValueError):
    """The text to replace is missing or ambiguous. Nothing was staged."""


class LimitError(ShadowError, ValueError):
    """A value is past a documented limit. Nothing was staged."""


class CommitError(ShadowError):
    """The commit applied nothing. The cause is chained."""


class RecoveryError(ShadowError):
    """The outcome is not settled, or `.shadowfs` is damaged. The message says what to do."""


class FrontierTimeout(ShadowError):
    """An earlier transaction still claims a scope. `holder` is its id."""

    def __init__(self, message: str, scope: str = "", holder: str = "") -> None:
        super().__init__(message)
        self.scope = scope
        self.holder = holder


# The rest are caught as ShadowError or as the built-in that they extend, and are not exported.


class InvalidValue(ShadowError, ValueError, TypeError):
    """An argument has the wrong type or value."""


class UnknownTransaction(ShadowError, LookupError):
    """No transaction has that id."""


class LockTimeout(ShadowError, TimeoutError):
    """Another process has held a lock for too long."""


class MissingRoot(PathError, FileNotFoundError):
    """The workspace root does not exist."""


class RootIsFile(PathError, NotADirectoryError):
    """The workspace root is not a directory."""
