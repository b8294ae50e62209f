"""Watching for changes that are made around shadowfs."""

from __future__ import annotations

import sys

from shadowfs.core.store.layout import Layout
from shadowfs.core.store.store import ChangeWatcher, Store
from shadowfs.watch.changes import STILL_SAFE, Log, Source
from shadowfs.watch.reports import warning
from shadowfs.watch.watcher import Watcher

__all__ = ["start"]


def start(store: Store, *, polling: bool) -> ChangeWatcher | None:
    """Watch a workspace until `stop()`, or until its store is collected. None if that cannot be."""
    log, source = Log(store.position()), None
    try:
        source = _source(store.layout, log, polling=polling)
        return Watcher(store, source, log)
    except (OSError, ImportError, RuntimeError) as error:
        if source is not None:
            source.close()
        record = warning("not_started", f"nothing is watched: {error}. {STILL_SAFE}")
    store.announce(record, wait=1)
    return None


def _source(layout: Layout, log: Log, *, polling: bool) -> Source:
    if sys.platform == "linux" and not polling:
        from shadowfs.watch.inotify import Inotify

        return Inotify(layout.root, log)
    from shadowfs.watch.polling import Polling

    return Polling(layout, log, notified=not polling)
