"""Replacing one piece of text in a file, and leaving every other byte as it is."""

import re

from shadowfs.errors import EditError, InvalidValue
from shadowfs.text.encoding import decode, is_legacy

_NEWLINE = re.compile(r"\r?\n")
_SHOWN = 10


def edit(
    path: str, data: bytes, old: str, new: str, *, replace_all: bool, encoding: str | None
) -> bytes:
    if not isinstance(old, str) or not isinstance(new, str):
        raise InvalidValue("edit takes the old and the new text as strings")
    if not old:
        raise EditError(
            f"{path}: the old text is empty, so it occurs {len(data) + 1} times, on every line; "
            "give the text to replace, or write the whole file"
        )
    text, codec, errors = decode(path, data, encoding)
    if encoding is None and not (old + new).isascii() and is_legacy(text):
        raise EditError(
            f"{path} is not UTF-8, so there is no telling how to spell non-ASCII text in it; "
            "name its encoding, such as latin-1"
        )
    # A caller who spells out a CRLF means exactly the line endings that are given.
    literal = "\r\n" in old
    pattern = re.escape(old)
    if not literal:
        pattern = r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, old.split("\n")))
    starts = [match.start() for match in re.finditer(f"(?={pattern})", text)]
    if not starts or (len(starts) > 1 and not replace_all):
        raise EditError(_explain(path, text, starts))
    edited = re.sub(pattern, lambda match: new if literal else _with_endings(new, match), text)
    try:
        return edited.encode(codec, errors)
    except UnicodeError as error:
        raise EditError(f"{path}: the new text cannot be written as {codec}: {error}") from error


def _with_endings(new: str, match: re.Match[str]) -> str:
    """The new text with the line endings of the text that it replaces, or else of its line."""
    if "\n" not in new:
        return new
    endings = _NEWLINE.findall(match.group())
    if not endings:
        text = match.string
        at = text.find("\n", match.end())
        at = text.rfind("\n", 0, match.start()) if at < 0 else at
        endings = ["\r\n" if at > 0 and text[at - 1] == "\r" else "\n"]
    *lines, last = new.split("\n")
    for number, line in enumerate(lines):
        ending = endings[-1] if number == len(lines) - 1 else endings[min(number, len(endings) - 1)]
        lines[number] = line + ("\n" if line.endswith("\r") else ending)
    return "".join(lines) + last


def _explain(path: str, text: str, starts: list[int]) -> str:
    if not starts:
        return f"{path}: the old text occurs 0 times; read the file again, and copy it exactly"
    lines = ", ".join(str(text.count("\n", 0, start) + 1) for start in starts[:_SHOWN])
    return (
        f"{path}: the old text occurs {len(starts)} times, on lines {lines}"
        f"{', ...' if len(starts) > _SHOWN else ''}; give more of the text around it, "
        "or replace all"
    )
