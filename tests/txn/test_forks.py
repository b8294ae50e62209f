"""A forked child cannot harm its parent's work."""

import subprocess
import sys

import pytest

from tests.support import contents

PROGRAM = """
import os, sys, shadowfs
from contextlib import nullcontext

with shadowfs.Workspace(".") as ws, ws.begin() as txn:
    log = txn.open("log", "w")
    with {block}:
        log.write("once\\n")
        txn.write_text("a", "staged")
        for _ in range(2):
            if (pid := os.fork()) == 0:
                {child}
                break
            os.waitpid(pid, 0)
    if pid:
        assert os.listdir() == [".shadowfs"]
        log.write("after\\n")
"""


@pytest.mark.parametrize("block", ["nullcontext()", "txn.savepoint()"])
@pytest.mark.parametrize(
    "child",
    ["assert txn.read_text('log') == 'once\\n'; os._exit(0)", "sys.exit(0)", "pass"],
    ids=["reads", "exits", "leaves the blocks"],
)
def test_whatever_the_child_does_the_parent_commits_its_work_once(root, block, child):
    program = PROGRAM.format(block=block, child=child)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert contents(root) == {"log": "once\nafter\n", "a": "staged"}
