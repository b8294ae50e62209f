"""Turning staged work into a plan whose new versions are ready to promote."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress

from shadowfs.core import fingerprint, metadata, osfs, pack, paths, plan
from shadowfs.core.errors import CommitError
from shadowfs.core.fingerprint import DIR, FILE, LINK, State
from shadowfs.core.plan import Step, Wanted
from shadowfs.core.promote import shadow_mode
from shadowfs.core.staged import GONE, Node
from shadowfs.core.view import View

_PACK_BATCH = 4 << 20


class Seal:
    """Without `prepare` it only looks, which is enough to describe the changes."""

    def __init__(self, view: View, staged: Mapping[str, Node], *, prepare: bool) -> None:
        if not prepare:
            staged = {path: node for path, node in staged.items() if not node.incidental}
        self._view = view
        self._shadow = view.shadow
        self._staged = staged
        self._prepare = prepare
        self._heritage: dict[str, metadata.Heritage] = {}
        self._wanted: dict[str, Wanted] = {}
        self._texts: dict[str, bytes] = {}
        self._text_bytes = 0
        self._copies: dict[str, plan.Span] = {}
        self.warnings: list[str] = []
        self.mtimes: dict[str, int] = {}
        for path in sorted(staged):
            self._wanted[path] = self._want(path, staged[path])
        self._pack_texts()
        bases = self._shadow.bases
        steps = plan.build(self._wanted, {path: bases[path].state for path in staged})
        self.steps = [Step(*step[:-1], self._copies.get(step.path)) for step in steps]

    def _want(self, path: str, node: Node) -> Wanted:
        base = self._shadow.bases[path]
        if node.kind == GONE:
            return Wanted(None, label=base.label)
        if node.kind == DIR:
            return self._directory(path, node)
        if node.target is not None:
            source = self._shadow.new_name("s")
            if self._prepare:
                osfs.symlink(node.target, full := self._shadow.locate(source))
                if node.origin is not None:
                    self.carry(path, node.origin, full, os.lstat(full))
            return Wanted(State(LINK, 0o777, 0, node.target), source, node.origin)
        if node.blob is None and node.origin is not None:
            old = self._shadow.bases[node.origin].state
            left = self._staged.get(node.origin)
            stays = left is None or (left.blob is None and left.origin == node.origin)
            if old is not None and old.kind == node.kind and (node.origin == path or not stays):
                return Wanted(old._replace(mode=node.mode), None, node.origin, node.origin != path)
        return self._file(path, node)

    def _file(self, path: str, node: Node) -> Wanted:
        source, content = node.blob, self._view.content(node)
        if (info := fingerprint.lstat(content)) is None or fingerprint.kind_of(info) != FILE:
            raise CommitError(f"the staged content of {path} is missing; stage it again")
        if self._prepare and (source is None or source[0] != "f"):
            # A file with other names must not have its mode and mtime set through this one.
            share = source is not None and info.st_nlink == 1
            source = self._shadow.new_name("s")
            (osfs.link_or_copy if share else osfs.duplicate)(content, self._shadow.locate(source))
            content = self._shadow.locate(source)
        if self._prepare and not info.st_mode & 0o400:
            osfs.chmod(content, 0o600)
        seen, data = fingerprint.take(content, info, pack.MAX_TEXT if self._prepare else -1)
        assert seen.state is not None
        state = State(FILE, node.mode, *seen.state[2:])
        label = self._shadow.bases[path].label
        if self._prepare:
            state = self._dress(path, node, content, state, info, internal=label is not None)
            self.mtimes[path] = info.st_mtime_ns
            if data is not None and pack.is_text(data):
                self._texts[path] = data
                self._text_bytes += len(data)
                if self._text_bytes > _PACK_BATCH:
                    self._pack_texts()
        return Wanted(state, source or content, node.origin, False, label, node.incidental)

    def _directory(self, path: str, node: Node) -> Wanted:
        base, state = self._shadow.bases[path], State(DIR, node.mode, 0, "")
        source = self._shadow.new_name("s")
        if self._prepare and (base.state is None or base.state.kind != DIR):
            osfs.mkdir(full := self._shadow.locate(source))
            internal = base.label is not None
            state = self._dress(path, node, full, state, os.lstat(full), internal=internal)
            self._heritage[path] = metadata.heritage(full)
        return Wanted(state, source, label=base.label)

    def _dress(
        self, path: str, node: Node, full: str, state: State, info: os.stat_result, internal: bool
    ) -> State:
        """Give a new version the owner, attributes and mode that it would have had in place."""
        if node.origin is not None and not internal:
            self.carry(path, node.origin, full, info)
        elif not internal:
            parent = self._heritage_of(paths.parent(path))
            mode = metadata.inherit(parent, full, node.mode, directory=node.kind == DIR)
            state = state._replace(mode=mode) if node.inherits else state
        if fingerprint.mode_of(os.lstat(full)) != shadow_mode(state):
            metadata.set_mode(full, shadow_mode(state))
        return state

    def carry(self, path: str, origin: str, full: str, info: os.stat_result) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):  # That will be a conflict.
            for lost in metadata.carry(self._view.tree.full(origin), full, info):
                self.warnings.append(f"{path}: this user may not keep its {lost}")

    def _heritage_of(self, directory: str) -> metadata.Heritage:
        if directory not in self._heritage:
            try:
                self._heritage[directory] = metadata.heritage(self._view.tree.full(directory))
            except (FileNotFoundError, NotADirectoryError):  # That will be a conflict.
                return metadata.Heritage(None, None)
        return self._heritage[directory]

    def _pack_texts(self) -> None:
        """History needs a copy: the file itself goes to the tree, where anyone may write to it."""
        if self._texts:
            spans = pack.add(self._shadow.locate(pack.AFTER), *self._texts.values())
            self._copies.update(zip(self._texts, spans, strict=True))
            self._texts, self._text_bytes = {}, 0
