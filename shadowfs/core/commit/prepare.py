"""Turning staged work into a plan whose new versions are ready to promote."""

import json
import os
import stat
import time
from collections.abc import Iterable, Mapping, Sequence

from shadowfs import resources
from shadowfs.core.promotion import plan
from shadowfs.core.promotion.blobs import DATES, Role
from shadowfs.core.promotion.changes import describe
from shadowfs.core.promotion.plan import Step, Wanted
from shadowfs.core.promotion.promote import shadow_mode
from shadowfs.core.staging import real_paths, stale_bytecode, versions
from shadowfs.core.staging.entries import GONE, Node
from shadowfs.core.staging.view import View
from shadowfs.core.store import pack
from shadowfs.errors import CommitError
from shadowfs.fs import bytecode, databases, descriptors, fingerprint, metadata, osfs, paths
from shadowfs.fs.fingerprint import DIR, FILE, LINK, Fingerprint, State
from shadowfs.fs.generated import cache_of
from shadowfs.results import Change
from shadowfs.text.encoding import is_text

_PACK_BATCH = 4 << 20
_DATE_STEP = 100  # Nanoseconds.
_NOTHING = metadata.Inherited(None, None)


def preview(view: View) -> list[Step]:
    """The steps that a commit would list. Nothing is written."""
    view.shadow.flush_handles()
    listed = {path: node for path, node in view.staged().items() if not node.incidental}
    return PreparedPlan(view, listed, write=False).steps


class PreparedPlan:
    """The `steps` for some staged work. With `write`, their new versions are made too."""

    def __init__(self, view: View, staged: Mapping[str, Node], *, write: bool) -> None:
        self._view = view
        self._shadow = view.shadow
        self.staged = staged
        self._write = write
        self._inherited: dict[str, metadata.Inherited] = {}
        self._texts: dict[str, bytes] = {}
        self._text_bytes = 0
        self._copies: dict[str, plan.Span] = {}
        self.warnings: list[str] = []
        self.no_databases: set[str] = set()  # The paths whose new version was seen to be none.
        self._mtimes: dict[str, int] = {}
        self._dates: dict[str, int] = {}  # Of directories.
        self._stale = stale_bytecode.among_staged(view, staged) if write else set()
        order: Iterable[str] = sorted(staged)
        order = view.store.reporter.counted("preparing the commit", order) if write else order
        wanted = {path: self._want(path, staged[path]) for path in order}
        if self._dates:
            osfs.write_atomically(
                self._shadow.locate(DATES), json.dumps(self._dates).encode(), durable=False
            )
        self._pack_texts()
        bases = self._shadow.bases
        current = {path: bases[path].seen.state for path in staged}
        self.steps = plan.build(wanted, current, self._copies)

    def _want(self, path: str, node: Node) -> Wanted:
        old = (base := self._shadow.bases[path]).seen.state
        if old and old.kind == DIR and self._write and node.kind != DIR:
            self._view.tree.refuse_nested_workspace(path)
        if node.kind == GONE:
            return Wanted(None, label=base.label)
        if node.kind == DIR:
            return self._directory(path, node)
        if node.target is not None:
            return self._link(path, node, node.target)
        if node.blob is None and node.origin is not None and path not in self._stale:
            old = self._shadow.bases[node.origin].state
            left = self.staged.get(node.origin)
            stays = left is None or (left.blob is None and left.origin == node.origin)
            if old is not None and old.kind == node.kind and (node.origin == path or not stays):
                return Wanted(old._replace(mode=node.mode), None, node.origin, node.origin != path)
        return self._file(path, node, base.label)

    def _link(self, path: str, node: Node, target: str) -> Wanted:
        source, date = Role.ATTEMPT.new_name(), self._view.chosen_date(path, node)
        target = target.replace(self._view.real_paths.locate(""), self._view.tree.root)
        if self._write:
            osfs.symlink(target, full := self._shadow.locate(source))
            if node.origin is not None:
                self._carry(path, node.origin, full, os.lstat(full))
            if date is not None:
                osfs.utime(full, date)
        return Wanted(State(LINK, 0o777, 0, target), source, node.origin, forced=node.incidental)

    def _file(self, path: str, node: Node, label: str | None) -> Wanted:
        source, content = node.blob, self._view.content(node)
        if not self._write:
            state = fingerprint.take(content, _stat(path, content), -1)[0].state
            assert state is not None
            state = State(FILE, node.mode, state.size, state.digest)
            return Wanted(state, source or content, node.origin, False, label, node.incidental)
        if not (is_own := Role.STAGED.includes(source)) or path in self._stale:
            content = self._shadow.locate(source := self._own_copy(path, node, content))
        info, state, data = _read(path, content, node.mode)
        if data and real_paths.is_named_in(data, self._view.tree.root):
            if (corrected := self._without_real_paths(path, data)) is not None:
                content = self._shadow.locate(source := Role.ATTEMPT.new_name())
                osfs.write_new(content, corrected, 0o600)
                osfs.utime(content, info.st_mtime_ns)
                info, state, data = _read(path, content, node.mode)
        state = self._apply_metadata(path, content, state, info)
        self._mtimes[path] = info.st_mtime_ns
        if data is not None:
            if is_own and not data.startswith(databases.HEADER):
                self.no_databases.add(path)
            if is_text(data):
                self._keep_text(path, node, data)
        return Wanted(state, source, node.origin, False, label, node.incidental)

    def _own_copy(self, path: str, node: Node, content: str) -> str:
        """A name for this attempt alone, for content that others can reach or that must change."""
        # A file with other names must not have its mode and mtime set through this one.
        share = _stat(path, content).st_nlink == 1 and node.blob and path not in self._stale
        full = self._shadow.locate(source := Role.ATTEMPT.new_name())
        (osfs.link_or_copy if share else osfs.duplicate)(content, full)
        if path in self._stale:
            bytecode.expire(full)
        return source

    def _keep_text(self, path: str, node: Node, data: bytes) -> None:
        if len(data) > fingerprint.SMALL and node.origin == path:
            old = (base := self._shadow.bases[path]).state
            # The shorter copy is lost if a program writes to the before-image.
            stays = base.seen.links == 1 and path not in self._shadow.state.insisted
            if old and stays and (before := versions.in_tree(self._view.store, path, old)):
                data = pack.without_shared_ends(data, before)
        self._texts[path] = data
        self._text_bytes += len(data)
        if self._text_bytes > _PACK_BATCH:
            self._pack_texts()

    def _without_real_paths(self, path: str, data: bytes) -> bytes | None:
        """Text that names the workspace in place of `txn.path()`, which ends with the commit."""
        if cache_of(path):
            return None
        root, label = self._view.tree.root, self._shadow.bases[path].label
        private = os.fsencode(self._view.real_paths.locate(""))
        corrected = data.replace(private, os.fsencode(root))
        if label is not None or not is_text(data) or real_paths.is_named_in(corrected, root):
            self.warnings.append(
                f"{label or path} names a private copy from path(), which ends with its transaction"
            )
            return None
        self.warnings.append(f"{path} named a private copy from path(); it now names the workspace")
        return corrected

    def _directory(self, path: str, node: Node) -> Wanted:
        base, state = self._shadow.bases[path], State(DIR, node.mode, 0, "")
        source = Role.ATTEMPT.new_name()
        if self._write and (base.state is None or base.state.kind != DIR):
            osfs.mkdir(full := self._shadow.locate(source))
            state = self._apply_metadata(path, full, state, os.lstat(full))
            self._inherited[path] = metadata.inherited_from(full)
        if self._write and (date := self._view.chosen_date(path, node)) is not None:
            self._dates[path] = date
        return Wanted(state, source, label=base.label, forced=path in self._dates)

    def _apply_metadata(self, path: str, full: str, state: State, info: os.stat_result) -> State:
        """Give a new version the owner, attributes and mode that it would have had in place."""
        node, internal = self.staged[path], self._shadow.bases[path].label is not None
        is_touched = False  # A new owner or ACL may have changed its mode.
        if node.origin is not None and not internal:
            is_touched = self._carry(path, node.origin, full, info)
        elif not internal and (parent := self._inherited_from(paths.parent(path))) != _NOTHING:
            if parent.macos_acl:
                self.warnings.append(f"{path} does not inherit its directory's ACL")
            mode = metadata.inherit(parent, full, node.mode, directory=node.kind == DIR)
            state, is_touched = state._replace(mode=mode) if node.inherits else state, True
        if fingerprint.mode_of(os.lstat(full) if is_touched else info) != shadow_mode(state):
            metadata.set_mode(full, shadow_mode(state))
            if ((now := fingerprint.mode_of(os.lstat(full))) ^ shadow_mode(state)) & 0o777:
                return state._replace(mode=now)  # This file system has no modes.
        return state

    def refresh(self, steps: Sequence[Step], seen: Mapping[str, Fingerprint]) -> None:
        """Under the commit lock: bring the new versions' dates and metadata up to date.

        They are dated from now, so that `make` sees them as newer than any earlier build, and keep
        their order. A date from before the transaction, or from the future, was set on purpose.
        """
        now, state = time.time_ns(), self._shadow.state
        stamp = state.dated_from or state.stamp
        ours = sorted({each for each in self._mtimes.values() if stamp <= each <= now})
        dates = {each: now - rank * _DATE_STEP for rank, each in enumerate(reversed(ours))}
        for step in steps:
            mtime = self._mtimes.get(step.path)
            if mtime is None or step.source is None or step.new is None or step.label is not None:
                continue
            source = self._shadow.locate(step.source)
            if mtime in dates:
                osfs.utime(source, dates[mtime])
            origin = self.staged[step.path].origin
            if origin and origin in seen and seen[origin] != self._shadow.bases[origin].seen:
                # Same bytes, but its owner or attributes may have changed since they were copied.
                self._carry(step.path, origin, source, os.lstat(source))
                osfs.chmod(source, shadow_mode(step.new))
                self._view.store.flush(source)

    def _carry(self, path: str, origin: str, full: str, info: os.stat_result) -> bool:
        """Says whether there was anything to carry."""
        try:
            lost = metadata.carry(self._view.tree.full(origin), full, info)
        except (FileNotFoundError, NotADirectoryError):  # That will be a conflict.
            return True
        if lost:
            self.warnings += [f"{path}: this user may not keep its {each}" for each in lost]
        return lost is not None

    def _inherited_from(self, directory: str) -> metadata.Inherited:
        if directory not in self._inherited:
            full = self._view.tree.full(directory)
            try:
                self._inherited[directory] = metadata.inherited_from(full)
            except (FileNotFoundError, NotADirectoryError):  # That will be a conflict.
                return _NOTHING
        return self._inherited[directory]

    def _pack_texts(self) -> None:
        """History needs a copy: the file itself goes to the tree, where anyone may write to it."""
        if self._texts:
            spans = pack.add(self._shadow.locate(pack.AFTER), *self._texts.values())
            self._copies.update(zip(self._texts, spans, strict=True))
            self._texts, self._text_bytes = {}, 0


def _stat(path: str, content: str) -> os.stat_result:
    if (info := fingerprint.lstat(content)) is None or not stat.S_ISREG(info.st_mode):
        raise CommitError(f"the staged content of {path} is missing; stage it again")
    return info


def _read(path: str, content: str, mode: int) -> tuple[os.stat_result, State, bytes | None]:
    """A new version's stat and state, and its bytes if history may keep them."""
    try:
        fd, start = osfs.open_to_read(content), None
    except OSError:
        if not _stat(path, content).st_mode & stat.S_IRUSR:
            osfs.chmod(content, 0o600)
        fd, start = osfs.open_to_read(content), None
    try:
        if not stat.S_ISREG((info := os.fstat(fd)).st_mode):
            _stat(path, content)
        info, size, digest, start = fingerprint.hashed(fd, info.st_size, pack.MAX_TEXT)
    finally:
        descriptors.close(fd, start)
    is_whole = size == len(start) <= pack.MAX_TEXT
    return info, State(FILE, mode, size, digest), start if is_whole else None


def changes(view: View) -> list[Change]:
    """What a commit would change."""
    sent = [Change(post.label, "sent") for post in view.shadow.posts.values()]
    calls = [Change(resources.CALL + key, "called") for key in view.shadow.calls]
    return [*describe(preview(view)), *sent, *calls]
