"""Whether bytes are text, and how to read them so that they can be written back unchanged."""

import codecs
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from shadowfs.errors import EditError, InvalidValue

# UTF-32 comes first, since its little-endian BOM starts with that of UTF-16.
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# The shapes of characters whose later bytes can be ASCII: in Shift-JIS; in GBK, Big5 and the like.
_MULTIBYTE = (
    rb"[\x81-\x9f\xe0-\xfc][\x40-\x7e\x80-\xfc]",
    rb"[\x81-\xfe](?:[\x40-\x7e\x80-\xfe]|\d[\x81-\xfe]\d)|\xff[\x80-\xff]",
)
_UNDECODED = "[\udc80-\udcff]"
_LONGEST_CHARACTER = 4  # In bytes.


def is_text(data: bytes | str) -> bool:
    """As in git, anything without a NUL is text."""
    return "\0" not in data if isinstance(data, str) else 0 not in data


def decode(path: str, data: bytes, encoding: str | None) -> tuple[str, str, str]:
    """The text, its codec and its error handler.

    Unless an encoding is named, they give exactly these bytes back.
    """
    declared = next((codec for bom, codec in _BOMS if data.startswith(bom)), None)
    try:
        codec = codecs.lookup(encoding or declared or "utf-8").name
        bytes(4).decode(codec, "ignore")  # Refuses codecs such as hex.
    except (LookupError, ValueError, TypeError) as error:
        raise InvalidValue(
            f"{encoding!r:.80} is not a text encoding; name the file's, such as cp932 or latin-1"
        ) from error
    codec = {"utf-16": declared, "utf-32": declared, "utf-8-sig": "utf-8"}.get(codec) or codec
    errors = "surrogatepass" if codec.startswith(("utf-16", "utf-32")) else "surrogateescape"
    try:
        return data.decode(codec, errors), codec, errors
    except UnicodeError:
        if encoding is None:  # It only starts like a byte-order mark.
            return decode(path, data, "utf-8")
    raise misread(path, codec)


def misread(path: str, codec: str) -> EditError:
    return EditError(f"{path} does not read back unchanged as {codec}; name its real encoding")


def byte_offsets(data: bytes, codec: str, errors: str, places: Sequence[int]) -> Iterator[int]:
    """Where in the bytes each of some places in their text is. The places are in order."""
    decoder = codecs.getincrementaldecoder(codec)(errors)
    offset = characters = 0
    for place in places:
        while characters < place and offset < len(data):
            piece = data[offset : offset + max(1, place - characters - _LONGEST_CHARACTER)]
            offset += len(piece)
            characters += len(decoder.decode(piece, offset == len(data)))
        # A byte that is no character shows only with the next, so the count can be past the place.
        yield offset - len(decoder.getstate()[0]) - (characters - place)


def inside_character(text: str, places: Sequence[int]) -> int | None:
    """In text that did not read as UTF-8, the first of these places that may split a character."""
    if not places or text.isascii() or not re.search(_UNDECODED, text):
        return None
    data = text.encode("utf-8", "surrogateescape")
    pieces = (text[a:b].encode("utf-8", "surrogateescape") for a, b in pairwise([0, *places]))
    by_offset = dict(zip(accumulate(map(len, pieces)), places, strict=True))
    found = (
        by_offset[offset]
        for shape in _MULTIBYTE
        for character in re.finditer(shape, data)
        for offset in range(character.start() + 1, character.end())
        if offset in by_offset
    )
    return min(found, default=None)


def is_legacy(text: str) -> bool:
    """Whether most of the non-ASCII bytes are not UTF-8."""
    if text.isascii():
        return False
    escaped = len(re.findall(_UNDECODED, text))
    return escaped > len(re.findall("[^\0-\x7f\udc80-\udcff]", text))
