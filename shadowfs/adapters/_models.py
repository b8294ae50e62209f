"""Files and failures as a model sees them, and the way back from its text to a file's bytes."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from shadowfs.adapters import _entries
from shadowfs.errors import ConflictError, EditError, ShadowError, TransactionClosed
from shadowfs.interface.files import Files
from shadowfs.results import DirEntry
from shadowfs.text.diff import differences
from shadowfs.text.encoding import decode, is_legacy, is_text
from shadowfs.transaction import Transaction

FAILURES = (ShadowError, OSError, UnicodeError)
MAX_BYTES = 64 << 20
_BOM, _UNKNOWN = "\ufeff", "\ufffd"
_UNDECODED = re.compile("[\ud800-\udfff]")


def printable(text: str) -> str:
    """No model's API takes the surrogates that stand for bytes outside UTF-8."""
    return _UNDECODED.sub(_UNKNOWN, text)


def lines(text: str) -> list[str]:
    """With their endings. Only LF ends a line."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def shown(path: str, data: bytes) -> str | None:
    """A file's text with LF endings and no byte-order mark, or None if it is binary."""
    text = decode(path, data, None)[0]
    return None if not is_text(text) else printable(text.removeprefix(_BOM)).replace("\r\n", "\n")


def require_text(path: str, data: bytes) -> str:
    if (text := shown(path, data)) is None:
        raise EditError(f"{path} is a binary file of {len(data)} bytes, so it has no lines")
    return text


def read(txn: Transaction, path: str) -> bytes:
    with txn.open(path, "rb") as file:
        data: bytes = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ShadowError(f"{path} is over {MAX_BYTES >> 20} MiB, which is too large to read")
    return data


def respell(path: str, data: bytes, wanted: str) -> bytes:
    """The bytes for a new version of what `shown` gave. Lines that are the same keep theirs.

    New lines take the file's encoding, and their neighbours' endings unless `wanted` has a CRLF.
    """
    text, codec, errors = decode(path, data, None)
    if not is_text(text):
        return wanted.encode()
    old, new = lines(text.removeprefix(_BOM)), lines(wanted.removeprefix(_BOM))
    literal = "\r\n" in wanted
    seen = [printable(line if literal else line.replace("\r\n", "\n")) for line in old]
    result, written, position = [_BOM] * text.startswith(_BOM), "", 0
    encoded = [line.encode() for line in seen], [line.encode() for line in new]
    for start, end, new_start, new_end in differences(*encoded):
        result += old[position:start]
        for number, line in enumerate(new[new_start:new_end], start):
            at = max(min(number, end - 1), 0)
            near = "".join(old[max(at - 1, 0) : at + 1]).rpartition("\n")[0]
            result.append(line if literal or near[-1:] != "\r" else line.replace("\n", "\r\n"))
            written += line
        position = end
    kept = "".join([*result, *old[position:]])
    mixes = not written.isascii() and is_legacy("".join(_UNDECODED.findall(kept)))
    if (mixes and is_legacy(text)) or (_UNKNOWN in written and _UNDECODED.search(text)):
        raise _not_utf8(path)
    return kept.encode(codec, errors)


def require_spelling(path: str, data: bytes, text: str) -> None:
    """`Transaction.edit` would ask for the file's encoding, which a model has no way to give."""
    if not text.isascii() and is_legacy(decode(path, data, None)[0]):
        raise _not_utf8(path)


def _not_utf8(path: str) -> EditError:
    return EditError(
        f"{path} is not UTF-8, so non-ASCII text cannot be written to it; "
        f"change only its ASCII text, and leave each {_UNKNOWN} out of what you replace"
    )


def search(
    txn: Transaction, needle: str, among: Iterable[DirEntry]
) -> Iterator[tuple[str, int, str]]:
    """The path, number and text of each line that holds a literal string."""
    for file in among:
        text = None
        with suppress(PermissionError, FileNotFoundError):
            if _entries.size(file) <= MAX_BYTES:
                text = shown(file.path, Files(txn).peek(file.path))
        if text and needle in text:
            for number, line in enumerate(lines(text), 1):
                if needle in line:
                    yield printable(file.path), number, line.removesuffix("\n")


def explain(error: Exception, path: str, lister: str) -> str:
    """What went wrong, and what the model can do about it. `lister` is its tool for listing."""
    if isinstance(error, TransactionClosed | ConflictError):
        why = (
            f"somebody else changed {', '.join(each.resource for each in error.conflicts)}"
            if isinstance(error, ConflictError)
            else f"this run's transaction has ended ({error.reason})"
        )
        text = f"{why}, so no further change can be saved. Stop, and tell the user."
    elif isinstance(error, OSError) and error.strerror:
        hint = {
            FileNotFoundError: f" Call {lister} to see what is there.",
            IsADirectoryError: f" Call {lister} to see what it holds.",
            NotADirectoryError: " One of its parents is a file; choose another path.",
            PermissionError: " Leave it as it is, and tell the user.",
        }.get(type(error), "")
        text = f"{path}: {error.strerror}.{hint}"
    else:
        text = str(error)
    return printable(text)
