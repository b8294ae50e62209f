"""Having tools that heed `.gitignore` treat the copies of `txn.path()` like the real files.

They look for rules in the directories above a file, where they find the `*` of `.shadowfs`, and
rules for the workspace that miss the copies, which lie deeper.
"""

import os
import re
from contextlib import suppress

from shadowfs.core.staging.real_paths import blob_of
from shadowfs.core.staging.view import View
from shadowfs.fs import osfs, paths
from shadowfs.fs.fingerprint import FILE

NAME = ".gitignore"
NOTHING = b"!*\n"


def add(view: View, directory: str) -> None:
    """Repeat a directory's rules for its copy. Call this for parents first."""
    rules = b"" if directory else NOTHING
    for name in (".git/info/exclude", NAME):
        with suppress(OSError):
            if (node := view.get(paths.join(directory, name))) and node.kind == FILE:
                rules += _moved(osfs.read(view.content(node)), blob_of(directory))
    if rules:
        flags = os.O_WRONLY | (os.O_APPEND if directory else os.O_TRUNC)
        with osfs.closing(osfs.create(view.shadow.locate(NAME), 0o600, flags)) as fd:
            osfs.write_all(fd, rules)


def _moved(rules: bytes, directory: str) -> bytes:
    prefix = re.sub(rb"[\\*?\[]", rb"\\\g<0>", os.fsencode(directory)).replace(b"\n", b"?")
    moved = []
    for line in rules.splitlines():
        if line.strip() and not line.startswith(b"#"):
            pattern = line.removeprefix(b"!")
            depth = b"" if b"/" in pattern.rstrip(b"/ ") else b"**/"
            sign = b"" if pattern == line else b"!"
            moved.append(b"%s/%s/%s%s\n" % (sign, prefix, depth, pattern.removeprefix(b"/")))
    return b"".join(moved)
