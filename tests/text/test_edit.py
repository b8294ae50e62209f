"""An edit changes no byte that it was not asked to."""

import pytest

from shadowfs import EditError, ShadowError
from tests.support import populate


def edited(ws, data, old, new, **options):
    populate(ws.root, {"f": data})
    with ws.begin() as txn:
        txn.edit("f", old, new, **options)
    return ws.read_bytes("f")


@pytest.mark.parametrize(
    ("data", "old", "new", "wanted"),
    [
        (b"caf\xe9 old \xff", "old", "new", b"caf\xe9 new \xff"),
        (b"\xff\xfeold", "old", "new", b"\xff\xfenew"),
        (b"\0\x80old\0", "old", "", b"\0\x80\0"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"1\na\r\nb\r\n2\n", "a\nb", "x\ny", b"1\nx\r\ny\r\n2\n"),
        (b"1\r\na\nb\n2\r\n", "a\nb", "x\ny", b"1\r\nx\ny\n2\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
        (b"a\x0cb\rc old\xe2\x80\xa8", "old", "new", b"a\x0cb\rc new\xe2\x80\xa8"),
        (b"a.* ab", "a.*", r"\1\g<0>", rb"\1\g<0> ab"),
    ],
)
def test_every_other_byte_stays(fake_ws, data, old, new, wanted):
    assert edited(fake_ws, data, old, new) == wanted


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_marked_file_keeps_its_encoding(fake_ws, codec):
    data = "\ufeffé old\r\nline 😀".encode(codec)
    assert edited(fake_ws, data, "old\nline", "ü\nx") == "\ufeffé ü\r\nx 😀".encode(codec)


def test_a_named_encoding_spells_the_new_text(fake_ws):
    assert edited(fake_ws, b"caf\xe9", "é", "è", encoding="latin-1") == b"caf\xe8"


def test_replace_all_gives_each_place_its_own_line_ending(fake_ws):
    assert edited(fake_ws, b"a\r\na\n", "a", "x\ny", replace_all=True) == b"x\r\ny\r\nx\ny\n"


@pytest.mark.parametrize(
    ("data", "old", "new", "message"),
    [
        (b"aaa", "aa", "x", "2 times, on lines 1, 1"),
        (b"x\nold\n\nold", "old", "x", "2 times, on lines 2, 4"),
        (b"old\x0c\r\x0bq\nold", "old", "x", "2 times, on lines 1, 2"),
        (b"a\nb a\r\nb", "a\nb", "x", "2 times"),
        (b"abc", "", "x", "empty"),
        (b"abc", "z", "x", "0 times"),
        (b"caf\xe9 old", "old", "ü", "encoding"),
    ],
)
def test_an_unclear_edit_says_why_and_stages_nothing(fake_ws, data, old, new, message):
    populate(fake_ws.root, {"f": data})
    with fake_ws.begin() as txn:
        with pytest.raises(EditError, match=message):
            txn.edit("f", old, new)
        assert txn.changes() == []
    assert fake_ws.read_bytes("f") == data


def test_edits_build_on_staged_work(fake_ws):
    populate(fake_ws.root, {"d/f": "one two"})
    with fake_ws.begin() as txn:
        txn.rename("d", "e")
        txn.edit("e/f", "one", "1")
        txn.edit("e/f", "1 two", "1 2")
        with pytest.raises(FileNotFoundError):
            txn.edit("d/f", "one", "1")
    assert fake_ws.read_text("e/f") == "1 2"


@pytest.mark.parametrize(
    ("codec", "character", "old"),
    [
        ("cp932", "表", "\\"),
        ("cp932", "ｱ表", "\\"),
        ("cp932", "縺表", "\\"),  # Its first three bytes are UTF-8 too.
        ("big5", "功", "\\"),
        ("gbk", "東", "|"),
        ("gb18030", "ß", "8"),
    ],
)
def test_half_a_character_is_never_replaced(fake_ws, codec, character, old):
    data = f"a{old}b\n中 {character}\n".encode(codec)
    with pytest.raises(EditError, match=r"on line 2 .* name the file's encoding"):
        edited(fake_ws, data, old, "/", replace_all=True)
    wanted = f"a/b\n中 {character}\n".encode(codec)
    assert edited(fake_ws, data, old, "/", replace_all=True, encoding=codec) == wanted


@pytest.mark.parametrize(
    ("before", "old"),
    [
        ("表 a".encode("cp932"), "\\"),
        ("表".encode("cp932"), "x"),
        ("あい".encode("cp932"), "\\"),
        (b"caf\xe9", ","),
        ("日本語".encode(), "\\"),
    ],
)
def test_a_match_that_cannot_be_part_of_a_character_needs_no_encoding(fake_ws, before, old):
    assert edited(fake_ws, before + b"%b!" % old.encode(), f"{old}!", "/") == before + b"/"


@pytest.mark.parametrize(
    ("codec", "data", "old", "new", "wanted"),
    [
        ("cp932", b"\xfb\xfc a \xee\xe0 a", "a", "表", b"\xfb\xfc \x95\\ \xee\xe0 \x95\\"),
        ("cp932", b"\xfb\xfc1\r\n\x87\x90", "髙1\n", "2髙\n\n", b"2\xfb\xfc\r\n\r\n\x87\x90"),
        ("cp932", b"\xfb\xfc\x81 a\x81", " a", " b", b"\xfb\xfc\x81 b\x81"),
        ("euc-jp", b"\x8f\xa2\xb7" * 9 + b"a~", "a", "b", b"\x8f\xa2\xb7" * 9 + b"b~"),
    ],
)
def test_a_character_with_two_spellings_keeps_its_own(fake_ws, codec, data, old, new, wanted):
    assert edited(fake_ws, data, old, new, encoding=codec, replace_all=True) == wanted


@pytest.mark.parametrize("encoding", ["base64", "nonsense", "a\0", "idna", 7])
def test_what_is_no_text_encoding_is_refused(fake_ws, encoding):
    with pytest.raises(ShadowError, match="is not a text encoding; name the file's"):
        edited(fake_ws, b"a", "a", "b", encoding=encoding)
