"""Checks on arguments, and on the JSON values that memory and messages hold."""

import inspect
import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from shadowfs.errors import InvalidValue, LimitError

MAX_BYTES = 16 << 20
MAX_DEPTH = 100
MAX_NAME = 1 << 16


def dump(value: Any) -> bytes:
    """A value as JSON that reads back equal, tuples aside, or an error that says why not."""
    pending = [(value, 0)]
    budget = MAX_BYTES  # Every item takes a byte, which bounds the walk of a shared structure.
    while pending and budget >= 0:
        item, depth = pending.pop()
        budget -= 1 + len(item) if isinstance(item, str) else 1
        if isinstance(item, dict | list | tuple):
            if depth >= MAX_DEPTH:
                raise LimitError(
                    f"the value is nested more than {MAX_DEPTH} levels deep, or contains itself; "
                    "flatten it"
                )
            if isinstance(item, dict):
                for key in item:
                    if not isinstance(key, str):
                        raise InvalidValue(f"not JSON: the key {key!r} is not a string")
                item = item.values()
            pending.extend((child, depth + 1) for child in item)
        elif isinstance(item, float) and not math.isfinite(item):
            raise InvalidValue(f"not JSON: {item} is not a finite number")
        elif item is not None and not isinstance(item, str | int | float):
            raise InvalidValue(
                f"not JSON: a value of type {type(item).__name__}; "
                "use None, booleans, numbers, strings, lists and dicts"
            )
    if budget >= 0:
        try:
            text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        except ValueError as error:
            raise InvalidValue(f"not JSON: {error}") from error
        # A lone surrogate has no UTF-8 form; its backslash escape is also its JSON escape.
        data = text.encode("utf-8", "backslashreplace")
        if len(data) <= MAX_BYTES:
            return data
    raise LimitError(f"the value is over {MAX_BYTES >> 20} MiB as JSON; write it to a file")


def name(value: object, what: str) -> str:
    """Any text of a sane length, such as an agent's name or a memory key."""
    if not isinstance(value, str):
        raise InvalidValue(f"{what} must be a string, not {type(value).__name__}")
    if len(value) > MAX_NAME:
        raise LimitError(f"{what} is over {MAX_NAME} characters; shorten it")
    return value


def seconds(value: object, what: str, *, zero: bool = False) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        if 0 < value < 1e12 or (zero and value == 0):
            return float(value)
    raise InvalidValue(f"{what} must be a positive number of seconds, under 1e12, not {value!r}")


def count(value: object, what: str, *, least: int = 0) -> int:
    if isinstance(value, int) and not isinstance(value, bool) and value >= least:
        return value
    raise InvalidValue(f"{what} must be a whole number of at least {least}, not {value!r}")


def choice(value: object, what: str, choices: Sequence[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise InvalidValue(f"{what} must be one of {', '.join(choices)}, not {value!r}")


def errors(value: object, what: str) -> tuple[type[BaseException], ...]:
    kinds = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise InvalidValue(f"{what} must be exception classes, not {value!r}")
    return kinds


def require_body(function: object, what: str | None = None) -> None:
    if _calls(function, inspect.isgeneratorfunction) or _calls(
        function, inspect.isasyncgenfunction
    ):
        subject = what or repr(function)
        raise InvalidValue(f"{subject} is a generator, which does nothing when it is called")


def is_async(function: object) -> bool:
    """Whether calling it gives a coroutine: an `async def`, a partial of one, or an object's."""
    return _calls(function, inspect.iscoroutinefunction)


def _calls(function: object, is_kind: Callable[[object], bool]) -> bool:
    while isinstance(function, partial):
        function = function.func
    return is_kind(function) or is_kind(type(function).__call__)
