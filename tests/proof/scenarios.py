"""The plans that every crash harness runs, each with the exact state before and after."""

import os
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import shadowfs
from tests.support import TORTURE, populate, snapshot

FILES = {"a": "old a\n", "b": "old b\n", "d/x": "old x\n", "d/e/y": "old y\n"}


@dataclass
class Scenario:
    """`stage` does through a transaction what `direct` does to a plain directory."""

    name: str
    stage: Callable | None
    direct: Callable
    memory: dict = field(default_factory=lambda: {"step": 1})
    inboxes: tuple = (["first"], [])
    prepare: Callable = lambda ws: None
    act: Callable | None = None  # For a change that is not one plain transaction.

    def build(self, root):
        """Make the workspace, and give the old and the new state."""
        populate(root, FILES)
        with shadowfs.Workspace(root) as ws:
            with ws.begin("me") as txn:
                txn.memory["step"] = 1
                txn.send("me", "first")
            self.prepare(ws)
            old = state(ws)
        model = f"{root}-model"
        shutil.copytree(root, model, symlinks=True, ignore=shutil.ignore_patterns(".shadowfs"))
        previous = os.getcwd()
        os.chdir(model)
        try:
            self.direct()
        finally:
            os.chdir(previous)
        new = (snapshot(model), self.memory, self.inboxes)
        shutil.rmtree(model)
        assert old != new
        return old, new

    def run(self, ws):
        if self.act is not None:
            return self.act(ws)
        txn = ws.begin("me")
        self.stage(txn)
        return txn.commit()


def state(ws):
    inboxes = tuple([message.content for message in ws.inbox(agent)] for agent in ("me", "you"))
    return snapshot(ws.root), dict(ws.memory("me")), inboxes


def recovered(root, *, unflushed_work=False):
    """The state that the next process finds. Its workspace must be sound, and must work.

    Staging does not flush, so a power cut may take an open transaction's files; `check` says so.
    """
    with shadowfs.Workspace(root, durable=False) as ws:
        found = state(ws)
        problems = [p for p in ws.check() if not (unflushed_work and "lost its staged" in p)]
        assert problems == [], f"the workspace is not sound: {problems}"
        assert [status.id for status in ws.transactions() if status.state == "open"] == []
        with ws.begin("next") as txn:
            txn.shared_memory["works"] = True
        assert ws.shared_memory["works"]
    return found


def assert_whole(root, old, new):
    """Even before recovery, each file holds its old bytes or its new ones."""
    for path, entry in snapshot(root).items():
        if entry[0] == "file":
            known = [each[0][path][-1] for each in (old, new) if path in each[0]]
            assert entry[-1] in known, f"{path} is torn: {entry}"


def clone(template, root):
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(template, root, symlinks=True)
    return root


def _mixed(txn):
    txn.write_text("a", "new a\n")
    txn.edit("d/x", "old", "new")
    txn.write_text("n/m", "new m\n")
    txn.delete("b")
    txn.memory["step"] = 2
    txn.receive()
    txn.send("you", "second")


def _mixed_directly():
    populate(".", {"a": "new a\n", "d/x": "new x\n", "n/m": "new m\n"})
    os.unlink("b")


def _renames(files):
    for source, destination in [("a", "t"), ("b", "a"), ("t", "b"), ("d", "lib")]:
        files.rename(source, destination)
    files.chmod("lib/x", 0o600)


def _kinds(txn):
    txn.delete("a")
    txn.write_text("a/inner", "inner\n")
    txn.delete("d", recursive=True)
    txn.write_text("d", "now a file\n")
    txn.chmod("b", 0o700)
    txn.symlink("link", "b")


def _kinds_directly():
    os.unlink("a")
    shutil.rmtree("d")
    populate(".", {"a/inner": "inner\n", "d": "now a file\n"})
    os.chmod("b", 0o700)
    os.symlink("b", "link")


def _real_paths(txn):
    directory = txn.path("d")
    (directory / "x").write_text("new x\n")
    (directory / "e/y").rename(directory / "z")
    with txn.open("a", "a") as file:
        file.write("more\n")


def _real_paths_directly():
    populate(".", {"d/x": "new x\n", "a": "old a\nmore\n"})
    os.rename("d/e/y", "d/z")


UNPACK = """echo new a > a; rm b; mkdir -p n/sub n/empty d/m
echo 1 > n/f; printf '2\\0' > n/sub/g; echo 3 > d/m/h; ln -s f n/link"""


def _unpacked(txn):
    """Faults do not reach another thread, so they meet only the commit of the command's work."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(txn.run, ["sh", "-ec", UNPACK], backend="overlay", check=True).result()


_LINES = "one\ntwo\nthree\n"


def _edit_and_report(txn):
    txn.edit("a", "one", "ONE")
    txn.delete("b")
    txn.memory["step"] = 2
    txn.send("you", "second")
    return txn


def _edited_directly(last="THREE"):
    populate(".", {"a": f"ONE\ntwo\n{last}\n"})
    os.unlink("b")


def _behind_a_person(ws):
    """Work that is staged, and a save of the same file that came later."""
    populate(ws.root, {"a": _LINES})
    txn = _edit_and_report(ws.begin("me", timeout=None))
    populate(ws.root, {"a": _LINES.replace("three", "THREE")})
    return txn


def _the_one(ws, wanted):
    [found] = [status.id for status in ws.transactions() if wanted(status)]
    return found


def _propose(ws, *, conflicting):
    if conflicting:
        return _behind_a_person(ws).propose()
    populate(ws.root, {"a": _LINES})
    return _edit_and_report(ws.begin("me")).propose()


def _accept(ws, merge=False):
    return ws.transaction(_the_one(ws, lambda s: s.state == "proposed")).commit(merge=merge)


def _reopen(ws):
    txn = ws.reopen(_the_one(ws, lambda status: status.kept))
    assert txn.rebase() == []
    return txn.commit()


def _with_savepoint(txn):
    txn.path("a").write_text("new a\n")
    with suppress(KeyError), txn.savepoint():
        txn.write_text("a", "taken back\n")
        txn.delete("d/x")
        txn.send("you", "taken back")
        raise KeyError
    txn.delete("b")
    txn.memory["step"] = 2


def _to_be_undone(ws):
    with ws.begin("me") as txn:
        txn.write_text("a", "new a\n")
        txn.rename("b", "n/m")
        txn.memory["step"] = 2


def _undone_directly():
    populate(".", {"a": FILES["a"]})
    os.rename("n/m", "b")
    os.rmdir("n")


def _revised(name, direct, prepare, act):
    return Scenario(name, None, direct, {"step": 2}, (["first"], ["second"]), prepare, act)


REVISED = [
    _revised(
        "merged",
        _edited_directly,
        lambda ws: _propose(ws, conflicting=True),
        lambda ws: _accept(ws, merge=True),
    ),
    _revised(
        "accepted",
        lambda: _edited_directly("three"),
        lambda ws: _propose(ws, conflicting=False),
        _accept,
    ),
    _revised(
        "reopened", _edited_directly, lambda ws: _behind_a_person(ws).rollback("timeout"), _reopen
    ),
    Scenario(
        "savepoint",
        _with_savepoint,
        lambda: (populate(".", {"a": "new a\n"}), os.unlink("b")),
        {"step": 2},
    ),
    Scenario(
        "undo",
        None,
        _undone_directly,
        prepare=_to_be_undone,
        act=lambda ws: ws.undo(ws.history()[0].id),
    ),
]
SCENARIOS = [
    Scenario("mixed", _mixed, _mixed_directly, {"step": 2}, ([], ["second"])),
    Scenario("renames", _renames, lambda: _renames(os)),
    Scenario("kinds", _kinds, _kinds_directly),
    Scenario("real_paths", _real_paths, _real_paths_directly),
]
MIXED = SCENARIOS[0]
# They end in the same commit path, so the quick suite only crashes them, in tests/revise.
SCENARIOS += REVISED if TORTURE else []
# It needs an overlay.
UNPACKED = Scenario("unpacked", _unpacked, lambda: subprocess.check_call(["sh", "-ec", UNPACK]))
