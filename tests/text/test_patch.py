import os
import random
import re
import shutil
import subprocess

import pytest

from shadowfs.text.patch import FileChange, Side, for_terminal, render, stat
from tests.support import snapshot

FILE, PROGRAM, LINK = 0o100644, 0o100755, 0o120000
NAMES = [
    *["plain", "two words", " edges ", "-dash", "new\nline", "tab\there", 'quo"te', "back\\slash"],
    *["e\u0301", "\udcff\udcfe", "esc\x1b", "cr\r", "deep/er/file", "x b/y", "dev/null", "é é"],
]
LINES = [
    *[b"\n", b"same\n", b"same\n", b"crlf\r\n", b"lone\rcr\n", b"\f\n", b"\xff\n", b"end \n"],
    *[b"-- a/x\n", b"++ b/x\n", b"@@ -1 +1 @@\n", b"diff --git a/x b/x\n", b"\\ No newline\n"],
]
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def git(root, *arguments, patch=""):
    env = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": str(root.parent)}
    data = patch.encode("utf-8", "surrogateescape")
    command = ["git", *arguments]
    return subprocess.run(command, cwd=root, env=env, input=data, capture_output=True, umask=0o22)


def build(root, sides):
    root.mkdir()
    for side in filter(None, sides):
        path = root / side.path
        path.parent.mkdir(parents=True, exist_ok=True)
        if side.mode == LINK:
            path.symlink_to(os.fsdecode(side.data))
        else:
            path.write_bytes(side.data)
            path.chmod(side.mode & 0o777)
    return root


def files(root):
    return {name: entry for name, entry in snapshot(root).items() if entry[0] != "dir"}


def assert_applies(top, changes, shown=None):
    before = build(top / "before", [change.old for change in changes])
    after = build(top / "after", [change.new for change in changes])
    done = git(before, "apply", "--whitespace=nowarn", patch=render(shown or changes))
    assert done.returncode == 0, done.stderr
    assert files(before) == files(after)


def edit(old, new, path="f"):
    return FileChange(Side(path, FILE, old), Side(path, FILE, new))


def random_side(rng, path, like=None):
    if like and rng.random() < 0.25:
        return Side(
            path, like.mode if like.mode == LINK else rng.choice([FILE, PROGRAM]), like.data
        )
    if (dice := rng.random()) < 0.15:
        return Side(path, LINK, rng.choice([b"target", b"../else where", b"\xff", b"a\nb"]))
    if dice < 0.3:
        data = b"\0" + rng.randbytes(rng.randrange(200))
    elif dice < 0.4:
        data = b""
    else:
        lines = like.data.splitlines(keepends=True) if like else rng.choices(LINES, k=40)
        for _ in range(rng.randint(1, 4)):
            place = rng.randint(0, len(lines))
            lines[place : place + rng.randrange(3)] = rng.choices(LINES, k=rng.randrange(3))
        data = b"".join(lines) + rng.choice([b"", b"", b"open end", b"\r"])
    return Side(path, rng.choice([FILE, PROGRAM]), data)


@needs_git
@pytest.mark.parametrize("seed", range(30))
def test_git_applies_random_changes_exactly(tmp_path, seed):
    rng, changes = random.Random(seed), []
    for name in NAMES:
        old = random_side(rng, name)
        new = random_side(rng, name if rng.random() < 0.7 else f"moved/{name}", old)
        changes.append(FileChange(*rng.choice([(old, new)] * 4 + [(old, None), (None, new)])))
    assert_applies(tmp_path, changes)


AWKWARD = {
    "a file becomes a directory": [(("a", b"1\n"), None), (None, ("a/b", b"2\n"))],
    "a directory becomes a file": [(None, ("a", b"2\n")), (("a/b", b"1\n"), None)],
    "two files swap": [(("a", b"1\n"), ("b", b"1\n")), (("b", b"2\n"), ("a", b"2\n"))],
    "a chain of renames": [(("a", b"1\n"), ("b", b"1\n")), (("b", b"2\n"), ("c", b"3\n"))],
    "a moved file is replaced": [(None, ("a", b"2\n")), (("a", b"1\n"), ("b", b"1\n"))],
    "a move over a deleted file": [(("a", b"1\n"), ("b", b"1\n")), (("b", b"2\n"), None)],
    "only the final newline": [(("a", b"1\n"), ("a", b"1")), (("b", b"1"), ("b", b"1\n"))],
}


@needs_git
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", AWKWARD)
def test_git_applies_awkward_changes_in_any_order(tmp_path, name, order):
    pairs = [[side and Side(side[0], FILE, side[1]) for side in pair] for pair in AWKWARD[name]]
    assert_applies(tmp_path, [FileChange(*pair) for pair in pairs[::order]])


@needs_git
def test_a_rename_or_mode_change_needs_no_content(tmp_path):
    changes = [
        FileChange(Side("a", FILE, b"\0"), Side("b", FILE, b"\0")),
        FileChange(Side("c", FILE, b"1\n"), Side("c", PROGRAM, b"1\n")),
    ]
    shown = [FileChange(a._replace(data=None), b._replace(data=None), True) for a, b, _ in changes]
    assert_applies(tmp_path, changes, shown)


@needs_git
@pytest.mark.parametrize(("old", "new"), [("f", "f"), ("f", "g"), (None, "g"), ("f", None)])
def test_git_refuses_a_patch_whose_content_is_not_shown(tmp_path, old, new):
    root = build(tmp_path / "root", [Side("f", FILE, b"large\n")])
    patch = render([FileChange(old and Side(old, FILE, None), new and Side(new, FILE, None))])
    assert re.search(r"^Binary files \S+ and \S+ differ$", patch, re.MULTILINE)
    assert git(root, "apply", patch=patch).returncode != 0
    assert files(root) == {"f": ("file", 0o644, b"large\n")}


@needs_git
def test_a_plain_edit_reads_exactly_as_gits(tmp_path):
    old = b"".join(b"%d\n" % number for number in range(10, 50))
    new = old.replace(b"12\n", b"").replace(b"19\n", b"x\ny\n").replace(b"27", b"z") + b"end"
    root = build(tmp_path / "root", [Side("a/f", FILE, old), Side("b/f", FILE, new)])
    gits = git(root, "diff", "--no-index", "--no-prefix", "a/f", "b/f").stdout.decode()
    assert render([edit(old, new)]) == gits


@needs_git
@pytest.mark.parametrize("variety", [1, 20, 10**9])
def test_git_applies_changes_to_a_long_file(tmp_path, variety):
    rng = random.Random(variety)
    old = [b"%d\n" % rng.randrange(variety) for _ in range(10_000)]
    new = list(old)
    for place in rng.sample(range(9000), 200):
        new[place : place + rng.randrange(3)] = [b"new\n"] * rng.randrange(3)
    assert_applies(tmp_path, [edit(b"".join(old), b"".join(new))])


def test_no_change_shows_nothing():
    unchanged = [edit(b"1\n", b"1\n")]
    assert (render(unchanged), stat(unchanged), for_terminal("")) == ("", "", "")


def test_stat_counts_lines_and_names_binary_files():
    changes = [
        edit(b"a\nb\n", b"a\nB\nC\n"),
        edit(b"\0", b"\0\0", "image"),
        FileChange(Side("a", FILE, None), Side("b", FILE, None), same=True),
        FileChange(None, Side("x\x1b", FILE, None)),
    ]
    assert stat(changes).splitlines() == [
        " f       |   3 ++-",
        " image   | Bin 1 -> 2 bytes",
        " a => b  |   0",
        ' "x\\033" | Bin',
        " 4 files changed, 2 insertions(+), 1 deletion(-)",
    ]
    assert stat([edit(b"", b"x\n" * 1000)]).startswith(f" f | 1000 {'+' * 40}\n")


def test_the_terminal_gets_colours_by_a_lines_role_not_its_look():
    shown = for_terminal(render([edit(b"-- a/f\nk\n", b"++ b/f\nk\n")])).splitlines()
    assert shown[2:] == [
        "\x1b[1m--- a/f\x1b[0m",
        "\x1b[1m+++ b/f\x1b[0m",
        "\x1b[36m@@ -1,2 +1,2 @@\x1b[0m",
        "\x1b[31m--- a/f\x1b[0m",
        "\x1b[32m+++ b/f\x1b[0m",
        " k",
    ]


def test_content_cannot_steer_the_terminal():
    content = "\x1b[2J\r\b\x7f\x9b\u202e\té".encode() + b"\x9b\n"
    shown = for_terminal(render([edit(b"", content)]) + "note \x1b[2J\n")
    assert shown.endswith("+\\x1b[2J\\r\\x08\\x7f\\x9b\\u202e\té\\x9b\x1b[0m\nnote \\x1b[2J\n")


def test_a_binary_payload_is_one_line_on_the_terminal():
    changes = [edit(b"", b"\0" + random.Random(0).randbytes(999), "my image"), edit(b"", b"1\n")]
    shown = re.sub(r"\x1b\[\d+m", "", for_terminal(render(changes))).splitlines()
    assert shown[2:4] == ["Binary file my image differs", "diff --git a/f b/f"]
    assert shown[-1] == "+1"
