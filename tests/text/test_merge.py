import random

import pytest

from shadowfs.text.merge import merge


def text(letters):
    """One line for each letter."""
    return "".join(f"{letter}\n" for letter in letters).encode()


def merged(base, ours, theirs):
    result = merge(base, ours, theirs)
    assert result == merge(base, theirs, ours)
    return result


LANDING = {
    "distant lines": ("abcde", "Abcde", "abcdE", "AbcdE"),
    "adjacent lines": ("abc", "Abc", "aBc", "ABc"),
    "interleaved lines": ("abcd", "AbCd", "aBcD", "ABCD"),
    "adjacent deletions": ("abcd", "acd", "abd", "ad"),
    "deletions of everything": ("ab", "a", "b", ""),
    "an insertion beside an edit": ("abc", "aXbc", "aBc", "aXBc"),
    "insertions at both ends": ("a", "Xa", "aY", "XaY"),
    "a shared edit": ("abcde", "AbCde", "abCdE", "AbCdE"),
    "a shared insertion": ("abcd", "AbXcd", "abXcD", "AbXcD"),
    "a shared deletion among equal lines": ("akxxxb", "Akxxb", "akxxb", "Akxxb"),
    "edits among equal lines": ("xxxxxx", "xAxxxx", "xxxxBx", "xAxxBx"),
    "an edit in a shifted block": ("abcdKLMz", "KLMefghz", "abcdKlMz", "KlMefghz"),
    "a deletion beside an edit": ("abc", "ac", "abC", "aC"),
    "a deletion beside one among equal lines": ("abxxc", "axxc", "abxc", "axc"),
    "an insertion one line from a deletion": ("abcd", "acd", "abcXd", "acXd"),
    "sections that end alike": ("t1hf", "t1hf2hf", "t1AIhf", "t1AIhf2hf"),
    "sections among repeated lines": ("hfhfhf", "hf1hfhfhf", "hfhf2hfhf", "hf1hfhf2hfhf"),
    "one side only": ("abc", "abc", "", ""),
}
COLLIDING = {
    "one line": ("abc", "aXc", "aYc"),
    "overlapping ranges": ("abcd", "aXd", "abY"),
    "an edit of a deleted line": ("abc", "ac", "aBc"),
    "insertions at one place": ("ab", "aXb", "aYb"),
    "insertions into an empty file": ("", "X", "Y"),
    "an insertion into a deleted block": ("abcd", "ad", "abXcd"),
    "an insertion beside a line that grew": ("abc", "aXbc", "aYBc"),
    "one new line from two adjacent changes": ("abc", "aXbc", "aXc"),
    "an edit of an equal line that may be gone": ("axxxb", "axxb", "axXxb"),
    "an insertion among equal lines that grew": ("axxb", "axxxb", "axYxb"),
    "an insertion below a deleted line": ("abc", "ac", "abXc"),
    "an insertion above a deleted line": ("abc", "ac", "aXbc"),
    "an insertion below a block that shrank": ("abcd", "aBd", "abcXd"),
    "a line that grew below a deleted one": ("abc", "ac", "abXC"),
    "an insertion below an equal line that may be gone": ("axxb", "axb", "axxYb"),
    "sections at one place": ("t1hf", "t1hf2hf", "t1hf3hf"),
    "sections that share a new line": ("t1hf", "t1hf2Nhf", "t1ANhf"),
    "a line above one that a new section repeats": ("adf", "adNMdf", "aXdf"),
    "an edit of a line that may have moved": ("abcd", "acbd", "aBcd"),
}


@pytest.mark.parametrize("name", LANDING)
def test_changes_that_do_not_collide_both_land(name):
    *sides, expected = map(text, LANDING[name])
    assert merged(*sides) == expected


@pytest.mark.parametrize("name", COLLIDING)
def test_changes_that_collide_or_might_are_refused(name):
    assert merged(*map(text, COLLIDING[name])) is None


@pytest.mark.parametrize("binary", range(3))
def test_binary_content_is_never_merged(binary):
    sides = [text("abcde"), text("Abcde"), text("abcdE")]
    sides[binary] = sides[binary].replace(b"c", b"\0")
    assert merged(*sides) is None


@pytest.mark.parametrize("mark", [b"\r", b"\f", b"\v", b"\x85", "\u2028".encode()])
def test_only_lf_ends_a_line(mark):
    assert merged(*(mark.join(s.split()) for s in (b"a b c", b"A b c", b"a b C"))) is None


def test_line_endings_and_bytes_that_are_not_utf8_survive():
    assert merged(b"a\r\n\xff\nc", b"A\r\n\xff\nc", b"a\r\n\xff\nC") == b"A\r\n\xff\nC"


def test_a_missing_final_newline_never_glues_two_lines():
    assert merged(b"a\nb\n", b"a\nb", b"a\nb\nc\n") is None
    assert merged(b"a\nb\n", b"a\nB", b"a\nb\nc") is None
    assert merged(b"a\nb\n", b"a\nb", b"A\nb\n") == b"A\nb"
    assert merged(b"a\nb", b"a\nb\nc", b"A\nb") == b"A\nb\nc"


def test_a_blank_line_in_a_shifted_block_is_not_taken_for_its_neighbour():
    head, tail = "0123456789!@#$%^&*()", "αβγδεζηθικλμνξοπρστυ"
    sides = ("abcdeKL MN", "KL MNfg hi", "abcdeKL-MN", "KL-MNfg hi")
    *sides, expected = (text(head + middle + tail) for middle in sides)
    assert merged(*sides) == expected


@pytest.mark.parametrize("variety", [1, 20, 10**9])
def test_scattered_changes_to_a_long_file_all_land(variety):
    rng = random.Random(variety)
    base = [b"%d\n" % rng.randrange(variety) for _ in range(20_000)]
    ours, theirs, both = list(base), list(base), list(base)
    for place in range(19_900, 0, -100):
        new = [b"new %d\n" % place] * (rng.randrange(3) if variety > 1 else 1)
        rng.choice([ours, theirs])[place : place + 1] = both[place : place + 1] = new
    assert merged(*map(b"".join, (base, ours, theirs))) == b"".join(both)


def test_a_line_is_not_left_under_another_key_when_its_own_is_deleted():
    base = b"[job]\nname = one\nneeds = alpha\nuser = me\n"
    ours, theirs = base.replace(b"needs = alpha\n", b""), base.replace(b"ha\n", b"ha\n  beta\n")
    assert merged(base, ours, theirs) is None


@pytest.mark.parametrize("added", [b"### Added\n\n- Export\n\n", b"Yanked.\n"])
def test_two_additions_to_a_changelog_land_where_they_were_made(added):
    top, fixes, old = b"# Changes\n\n## 2.0\n\n", b"### Fixed\n\n- Bugs\n\n", b"## 1.0\n"
    section = b"## 1.1\n\n" + fixes
    if added.count(b"\n") == 1:  # A single line needs nothing but blank lines to be in doubt.
        top, fixes, section = top + b"- Bugs\n", b"\n", b"## 1.1\n\n- Speed\n\n"
    sides = top + fixes + old, top + fixes + section + old, top + added + fixes + old
    assert merged(*sides) == top + added + fixes + section + old
