"""`git gc` packs refs and trims reflogs. That changes files but no ref, so it is no conflict."""

import os

from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging import versions
from shadowfs.core.staging.entries import GONE
from shadowfs.core.staging.view import View
from shadowfs.fs import fingerprint, osfs, paths
from shadowfs.fs.fingerprint import FILE
from shadowfs.git.layout import GitPaths
from shadowfs.git.summary import packed_refs

_PACKED = "packed-refs"


def give_way(view: View, git: GitPaths, path: str) -> bool:
    """End a path's conflict if gc explains it. Ask about `packed-refs` before the refs."""
    shadow, (directory, name) = view.shadow, git.locate(path) or ("", "")
    packed, base = paths.join(directory, _PACKED), shadow.bases.get(path)
    if base is None or base.stale or packed in shadow.nodes:
        return False
    start = shadow.unsaved_count()
    if name == _PACKED:
        same = _agrees_on_our_refs(view, directory, packed)
    elif name.startswith("logs/"):
        same = _trim_too(view, path)
    else:
        same = name.startswith("refs/") and _has_moved_into(view, packed, path, name)
    if not same:
        shadow.revert(start)
    return same


def _base_of(view: View, packed: str) -> dict[str, str] | None:
    data = b"" if view.shadow.bases[packed].state is None else versions.base(view, packed)
    return None if data is None else packed_refs(os.fsdecode(data))


def _agrees_on_our_refs(view: View, directory: str, packed: str) -> bool:
    old = _base_of(view, packed)
    view.take_again(packed)
    if old is None or (new := _base_of(view, packed)) is None:
        return False
    for name in {name for name, _ in old.items() ^ new.items()}:
        if (node := view.shadow.nodes.get(path := paths.join(directory, name))) is not None:
            # A file of the ref's own hides the packed value, and has its own conflict check.
            if node.kind == GONE or view.shadow.bases[path].state is None:
                return False
    return True


def _has_moved_into(view: View, packed: str, path: str, name: str) -> bool:
    shadow = view.shadow
    node, old = shadow.nodes.get(path), shadow.bases[path].state
    if node is None or node.kind != FILE or old is None:
        return False
    view.take_again(path)
    if packed not in shadow.bases:
        view.take_again(packed)
        view.guard(packed)
    value = (_base_of(view, packed) or {}).get(name, "")
    is_same = fingerprint.digest_of(f"{value}\n".encode()) == old.digest
    return is_same and shadow.bases[path].state is None


def _trim_too(view: View, path: str) -> bool:
    """If a reflog has only lost entries, take them out of our version as well."""
    node, old, ours = (
        view.shadow.nodes.get(path),
        versions.base(view, path),
        versions.ours(view, path),
    )
    now = view.take_again(path)
    if node is None or old is None or ours is None or now is None:
        return False
    before, after = (set(data.splitlines(keepends=True)) for data in (old, now))
    if not after < before:
        return False
    lines = (line for line in ours.splitlines(keepends=True) if line in after or line not in before)
    osfs.write_new(view.shadow.locate(blob := Role.STAGED.new_name()), b"".join(lines))
    view.shadow.set("nodes", path, node._replace(blob=blob))
    return True
