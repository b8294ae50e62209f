"""Ending a commit whose record is in the journal: finishing it, or taking it back.

Only the journal's last record can be unfinished, since recovery runs before every append. Where
the transaction's directory is says what to do with it:

    open/      roll forward
    aborting/  roll back
    history/   done; its log is removed last, after the spare links
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from shadowfs.core.promotion import plan, replay
from shadowfs.core.promotion.blobs import Role
from shadowfs.core.store import folders, pack, records
from shadowfs.core.store.folders import RESCUED
from shadowfs.core.store.journal import Journal, LastCommit, Tail, damaged
from shadowfs.core.store.layout import Layout
from shadowfs.core.store.unfinished import is_unfinished, needs_recovery
from shadowfs.errors import RecoveryError, WayOut
from shadowfs.fs import osfs
from shadowfs.fs.fingerprint import FILE, LINK
from shadowfs.fs.paths import STATE_DIR
from shadowfs.fs.tree import Tree


def recover(layout: Layout, journal: Journal, tree: Tree) -> list[str]:
    """Under the commit lock: finish or take back the last commit. Says what was done."""
    tail = journal.tail()
    if tail.last_commit is not None and tail.last_commit.end > tail.end:
        raise damaged(tail.end)
    try:
        if tail.torn:
            journal.cut(tail.end)
        if (txn_id := tail.txn_id) is None or not needs_recovery(layout, tail._replace(torn=False)):
            return []
        record = next((each for _, each in journal.read(tail.start, tail.end)), {})
        if record.get("id") != txn_id:
            raise damaged(tail.start)
        if os.path.exists(layout.folder("aborting", txn_id)):
            warnings = take_back(layout, journal, tree, txn_id, plan.steps_of(record))
            return [f"took back the failed commit {txn_id}", *warnings]
        if is_unfinished(layout, txn_id):
            warnings = _roll_forward(layout, journal, tree, tail, record)
            return [f"finished the interrupted commit {txn_id}", *warnings]
        folders.tidy(layout.folder("history", txn_id), plan.steps_of(record))
        return []
    except OSError as error:
        raise unfinished_error(tail.txn_id or "", error) from error


def unfinished_error(txn_id: str, error: BaseException) -> RecoveryError:
    return RecoveryError(
        f"the commit {txn_id} could be neither finished nor taken back: {error}. Both versions "
        "of every file are safe.",
        way_out=WayOut.RECOVER,
    )


def _roll_forward(
    layout: Layout, journal: Journal, tree: Tree, tail: Tail, record: records.Record
) -> list[str]:
    txn_id, steps = record["id"], plan.steps_of(record)
    folder = layout.folder("open", txn_id)
    osfs.flush([layout.journal])  # Its writer may have died before flushing it.
    if tail.last_commit is None or tail.last_commit.end != tail.end:
        last = LastCommit(txn_id, tail.start, tail.end, 0)
        journal.write_last_commit(last, records.encode(record))
    warnings = []
    for step in replay.forwards(tree, folder, steps):
        warning = f"{step.resource} was changed after the crash, and was left as it is"
        if _rescue_new(folder, step):
            warning += f"; the staged version is {STATE_DIR}/history/{txn_id}/{RESCUED}/{step.path}"
        warnings.append(warning)
    folders.hold(folder, warnings)
    folders.finish(layout, txn_id, steps)
    if warnings:
        import logging

        logging.getLogger("shadowfs").warning("recovery: %s", "; ".join(warnings))
    with suppress(OSError):  # The directory says the same, so a full disk need not stop recovery.
        note = {"agent": record["agent"], "at": time.time(), "warnings": warnings}
        journal.append({"t": "recovered", "id": txn_id, **note})
    return warnings


def _rescue_new(folder: str, step: plan.Step) -> bool:
    if step.new is None or step.new.kind not in (FILE, LINK) or step.source is None:
        return False
    source, rescued = f"{folder}/{step.source}", f"{folder}/{RESCUED}/{step.path}"
    data = pack.new_version(folder, step)
    if data is None and not os.path.lexists(source):
        return False
    osfs.remove_tree(rescued)
    osfs.make_dirs(os.path.dirname(rescued))
    if data is None:
        osfs.link_or_copy(source, rescued)
    else:
        osfs.write_new(rescued, data)
    return True


def _restage(folder: str, steps: Sequence[plan.Step]) -> None:
    """Make staged text again that was moved to the tree, where somebody changed or removed it."""
    for step in steps:
        source = f"{folder}/{step.source}"
        if Role.STAGED.includes(step.source) and not os.path.lexists(source):
            if (data := pack.new_version(folder, step)) is not None:
                osfs.write_atomically(source, data)


def take_back(
    layout: Layout, journal: Journal, tree: Tree, txn_id: str, steps: Sequence[plan.Step]
) -> list[str]:
    """Take back these steps of a commit and drop its record. Its directory stays in `aborting`."""
    folder = layout.folder("aborting", txn_id)
    if not os.path.exists(folder):
        osfs.replace(layout.folder("open", txn_id), folder)
    try:
        osfs.flush([os.path.dirname(folder), f"{layout.state}/open"])
    finally:
        # Even on a disk that cannot flush, the old files are better put back at once.
        skipped = replay.backwards(tree, folder, steps)
    warnings = []
    for step in skipped:
        warning = f"{step.resource} was changed during the failed commit, and was left as it is"
        if step.before and os.path.isfile(before := f"{folder}/{step.before}"):
            osfs.make_dirs(os.path.dirname(rescued := f"{folder}/{RESCUED}/{step.path}"))
            osfs.replace(before, rescued)
            warning += f"; the old version is {STATE_DIR}/kept/{txn_id}/{RESCUED}/{step.path}"
        warnings.append(warning)
    folders.hold(folder, warnings)
    with suppress(OSError):  # The commit must be taken back even on a full disk.
        _restage(folder, steps)
    folders.drop_links(folder)
    tail = journal.tail()
    journal.forget_last_commit(txn_id)
    journal.cut(tail.start if tail.txn_id == txn_id else tail.end)
    return warnings
