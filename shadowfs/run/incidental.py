"""What a command writes without meaning to gives way, instead of conflicting."""

from __future__ import annotations

from collections.abc import Callable

from shadowfs.core import paths
from shadowfs.core.fingerprint import DIR, FILE
from shadowfs.core.generated import cache_of
from shadowfs.core.session import Session
from shadowfs.core.view import View
from shadowfs.run import gitindex


def give_way(session: Session) -> bool:
    """Settle the conflicts that cost nobody anything, and say whether there were any."""
    view, shadow = session.view, session.shadow
    found, settled = session.check().found, False
    for path in found:
        node, base = shadow.nodes.get(path), shadow.bases.get(path)
        if node is None or base is None or node.kind != FILE or base.guard:
            continue
        if before := shadow.info["ran"].get(path, [None])[0]:
            mark = shadow.mark()
            view.take_again(path)  # First, so that a later change is still a conflict.
            if gitindex.entries(view.tree, path) == before:
                settled = True
            else:
                shadow.revert(mark)
        elif gitindex.is_object(path) and base.state is None and view.tree.lstat(path):
            _unstage(view, path)
            settled = True
    # A cache goes whole, since its files may depend on each other.
    troubled = {cache_of(path) or path for path in found}
    gone = {path for path in found if path not in shadow.nodes}

    def is_troubled(unit: str) -> bool:
        return unit in troubled or not gone.isdisjoint(paths.ancestors(unit))

    return _drop(view, is_troubled) or settled


def drop_caches(view: View) -> None:
    """Before a review, since a cache is not shown and may hold code."""
    _drop(view, lambda unit: cache_of(unit) is not None)


def _drop(view: View, chosen: Callable[[str], bool]) -> bool:
    nodes = view.shadow.nodes
    # What was staged on purpose since may need a cache's directories, or its removal.
    needed = {cache_of(path) for path, node in nodes.items() if not node.incidental}
    dropped = []
    for path, node in nodes.items():
        unit = cache_of(path) or path
        above = nodes.get(paths.parent(unit))
        if node.incidental and unit not in needed and (above is None or above.kind == DIR):
            dropped += [path] if chosen(unit) else []
    for path in dropped:
        _unstage(view, path)
    return bool(dropped)


def _unstage(view: View, path: str) -> None:
    view.shadow.orphan(view.shadow.nodes[path])
    view.shadow.set("nodes", path, None)
    if not view.shadow.bases[path].guard:
        view.shadow.set("bases", path, None)
