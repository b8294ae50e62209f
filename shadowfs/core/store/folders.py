"""What is done to a transaction's directory as a whole: flush, hold, finish and discard it."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress

from shadowfs.core.promotion import plan
from shadowfs.core.promotion.blobs import LOG, UNSEARCHED, Role
from shadowfs.core.store import lock_files, pack, records
from shadowfs.core.store.layout import Layout
from shadowfs.fs import fingerprint, osfs
from shadowfs.fs.paths import STATE_DIR

HELD = "held"  # Says why a directory must stay until it is pruned by hand.
_RESCUED_TOP = "rescued"
RESCUED = f"{_RESCUED_TOP}/{UNSEARCHED}"


def hold(folder: str, warnings: Sequence[str]) -> None:
    """Keep a directory out of retention's reach, durably, with the reasons."""
    if warnings:
        flush_all(f"{folder}/{_RESCUED_TOP}")
        line = records.encode({"t": "held", "warnings": [*held_for(folder), *warnings]})
        osfs.write_atomically(f"{folder}/{HELD}", line)


def held_for(folder: str) -> list[str]:
    try:
        record = records.decode(osfs.read(f"{folder}/{HELD}"))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return list(dict.fromkeys(record["warnings"])) if record else ["its note is unreadable"]


def held_notes(layout: Layout) -> list[str]:
    """Why directories that no transaction accounts for any more are being kept."""
    found = []
    for place in ("history", "kept"):
        for txn_id in layout.ids(place):
            folder = layout.folder(place, txn_id)
            if os.access(f"{folder}/{HELD}", os.F_OK) and not os.path.exists(f"{folder}/{LOG}"):
                found += held_for(folder)
    return found


def flush_all(folder: str, anchor: int | None = None) -> None:
    osfs.flush(everything_in(folder), anchor)


def everything_in(folder: str) -> list[str]:
    """The regular files and the directories, which are what can be flushed."""
    found = []
    for directory, _, names in os.walk(folder):
        files = (f"{directory}/{name}" for name in names)
        found += [path for path in files if fingerprint.kind_of(os.lstat(path)) == fingerprint.FILE]
        found.append(directory)
    return found


def finish(layout: Layout, txn_id: str, steps: Sequence[plan.Step]) -> None:
    """Move a commit to history. If the move is lost, recovery finds nothing left to apply."""
    if not steps:  # It has no history, and nothing would prune its directory there.
        discard(layout.folder("open", txn_id))
        return
    history = layout.folder("history", txn_id)
    osfs.replace(layout.folder("open", txn_id), history)
    tidy(history, steps)


def tidy(folder: str, steps: Sequence[plan.Step]) -> None:
    """Drop a finished commit's spare links, which would tie the tree's files to history."""
    keep = {*plan.before_images(steps), pack.AFTER, HELD, _RESCUED_TOP, LOG}
    linked = {step.source for step in steps if step.new and step.new.kind != fingerprint.DIR}
    with suppress(OSError):  # While the log is there, the next holder of the lock tries again.
        for name in os.listdir(folder):
            if name == lock_files.LIST:
                lock_files.release(folder)
            elif name not in keep:
                (osfs.unlink if name in linked else osfs.remove_tree)(f"{folder}/{name}")
        osfs.unlink(f"{folder}/{LOG}")


def shelve(folder: str) -> None:
    """Move the kept files that have their own names to where no test runner looks for tests."""
    for name in os.listdir(folder):
        if name.startswith((Role.REAL_PATH, Role.RUN)) and name not in shelved(folder):
            osfs.make_dirs(f"{folder}/{UNSEARCHED}")
            osfs.replace(f"{folder}/{name}", f"{folder}/{UNSEARCHED}/{name}")
            # An earlier release would take missing files for deleted ones. It refuses this note.
            note = STATE_DIR if name == Role.REAL_PATH else "start"
            osfs.mkdir(f"{folder}/{name}")
            osfs.write_new(f"{folder}/{name}/{note}", f"See ../{UNSEARCHED}/{name}\n".encode())


def shelved(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(f"{folder}/{UNSEARCHED}"))
    except (FileNotFoundError, NotADirectoryError):
        return frozenset()


def drop_links(folder: str) -> None:
    """Remove what a commit attempt added to a shadow directory, leaving the staged work."""
    for name in os.listdir(folder):
        if name == lock_files.LIST:
            lock_files.release(folder)
        elif name.startswith((Role.BEFORE, Role.ATTEMPT)) or name == pack.AFTER:
            osfs.remove_tree(f"{folder}/{name}")


def discard(folder: str) -> None:
    """Remove a closed transaction's directory. It is hidden first, so no half of it is seen."""
    hidden = f"{os.path.dirname(folder)}/.{os.path.basename(folder)}"
    try:
        osfs.replace(folder, hidden)
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # It is in an overlay's lower layer. Without its log, no half of it can be reopened.
        osfs.remove_tree(f"{folder}/{LOG}")
        osfs.flush([folder])
        osfs.remove_tree(folder)
    osfs.remove_tree(hidden)
