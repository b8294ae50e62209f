"""A command's new directories, which can enter the tree by one rename with their files in them.

Such a directory holds second names of the staged files. It only saves time: the journal lists every
step with its own source, and recovery and taking back go file by file.
"""

import os
from collections.abc import Container, Iterable, Mapping, Sequence

from shadowfs.core.promotion.blobs import NEW_DIRECTORIES
from shadowfs.core.promotion.plan import OWNER_ALL, Step
from shadowfs.fs import fingerprint, native, osfs, paths
from shadowfs.fs.fingerprint import DIR, LINK

Listing = dict[str, int | None]  # Each name in a directory, with its inode if it is a file.


def locate(folder: str, path: str) -> str:
    """Where a new directory waits, in a transaction's directory."""
    return f"{folder}/{NEW_DIRECTORIES}/{path}"


def discard(folder: str) -> None:
    """Remove them all, so that no staged file has a second name."""
    osfs.remove_tree(f"{folder}/{paths.parent(NEW_DIRECTORIES)}")


def ready(
    folder: str, steps: Sequence[Step], plain: Iterable[str], inodes: Mapping[str, int]
) -> dict[str, Listing]:
    """Those that hold just what the steps put in them, at every depth. Symlinks follow later.

    Only the `plain` ones are considered, which inherit nothing from their parents. `inodes` has
    those of the files' new versions.
    """
    planned: dict[str, Listing] = {path: {} for path in plain}
    usual = _metadata(folder)[1:] if planned else ()
    for step in reversed(steps) if planned else ():  # Children come before their parents.
        if (new := step.new) is None or new.kind == LINK:
            continue
        if step.path in planned:
            wanted = planned[step.path], (new.mode | OWNER_ALL, *usual)
            if step.old or _look(locate(folder, step.path)) != wanted:
                del planned[step.path]
        parent, _, name = step.path.rpartition("/")
        if parent in planned:
            if step.path in (planned if new.kind == DIR else inodes):
                planned[parent][name] = inodes.get(step.path)
            else:
                del planned[parent]
    return planned


def has_arrived(full: str, wanted: Listing) -> bool:
    """Whether a directory that was moved to the tree still has all that it had when `ready`."""
    return wanted.items() <= _listing(full).items()


def inside(found: Mapping[str, Listing], tops: Container[str]) -> set[str]:
    """The paths that come along when some of them move."""
    along: set[str] = set()
    for path in sorted(found):
        if path in tops or path in along:
            along.update(f"{path}/{name}" for name in found[path])
    return along


def _look(full: str) -> tuple[Listing, tuple[object, ...]] | None:
    try:
        return _listing(full), _metadata(full)
    except OSError:  # The command did not make it, or closed it to its owner.
        return None


def _listing(full: str) -> Listing:
    with os.scandir(full) as entries:
        return {e.name: None if e.is_dir(follow_symlinks=False) else e.inode() for e in entries}


def _metadata(full: str) -> tuple[object, ...]:
    info = os.lstat(full)
    xattrs = {name: native.getxattr(full, name) for name in native.listxattr(full)}
    return fingerprint.mode_of(info), fingerprint.kind_of(info), info.st_uid, info.st_gid, xattrs
