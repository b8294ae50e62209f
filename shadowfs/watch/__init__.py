"""Watching for changes that are made around shadowfs."""

from __future__ import annotations

from shadowfs.core.store import Lookout, Store


def start(store: Store, *, polling: bool) -> Lookout | None:
    return None
