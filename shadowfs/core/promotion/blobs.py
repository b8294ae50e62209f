"""The names in a transaction's directory. A blob's first letters give its role."""

import os
from enum import StrEnum

LOG = "log"
DATES = "s-dates"  # The dates that a commit attempt gives to directories.
# Test runners search the whole workspace, `.shadowfs` too, but no directory of this name.
UNSEARCHED = "node_modules"


class Role(StrEnum):
    STAGED = "f"  # Staged content.
    ATTEMPT = "s"  # A new version that only one commit attempt needs.
    BEFORE = "b"  # A before-image.
    SAVEPOINT = "p"  # A savepoint's copy of a file that a handle or a program can change.
    REAL_PATH = "tree"  # The directory that `txn.path()` hands out, and all in it.
    RUN = "run-"  # A running command's directory.

    def new_name(self) -> str:
        return self + os.urandom(8).hex()

    def includes(self, name: str | None) -> bool:
        return name is not None and name.startswith(self)
