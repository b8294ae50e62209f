"""Ending a commit whose record is in the journal: finishing it, or taking it back.

Only the journal's last record can be unfinished, since recovery runs before every append. Where
the transaction's directory is says what to do with it:

    open/      roll forward
    aborting/  roll back
    history/   done; its log is removed last, after the spare links
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from shadowfs.core import fingerprint, osfs, pack, plan, records, replay
from shadowfs.core.errors import RecoveryError
from shadowfs.core.fingerprint import FILE, LINK
from shadowfs.core.journal import Journal, Mark, Tail, damaged
from shadowfs.core.layout import NAME, Layout
from shadowfs.core.plan import Step
from shadowfs.core.records import Record
from shadowfs.core.shadow import LOG
from shadowfs.core.tree import Tree

HELD = "held"  # Says why a directory must stay until it is pruned by hand.
RESCUED = "rescued"


def is_needed(layout: Layout, tail: Tail) -> bool:
    if tail.torn or (tail.mark is not None and tail.mark.end > tail.end):
        return True
    # In the order in which the directory moves, so that it cannot slip past.
    return tail.txn_id is not None and (
        is_unfinished(layout, tail.txn_id)
        or os.path.exists(layout.folder("aborting", tail.txn_id))
        or os.path.exists(f"{layout.folder('history', tail.txn_id)}/{LOG}")
    )


def is_unfinished(layout: Layout, txn_id: str) -> bool:
    # A program that still has a path from `txn.path()` may make the open directory again.
    return os.path.exists(layout.folder("open", txn_id)) and not os.path.exists(
        layout.folder("history", txn_id)
    )


def steps_of(entry: Record) -> list[Step]:
    return [plan.step_from(fields) for fields in entry["steps"]]


def meant(entry: Record, steps: list[Step]) -> list[Step]:
    """A commit's steps without the incidental ones."""
    incidental = set(entry.get("incidental", ()))
    return [step for step in steps if step.path not in incidental] if incidental else steps


def recover(layout: Layout, journal: Journal, tree: Tree) -> list[str]:
    """Settle the journal's last record, under the commit lock. Returns what was done, in words."""
    tail = journal.tail()
    if tail.mark is not None and tail.mark.end > tail.end:
        raise damaged(tail.end)
    try:
        if tail.torn:
            journal.cut(tail.end)
        if (txn_id := tail.txn_id) is None or not is_needed(layout, tail._replace(torn=False)):
            return []
        entry = next((record for _, record in journal.read(tail.start, tail.end)), {})
        if entry.get("id") != txn_id:
            raise damaged(tail.start)
        if os.path.exists(layout.folder("aborting", txn_id)):
            warnings = take_back(layout, journal, tree, txn_id, steps_of(entry))
            return [f"took back the failed commit {txn_id}", *warnings]
        if is_unfinished(layout, txn_id):
            warnings = _roll_forward(layout, journal, tree, tail, entry)
            return [f"finished the interrupted commit {txn_id}", *warnings]
        tidy(layout.folder("history", txn_id), steps_of(entry))
        return []
    except OSError as error:
        raise unsettled(tail.txn_id or "", error) from error


def unsettled(txn_id: str, error: BaseException) -> RecoveryError:
    return RecoveryError(
        f"the commit {txn_id} could be neither finished nor taken back: {error}. Both versions "
        "of every file are safe. Remove the cause and run `shadowfs recover`; if it cannot be "
        "removed, `shadowfs recover --repair` takes the commit back."
    )


def _roll_forward(
    layout: Layout, journal: Journal, tree: Tree, tail: Tail, entry: Record
) -> list[str]:
    txn_id, steps = entry["id"], steps_of(entry)
    folder = layout.folder("open", txn_id)
    osfs.flush([layout.journal])  # Its writer may have died before flushing it.
    if tail.mark is None or tail.mark.end != tail.end:
        journal.write_mark(Mark(txn_id, tail.start, tail.end, 0), records.encode(entry))
    warnings = []
    for step in replay.forwards(tree, folder, steps):
        warning = f"{step.resource} was changed after the crash, and was left as it is"
        if _rescue_new(folder, step):
            warning += f"; the staged version is {NAME}/history/{txn_id}/{RESCUED}/{step.path}"
        warnings.append(warning)
    hold(folder, warnings)
    finish(layout, txn_id, steps)
    if warnings:
        import logging

        logging.getLogger("shadowfs").warning("recovery: %s", "; ".join(warnings))
    with suppress(OSError):  # The directory says the same, so a full disk need not stop recovery.
        note = {"agent": entry["agent"], "at": time.time(), "warnings": warnings}
        journal.append({"t": "recovered", "id": txn_id, **note})
    return warnings


def _rescue_new(folder: str, step: Step) -> bool:
    if step.new is None or step.new.kind not in (FILE, LINK) or step.source is None:
        return False
    source, rescued = f"{folder}/{step.source}", f"{folder}/{RESCUED}/{step.path}"
    data = pack.get(f"{folder}/{pack.AFTER}", step.copy, step.new)
    if data is None and not os.path.lexists(source):
        return False
    osfs.remove_tree(rescued)
    osfs.make_dirs(os.path.dirname(rescued))
    if data is None:
        osfs.link_or_copy(source, rescued)
    else:
        osfs.write_new(rescued, data)
    return True


def hold(folder: str, warnings: Sequence[str]) -> None:
    """Keep a directory out of retention's reach, durably, with the reasons."""
    if warnings:
        flush_all(f"{folder}/{RESCUED}")
        line = records.encode({"t": "held", "warnings": [*held_for(folder), *warnings]})
        osfs.write_atomically(f"{folder}/{HELD}", line)


def held_for(folder: str) -> list[str]:
    try:
        record = records.decode(osfs.read(f"{folder}/{HELD}"))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return list(dict.fromkeys(record["warnings"])) if record else ["its note is unreadable"]


def flush_all(folder: str, anchor: int | None = None) -> None:
    found = []
    for directory, _, names in os.walk(folder):
        files = (f"{directory}/{name}" for name in names)
        found += [path for path in files if fingerprint.kind_of(os.lstat(path)) == FILE]
        found.append(directory)
    osfs.flush(found, anchor)


def finish(layout: Layout, txn_id: str, steps: Sequence[Step]) -> None:
    """Mark a commit done. If the mark is lost, recovery finds nothing left to apply."""
    history = layout.folder("history", txn_id)
    osfs.replace(layout.folder("open", txn_id), history)
    tidy(history, steps)


def before_images(steps: Sequence[Step]) -> dict[str, Step]:
    """The files that a finished commit keeps. A moved file lives on in the tree instead."""
    moved = {step.source for step in steps}
    return {
        step.before: step
        for step in steps
        if step.before and step.before not in moved and step.old and step.old.kind == FILE
    }


def tidy(folder: str, steps: Sequence[Step]) -> None:
    """Drop a finished commit's spare links, which would tie the tree's files to history."""
    keep = {*before_images(steps), pack.AFTER, HELD, RESCUED, LOG}
    with suppress(OSError):  # While the log is there, the next holder of the lock tries again.
        for name in os.listdir(folder):
            if name not in keep:
                osfs.remove_tree(f"{folder}/{name}")
        osfs.unlink(f"{folder}/{LOG}")


def drop_links(folder: str) -> None:
    """Remove what a commit attempt added to a shadow directory, leaving the staged work."""
    for name in os.listdir(folder):
        if name[0] in "bs" or name == pack.AFTER:
            osfs.remove_tree(f"{folder}/{name}")


def take_back(
    layout: Layout,
    journal: Journal,
    tree: Tree,
    txn_id: str,
    steps: Sequence[Step],
    reached: Collection[str] | None = None,
) -> list[str]:
    """Undo a commit and drop its record. Its directory is left in `aborting`."""
    folder = layout.folder("aborting", txn_id)
    if not os.path.exists(folder):
        osfs.replace(layout.folder("open", txn_id), folder)
    if reached is not None:
        steps = [step for step in steps if step.path in reached]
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
            warning += f"; the version before it is {NAME}/kept/{txn_id}/{RESCUED}/{step.path}"
        warnings.append(warning)
    hold(folder, warnings)
    drop_links(folder)
    tail = journal.tail()
    journal.forget_mark(txn_id)
    journal.cut(tail.start if tail.txn_id == txn_id else tail.end)
    return warnings
