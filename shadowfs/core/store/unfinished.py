"""Telling whether the journal's last commit has ended. This loads none of recovery's code."""

import os

from shadowfs.core.promotion.blobs import LOG
from shadowfs.core.store.journal import Tail
from shadowfs.core.store.layout import Layout


def needs_recovery(layout: Layout, tail: Tail) -> bool:
    if tail.torn or (tail.last_commit is not None and tail.last_commit.end > tail.end):
        return True
    # In the order in which the directory moves, so that it cannot slip past.
    return tail.txn_id is not None and (
        is_unfinished(layout, tail.txn_id)
        or os.path.exists(layout.folder("aborting", tail.txn_id))
        or os.path.exists(f"{layout.folder('history', tail.txn_id)}/{LOG}")
    )


def is_unfinished(layout: Layout, txn_id: str) -> bool:
    # A program that still has a path from `txn.path()` may make the open directory again.
    opened, history = layout.folder("open", txn_id), layout.folder("history", txn_id)
    return os.path.exists(opened) and not os.path.exists(history)
