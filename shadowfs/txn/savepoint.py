"""A block whose staged work and calls are taken back if it raises."""

from contextlib import suppress
from functools import partial
from typing import Any

from shadowfs.errors import TransactionClosed
from shadowfs.revise.snapshot import Snapshot
from shadowfs.txn.ending import Ending


class Savepoint:
    """Use `async with` around async tools, so that their compensations do not block the loop."""

    def __init__(self, ending: Ending) -> None:
        self._ending = ending
        self._session = ending.session

    def __enter__(self) -> None:
        self._snapshot = self._session.run_locked(lambda: Snapshot(self._session))
        self._before = set(self._session.shadow.calls)

    def __exit__(self, kind: type[BaseException] | None, *rest: Any) -> None:
        session, calls = self._session, self._session.shadow.calls
        made = set(calls)
        with suppress(TransactionClosed):
            try:
                if kind is not None:
                    session.run_locked(self._snapshot.restore)
            finally:
                session.run_locked(self._snapshot.release)
        for key in (self._before - made) & calls.keys():
            if calls[key]["action"] == "compensate":  # It was discarded, and that cannot be undone.
                session.run_locked(partial(session.shadow.set, "calls", key, None))
        self._ending.take_back(made - calls.keys())

    async def __aenter__(self) -> None:
        from shadowfs.effects import bridge

        if self._session.rest_of_begin is not None:
            await bridge.in_thread(self._session.finish_begin)
        self.__enter__()

    async def __aexit__(self, *exc_info: Any) -> None:
        from shadowfs.effects import bridge

        bridge.remember_loop(self._session.shadow)
        await bridge.in_thread(lambda: self.__exit__(*exc_info))
