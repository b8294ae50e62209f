"""Showing text that came from agents and files, so that it cannot steer a terminal or mislead."""

import re
import unicodedata
from collections.abc import Callable

# Format characters count too: some reorder the text around them, and some hide in it.
_HIDDEN = ("Cc", "Cf", "Cs", "Zl", "Zp")
# Between other characters outside ASCII, the two joiners are spelling, as in Persian and emoji.
_SUSPECT = r"[^ -~\u200c\u200d]|(?<![^\0-\x7f])[\u200c\u200d]|[\u200c\u200d](?![^\0-\x7f])"


def _backslashed(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # A byte that is not UTF-8.
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def visible(text: str, keep: str = "", escape: Callable[[str], str] = _backslashed) -> str:
    """The text with its control and format characters escaped, but for those in `keep`."""

    def shown(match: re.Match[str]) -> str:
        hidden = match[0] not in keep and unicodedata.category(match[0]) in _HIDDEN
        return escape(match[0]) if hidden else match[0]

    return text if text.isprintable() else re.sub(_SUSPECT, shown, text)
