"""Whether bytes are text, and how to read them so that they can be written back unchanged."""

import codecs
import re

from shadowfs.errors import EditError, InvalidValue

# UTF-32 comes first, since its little-endian BOM starts with that of UTF-16.
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def is_text(data: bytes | str) -> bool:
    """As in git, anything without a NUL is text."""
    return "\0" not in data if isinstance(data, str) else b"\0" not in data


def decode(path: str, data: bytes, encoding: str | None) -> tuple[str, str, str]:
    """The text, with a codec and an error handler that give exactly these bytes back."""
    declared = next((codec for bom, codec in _BOMS if data.startswith(bom)), None)
    try:
        codec = codecs.lookup(encoding or declared or "utf-8").name
        bytes(4).decode(codec, "ignore")  # Refuses codecs such as hex.
    except LookupError as error:
        raise InvalidValue(str(error)) from error
    codec = {"utf-16": declared, "utf-32": declared, "utf-8-sig": "utf-8"}.get(codec) or codec
    errors = "surrogatepass" if codec.startswith(("utf-16", "utf-32")) else "surrogateescape"
    try:
        text = data.decode(codec, errors)
        if text.encode(codec, errors) == data:
            return text, codec, errors
    except UnicodeError:
        if encoding is None:  # It only starts like a byte-order mark.
            return decode(path, data, "utf-8")
    raise EditError(f"{path} does not read back unchanged as {codec}; name its real encoding")


def is_legacy(text: str) -> bool:
    """Whether most of the non-ASCII bytes are not UTF-8."""
    if text.isascii():
        return False
    escaped = len(re.findall("[\udc80-\udcff]", text))
    return escaped > len(re.findall("[^\0-\x7f\udc80-\udcff]", text))
