"""Lifting transactions out of an overlay's lower layer, such as a container's image.

A transaction changes state by a rename of its directory, which an overlay refuses for one from a
lower layer. So on opening, each is replaced by a copy:

1. Build `lift/partial`, and flush it.
2. Rename that to `lift/PLACE-ID`. From here on it is the transaction, and the original is not.
3. Remove the original, and rename the copy to `PLACE/ID`.

Whoever opens the workspace finishes step 3 before looking at any transaction.
"""

import errno
import os
import stat
from contextlib import suppress

from shadowfs.core.store import folders
from shadowfs.core.store.layout import Layout
from shadowfs.fs import lock, metadata, mounts, osfs

_PLACES = ("open", "aborting")  # The others' directories are only ever removed.


def lift(layout: Layout) -> None:
    is_overlay = mounts.kind(layout.state) == "overlay" and not osfs.is_read_only(layout.state)
    # In the order in which a directory moves, so that it cannot slip past.
    if (is_overlay and _unmovable(layout)) or _copies(layout):
        held = lock.on_file(layout.lock)
        held.run(lambda: _lift_all(layout), lock.WAIT, layout.lock_holder, layout.sign_lock)


def _unmovable(layout: Layout) -> list[tuple[str, str]]:
    found = [(place, txn_id) for place in _PLACES for txn_id in layout.ids(place)]
    try:
        if found:
            osfs.make_dirs(f"{layout.lift}/filler")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return []  # On a full disk it must still be possible to open, and to prune.
    return [each for each in found if _is_unmovable(layout, layout.folder(*each))]


def _is_unmovable(layout: Layout, folder: str) -> bool:
    try:
        osfs.replace(folder, layout.lift)  # Always fails, since that is never empty.
    except OSError as error:
        return error.errno == errno.EXDEV
    return False


def _copies(layout: Layout) -> list[tuple[str, str]]:
    names = (name.partition("-") for name in layout.ids("lift"))
    return [(place, txn_id) for place, _, txn_id in names if place in _PLACES]


def _lift_all(layout: Layout) -> None:
    for place, txn_id in _copies(layout):
        _put_in_place(layout, place, txn_id)
    partial = f"{layout.lift}/partial"
    for place, txn_id in _unmovable(layout):
        try:
            osfs.remove_tree(partial)
            _link_tree(layout.folder(place, txn_id), partial)
            folders.flush_all(partial)
            osfs.replace(partial, f"{layout.lift}/{place}-{txn_id}")
        finally:
            with suppress(OSError):
                osfs.remove_tree(partial)
        _put_in_place(layout, place, txn_id)


def _put_in_place(layout: Layout, place: str, txn_id: str) -> None:
    folder = layout.folder(place, txn_id)
    osfs.flush([layout.lift, layout.state])
    osfs.remove_tree(folder)
    osfs.replace(f"{layout.lift}/{place}-{txn_id}", folder)
    osfs.flush([os.path.dirname(folder), layout.lift])


def _link_tree(source: str, path: str) -> None:
    """A link makes the overlay copy the file up, with its owner, dates and attributes."""
    info = os.lstat(source)
    if not stat.S_ISDIR(info.st_mode):
        osfs.link_or_copy(source, path)
        return
    osfs.mkdir(path)
    if not os.access(source, os.R_OK | os.X_OK):
        osfs.chmod(source, stat.S_IMODE(info.st_mode) | 0o500)
    for name in os.listdir(source):
        _link_tree(f"{source}/{name}", f"{path}/{name}")
    metadata.carry(source, path, os.lstat(path))
    osfs.chmod(path, stat.S_IMODE(info.st_mode))
    osfs.utime(path, info.st_mtime_ns)
