"""Past commits: listing, finding and undoing them."""

import os
import sys
from contextlib import suppress
from itertools import islice

from shadowfs import resources
from shadowfs.core.commit.protocol import receipt_of
from shadowfs.core.lifecycle.session import Session
from shadowfs.core.promotion.blobs import Role
from shadowfs.core.promotion.plan import Step, non_incidental_steps
from shadowfs.core.staging.entries import Base, Node
from shadowfs.core.staging.read import committed_reader
from shadowfs.core.staging.view import REMOVED
from shadowfs.core.store import folders, pack
from shadowfs.core.store.records import Record
from shadowfs.core.store.store import Store
from shadowfs.errors import PathError, ShadowError, WayOut
from shadowfs.fs import fingerprint, osfs, paths
from shadowfs.fs.fingerprint import DIR, FILE, LINK, Fingerprint
from shadowfs.fs.tree import TreeScan
from shadowfs.results import Receipt, Status


def receipts(store: Store, given: object, limit: int | None) -> list[Receipt]:
    def wanted(record: Record) -> bool:
        steps = record.get("steps", ())
        if names is None:
            return bool(steps)
        return any(paths.within(step[0], name) for step in steps for name in names)

    names = None
    if given is not None:
        view = committed_reader(store).view
        try:
            names = {view.resolve(given, follow=False)}
            with suppress(PathError, OSError):  # A symlink has a history wherever it leads.
                names.add(view.resolve(given))
        except NotADirectoryError:  # What was a directory then is a file now.
            text = paths.text_of(given)
            if os.path.isabs(text):
                text = (paths.below(store.layout.root, text) or text).lstrip("/")
            names = {os.path.normpath(text)}
    store.wait_until_idle()
    # Every record is read, so that a damaged one is reported and not passed over.
    found = filter(wanted, store.journal.backwards(store.position()))
    return [
        receipt_of(record, None, folders.held_for(store.layout.folder("history", record["id"])))
        for record in islice(found, None if limit is None else min(limit, sys.maxsize))
    ]


def find(store: Store, status: Status) -> tuple[int, Record]:
    """A commit's position and record."""
    if status.state == "committed":
        for position, record in store.journal.read(0, store.position()):
            if record["t"] == "commit" and record["id"] == status.id:
                return position, record
    state = status.state.replace("_", " ")
    raise ShadowError(f"transaction {status.id} is {state}", way_out=WayOut.LIST_COMMITS)


def _copy_out(before: str, blob: str, path: str) -> None:
    """Copy a before-image, which has the mode that the file had, however strict."""
    if os.access(before, os.R_OK, effective_ids=True):
        osfs.copy(before, blob)
        return
    if (info := os.lstat(before)).st_uid != os.geteuid():
        cause = f"this user may not read what {path} held, so nothing was undone."
        raise ShadowError(f"{cause} That version is {before}.")
    osfs.chmod(before, (mode := fingerprint.mode_of(info)) | 0o400)
    try:
        osfs.copy(before, blob)
    finally:
        osfs.chmod(before, mode)


class Undo:
    """Stages a commit's reverse. What the commit left is the base, so later changes conflict."""

    def __init__(self, session: Session, position: int, record: Record) -> None:
        self._shadow = session.shadow
        self._rights = session.view.rights
        self._tree = session.store.tree
        self._scan = TreeScan(self._tree)
        self._id = record["id"]
        self._folder = session.store.layout.folder("history", self._id)
        self._position = position
        self._steps = non_incidental_steps(record)
        self._indexes = record.get("indexes", {})
        self._moved_to = {step.source: step.path for step in self._steps if step.moves}
        self._warnings: list[str] = []

    def stage(self) -> None:
        for step in self._steps:
            made_directory = step.old is None and step.new is not None and step.new.kind == DIR
            if self._rights is not None and step.label is None and not made_directory:
                self._rights.require_changeable(step.path)
        if self._steps and not os.path.isdir(self._folder):
            raise self._pruned()
        for step in reversed(self._steps):
            if resources.is_message(step.resource):
                sent, received = "delivered, and is not unsent", "received, and is not put back"
                self._warnings.append(f"{step.resource} was {sent if step.new else received}")
            elif (node := self._node(step)) is not None:
                self._shadow.set("bases", step.path, self._base(step, node))
                self._shadow.set("nodes", step.path, node)
        # Git has refreshed its indexes since, which is no conflict.
        indexes = {path: [new, None] for path, new in self._indexes.items()}
        state = self._shadow.state._replace(oldest=self._position, git_indexes=indexes or None)
        warnings = list(dict.fromkeys(self._warnings[::-1]))
        self._shadow.update(state._replace(message=f"Undo {self._id}", warnings=warnings))

    def _pruned(self) -> ShadowError:
        return ShadowError(
            f"the before-images of commit {self._id} were pruned or have aged out, so it cannot "
            "be undone. Nothing was changed."
        )

    def _node(self, step: Step) -> Node | None:
        old, path = step.old, step.path
        if old is None:
            if not step.new or step.new.kind != DIR:
                return REMOVED
            # A directory that has gained other files since the commit stays.
            if not self._scan.is_dir(path):
                return None
            return None if set(self._tree.names(path)) - self._removed_in(path) else REMOVED
        if old.kind == DIR:
            made_again = step.new is None and self._scan.is_dir(path)
            # A read-only directory that the commit briefly made writable needs that again.
            changed_since = old == step.new != self._scan.fingerprint(path).state
            return None if made_again or changed_since else Node(DIR, old.mode)
        if old.kind == LINK:
            return Node(LINK, old.mode, target=old.digest)
        if step.before is None or step.before in self._moved_to:
            return Node(old.kind, old.mode, origin=self._moved_to.get(step.before or "", path))
        if old.kind != FILE:
            self._warnings.append(f"{path} was a special file, and is not restored")
            return None
        before, blob = f"{self._folder}/{step.before}", Role.STAGED.new_name()
        try:
            _copy_out(before, self._shadow.locate(blob), path)
        except FileNotFoundError:
            raise self._pruned() from None
        if not old.same_content(fingerprint.of(self._shadow.locate(blob)).state):
            self._warnings.append(f"{path} is restored with a save made after that commit")
        replaced = step.new is not None and step.new.kind == FILE and not step.moves
        origin = path if replaced else os.path.relpath(before, self._tree.root)
        return Node(FILE, old.mode, blob, origin)

    def _removed_in(self, directory: str) -> set[str]:
        nodes, names = self._shadow.nodes, self._shadow.staged_in.get(directory, ())
        return {name for name in names if nodes[paths.join(directory, name)] == REMOVED}

    def _base(self, step: Step, node: Node) -> Base:
        base = Base(Fingerprint(step.new), self._position + 1, label=step.label, read=True)
        if step.new and step.new.kind == DIR and node.kind != DIR:
            now = self._scan.fingerprint(step.path)
            listing = fingerprint.listing_digest(self._removed_in(step.path))
            seen = now if self._scan.is_dir(step.path) else base.seen
            return base._replace(seen=seen, listing=listing)
        if (data := pack.get(f"{self._folder}/{pack.AFTER}", step.copy, step.new)) is not None:
            [copy] = pack.add(self._shadow.locate(pack.BASES), data)
            return base._replace(copy=copy)
        return base
