"""What short commands leave out to start and end quickly, and that nothing is lost by it."""

import os
import subprocess
import sys

import pytest

from shadowfs import Workspace
from shadowfs.core.store import folders
from shadowfs.interface.roots import is_idle
from shadowfs.testing import Faults

# The exit handler and the unflushed print also show that the quick exit skips neither.
PROGRAM = """
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print("\\n", *set(sys.modules) - before, end=""))
from shadowfs.cli import program
program()
"""
NEVER = [
    *("asyncio", "concurrent", "difflib", "logging", "pickle", "sqlite3", "tomllib"),
    *("fastapi", "mcp", "pydantic", "watchdog"),
    *("shadowfs.service", "shadowfs.hooks", "shadowfs.effects.engine", "shadowfs.cli.servers"),
]
WITHOUT_DRAFTS = [
    *("hashlib", "rapidfuzz", "shutil", "tempfile"),
    *("shadowfs.cli.drafts", "shadowfs.draft", "shadowfs.drafts.folder", "shadowfs.revise"),
]
ENGINE = ["ctypes", "shadowfs.core.staging", "shadowfs.results", "shadowfs.workspace"]
ENGINE += ["shadowfs.core.promotion.promote"]


def imported_by(root, *arguments):
    command = [sys.executable, "-c", PROGRAM, *arguments]
    output = subprocess.check_output(command, cwd=root, text=True)
    modules = output.splitlines()[-1].split()
    assert "shadowfs.cli.app" in modules
    return set(modules)


@pytest.fixture
def used(root):
    with Workspace(root, watch=False) as ws:
        with ws.begin() as txn:
            txn.write_text("file", "first\n")
        yield ws


def test_status_loads_the_engine_only_if_there_is_something_to_show(used, root):
    unwanted = {*NEVER, *WITHOUT_DRAFTS, "subprocess", "shadowfs.run", "shadowfs.watch"}
    assert imported_by(root, "status") & {*unwanted, *ENGINE} == set()
    used.begin().write_text("file", "second\n")
    assert imported_by(root, "status") & unwanted == set()


def test_run_loads_nothing_for_drafts_diffs_or_servers(used, root):
    unwanted = {*NEVER, *WITHOUT_DRAFTS, "shadowfs.cli.transactions", "shadowfs.core.upkeep.fsck"}
    assert imported_by(root, "run", "--", "true") & unwanted == set()


def test_a_drafts_diff_and_landing_load_nothing_for_copying_or_servers(used, root):
    (used.draft("work").path / "file").write_text("second\n")
    assert imported_by(root, "draft", "diff", "work") & {*NEVER} == set()
    assert imported_by(root, "draft", "land", "work") & {*NEVER, "rapidfuzz"} == set()
    assert used.read_text("file") == "second\n"


def keep(ws):
    txn = ws.begin()
    txn.write_text("file", "")
    txn.rollback(keep=True)


def crash(ws):
    with Faults().crash(0, call="replace"), ws.begin() as txn:
        txn.write_text("file", "")


def hold(ws):
    folders.hold(ws._store.layout.folder("history", ws.history()[0].id), ["a displaced save"])


@pytest.mark.parametrize(
    "disturb",
    [
        lambda ws: ws.begin(detached=True),
        keep,
        crash,
        hold,
        lambda ws: (ws.root / ".shadowfs/effects/0123456789abcdef").touch(),
        lambda ws: (ws.root / ".shadowfs/format").write_text("2\n"),
        lambda ws: os.truncate(ws.root / ".shadowfs/journal", 100),
        lambda ws: os.rmdir(ws.root / ".shadowfs/kept"),
    ],
)
def test_a_workspace_with_anything_to_show_or_to_mend_is_not_idle(used, root, disturb):
    assert is_idle(str(root))
    disturb(used)
    assert not is_idle(str(root))
