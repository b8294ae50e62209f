"""Tracks which thread or task is inside which transaction, to detect self-deadlocks."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class Caller(NamedTuple):
    thread: int
    task: object


# Set in a thread that waits on behalf of a task.
awaited_by: ContextVar[Caller | None] = ContextVar("awaited_by", default=None)
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)
entered: dict[str, Caller] = {}
_settling: set[tuple[str, int]] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_settling.clear)
    os.register_at_fork(after_in_child=entered.clear)


def running_loop() -> AbstractEventLoop | None:
    if "asyncio" not in sys.modules:  # Importing it would double a short command's time.
        return None
    import asyncio

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def caller() -> Caller:
    loop = running_loop()
    return Caller(threading.get_ident(), loop and sys.modules["asyncio"].current_task(loop))


@contextmanager
def settling(txn_id: str) -> Iterator[None]:
    """Note that this thread is running a delivery or compensation of the transaction."""
    _settling.add(key := (txn_id, threading.get_ident()))
    try:
        yield
    finally:
        _settling.discard(key)


def is_settling(txn_id: str) -> bool:
    return (txn_id, threading.get_ident()) in _settling


def encloses_caller(txn_id: str) -> bool:
    if (inside := entered.get(txn_id)) is None:
        return False
    if inside.thread == threading.get_ident():  # Blocking it stops each of its tasks too.
        return True
    waiter = awaited_by.get()
    return waiter is not None and inside in (waiter, waiter._replace(task=None))
