"""Freezing work for review."""

import time

from shadowfs.core.lifecycle.session import Session
from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging import ownership
from shadowfs.core.staging.shadow import Shadow
from shadowfs.core.staging.state import Phase
from shadowfs.fs import osfs
from shadowfs.run.incidental import drop_caches


def _stage_exposed(session: Session) -> None:
    """Stage copies of what `txn.path()` handed out, so that no program can change it any more."""
    view, shadow = session.view, session.shadow
    for path, node in view.staged().items():
        if node.blob and not Role.STAGED.includes(node.blob):
            node = node._replace(blob=shadow.copy_in(view.content(node)))
        if shadow.nodes.get(path) != node:
            shadow.set("nodes", path, node)
    for path, base in list(shadow.bases.items()):
        if base.copied_out:
            shadow.set("bases", path, base._replace(copied_out=False))
    for path in list(shadow.exposed):
        shadow.set("exposed", path, None)
    shadow.save()
    osfs.remove_tree(shadow.locate(Role.REAL_PATH))


def _detach_descriptors(shadow: Shadow) -> None:
    """Copy the staged files, since a child process or a memory map can outlive a handle."""
    for path, node in list(shadow.nodes.items()):
        if node.blob and Role.STAGED.includes(node.blob):
            shadow.set("nodes", path, node._replace(blob=shadow.copy_in(shadow.locate(node.blob))))
            shadow.orphan(node)


def propose(session: Session, message: str | None) -> None:
    store, shadow = session.store, session.shadow

    def freeze() -> None:
        session.require_unfrozen()
        session.require_idle()
        shadow.close_handles()
        drop_caches(session.view)
        _detach_descriptors(shadow)
        _stage_exposed(session)
        shadow.spill_bases()
        shadow.update(shadow.state.to(Phase.PROPOSED)._replace(deadline=None, message=message))
        if store.durable:
            shadow.flush()
        ownership.release(shadow.folder)

    session.run_locked(freeze)
    about = {"id": shadow.id, "agent": shadow.options.agent, "at": time.time(), "message": message}
    store.announce({"t": "proposed", **about})
