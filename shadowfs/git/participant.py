"""Resolves false conflicts on git's files at commit, and refreshes its index afterwards."""

from shadowfs.core.commit.participant import Participant
from shadowfs.core.staging import conflicts
from shadowfs.core.staging.view import View
from shadowfs.core.store.records import Record
from shadowfs.fs.fingerprint import FILE
from shadowfs.git import index
from shadowfs.results import Effect, Receipt


class Git(Participant):
    may_give_way = True

    def __init__(self, view: View) -> None:
        self._view = view
        self._indexes = view.shadow.state.git_indexes or {}

    def give_way(self) -> bool:
        """An index that was only refreshed is no conflict, nor is an object that both made."""
        view, shadow, resolved = self._view, self._view.shadow, False
        if not (self._indexes or any(map(index.is_object, shadow.nodes))):
            return False
        for path in conflicts.check_now(view).found:
            node, base = shadow.nodes.get(path), shadow.bases.get(path)
            if node is None or base is None or node.kind != FILE or base.guard:
                continue
            if entries := self._indexes.get(path, [None])[0]:
                start = shadow.unsaved_count()
                view.take_again(path)  # First, so that a later change is still a conflict.
                if index.entries(view.tree, path) == entries:
                    resolved = True
                else:
                    shadow.revert(start)
            elif index.is_object(path) and base.state is None and view.tree.lstat(path):
                view.unstage(path)
                resolved = True
        return resolved

    def describe(self, record: Record) -> None:
        if self._indexes:
            record["indexes"] = {path: new for path, (_, new) in self._indexes.items() if new}

    def finish(self, receipt: Receipt | None) -> list[Effect]:
        if receipt is not None and receipt.changes:
            index.refresh(self._view.tree, self._indexes)
        return []
