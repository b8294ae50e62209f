"""What a front end needs of a workspace beyond its public methods."""

import os
from collections.abc import Container, Iterable, Sequence
from functools import partial

from shadowfs.core.lifecycle import reaping, status
from shadowfs.core.promotion.changes import counted, split_generated
from shadowfs.core.staging import ownership, versions
from shadowfs.core.staging.view import View
from shadowfs.core.store import events, folders
from shadowfs.core.store.layout import MOVES, Layout
from shadowfs.core.store.store import Store
from shadowfs.errors import Conflict, ShadowError, WayOut
from shadowfs.fs import generated, lock
from shadowfs.fs.paths import PathArg
from shadowfs.git.layout import GitPaths
from shadowfs.interface.rights import AgentRights, Confinement
from shadowfs.reporter import Reporter
from shadowfs.results import Change, Event, Status
from shadowfs.transaction import Transaction
from shadowfs.workspace import Workspace, engine_of


def find_damage(root: PathArg) -> list[str]:
    """Like `Workspace.check`, but it works where a workspace will not open."""
    from shadowfs.core.upkeep import fsck

    return fsck.problems(Store(Layout(root)))


def repair_damage(root: PathArg) -> list[str]:
    from shadowfs.core.upkeep.repair import repair

    return repair(Store(Layout(root)))


def simulate_death(survivors: Container[str] = ()) -> None:
    """Let go of every transaction but those with these ids, as the death of this process would."""
    for fd in ownership.forget_all(survivors):
        lock.release(fd)


class WorkspaceControl:
    def __init__(self, workspace: Workspace) -> None:
        self._engine = engine_of(workspace)
        self._store = self._engine.store
        self.diff = self._engine.diff
        # For a front end's own files in `.shadowfs`.
        self.state_directory = self._store.layout.state
        self.locked = self._store.locked
        self.names = self._store.layout.ids
        self.make_folder = self._store.make_folder

    def close(self, reason: str) -> None:
        """Like `Workspace.close`, with the reason for its rollbacks."""
        self._engine.close(reason)

    # Transactions

    def unfinished(self) -> list[Status]:
        """Those that are open, proposed or have kept work, oldest first."""
        reaping.reap(self._store)
        return status.current(self._store)

    def wait_for_message(self, agent: str, wait: float) -> None:
        from shadowfs.txn import inbox

        inbox.wait_for_message(self._store, agent, wait)

    def has_committed(self, txn_id: str) -> bool:
        return status.find_commit(self._store, txn_id) is not None

    def begin_undo(self, id: str, agent: str, rights: AgentRights) -> Transaction:
        return Transaction(self._engine.begin_undo(id, agent, partial(Confinement, rights)))

    def stop_watching(self) -> None:
        if (watcher := self._store.watcher) is not None:
            self._store.watcher = None
            watcher.stop(wait=False)

    def report_to(self, reporter: Reporter) -> None:
        self._store.reporter = reporter

    def fold_changes(self, id: str, changes: list[Change]) -> tuple[list[Change], list[str]]:
        """For people: the changes outside git's directories, and in words what becomes of those."""
        changed = [change.path for change in changes if change.path]
        if not GitPaths.of_tree(self._store.tree, changed).units(changed):
            return changes, []
        from shadowfs.git.summary import RepositoryChange
        from shadowfs.git.unit import staged_units
        from shadowfs.revise.diff import repositories_of

        def summarise(found: Iterable[RepositoryChange]) -> tuple[list[Change], list[str]]:
            lines, folded = [], set[str | None]()
            for each in found:
                lines += [f"{each.directory or '.'}: {line}" for line in each.lines()]
                folded.update(step.path for step in each.steps)
            return [change for change in changes if change.path not in folded], lines

        if (record := status.find_commit(self._store, id)) is not None:
            return summarise(repositories_of(self._store, record))
        return self._engine.inspect(
            self._engine.status(id), lambda view: summarise(u.change() for u in staged_units(view))
        )

    def fold_generated(self, changes: list[Change]) -> tuple[list[Change], dict[str, str]]:
        """For people: the changes outside generated trees, and a count of those in each."""
        is_environment = partial(generated.is_environment, self._store.layout.root)
        others, trees = split_generated(changes, is_environment)
        return others, {tree: counted(members) for tree, members in trees.items()}

    def branch_move(self, id: str) -> str | None:
        """In words, what a landing or its undo did to a git branch."""
        if not os.path.isdir(f"{self.state_directory}/{MOVES}"):
            return None
        from shadowfs.git.branch import Move

        record = status.find_commit(self._store, id) or {}
        return str(Move(**record["move"])) if "move" in record else None

    def fold_conflicts(self, conflicts: Sequence[Conflict]) -> list[Conflict]:
        """For people: one conflict for each repository."""
        if not conflicts:
            return []
        from shadowfs.git.summary import fold_conflicts

        return fold_conflicts(self._store.tree, conflicts)

    def file_version(self, id: str, path: PathArg, side: str) -> bytes:
        """The base of a file in open or kept work, or our version of it."""

        def read(view: View) -> bytes | None:
            return (versions.base if side == "base" else versions.ours)(view, view.resolve(path))

        if (data := self._engine.inspect(self._engine.status(id), read)) is None:
            raise ShadowError(f"{path} has no {side} version: it is absent, too large or not kept")
        return data

    def kept_conflicts(self, id: str) -> list[Conflict]:
        """The conflicts that kept work would meet if it were reopened."""
        return self._engine.inspect(self._engine.status(id), versions.conflicts_now)

    # Upkeep and events

    def recovered(self) -> list[str]:
        """What recovery has done in this process, in words."""
        return list(self._store.recovered)

    def warnings(self) -> list[str]:
        """What needs a person's attention, besides the transactions."""
        found = folders.held_notes(self._store.layout)
        if self.names("effects") and (owed := self._engine.effects().listing()):
            found.append(f"{len(owed)} tool calls are unsettled; {WayOut.LIST_CALLS.value}")
        return found

    def next_event_id(self) -> int:
        """No event so far has this id or a higher one."""
        return self._store.position()

    def events_after(self, event_id: int) -> list[Event]:
        """Like `Workspace.events`, but it only reads the journal."""
        return events.after(self._store, event_id)
