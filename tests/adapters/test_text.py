"""From a file's bytes to a model's text, and back."""

import random

import pytest

import shadowfs
from shadowfs.adapters._models import respell, shown


@pytest.mark.parametrize(
    ("old", "wanted", "new"),
    [
        (b"a\r\nb\r\n", "a\nx\nb\ny\n", b"a\r\nx\r\nb\r\ny\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nB\nC\nd\n", b"a\r\nB\nC\r\nd\n"),
        (b"a\r\nb", "x\na\nb\nc", b"x\r\na\r\nb\r\nc"),
        (b"a\nb\n", "a\r\nb\r\n", b"a\r\nb\r\n"),
        (b"a\x0c\rb\nc\n", "a\x0c\rb\nC\n", b"a\x0c\rb\nC\n"),
        (b"\xef\xbb\xbfa\n", "b\n", b"\xef\xbb\xbfb\n"),
        ("a\r\n".encode("utf-16"), "a\né\n", "a\r\né\r\n".encode("utf-16")),
        (b"caf\xe9\na\n", "caf\ufffd\nb\n", b"caf\xe9\nb\n"),
        (b"caf\xe9\n", "thé\n", "thé\n".encode()),
        (b"\0\xff", "text\n", b"text\n"),
        (b"", "a\n", b"a\n"),
    ],
)
def test_only_changed_lines_change(old, wanted, new):
    assert respell("f", old, wanted) == new


@pytest.mark.parametrize("wanted", ["caf\ufffd!\n", "caf\ufffd\nthé\n"])
def test_a_byte_that_the_model_could_not_see_is_neither_lost_nor_mixed_with_utf8(wanted):
    with pytest.raises(shadowfs.EditError, match="not UTF-8"):
        respell("f", b"caf\xe9\n", wanted)


def test_writing_back_what_was_shown_changes_no_byte():
    pieces, chance = (
        [b"a", b"\n", b"\r\n", b"\xe9", "é".encode(), b"\x0c", b"\rb"],
        random.Random(1),
    )
    for _ in range(300):
        data = b"".join(chance.choices(pieces, k=chance.randrange(12)))
        assert respell("f", data, shown("f", data)) == data
