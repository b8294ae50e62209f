"""A block whose staged work and calls are taken back if it raises."""

import os
from contextlib import suppress
from functools import partial
from typing import Any

from shadowfs.errors import TransactionClosed
from shadowfs.revise.snapshot import Snapshot
from shadowfs.txn.ending import Ending


class Savepoint:
    """Use `async with` around async tools, so that their compensations do not block the loop."""

    def __init__(self, ending: Ending, *, allow_proposal: bool = False) -> None:
        self._allow_proposal = allow_proposal
        self._ending = ending
        self._session = ending.session

    def __enter__(self) -> None:
        def take() -> Snapshot:
            if not self._allow_proposal:
                self._session.require_unfrozen()
            return Snapshot(self._session)

        self._snapshot = self._session.run_locked(take)
        self._pid = os.getpid()
        self._before = set(self._session.shadow.calls)

    def __exit__(self, kind: type[BaseException] | None, *rest: Any) -> None:
        if self._pid != os.getpid():  # A forked child only passes through.
            return
        session, calls = self._session, self._session.shadow.calls
        made = set(calls)
        with suppress(TransactionClosed):
            if kind is not None:
                self._restore()
            with suppress(OSError):  # Then its copies stay until the transaction ends.
                session.run_locked(self._snapshot.release)
        for key in (self._before - made) & calls.keys():
            if calls[key]["action"] == "compensate":  # It was discarded, and that cannot be undone.
                session.run_locked(partial(session.shadow.set, "calls", key, None))
        self._ending.take_back(made - calls.keys())

    def _restore(self) -> None:
        """If this fails, the transaction is rolled back, now or at its next use."""
        session, shadow = self._session, self._session.shadow

        def attempt() -> None:
            session.run_locked(self._snapshot.restore)
            shadow.update(shadow.state._replace(restoring=False))

        def restore() -> None:
            with suppress(OSError):  # The log tells other processes, and a later one after a crash.
                shadow.update(shadow.state._replace(restoring=True))
            try:
                attempt()
            except OSError:
                attempt()  # The first may have made room.

        try:
            session.while_open(restore)
        except BaseException:
            shadow.state = shadow.state._replace(restoring=True)
            self._ending.abandon("error", keep=True)
            raise

    async def __aenter__(self) -> None:
        from shadowfs.effects import bridge

        if self._session.rest_of_begin is not None:
            await bridge.in_thread(self._session.finish_begin)
        self.__enter__()

    async def __aexit__(self, *exc_info: Any) -> None:
        from shadowfs.effects import bridge

        bridge.remember_loop(self._session.shadow)
        await bridge.in_thread(lambda: self.__exit__(*exc_info))
