"""Staging the reverse of a commit. What that commit left is the base, so later changes conflict."""

from __future__ import annotations

import os

from shadowfs.core import fingerprint, osfs, pack, paths, recovery
from shadowfs.core.errors import ShadowError
from shadowfs.core.fingerprint import DIR, FILE, LINK, Fingerprint
from shadowfs.core.plan import Step
from shadowfs.core.records import Record
from shadowfs.core.session import Session
from shadowfs.core.staged import Base, Node
from shadowfs.core.tree import Survey
from shadowfs.core.view import REMOVED


def stage(session: Session, position: int, record: Record) -> None:
    session.stage(_Undo(session, position, record).stage)


def _copy_out(before: str, blob: str, path: str) -> None:
    """Copy a before-image, which has the mode that the file had, however strict."""
    if os.access(before, os.R_OK, effective_ids=True):
        osfs.copy(before, blob)
        return
    if (info := os.lstat(before)).st_uid != os.geteuid():
        raise ShadowError(
            f"this user may not read what {path} held, so nothing was undone. That version is "
            f"{before}."
        )
    osfs.chmod(before, (mode := fingerprint.mode_of(info)) | 0o400)
    try:
        osfs.copy(before, blob)
    finally:
        osfs.chmod(before, mode)


class _Undo:
    def __init__(self, session: Session, position: int, record: Record) -> None:
        self._shadow = session.shadow
        self._tree = session.store.tree
        self._survey = Survey(self._tree)
        self._id = record["id"]
        self._folder = session.store.layout.folder("history", self._id)
        self._position = position
        self._steps = recovery.meant(record, recovery.steps_of(record))
        self._indexes = record.get("indexes")
        self._moved_to = {step.source: step.path for step in self._steps if step.moves}
        self._warnings: list[str] = []

    def stage(self) -> None:
        if self._steps and not os.path.isdir(self._folder):
            raise self._pruned()
        for step in reversed(self._steps):
            if step.resource.startswith("msg:"):
                what = (
                    "delivered, and is not unsent" if step.new else "received, and is not put back"
                )
                self._warnings.append(f"{step.resource} was {what}")
            elif (node := self._node(step)) is not None:
                self._shadow.set("bases", step.path, self._base(step, node))
                self._shadow.set("nodes", step.path, node)
        self._shadow.note(oldest=self._position, warnings=list(dict.fromkeys(self._warnings[::-1])))
        if self._indexes:  # Git has refreshed them since, which is no conflict.
            self._shadow.note(ran={path: [new, None] for path, new in self._indexes.items()})

    def _pruned(self) -> ShadowError:
        return ShadowError(
            f"the before-images of commit {self._id} were pruned or have aged out, so it cannot "
            "be undone. Nothing was changed."
        )

    def _node(self, step: Step) -> Node | None:
        old, path = step.old, step.path
        if old is None:
            if step.new and step.new.kind == DIR and not self._survey.is_dir(path):
                return None
            # A directory that has gained other files since is theirs too, and stays.
            in_use = (
                step.new
                and step.new.kind == DIR
                and set(self._tree.names(path)) - self._going(path)
            )
            return None if in_use else REMOVED
        if old.kind == DIR:
            made_again = step.new is None and self._survey.is_dir(path)
            # A read-only directory that the commit only opened has to be opened again.
            changed_since = old == step.new != self._survey.fingerprint(path).state
            return None if made_again or changed_since else Node(DIR, old.mode)
        if old.kind == LINK:
            return Node(LINK, old.mode, target=old.digest)
        if step.before is None or step.before in self._moved_to:
            return Node(old.kind, old.mode, origin=self._moved_to.get(step.before or "", path))
        if old.kind != FILE:
            self._warnings.append(f"{path} was a special file, and is not restored")
            return None
        before, blob = f"{self._folder}/{step.before}", self._shadow.new_name()
        try:
            _copy_out(before, self._shadow.locate(blob), path)
        except FileNotFoundError:
            raise self._pruned() from None
        if not old.same_content(fingerprint.of(self._shadow.locate(blob)).state):
            self._warnings.append(f"{path} is restored with a save made after that commit")
        replaced = step.new is not None and step.new.kind == FILE and not step.moves
        origin = path if replaced else os.path.relpath(before, self._tree.root)
        return Node(FILE, old.mode, blob, origin)

    def _going(self, directory: str) -> set[str]:
        nodes, names = self._shadow.nodes, self._shadow.staged_in.get(directory, ())
        return {name for name in names if nodes[paths.join(directory, name)] == REMOVED}

    def _base(self, step: Step, node: Node) -> Base:
        base = Base(Fingerprint(step.new), self._position + 1, label=step.label, read=True)
        if step.new and step.new.kind == DIR and node.kind != DIR:
            now = self._survey.fingerprint(step.path)
            listing = fingerprint.listing_digest(self._going(step.path))
            return base._replace(
                seen=now if self._survey.is_dir(step.path) else base.seen, listing=listing
            )
        if (data := pack.get(f"{self._folder}/{pack.AFTER}", step.copy, step.new)) is not None:
            [copy] = pack.add(self._shadow.locate(pack.BASES), data)
            return base._replace(copy=copy)
        return base
