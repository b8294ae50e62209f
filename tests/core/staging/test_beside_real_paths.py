"""What programs find around `txn.path()`, and what they leave of it in their output."""

import os
import subprocess
import sys

import pytest

from shadowfs import Change, ConflictError
from tests.support import contents, populate


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


@pytest.mark.parametrize("name", ["app.log", "app.cfg.bak", "app.cfg~", "app"])
@pytest.mark.parametrize("staged", [False, True])
def test_a_file_named_after_the_path_is_appended_to(ws, root, name, staged):
    populate(root, {"app.cfg": "", "app.other": "same"} | ({} if staged else {name: "old\n"}))
    with ws.begin() as txn:
        if staged:
            txn.write_text(name, "old\n")
        append(txn.path("app.cfg").with_name(name), "new\n")
        populate(root, {"app.other": "theirs"})
    assert contents(root) == {"app.cfg": "", "app.other": "theirs", name: "old\nnew\n"}


AFTERWARDS = {
    "nothing": lambda ws, txn: txn,
    "path": lambda ws, txn: txn.path(".") and txn,
    "edit": lambda ws, txn: (txn.edit("run.log", "new", "new"), txn)[1],
    "chmod": lambda ws, txn: (txn.chmod("run.log", 0o600), txn)[1],
    "reopen": lambda ws, txn: (txn.rollback(keep=True), ws.reopen(txn.id))[1],
    "propose": lambda ws, txn: (txn.propose(), txn)[1],
}


@pytest.mark.parametrize("then", AFTERWARDS)
@pytest.mark.parametrize("staged", [False, True])
def test_any_other_file_that_was_there_is_a_conflict_until_resolved(ws, root, then, staged):
    populate(root, before := {} if staged else {"run.log": "old\n"})
    txn = ws.begin()
    if staged:
        txn.write_text("run.log", "old\n")
    append(txn.path("app.cfg").with_name("run.log"), "new\n")
    txn = AFTERWARDS[then](ws, txn)
    with pytest.raises(ConflictError, match=r"run\.log: existed, but path\(\) gave no copy"):
        txn.commit(merge=True)
    assert contents(root) == before
    txn = ws.reopen(txn.id)
    txn.resolve("run.log", "ours")
    txn.commit()
    assert contents(root) == {"run.log": "new\n"}


def test_a_discarded_sibling_leaves_no_conflict(ws, root):
    populate(root, {"run.log": "old\n"})
    with ws.begin() as txn:
        append(txn.path("a").with_name("run.log"), "lost\n")
        txn.discard("run.log")
        txn.write_text("run.log", "new\n")
    assert contents(root) == {"run.log": "new\n"}


@pytest.mark.parametrize("top", ["src", "src/pkg", "."])
def test_ruff_finds_the_same_files_as_in_the_real_tree(ws, root, top):
    names = ["a.py", "b_gen.py", "kept_gen.py", "out/c.py", "local.py"]
    populate(root, {f"src/pkg/{name}": "" for name in names})
    rules = {".gitignore": "*_gen.py\n!kept_gen.py\n/src/pkg/out/\n", "src/.gitignore": "local.py"}
    populate(root, {**rules, ".git": None})

    def found(path):
        command = [sys.executable, "-m", "ruff", "check", "--no-cache", "--show-files", path]
        listed = subprocess.run(command, capture_output=True, text=True, cwd=root).stdout
        return sorted(map(os.path.basename, listed.split()))

    txn = ws.begin()
    assert found(txn.path(top)) == found(root / top) == ["a.py", "kept_gen.py"]
    assert txn.changes() == []


def test_a_path_that_is_written_into_the_work_is_corrected_or_warned_of(ws, root):
    txn = ws.begin()
    (path := txn.path("out/data")).write_text(f"at {txn.path('out/data')}\n")
    txn.write_bytes("binary", b"\0" + bytes(path))
    txn.symlink("link", path)
    txn.shared_memory["where"] = str(path)
    assert sorted(txn.commit().warnings) == [
        "binary names a private copy from path(), which ends with its transaction",
        "out/data named a private copy from path(); it now names the workspace",
        "shared:where names a private copy from path(), which ends with its transaction",
    ]
    assert contents(root) == {"out/data": f"at {root}/out/data\n", "binary": f"\0{path}"}
    assert os.readlink(root / "link") == f"{root}/out/data"
    assert ws.check() == []


def test_old_dates_stand_on_a_programs_directories_and_links(ws, root):
    with ws.begin() as txn:
        populate(out := txn.path("out"), {"f": ""})
        (out / "link").symlink_to("f")
        os.utime(out / "link", (5, 5), follow_symlinks=False)
        os.utime(out, (7, 7))
    assert [os.lstat(root / name).st_mtime for name in ("out/link", "out")] == [5, 7]


def test_node_finds_no_tests_in_kept_work_or_history(ws, root):
    failing = "process.exit(1)"
    populate(root, {"test/old.js": failing, "real.test.js": ""})
    with ws.begin() as txn:
        txn.delete("test", recursive=True)
    txn = ws.begin()
    populate(txn.path("."), {"a.test.js": failing})
    (txn.path(".") / "link").symlink_to(txn.path("a.test.js"))
    txn.rollback(keep=True)
    done = subprocess.run(["node", "--test"], cwd=root, capture_output=True, text=True)
    assert (done.returncode, ".shadowfs" in done.stdout + done.stderr) == (0, False)
    ws.reopen(txn.id).commit()
    assert contents(root) == {"real.test.js": "", "a.test.js": failing}
    assert os.readlink(root / "link") == f"{root}/a.test.js"


def test_kept_copies_are_also_read_where_they_were_made(ws, root):
    txn = ws.begin()
    txn.path("a").write_text("kept")
    txn.rollback(keep=True)
    kept = root / ".shadowfs/kept" / txn.id
    (kept / "tree/.shadowfs").unlink()
    (kept / "node_modules/tree").replace(kept / "tree")
    (kept / "node_modules").rmdir()
    assert ws.reopen(txn.id).commit().changes == [Change("fs:a", "created", "a")]
    assert contents(root) == {"a": "kept"}


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda txn: txn.rename("notes", "archive/"), NotADirectoryError),
        (lambda txn: txn.rename("notes", "archive/."), NotADirectoryError),
        (lambda txn: txn.rename("notes", "missing/"), NotADirectoryError),
        (lambda txn: txn.rename("notes/", "other"), NotADirectoryError),
        (lambda txn: txn.delete("notes/"), NotADirectoryError),
        (lambda txn: txn.chmod("notes/", 0o600), NotADirectoryError),
        (lambda txn: txn.edit("notes/", "n", "x"), NotADirectoryError),
        (lambda txn: txn.path("notes/"), NotADirectoryError),
        (lambda txn: txn.write_text("notes/.", ""), IsADirectoryError),
        (lambda txn: txn.symlink("missing/", "notes"), FileNotFoundError),
    ],
)
def test_a_name_that_ends_in_a_slash_is_never_a_file(ws, root, call, error):
    populate(root, {"notes": "n", "archive": "a", "d/f": "f"})
    with ws.begin() as txn:
        with pytest.raises(error):
            call(txn)
        txn.rename("d/", "e/")
    assert contents(root) == {"notes": "n", "archive": "a", "e/f": "f"}
