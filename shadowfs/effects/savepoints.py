"""A savepoint that also compensates the calls that it takes back."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from shadowfs.core.session import Session
from shadowfs.effects import blocks
from shadowfs.revise.savepoint import savepoint

if TYPE_CHECKING:
    from shadowfs.effects.engine import Effects


class Savepoint:
    """Use `async with` around async tools, so that their compensations do not block the loop."""

    def __init__(self, session: Session, effects: Callable[[], Effects]) -> None:
        self._session = session
        self._effects = effects
        self._block = savepoint(session)

    def __enter__(self) -> None:
        self._block.__enter__()
        self._before = set(self._session.shadow.calls)

    def __exit__(self, *exc_info: Any) -> None:
        calls = self._session.shadow.calls
        made = set(calls)
        self._block.__exit__(*exc_info)
        for key in (self._before - made) & calls.keys():
            if calls[key]["action"] == "compensate":  # It was discarded, and that cannot be undone.
                self._session.look(partial(self._session.shadow.set, "calls", key, None))
        if dropped := made - calls.keys():
            self._effects().take_back(self._session, dropped)

    async def __aenter__(self) -> None:
        from shadowfs.effects.bridge import in_thread

        if self._session.pending is not None:
            await in_thread(self._session.ready)
        self.__enter__()

    async def __aexit__(self, *exc_info: Any) -> None:
        from shadowfs.effects.bridge import in_thread

        self._session.shadow.loop = blocks.running_loop()
        await in_thread(lambda: self.__exit__(*exc_info))
