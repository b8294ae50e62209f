"""Aligning the lines of two texts.

A patch is right with any alignment, so `differences` takes a short one. A merge is right only
with the alignment that the writer meant, so `cautious_differences` counts a line as kept only if
equally short alignments agree on it.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from rapidfuzz.distance import LCSseq, Levenshtein

# So many lines in a row do not match by chance, so what lies on either side is aligned apart.
_LONG_RUN = 16
# Keeping the most lines takes time in proportion to the product of the two lengths.
_COSTLY = 5000 * 5000


class Difference(NamedTuple):
    """`old[start:end]` became `new[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


_Run = tuple[int, int, int]  # Equal lines: where in the old text, where in the new, how many.
_Aligner = Callable[[list[int], list[int]], list[_Run]]


def split_lines(data: bytes) -> list[bytes]:
    """Lines with their endings. Only LF ends a line."""
    return io.BytesIO(data).readlines()


def differences(old: Sequence[bytes], new: Sequence[bytes]) -> list[Difference]:
    """Deletions and insertions that turn `old` into `new`: the fewest, unless both are long."""
    a, b = _numbered(old, new)
    long_runs = []
    if len(a) * len(b) > _COSTLY:
        long_runs = [run for run in _fewest_edits(a, b) if run[2] >= _LONG_RUN]
    kept = list(long_runs)
    for start, end, new_start, new_end in _between(long_runs, len(a), len(b)):
        inside = _most_lines_kept(a[start:end], b[new_start:new_end])
        kept += [(start + i, new_start + j, n) for i, j, n in inside]
    return list(_between(sorted(kept), len(a), len(b)))


def cautious_differences(old: Sequence[bytes], new: Sequence[bytes]) -> list[Difference]:
    """The differences, each widened to cover lines whose alignment is ambiguous.

    Counting a replaced line as one edit pins it down even among equal neighbours, but can mistake
    a shifted block for a rewritten one. So wherever more lines could be kept, they are.
    """
    a, b = _numbered(old, new)
    runs = _agreed(a, b, _fewest_edits)
    margin = _LONG_RUN // 2 - 1
    cores = [(i + margin, j + margin, n - 2 * margin) for i, j, n in runs if n >= _LONG_RUN]
    kept, pending = list(cores), [*reversed(_without(runs, margin))]
    for start, end, new_start, new_end in _between(cores, len(a), len(b)):
        inside = []
        while pending and pending[-1][0] < end:
            inside.append(pending.pop())
        left, right = a[start:end], b[new_start:new_end]
        if _could_keep_more(left, right, sum(n for _, _, n in inside), 2 * margin):
            agreed = _agreed(left, right, _most_lines_kept)
            inside = [(start + i, new_start + j, n) for i, j, n in agreed]
        kept += inside
    return list(_between(sorted(kept), len(a), len(b)))


def _without(runs: list[_Run], margin: int) -> list[_Run]:
    """The short runs, and the two margins of each long one."""
    rest = []
    for i, j, n in runs:
        tail = n - margin
        rest += [(i, j, n)] if n < _LONG_RUN else [(i, j, margin), (i + tail, j + tail, margin)]
    return rest


def _could_keep_more(a: list[int], b: list[int], kept: int, margins: int) -> bool:
    if kept <= margins and len(a) * len(b) > _COSTLY:
        return False  # A long ambiguous stretch stays one change, which is always safe.
    return LCSseq.similarity(a, b, score_cutoff=kept + 1) > kept


def _numbered(old: Sequence[bytes], new: Sequence[bytes]) -> tuple[list[int], list[int]]:
    """Equal lines get equal numbers. The library would compare lines by hash alone."""
    numbers: dict[bytes, int] = {}
    fresh = count(4)  # 0 to 3 are the sentinels of `_agreed`.
    return list(map(numbers.setdefault, old, fresh)), list(map(numbers.setdefault, new, fresh))


def _most_lines_kept(a: list[int], b: list[int]) -> list[_Run]:
    return [(m.a, m.b, m.size) for m in LCSseq.editops(a, b).as_matching_blocks() if m.size]


def _fewest_edits(a: list[int], b: list[int]) -> list[_Run]:
    # With a hint the library searches a band that it widens as needed, not the whole table.
    edits = Levenshtein.editops(a, b, score_hint=64)
    return [(m.a, m.b, m.size) for m in edits.as_matching_blocks() if m.size]


def _agreed(a: list[int], b: list[int], align: _Aligner) -> list[_Run]:
    """The runs common to four alignments (reversed, swapped), which break ties differently."""
    # Unequal sentinels stop the library from matching a common prefix and suffix up front.
    a, b = [0, *a, 1], [2, *b, 3]
    runs = align(a, b)
    if len(a) * len(b) > _COSTLY and sum(n for _, _, n in runs) * 100 < min(len(a), len(b)):
        return []  # A rewrite is the slowest thing to align, and what it keeps is chance.
    runs = _common(runs, [(i, j, n) for j, i, n in align(b, a)])
    a, b = a[::-1], b[::-1]
    backward = _common(align(a, b), [(i, j, n) for j, i, n in align(b, a)])
    runs = _common(runs, [(len(a) - i - n, len(b) - j - n, n) for i, j, n in reversed(backward)])
    return [(i - 1, j - 1, n) for i, j, n in runs]


def _common(first: list[_Run], second: list[_Run]) -> list[_Run]:
    shared, x, y = [], 0, 0
    while x < len(first) and y < len(second):
        (i, j, n), (other_i, other_j, other_n) = first[x], second[y]
        start, end = max(i, other_i), min(i + n, other_i + other_n)
        if start < end and j - i == other_j - other_i:
            shared.append((start, start + j - i, end - start))
        if i + n == end:
            x += 1
        else:
            y += 1
    return shared


def _between(runs: list[_Run], old_length: int, new_length: int) -> Iterator[Difference]:
    start = new_start = 0
    for i, j, n in [*runs, (old_length, new_length, 0)]:
        if start < i or new_start < j:
            yield Difference(start, i, new_start, j)
        start, new_start = i + n, j + n
