"""Three-way merge by lines. It gives a clean result or none."""

from collections.abc import Iterator
from typing import NamedTuple

from shadowfs.text.diff import cautious_differences, split_lines
from shadowfs.text.encoding import is_text


class _Change(NamedTuple):
    """One side put `lines` in place of `base[start:end]`."""

    start: int
    end: int
    lines: list[bytes]
    ours: bool
    may_insert: bool  # It may have added lines at either of its edges.


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Both sides' changes to `base`, or None if they collide or any of the three is binary."""
    if not is_text(base) or not is_text(ours) or not is_text(theirs):
        return None
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    lines = split_lines(base)
    changes = _changes(lines, ours, ours=True) + _changes(lines, theirs, ours=False)
    merged: list[bytes] = []
    position = 0
    for group in _colliding(sorted(changes, key=lambda change: (change.start, change.end))):
        start, end = group[0].start, max(change.end for change in group)
        versions = [
            _applied(lines, start, end, [change for change in group if change.ours == side])
            for side in {change.ours for change in group}
        ]
        if versions[0] != versions[-1]:
            return None
        merged += lines[position:start] + versions[0]
        position = end
    merged += lines[position:]
    result = b"".join(merged)
    # A last line without its newline must still be last, or it would swallow the next.
    return result if result.count(b"\n", 0, -1) == max(len(merged) - 1, 0) else None


def _changes(base: list[bytes], text: bytes, *, ours: bool) -> list[_Change]:
    lines, changes = split_lines(text), []
    for start, end, new_start, new_end in cautious_differences(base, lines):
        old, new = base[start:end], lines[new_start:new_end]
        in_doubt = not set(old).isdisjoint(new)
        changes.append(_Change(start, end, new, ours, in_doubt or len(new) > len(old)))
    return changes


def _colliding(changes: list[_Change]) -> Iterator[list[_Change]]:
    """Group sorted changes that collide. A group merges only if both sides' results are equal."""
    group: list[_Change] = []
    latest: dict[bool, _Change] = {}
    for change in changes:
        other = latest.get(not change.ours)
        if group and not (other and _collide(other, change)):
            yield group
            group = []
        group.append(change)
        latest[change.ours] = change
    if group:
        yield group


def _collide(first: _Change, second: _Change) -> bool:
    if first.end != second.start:
        return first.end > second.start
    # Where they touch, two insertions have no order, and a line that both added would land twice.
    return (first.may_insert and second.may_insert) or not set(first.lines).isdisjoint(second.lines)


def _applied(base: list[bytes], start: int, end: int, changes: list[_Change]) -> list[bytes]:
    lines: list[bytes] = []
    for change in changes:
        lines += base[start : change.start] + change.lines
        start = change.end
    return lines + base[start:end]
