"""fsspec's transaction object, on shadowfs transactions."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from shadowfs.adapters._streams import File
from shadowfs.errors import ShadowError
from shadowfs.transaction import Transaction


class Blocks:
    """`fs.transaction`. The outermost block is a transaction, and each inside it a savepoint."""

    def __init__(self, begin: Callable[[], Transaction], txn: Transaction | None) -> None:
        self._begin = begin
        self._stack: list[tuple[ExitStack, Transaction | None]] = []
        self._owner = threading.RLock()
        self.txn = txn
        self.started = False  # By `start_transaction`, whose result may be used in a `with`.

    def start(self) -> None:
        if not self._owner.acquire(blocking=False):
            raise ShadowError(
                "another thread has a transaction open on this file system; "
                "call fsspec.filesystem() in each thread"
            )
        with ExitStack() as block:
            block.callback(self._owner.release)
            outer = self.txn
            if outer is None:
                self.txn = block.enter_context(self._begin())
            else:
                block.enter_context(outer.savepoint())
            self._stack.append((block.pop_all(), outer))

    def close_with_block(self, file: File) -> None:
        if self._stack:
            self._stack[-1][0].callback(file.close)

    def __enter__(self) -> Self:
        if not self.started:
            self.start()
        self.started = False
        return self

    def __exit__(self, *failure: Any) -> None:
        if not self._stack:
            raise ShadowError("no transaction is open; call start_transaction() first")
        block, outer = self._stack.pop()
        try:
            block.__exit__(*failure)
        finally:
            self.txn, self.started = outer, False

    def complete(self, commit: bool = True) -> None:
        self.__exit__(*((None,) * 3 if commit else (ShadowError, ShadowError("discarded"), None)))
