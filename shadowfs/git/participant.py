"""The part that git plays in the commit of what a command wrote, and in its undo."""

import shlex
import time

from shadowfs import resources
from shadowfs.core.commit.participant import Participant, Veto
from shadowfs.core.promotion.plan import Step
from shadowfs.core.staging import conflicts
from shadowfs.core.staging.entries import GONE
from shadowfs.core.staging.view import View
from shadowfs.core.staging.write import new_directory
from shadowfs.core.store import lock_files
from shadowfs.core.store.records import Record
from shadowfs.errors import IN_USE, Conflict, ConflictError
from shadowfs.fs import paths
from shadowfs.fs.fingerprint import DIR, Fingerprint
from shadowfs.fs.tree import TreeScan
from shadowfs.git import index
from shadowfs.git.layout import OBJECTS, GitPaths, Part
from shadowfs.results import Effect, Receipt

_LOCK_SECONDS = 2.0
_LOCKED = ("HEAD", "index", "packed-refs", "config", "shallow", "reftable/tables.list")


class Git(Participant):
    may_give_way = True

    def __init__(self, view: View) -> None:
        self._view = view
        self._shadow = view.shadow
        self._paths = GitPaths.of_view(view)
        self._indexes = view.shadow.state.git_indexes or {}

    def give_way(self) -> bool:
        """A refreshed index is no conflict, and neither are gc, objects and scratch."""
        if not any(map(self._paths.locate, self._shadow.nodes)):
            return False
        results = [self._give_way(path) for path in sorted(conflicts.check_now(self._view).found)]
        return any(results)

    def _give_way(self, path: str) -> bool:
        view, shadow, part = self._view, self._shadow, self._paths.part(path)
        node, now = shadow.nodes.get(path), TreeScan(view.tree).fingerprint(path).state
        if entries := self._indexes.get(path, [None])[0]:
            start = shadow.unsaved_count()
            view.take_again(path)  # First, so that a later change is still a conflict.
            if not (refreshed := index.entries(view.tree, path) == entries):
                shadow.revert(start)
            return refreshed
        if part is None or (node is not None and node.kind == GONE and part is not Part.SCRATCH):
            return False
        from shadowfs.git import housekeeping

        if housekeeping.give_way(view, self._paths, path):
            return True
        if node is None:  # Git removes its directories when they are empty.
            holds_work = any(paths.parent(each) == path for each in shadow.nodes)
            if now is not None or not holds_work:
                return False
            view.take_again(path)
            shadow.set("nodes", path, new_directory())
        elif part not in (*OBJECTS, Part.SCRATCH):
            return False
        elif now is None and node.kind != GONE:
            view.take_again(path)
        else:
            view.unstage(path)
        return True

    def steps(self) -> list[tuple[Step, Fingerprint]]:
        """Take git's own locks, so that no git command runs into a half-changed repository."""
        if inside := list(filter(self._paths.locate, self._shadow.nodes)):
            self._require_sound()
        until, wanted = time.monotonic() + _LOCK_SECONDS, self._locks(inside)
        root = self._view.tree.root
        while wanted and (held := lock_files.take(self._shadow.folder, root, wanted)):
            if time.monotonic() >= until:
                locked = resources.of_path(held.removesuffix(".lock"))
                reason = f"{IN_USE} git, which holds {held}; if no git is running, remove that"
                raise ConflictError([Conflict(locked, reason)], self._shadow.id)
            time.sleep(0.02)
        return []

    def _require_sound(self) -> None:
        from shadowfs.git import soundness

        if found := soundness.problem(self._view):
            raise Veto(
                f"{found[1]}. Your work is kept; this applies the rest of it: "
                f"t=$(shadowfs reopen {self._shadow.id}); "
                f"shadowfs discard {shlex.quote(found[0] or '.')} --txn $t; shadowfs commit $t",
                final=True,
            )

    def _locks(self, inside: list[str]) -> list[str]:
        nodes, scan, chosen = self._shadow.nodes, TreeScan(self._view.tree), set()
        for path in [*inside, *self._paths.depended_on(inside)]:
            base, parent = self._shadow.bases.get(path), paths.parent(path)
            kinds = {each.kind for each in (nodes.get(path), base and base.state) if each}
            parent_stays = scan.is_dir(parent) and (
                parent not in nodes or nodes[parent].kind == DIR
            )
            if (found := self._paths.locate(path)) and parent_stays and DIR not in kinds:
                if found[1].startswith("refs/") or found[1] in _LOCKED:
                    chosen.add(f"{path}.lock")
        return sorted(chosen - nodes.keys())

    def describe(self, record: Record) -> None:
        if self._indexes:
            record["indexes"] = {path: new for path, (_, new) in self._indexes.items() if new}

    def finish(self, receipt: Receipt | None) -> list[Effect]:
        if receipt is not None and receipt.changes:
            index.refresh(self._view.tree, self._indexes)
        return []
