"""Replacing one piece of text in a file, and leaving every other byte as it is."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

from shadowfs.errors import EditError, InvalidValue
from shadowfs.text.encoding import byte_offsets, decode, inside_character, is_legacy, misread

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
    encoding = encoding or None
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
    if encoding is None and codec == "utf-8" and (at := inside_character(text, starts)):
        raise EditError(
            f"{path} is not UTF-8, and on line {_line(text, at)} the old text may start inside a "
            "multibyte character; name the file's encoding, such as cp932 or latin-1, or give old "
            "text that does not match there"
        )
    if not starts or (len(starts) > 1 and not replace_all):
        raise EditError(_explain(path, text, starts))

    def replacement(match: re.Match[str]) -> str:
        return new if literal else _with_endings(new, match)

    try:
        edited = re.sub(pattern, replacement, text).encode(codec, errors)
    except UnicodeError as error:
        raise EditError(f"{path}: the new text cannot be written as {codec}: {error}") from error
    with suppress(UnicodeError):
        if encoding is None or text.encode(codec, errors) == data:
            return edited
        spliced = _spliced(data, codec, errors, list(re.finditer(pattern, text)), replacement)
        if spliced.decode(codec, errors) == edited.decode(codec, errors):
            return spliced
    raise misread(path, codec)


def _spliced(
    data: bytes,
    codec: str,
    errors: str,
    matches: list[re.Match[str]],
    replacement: Callable[[re.Match[str]], str],
) -> bytes:
    """For an encoding with two spellings of a character, as cp932 has: the file's own stay."""
    places = [at for match in matches for at in range(match.start(), match.end() + 1)]
    offsets = dict(zip(places, byte_offsets(data, codec, errors, places), strict=True))
    pieces, position = [], 0
    for match in matches:
        edges = [offsets[at] for at in range(match.start(), match.end() + 1)]
        spelled = dict(zip(match[0], (data[a:b] for a, b in pairwise(edges)), strict=True))
        pieces.append(data[position : edges[0]])
        pieces += [spelled.get(each) or each.encode(codec, errors) for each in replacement(match)]
        position = edges[-1]
    return b"".join([*pieces, data[position:]])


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


def _line(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1


def _explain(path: str, text: str, starts: list[int]) -> str:
    if not starts:
        return f"{path}: the old text occurs 0 times; read the file again, and copy it exactly"
    lines = ", ".join(str(_line(text, start)) for start in starts[:_SHOWN])
    return (
        f"{path}: the old text occurs {len(starts)} times, on lines {lines}"
        f"{', ...' if len(starts) > _SHOWN else ''}; give more of the text around it, "
        "or replace all"
    )
