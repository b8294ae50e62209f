"""What one server knows beyond the workspace: its policy, and what each agent has open."""

from __future__ import annotations

import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from shadowfs.core.errors import LimitError, ShadowError
from shadowfs.core.shadow import Shadow
from shadowfs.service.access import Principal, Registry
from shadowfs.service.coordinator import TransactionCoordinator

MAX_OPEN = 256
MAX_STAGED_BYTES = 1 << 30


class TooMany(LimitError):
    """The agent has too much under way. It can go on once some of that has ended."""


class Gateway:
    def __init__(
        self,
        coordinator: TransactionCoordinator,
        *,
        require_approval: bool = False,
        allow_git_hooks: bool = False,
    ) -> None:
        self.coordinator = coordinator
        self.workspace = coordinator.workspace
        self.registry = Registry(self.workspace._store)
        self.require_approval = require_approval
        self._allow_git_hooks = allow_git_hooks
        self._mutex = threading.Lock()
        self._open: dict[str, dict[Shadow, int]] = defaultdict(dict)  # With the bytes staged.

    def under_policy(self, principal: Principal) -> Principal:
        return replace(principal, git_hooks=self._allow_git_hooks)

    def authenticate(self, token: str) -> Principal | None:
        principal = self.registry.authenticate(token)
        return principal and self.under_policy(principal)

    def admit(self, agent_id: str, shadow: Shadow, size: int = 0) -> None:
        """Count a transaction and some more staged bytes against an agent's limits."""
        with self._mutex:
            held = self._open[agent_id]
            for each in [each for each in held if each.outcome is not None]:
                del held[each]
            if _excess(held, shadow, size):  # Some may have been ended by another process.
                for each in [each for each in held if not each.is_there]:
                    del held[each]
            if excess := _excess(held, shadow, size):
                raise excess
            held[shadow] = held.get(shadow, 0) + size

    def refund(self, agent_id: str, shadow: Shadow, size: int) -> None:
        """Take back the bytes of an operation that was refused after all."""
        with self._mutex:
            if shadow in (held := self._open[agent_id]):
                held[shadow] -= size

    def close(self) -> None:
        """Stopping is a restart to the clients: their work is kept, under that reason."""
        for shadow in self.workspace._keeper.shadows():
            if not shadow.info.get("proposed"):
                with suppress(ShadowError, OSError):  # The next open rolls it back instead.
                    self.coordinator.rollback(shadow.id, "server_restart")
        self.coordinator.close()


def _excess(held: dict[Shadow, int], shadow: Shadow, size: int) -> LimitError | None:
    way_out = "which is the limit; commit or roll back some first"
    if shadow not in held and len(held) >= MAX_OPEN:
        return TooMany(f"this agent has {MAX_OPEN} open transactions and proposals, {way_out}")
    if sum(held.values()) + size > MAX_STAGED_BYTES:
        return LimitError(
            f"this agent would have over {MAX_STAGED_BYTES >> 20} MiB staged, {way_out}"
        )
    return None
