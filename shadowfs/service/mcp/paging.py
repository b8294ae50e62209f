"""Cutting long text and long lists into pages that fit a model's context."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from shadowfs.errors import InvalidValue

PAGE_CHARACTERS = 30_000


class Page(NamedTuple):
    text: str
    total_lines: int
    following: dict[str, int] | None  # The arguments that give the next page.


def of_text(text: str, offset: int, limit: int, column: int = 0) -> Page:
    """Whole lines, unless one alone is longer than a page. Joined, the pages are the text."""
    total = text.count("\n") + (not text.endswith("\n") and bool(text))
    if offset and offset >= total:
        raise InvalidValue(f"offset {offset} is past the end: there are {total} lines")
    start = _after_lines(text, 0, offset)
    if column and start + column >= _after_lines(text, start, 1):
        raise InvalidValue(f"column {column} is past the end of the line at offset {offset}")
    start += column
    window = text[start : start + PAGE_CHARACTERS]
    end = _after_lines(window, 0, limit)
    if start + end < len(text):
        end = window.rfind("\n", 0, end) + 1 or end
    page = window[:end]
    if start + end >= len(text):
        return Page(page, total, None)
    if page.endswith("\n"):
        return Page(page, total, {"offset": offset + page.count("\n")})
    return Page(page, total, {"offset": offset, "column": column + end})


def _after_lines(text: str, start: int, count: int) -> int:
    """Where that many lines end, or the text does."""
    found = re.compile(rf"(?:[^\n]*+\n){{{min(count, len(text) + 1)}}}+").match(text, start)
    return found.end() if found else len(text)


def of_list(name: str, items: Sequence[Any], offset: int, limit: int) -> dict[str, Any]:
    page, room = list[Any](), PAGE_CHARACTERS
    for item in items[offset : offset + limit]:
        if (room := room - len(str(item))) < 0 and page:
            break
        page.append(item)
    end = offset + len(page)
    return {name: page, "total": len(items), "next": {"offset": end} if end < len(items) else None}
