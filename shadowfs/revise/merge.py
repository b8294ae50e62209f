"""Merging other people's changes into the staged view. Markers are never written anywhere."""

from __future__ import annotations

from shadowfs.core.lifecycle.session import Session
from shadowfs.core.staging import conflicts, versions
from shadowfs.core.staging.entries import GONE, Node
from shadowfs.core.store import pack
from shadowfs.errors import ShadowError
from shadowfs.fs import fingerprint
from shadowfs.fs.fingerprint import FILE, State
from shadowfs.revise import bases
from shadowfs.text.merge import merge


class _Merger:
    """Works out every merge first, so that nothing is staged for one that is then refused."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._view = session.view
        self._shadow = session.shadow
        self.results: dict[str, tuple[bytes | None, int]] = {}
        self.refused = False

    def plan(self) -> None:
        self.results, self.refused = {}, False
        self._staged = self._view.staged()
        for path in conflicts.check_now(self._session.view).found:
            before_this = self._shadow.unsaved_count()
            if (result := self._merge(path)) is None:
                self._shadow.revert(before_this)
                self.refused = True
            else:
                self.results[path] = result

    def _merge(self, path: str) -> tuple[bytes | None, int] | None:
        """The merged bytes and mode; no bytes if what is staged can stay as it is."""
        view, node, first = self._view, self._staged.get(path), self._shadow.bases.get(path)
        if node is None or first is None or first.label is not None:
            return None
        base, ours = versions.base(view, path), versions.ours(view, path)
        theirs = view.take_again(path)
        now = self._shadow.bases[path].state
        if set(self._shadow.expected.get(path, ())) - {fingerprint.version(now)}:
            return None
        if node.kind == GONE:
            # Both deleted it. But the content of a file that was moved would be gone.
            moved = any(other.origin == path for other in self._staged.values())
            return (None, 0) if now is None and not moved else None
        if now is None or (node.kind, now.kind) != (FILE, FILE):
            return None
        if (mode := _merge_modes(first.state, node, now)) is None:
            return None
        if ours is not None and ours == theirs:
            return None, mode
        # A blind write's base says nothing if it was taken after the other side's change.
        if first.state is None or (first.stale and not first.read):
            return None
        if now.same_content(first.state) and not first.also:
            return (None, mode) if first.read or now.mode != first.state.mode else None
        if node.blob is None and node.origin == path:
            return None, mode  # Only the mode is ours, so their content may be anything.
        if base is None or ours is None or theirs is None:
            return None
        merged = merge(base, ours, theirs)
        # Nothing says which of the versions that were read our work comes from, so all must agree.
        for state, copy in first.also:
            other = pack.get(self._shadow.locate(pack.BASES), copy, state)
            if other is None or merge(other, ours, theirs) != merged:
                return None
        return None if merged is None else (merged, mode)

    def apply(self) -> None:
        view = self._view
        for path, (data, _) in self.results.items():
            blob = self._staged[path].blob
            # The handle's position would point into other text, and its next write destroy it.
            if data is not None and blob is not None and self._shadow.has_writer(blob):
                raise ShadowError(f"{path} is open for writing; close it, and rebase again")
        for path, (data, mode) in self.results.items():
            if (node := self._staged[path]).kind == GONE:
                continue
            if data is not None:
                self._session.stager.put_bytes(path, node, data)
            node = view.get(path) or node
            view.put(path, node._replace(mode=mode, origin=node.origin or path, inherits=False))


def _merge_modes(base: State | None, ours: Node, theirs: State) -> int | None:
    if ours.mode == theirs.mode or (ours.inherits if base is None else ours.mode == base.mode):
        return theirs.mode
    return ours.mode if base is not None and theirs.mode == base.mode else None


def _planned(session: Session) -> _Merger:
    merger = _Merger(session)
    session.reader.between_commits(merger.plan)
    return merger


def merge_what_merges(session: Session) -> None:
    with bases.only_with_the_work(session.shadow):
        _planned(session).apply()
        bases.note_conflicts(session.shadow, conflicts.check_now(session.view))


def merge_all(session: Session) -> bool:
    before_this = session.shadow.unsaved_count()
    with bases.only_with_the_work(session.shadow):
        if (merger := _planned(session)).refused:
            session.shadow.revert(before_this)
            return False
        merger.apply()
    return True
