"""The plan of a commit: plain data, built and turned around without touching a disk."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from shadowfs import resources
from shadowfs.core.promotion.blobs import Role
from shadowfs.fs.fingerprint import DIR, FILE, State, state_from

Span = tuple[int, int]  # The offset and length of a copy in a pack file.
OWNER_ALL = 0o700
_BEFORE = Role.BEFORE.value  # Looking up an enum's member is slow, for each of many steps.


class Step(NamedTuple):
    """One path's change. `source` and `before` are names in the transaction's directory."""

    path: str
    old: State | None
    new: State | None
    source: str | None = None  # The new version; None if only the mode changes.
    before: str | None = None  # The old version; None if only the mode changes.
    origin: str | None = None  # The path that this one was renamed from.
    label: str | None = None  # The resource, for a file that holds memory or a message.
    copy: Span | None = None  # The new version of a text file, in the `after` pack.

    @property
    def resource(self) -> str:
        return resources.of_path(self.path, self.label)

    @property
    def may_be_in_use(self) -> bool:
        """Whether a writer of the old file matters. shadowfs's own have locks to guard them."""
        return self.label is None

    @property
    def replaces(self) -> bool:
        """Whether one `os.replace` swaps the old version for the new."""
        if self.old is None or self.new is None or self.source is None:
            return False
        return self.old.kind != DIR and self.new.kind != DIR

    @property
    def removes(self) -> bool:
        return self.before is not None and not self.replaces

    @property
    def moves(self) -> bool:
        """Whether the new version is a file that was already in the tree."""
        return self.source is not None and self.source.startswith(_BEFORE)

    def inverse(self) -> Step:
        return Step(self.path, self.new, self.old, self.before, self.source, None, self.label)


class Wanted(NamedTuple):
    """What a transaction wants at a path. `moved` is content that comes whole from `origin`."""

    state: State | None
    source: str | None = None
    origin: str | None = None
    moved: bool = False
    label: str | None = None
    forced: bool = False  # Promote it even if it looks the same, for the sake of its mtime.


def step_from(fields: Sequence[Any]) -> Step:
    path, old, new, source, before, origin, label, copy = fields
    span = copy and (copy[0], copy[1])
    return Step(path, state_from(old), state_from(new), source, before, origin, label, span)


def steps_of(record: Mapping[str, Any]) -> list[Step]:
    return [step_from(fields) for fields in record["steps"]]


def non_incidental_steps(record: Mapping[str, Any], steps: list[Step] | None = None) -> list[Step]:
    """The steps of a commit that history lists. Pass its `steps` if they are decoded already."""
    incidental = set(record.get("incidental", ()))
    return [step for step in steps or steps_of(record) if step.path not in incidental]


def before_images(steps: Sequence[Step]) -> dict[str, Step]:
    """The files that a finished commit keeps. A moved file lives on in the tree instead."""
    moved = {step.source for step in steps}
    return {
        step.before: step
        for step in steps
        if step.before and step.before not in moved and step.old and step.old.kind == FILE
    }


def build(
    wanted: Mapping[str, Wanted],
    current: Mapping[str, State | None],
    copies: Mapping[str, Span] = {},
) -> list[Step]:
    """The steps from the current states to the wanted ones, parents before their children.

    The old version of the i-th path is kept as `b<i>`. A moved file takes its new version from its
    origin's before-image.
    """
    order = sorted(wanted)
    index = {path: number for number, path in enumerate(order)}
    vacated = {want.origin for want in wanted.values() if want.moved}
    steps = []
    for number, path in enumerate(order):
        want, old = wanted[path], current[path]
        new = want.state
        if old is None and new is None:
            continue
        if old is not None and new is not None and old.same_content(new):
            if old.kind == DIR or not (want.moved or want.forced or path in vacated):
                # A read-only directory stays in the plan, to be opened for its children.
                read_only = old.kind == DIR and old.mode & OWNER_ALL != OWNER_ALL
                if old.mode != new.mode or read_only or want.forced:
                    steps.append(Step(path, old, new, label=want.label))
                continue
        source = want.source
        if want.moved and want.origin is not None:
            source = f"{_BEFORE}{index[want.origin]}"
        origin = None if want.origin == path else want.origin
        before = None if old is None else f"{_BEFORE}{number}"
        steps.append(Step(path, old, new, source, before, origin, want.label, copies.get(path)))
    return steps


def with_content(steps: Sequence[Step], now: Mapping[str, State | None]) -> list[Step]:
    """The same steps, for some files that hold something else by now."""
    by_image = {step.before: now.get(step.path) for step in steps if step.before}
    changed = []
    for step in steps:
        old = now.get(step.path) or step.old
        kept = old if step.source is None else by_image.get(step.source)  # Content that stays.
        new = kept._replace(mode=step.new.mode) if kept and step.new else step.new
        changed.append(step._replace(old=old, new=new))
    return changed


def renames(steps: Iterable[Step]) -> dict[str, Step]:
    """For each path that a rename created, the step that removed its old name."""
    by_path = {step.path: step for step in steps}
    found = {}
    for step in list(by_path.values()):
        if step.origin and step.old is None and step.new and step.new.kind != DIR:
            left = by_path.get(step.origin)
            if left and left.new is None and left.old and left.old.kind == step.new.kind:
                found[step.path] = by_path.pop(step.origin)
    return found
