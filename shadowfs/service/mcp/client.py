"""A `Caller` that refuses to change a file which is newer than its client last saw it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from shadowfs.core import fingerprint, paths
from shadowfs.core.errors import ShadowError
from shadowfs.core.fingerprint import FILE, UNREADABLE, State
from shadowfs.core.status import find_ending
from shadowfs.core.view import View
from shadowfs.service.access import Principal
from shadowfs.service.caller import Caller
from shadowfs.service.coordinator import Reply
from shadowfs.service.gateway import Gateway
from shadowfs.service.mcp.seen import ABSENT, MAX_TEXT, Seen
from shadowfs.service.viewer import MAX_READ_BYTES, File, Viewer
from shadowfs.transaction import Transaction

_WRITES = ("fs_write", "fs_edit")
_REMOVES = ("fs_delete", "fs_rename")


class Outdated(ShadowError):
    """A file is not as the client last saw it. Nothing was staged."""

    def __init__(
        self, path: str, how: str, txn_id: str | None, old: bytes | None, new: bytes | None
    ) -> None:
        super().__init__(f"{path} was {how} since you last saw it")
        self.path, self.old, self.new = path, old, new
        self.txn_id = txn_id  # Where to read it again.


class Client(Caller):
    """One tool call's access. `seen` outlives it."""

    def __init__(self, gateway: Gateway, principal: Principal, seen: Seen) -> None:
        super().__init__(gateway, principal)
        self.viewer = Viewer(self)
        self._seen = seen
        self._attempts: list[str] = []  # The transactions in which this call staged a file.
        self._is_alone = False

    # Showing

    def read(self, given: str, txn_id: str | None) -> File:
        try:
            return self.viewer.read(given, txn_id)
        except FileNotFoundError as error:
            if isinstance(path := error.filename, str):
                self._seen.learn(path, ABSENT, self._holder(path, txn_id))
            raise

    def shown(self, file: File, txn_id: str | None, *, from_start: bool) -> bool:
        """Note a read. False for a later page of another version than the earlier pages had."""
        holder = self._holder(file.path, txn_id)
        version = file.version if holder is None else fingerprint.digest_of(file.data)
        if not from_start and self._seen.version(file.path, holder) not in (None, version):
            return False
        self._seen.learn(file.path, version, holder)
        self._seen.keep_text(version, file.data)
        return True

    def _holder(self, path: str, txn_id: str | None) -> str | None:
        return None if txn_id is None else _holder(self.transaction(txn_id)._session.view, path)

    # Staging

    def _stage(self, txn: Transaction, op_type: Any, params: Any) -> Reply:
        stage, view = super()._stage, txn._session.view
        if op_type not in (*_WRITES, *_REMOVES) or self.principal.read_only:
            return stage(txn, op_type, params)

        # The transaction has begun, so a change after this check is a conflict at its commit.
        def checked() -> Reply:
            path = view.resolve(params["path"], follow=op_type in _WRITES)
            to = view.resolve(params["to"], follow=False) if op_type == "fs_rename" else None
            going = [path, *self._known_below(view, path)] if op_type in _REMOVES else []
            for each in [*(going or [path]), *([] if to is None else [to])]:
                self._require_current(view, each)
            known = {each: self._seen.version(each, _holder(view, each)) for each in going}
            reply = stage(txn, op_type, params)
            self._attempts.append(txn.id)
            if op_type in _WRITES:
                self._learn_staged(view, path)
            for each in known:
                self._seen.learn(each, ABSENT, txn.id)
            if to is not None:
                for each in self._seen.below(to, txn.id):
                    self._seen.learn(each, None, txn.id)
                for each, version in known.items():
                    self._seen.learn(to + each[len(path) :], version, txn.id)
            return reply

        return txn._session.look(checked)

    def _known_below(self, view: View, directory: str) -> Iterator[str]:
        return (path for path in self._seen.below(directory, view.shadow.id) if view.get(path))

    def _require_current(self, view: View, path: str) -> None:
        seen, holder, warning = self._seen, _holder(view, path), (view.shadow.id, path)
        if (known := seen.version(path, holder)) is None:
            return
        if warning in seen.warned and holder is None and not view.shadow.options.serializable:
            # It was told of this change. If it has read it too, its commit need not fail over it.
            with suppress(Outdated):
                self._compare(view, path, known)
                view.take_again(path)
                seen.warned.discard(warning)
        try:
            self._compare(view, path, known)
        except Outdated:
            if not self._is_alone:
                seen.warned.add(warning)
            raise

    def _compare(self, view: View, path: str, known: str) -> str:
        """The version that is there now, which the client must know."""
        state, data = _look(view, path)
        now, holder = fingerprint.version(state), _holder(view, path)
        if now == known or (holder is None and self._wrote(view, path, now)):
            return now
        if not _readable(state):  # No read could ever end the refusals.
            self._seen.learn(path, None, holder)
        how = "deleted" if state is None else "created" if known == ABSENT else "changed"
        texts = self._seen.text(known), b"" if state is None else data
        raise Outdated(path, how, None if self._is_alone else view.shadow.id, *texts)

    def _wrote(self, view: View, path: str, version: str) -> bool:
        """Whether this is its own work, committed by somebody else, as a proposal is."""
        endings = (find_ending(view.store, each) for each in self._seen.staged_in(path, version))
        return any(ending and ending["t"] == "commit" for ending in endings)

    def _learn_staged(self, view: View, path: str) -> None:
        state, data = _look(view, path)
        self._seen.learn(path, version := fingerprint.version(state), view.shadow.id)
        self._seen.keep_text(version, data)

    def alone(self, op_type: Any, params: Any) -> Reply:
        self._is_alone = True
        with self._seen.writing:
            try:
                reply = super().alone(op_type, params)
                if self._attempts:
                    last = self._attempts.pop()
                    if reply.get("status") != "proposed":
                        self._seen.committed(last)
                return reply
            finally:
                for txn_id in self._attempts:
                    self._seen.drop(txn_id)

    # Ending and revising

    def commit(self, txn_id: str, **options: Any) -> Reply:
        reply = super().commit(txn_id, **options)
        if reply["ok"] and reply.get("status") != "proposed":
            self._seen.committed(reply["txn_id"])
        return reply

    def rollback(self, txn_id: str) -> Reply:
        reply = super().rollback(txn_id)
        if reply["reason"] == "explicit":
            self._seen.drop(reply["txn_id"])
        return reply

    def reopen(self, txn_id: str, timeout: float | None = 60.0) -> Reply:
        old_id = self.owned(txn_id).id
        reply = super().reopen(old_id, timeout)
        self._seen.reopened(old_id, reply["txn_id"])
        session = self.transaction(reply["txn_id"])._session

        def adopt() -> None:
            """After a restart, the kept work is all there is to tell what the client wrote."""
            known = set(self._seen.staged_paths(session.shadow.id))
            for path, node in list(session.shadow.nodes.items()):
                if node.blob and path not in known and not paths.is_internal(path):
                    self._learn_staged(session.view, path)

        session.look(adopt)
        return reply

    def resolve(self, txn_id: str, path: str, side: str) -> None:
        self._require_writer()
        session = self.transaction(txn_id)._session
        shadow, name, known = session.shadow, "", None
        if side == "ours":  # That is a write over the real file.
            with suppress(ShadowError, OSError):  # It may name a memory key.
                name = session.look(lambda: session.view.resolve(path.removeprefix("fs:")))
                known = self._seen.version(name)
        resolve = super().resolve

        def settle() -> None:
            session.require_unfrozen()
            if known is not None:
                try:
                    now = self._compare(self.workspace._reader().view, name, known)
                except Outdated as error:
                    error.txn_id = None
                    raise
                # Having read their version is as good as a rebase. A later one is still refused.
                shadow.note(met={**shadow.info.get("met", {}), name: now})
            resolve(txn_id, path, side)

        session.look(settle)
        for each in self._seen.staged_paths(shadow.id):
            if each not in shadow.nodes:
                self._seen.drop(shadow.id, each)


def _holder(view: View, path: str) -> str | None:
    """The transaction, if what it sees at this path is its own staged copy."""
    return view.shadow.id if path in view.shadow.nodes else None


def _look(view: View, path: str) -> tuple[State | None, bytes | None]:
    if (node := view.get(path)) is None:
        return None, None
    if node.kind != FILE:
        return State(node.kind, node.mode, 0, ""), None
    full = view.content(node)
    found, data = fingerprint.take(full, fingerprint.lstat(full), MAX_TEXT)
    return found.state, data


def _readable(state: State | None) -> bool:
    return state is None or (
        state.kind == FILE and state.size <= MAX_READ_BYTES and state.digest != UNREADABLE
    )
