"""Saying what to install."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        message = f"{error}. This adapter needs an extra: pip install 'shadowfs[{extra}]'"
        raise type(error)(message, name=error.name) from error
