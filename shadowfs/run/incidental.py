"""A command's caches and timestamp-only changes are dropped if they would conflict."""

from collections.abc import Callable

from shadowfs.core.commit.participant import Participant
from shadowfs.core.staging import conflicts
from shadowfs.core.staging.view import View
from shadowfs.fs import paths
from shadowfs.fs.fingerprint import DIR
from shadowfs.fs.generated import cache_of


class Incidentals(Participant):
    may_give_way = True

    def __init__(self, view: View) -> None:
        self._view = view

    def give_way(self) -> bool:
        found = conflicts.check_now(self._view).found
        # A cache is dropped whole, since its files may depend on each other.
        in_conflict = {cache_of(path) or path for path in found}
        gone = {path for path in found if path not in self._view.shadow.nodes}

        def is_affected(unit: str) -> bool:
            return unit in in_conflict or not gone.isdisjoint(paths.ancestors(unit))

        return _drop(self._view, is_affected)


def drop_caches(view: View) -> None:
    """Unstage caches before a review, since they are not shown and may hold code."""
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
        view.unstage(path)
    return bool(dropped)
