"""When a transaction may take the other side's version as its base, which ends a conflict."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from shadowfs.core import fingerprint, plan
from shadowfs.core.conflicts import Check
from shadowfs.core.errors import ShadowError
from shadowfs.core.shadow import Shadow


@contextmanager
def only_with_the_work(shadow: Shadow) -> Iterator[None]:
    """A failed call keeps its bases. A new one under unmerged work would hide the conflict."""
    mark = shadow.mark()
    try:
        yield
    except BaseException:
        shadow.revert(mark)
        raise


def note_conflicts(shadow: Shadow, check: Check) -> None:
    """Remember which versions of the other side the caller is about to settle against."""
    met = {p: fingerprint.version(check.seen[p].state) for p in check.found if p in check.seen}
    if met != shadow.info.get("met", {}):
        shadow.note(met=met)


def require_met(shadow: Shadow, path: str) -> None:
    base = shadow.bases[path]
    if shadow.info.get("met", {}).get(path) not in (None, fingerprint.version(base.state)):
        raise ShadowError(
            f"{plan.resource_of(path, base.label)} has changed again since its conflict was found, "
            "and ours would replace that change too. Rebase, look at theirs, and resolve again."
        )
