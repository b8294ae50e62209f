"""Staging the dates that a command chose for directories and symlinks. A file carries its own."""

import os
import time

from shadowfs.core.promotion.blobs import Role
from shadowfs.core.staging.view import View
from shadowfs.fs import fingerprint, osfs, paths
from shadowfs.fs.fingerprint import DIR, LINK
from shadowfs.run.layer import Layer, date_shown


def stage(view: View, layer: Layer, path: str, info: os.stat_result) -> None:
    """Call this once all else is staged, since a new name in a directory ends its date."""
    if not path or paths.is_reserved(os.path.basename(path)):
        return
    if any(paths.within(path, left_out) for left_out in layer.unreadable):
        return
    node, date = view.get(path), info.st_mtime_ns
    if node is None or node.kind not in (DIR, LINK) or node.kind != fingerprint.kind_of(info):
        return
    if layer.opened <= date <= time.time_ns():
        if node.blob:
            view.shadow.set("nodes", path, node._replace(blob=None))
        return
    if date == date_shown(view, path, node):
        return
    staged = view.shadow.nodes.get(path)
    real = None if node.origin is None else view.tree.lstat(node.origin)
    if real is not None and real.st_ctime_ns >= layer.opened:
        return  # Somebody has changed the real one, so this may only be the date that it had.
    if view.real_paths.covers(path):
        osfs.utime(view.real_paths.locate(path), date)
        return
    osfs.write_new(full := view.shadow.locate(blob := Role.STAGED.new_name()), b"", 0o600)
    osfs.utime(full, date)
    view.put(path, node._replace(blob=blob), incidental=staged is None or staged.incidental)
    view.shadow.orphan(node)
