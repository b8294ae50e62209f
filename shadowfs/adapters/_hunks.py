"""Where each hunk of an `apply_patch` diff belongs.

The SDK passes over an `@@` anchor that is not a whole line, or that it has gone by already, and
then changes the first lines that fit. Here an anchor leads to one place, or the diff is refused.
"""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

_END_OF_FILE, _END_OF_PATCH = "*** End of File", "*** End Patch"
_NUMBERED = re.compile(r"@@ -(\d{1,9})(,\d+)? \+\d+(,\d+)? @@")  # As in a unified diff.
_LOOSER: tuple[Callable[[str], str], ...] = (str, str.rstrip, str.strip)


class Placed(NamedTuple):
    """`diff` has no anchors, and is about all of `lines[start:end]`."""

    start: int
    end: int
    diff: str


class _Hunk(NamedTuple):
    headers: list[str]
    body: list[str]

    @property
    def anchors(self) -> list[str]:
        named = (each for each in self.headers if not _NUMBERED.match(each))
        return [each[2:].removeprefix(" ") for each in named if each[2:].strip()]

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.changes if line[:1] != "+"]

    @property
    def changes(self) -> list[str]:
        return [line for line in self.body if line != _END_OF_FILE]


def place(lines: list[str], diff: str) -> Iterator[Placed]:
    """The hunks, in order. Raises `ValueError` for one that has no place, or several."""
    position, previous = 0, list[str]()
    for hunk in _hunks(diff):
        found = _places(lines, hunk, position, goes_on=hunk.anchors[-1:] == previous[-1:])
        shown = "\n".join([*hunk.headers, *hunk.old])
        if not found:
            raise ValueError(f"These lines are not there, or not in this order:\n{shown}")
        if len(found) > 1:
            numbers = " and ".join(str(start + 1) for start in sorted(found)[:2])
            raise ValueError(
                f"These lines fit at lines {numbers}; add context, or another @@ line:\n{shown}"
            )
        if (start := found.pop()) < position:
            raise ValueError(f"Put the hunks in the file's order; this one is late:\n{shown}")
        position, previous = start + len(hunk.old), hunk.anchors or previous
        yield Placed(start, position, "".join(f"{line}\n" for line in hunk.changes))


def _hunks(diff: str) -> list[_Hunk]:
    hunks: list[_Hunk] = []
    for line in diff.removesuffix("\n").split("\n") if diff else []:
        if (line := line.rstrip("\r")).startswith(_END_OF_PATCH):
            break
        ended = bool(hunks) and _END_OF_FILE in hunks[-1].body[-1:]
        if not hunks or (line.startswith("@@") and hunks[-1].body):
            hunks.append(_Hunk([], []))
        if line.startswith("@@"):
            hunks[-1].headers.append(line)
        elif not ended and (line[:1] in " +-" or line == _END_OF_FILE):
            hunks[-1].body.append(line)
        else:
            raise ValueError(f"Start each line with a space, -, + or @@, unlike this one:\n{line}")
    if not all(hunk.changes for hunk in hunks):
        raise ValueError("An @@ line has no lines under it.")
    return hunks


def _places(lines: list[str], hunk: _Hunk, position: int, *, goes_on: bool) -> set[int]:
    """Where the hunk may be meant to start. `goes_on` says that the last one had its anchor."""
    old, anchored = hunk.old, _anchored(lines, hunk.anchors)
    if hunk.body[-1] == _END_OF_FILE:
        lines = lines if lines[-1] else lines[:-1]  # What follows the last newline is no line.
        last = len(lines) - len(old)
        if last >= 0 and _fits(lines, old, range(last, last + 1)):
            return {last}
    ahead = range(position, len(lines) + 1)
    if not hunk.anchors:
        fits = _fits(lines, old, ahead)
        if not old or not (numbered := _NUMBERED.match("".join(hunk.headers))):
            return set(fits[:1])
        return {int(numbered[1]) - 1}.intersection(fits) or set(fits)
    inside, starts = set[int](), []
    # Of the anchors that an earlier hunk has gone by, only the last can still apply.
    passed = [at for at in anchored if at < position][-1:]
    for at in passed + [at for at in anchored if at >= position]:
        first, end = at if old else at + 1, _block_end(lines, at)
        for start in {max(first, position)} if goes_on else {first, max(first, position)}:
            inside.update(_fits(lines, old, range(start, end))[:1])
            starts.append(start)
    # An anchor need not open a block: it may be a heading, or only a line further up.
    below = (_fits(lines, old, range(start, len(lines) + 1))[:1] for start in starts)
    return inside or set(chain.from_iterable(below))


def _anchored(lines: list[str], anchors: list[str]) -> list[int]:
    """The lines that the anchors may name. Each anchor is looked for below the one before it."""
    found: list[int] = []
    for number, anchor in enumerate(anchors):
        if number:
            found = sorted({at for above in found for at in _named(lines, anchor, above + 1)[:1]})
        else:
            found = _named(lines, anchor, 0)
        if not found:
            raise ValueError(f"No line matches this anchor:\n@@ {anchor}")
    return found


def _named(lines: list[str], anchor: str, start: int) -> list[int]:
    """The lines that are the anchor, or failing that start with it, or failing that hold it."""
    words = re.escape(anchor.strip())
    whole_words = rf"(?!(?<=\w)\w){words}(?!(?<=\w)\w)"
    for pattern in map(re.compile, (rf"^\s*{words}\s*$", rf"^\s*{whole_words}", whole_words)):
        if found := [at for at in range(start, len(lines)) if pattern.search(lines[at])]:
            return [at for at in found if lines[at] == anchor] or found
    return []


def _block_end(lines: list[str], at: int) -> int:
    """The next line that is indented no further than this one."""
    depth = len(lines[at]) - len(lines[at].lstrip())
    below = range(at + 1, len(lines))
    return next((each for each in below if lines[each][: depth + 1].strip()), len(lines))


def _fits(lines: list[str], old: list[str], starts: range) -> list[int]:
    """Where these lines are: exactly, or failing that with other white space around them."""
    for loosen in _LOOSER:
        wanted = list(map(loosen, old))
        found = [
            at
            for at in starts
            if at + len(old) <= len(lines)
            and all(loosen(lines[at + n]) == line for n, line in enumerate(wanted))
        ]
        if found:
            return found
    return []
