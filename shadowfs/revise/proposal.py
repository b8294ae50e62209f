"""Freezing work for review."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from shadowfs.core import lifecycle, osfs, recovery
from shadowfs.core.session import Session
from shadowfs.core.shadow import TREE, Shadow
from shadowfs.run.incidental import drop_caches


def fold_exposed(session: Session) -> None:
    """Stage copies of what `txn.path()` handed out, so that no program can change it any more."""
    view, shadow = session.view, session.shadow
    for path, node in view.staged().items():
        if node.blob and node.blob[0] != "f":
            osfs.duplicate(view.content(node), shadow.locate(blob := shadow.new_name()))
            node = node._replace(blob=blob)
        if shadow.nodes.get(path) != node:
            shadow.set("nodes", path, node)
    for path, base in list(shadow.bases.items()):
        if base.copied_out:
            shadow.set("bases", path, base._replace(copied_out=False))
    for path in list(shadow.exposed):
        shadow.set("exposed", path, None)
    shadow.save()
    osfs.remove_tree(shadow.locate(TREE))


def _cut_off_descriptors(shadow: Shadow) -> None:
    """Closing a handle does not stop a child process or a memory map that shares its file."""
    for path, node in list(shadow.nodes.items()):
        if node.blob and node.blob[0] == "f":
            osfs.duplicate(shadow.locate(node.blob), shadow.locate(blob := shadow.new_name()))
            shadow.set("nodes", path, node._replace(blob=blob))
            shadow.orphan(node)


def propose(session: Session, message: str | None) -> None:
    store, shadow = session.store, session.shadow

    def freeze() -> None:
        session.require_unfrozen()
        session.require_idle()
        shadow.close_handles()
        drop_caches(session.view)
        _cut_off_descriptors(shadow)
        fold_exposed(session)
        shadow.spill_bases()
        shadow.note(proposed=True, deadline=None, message=message)
        if store.durable:
            recovery.flush_all(shadow.folder, lifecycle.anchor(shadow))
            osfs.flush([os.path.dirname(shadow.folder)])
        lifecycle.disown(shadow)

    session.look(freeze)
    about = {"id": shadow.id, "agent": shadow.options.agent, "at": time.time(), "message": message}
    with suppress(OSError):  # The event is a courtesy; the proposal stands without it.
        store.locked(lambda: lifecycle.append(store, {"t": "proposed", **about}))
