"""When a transaction may take the other side's version as its base, which ends a conflict."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from shadowfs import resources
from shadowfs.core.staging.conflicts import ConflictCheck
from shadowfs.core.staging.shadow import Shadow
from shadowfs.errors import ShadowError
from shadowfs.fs import fingerprint


@contextmanager
def only_with_the_work(shadow: Shadow) -> Iterator[None]:
    """A failed call keeps its bases. A new one under unmerged work would hide the conflict."""
    before_this = shadow.unsaved_count()
    try:
        yield
    except BaseException:
        shadow.revert(before_this)
        raise


def note_conflicts(shadow: Shadow, check: ConflictCheck) -> None:
    """Remember which versions of the other side the caller is being shown."""
    shown = {p: fingerprint.version(check.seen[p].state) for p in check.found if p in check.seen}
    shadow.update(shadow.state._replace(shown_conflicts=shown))


def require_as_shown(shadow: Shadow, path: str) -> None:
    base = shadow.bases[path]
    if shadow.state.shown_conflicts.get(path) not in (None, fingerprint.version(base.state)):
        raise ShadowError(
            f"{resources.of_path(path, base.label)} has changed again since its conflict was "
            "found, and ours would replace that change too. Rebase, look at theirs, and "
            "resolve again."
        )
