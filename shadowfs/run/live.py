"""What a command sees of the files that other programs are writing, and what it means to them.

A command works on copies. Merely opening a live database rewrites its copy, and moving a log makes
a new file of it. Neither should end in a conflict.
"""

from contextlib import suppress

from shadowfs.core.staging.view import View
from shadowfs.fs import databases, descriptors, fingerprint, osfs, paths, writers


def files_in_use(view: View) -> dict[str, int]:
    """Each with its size, found without a search of the tree."""
    found = writers.sizes_below(view.tree.root).items()
    return {path: size for path, size in found if not any(map(paths.is_reserved, path.split("/")))}


def snapshot(view: View, path: str, found: writers.Writers) -> bytes | None:
    """One consistent file with all the rows, if the path is a database that is in use."""
    from shadowfs.fs import snapshots

    full = view.tree.full(path)
    staged = any(
        p in view.shadow.nodes or view.real_paths.covers(p) for p in databases.files_of(path)
    )
    return None if staged or not fingerprint.is_database(full) else snapshots.in_use(full, found)


def is_start_of(copy: str, real: str) -> bool:
    """Whether a file is what another held before more was appended to it."""
    with (
        suppress(OSError),
        open(copy, "rb") as start,
        descriptors.as_file(osfs.open_to_read(real)) as whole,
    ):
        while chunk := start.read(osfs.CHUNK):
            if whole.read(len(chunk)) != chunk:
                return False
        return True
    return False
