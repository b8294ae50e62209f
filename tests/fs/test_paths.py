"""Every operation stays inside the root, and any name that the system takes works."""

import json
import os
import shutil
import socket
import stat

import pytest

import shadowfs
from shadowfs import ConflictError, PathError
from tests import mounts
from tests.core.staging.test_files import play
from tests.support import contents, populate, snapshot

CONTENT = [
    lambda txn, p: txn.write_text(p, "x"),
    lambda txn, p: txn.read_bytes(p),
    lambda txn, p: txn.open(p, "a"),
    lambda txn, p: txn.edit(p, "theirs", "x"),
    lambda txn, p: txn.path(p),
]
EVERY = [
    *CONTENT,
    lambda txn, p: txn.delete(p, recursive=True),
    lambda txn, p: txn.rename(p, "new"),
    lambda txn, p: txn.rename("a", p),
    lambda txn, p: txn.mkdir(p),
    lambda txn, p: txn.chmod(p, 0o600),
    lambda txn, p: txn.symlink(p, "a"),
    lambda txn, p: txn.exists(p),
    lambda txn, p: txn.listdir(p),
    lambda txn, p: txn.glob(p),
    lambda txn, p: txn.expect(p, "absent"),
]


@pytest.mark.parametrize(
    "path",
    [
        "../x",
        "d/../../x",
        "/elsewhere/x",
        "/project2/x",
        "/project/../elsewhere/x",
        ".shadowfs",
        ".shadowfs/journal",
        "d/../.shadowfs/journal",
        "/project/.shadowfs/journal",
        ".SHADOWFS/journal",
        "state/journal",
        "out/x",
        "up/x",
        "a\0b",
        "",
        "\ud800",
        None,
        3,
    ],
    ids=ascii,
)
def test_every_operation_refuses_a_path_outside_the_files(fake_ws, path):
    populate("/", {"elsewhere/x": "theirs", "project/a": "A", "project/d": None})
    for name, target in {"out": "/elsewhere", "up": "../elsewhere", "state": ".shadowfs"}.items():
        os.symlink(target, f"/project/{name}")
    with fake_ws.begin() as txn:
        for operation in EVERY:
            with pytest.raises(PathError):
                operation(txn, path)
        for read in (fake_ws.read_bytes, fake_ws.version):
            with pytest.raises(PathError):
                read(path)
        txn.write_text("ok", "1")
    assert contents("/project") == {"a": "A", "ok": "1"}
    assert contents("/elsewhere") == {"x": "theirs"}


def test_a_name_that_is_too_long_is_refused_when_staged(fake_ws):
    with fake_ws.begin() as txn:
        for operation in CONTENT:
            with pytest.raises(PathError, match="255"):
                operation(txn, "é" * 128)
        assert txn.changes() == []


@pytest.mark.parametrize("script", ["rmtree .", "mv . d", "rmtree d/.."])
def test_the_root_cannot_be_removed(fake_ws, script):
    populate("/project", {"d/f": "1"})
    with fake_ws.begin() as txn, pytest.raises(PathError):
        play(txn, script)
    assert contents("/project") == {"d/f": "1"}


def test_a_staged_symlink_out_is_never_followed(ws, root):
    populate(root.parent, {"outside/x": "theirs"})
    with ws.begin() as txn:
        txn.symlink("out", "../outside")
        for operation in CONTENT:
            with pytest.raises(PathError):
                operation(txn, "out/x")
        assert txn.glob("**/x") == txn.glob("*/x") == []
    with ws.begin() as txn:
        txn.delete("out", recursive=True)
    assert contents(root.parent) == {"outside/x": "theirs"}


@pytest.mark.parametrize(
    "script",
    ["write d/f 1", "write d/n/m 1", "rm d/f", "mv d/f g", "chmod d/f 600", "! d write f 1"],
)
def test_a_parent_swapped_for_a_symlink_out_is_not_followed(ws, root, script):
    populate(root, {"d/f": "old"})
    txn = ws.begin()
    play(txn, script)
    (root / "d").rename(root.parent / "outside")
    (root / "d").symlink_to(root.parent / "outside")
    before = snapshot(root.parent)
    with pytest.raises((PathError, ConflictError)):
        txn.commit()
    assert snapshot(root.parent) == before


def test_a_root_behind_a_symlink_takes_either_spelling(root):
    (alias := root.parent / "alias").symlink_to(root)
    with shadowfs.Workspace(alias) as ws, ws.begin() as txn:
        txn.write_text(alias / "a", "1")
        txn.write_text(root / "b", txn.read_text(root / "a") + "2")
        assert txn.listdir(alias) == txn.listdir(root) == txn.glob(alias / "*") == ["a", "b"]
    assert contents(root) == {"a": "1", "b": "12"}


@pytest.mark.parametrize("kind", ["fifo", "socket", "device"])
def test_a_special_file_is_refused_at_once(ws, root, kind, monkeypatch):
    monkeypatch.chdir(root)
    if kind == "fifo":
        os.mkfifo("s")
    elif kind == "socket":
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("s")
    else:
        try:
            os.mknod("s", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
        except PermissionError:
            pytest.skip("this user may not make a device")
    with ws.begin() as txn:
        for operation in [*CONTENT, lambda _, p: ws.read_bytes(p), lambda _, p: ws.version(p)]:
            with pytest.raises(PathError):
                operation(txn, "s")
        (txn.path(".") / "f").write_text("1")
    assert snapshot(root)["s"][0] == "special"
    assert contents(root) == {"f": "1"}


@pytest.mark.parametrize(
    "name",
    ["a b ", "a\nb", "-rf", "e\u0301", "\udcff\udcfe", 'q"\\', "*[", "\u2028", "n" * 255],
    ids=lambda name: ascii(name[:8]),
)
def test_odd_names_work(root, name):
    with shadowfs.Workspace(root) as ws:
        txn = ws.begin(detached=True)
        txn.write_text(f"{name}/{name}", "old")
        txn.symlink("link", name)
    with shadowfs.Workspace(root) as ws:
        assert ws.transaction(txn.id).commit().changes
        with ws.begin() as txn:
            txn.edit(f"link/{name}", "old", "new")
            txn.rename(name, "d")
            assert txn.path(f"d/{name}").read_text() == "new"
            assert txn.glob("d/*") == [f"d/{name}"]
        assert ws.check() == []
    assert contents(root) == {f"d/{name}": "new"}
    assert txn.id in json.loads((root / ".shadowfs/transactions.json").read_bytes())["transactions"]


def respell(root):
    populate(root, {"readme.md": "text", "src/f": "1", "other": "old"})
    with shadowfs.Workspace(root) as ws, ws.begin() as txn:
        txn.rename("readme.md", "README.md")
        txn.rename("src", "SRC")
        txn.write_text("OTHER", "new")
    return contents(root)


RESPELLED = {"README.md": "text", "SRC/f": "1", "other": "new"}


def test_a_file_survives_a_change_of_case(fs):
    fs.is_case_sensitive = False
    assert respell("/project") == RESPELLED


def test_a_file_survives_a_change_of_case_on_a_real_folding_file_system(root):
    def folding():
        mounts.tmpfs(root, "casefold")
        (root / "folded").mkdir()
        if os.system(f"chattr +F '{root}/folded'"):
            raise mounts.Unavailable("chattr +F")
        return respell(root / "folded")

    assert mounts.with_mounts(folding) == RESPELLED


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_workspace_works(root, transfer):
    with shadowfs.Workspace(root) as ws:
        with ws.begin() as txn:
            txn.write_text(root / "a", "old")
        txn = ws.begin(detached=True)
        play(txn, "write a new; ! b write . B")
    for path in root.rglob("*"):
        assert not path.is_file() or os.fsencode(root) not in path.read_bytes()
    transfer(root, there := root.parent / "there")
    with shadowfs.Workspace(there) as ws:
        ws.transaction(txn.id).commit()
        assert ws.check() == []
    assert contents(there) == {"a": "new", "b": "B"}
    assert contents(root) == ({"a": "old"} if transfer is shutil.copytree else {})


@pytest.mark.parametrize("names", [1200, 1_000_000])
def test_a_long_path_outside_is_refused_after_a_look_at_its_start(ws, monkeypatch, names):
    txn, looks, lstat = ws.begin(), [], os.lstat
    with monkeypatch.context() as patched, pytest.raises(PathError, match="is outside") as raised:
        patched.setattr(os, "lstat", lambda path, **more: looks.append(path) or lstat(path, **more))
        txn.write_text("/absent" + "/a" * names, "x")
    assert [path for path in looks if str(path).startswith("/absent")] == ["/absent"]
    assert len(str(raised.value)) < 200 + len(str(ws.root))


def test_the_root_is_found_however_it_is_spelled(ws, root, tmp_path_factory):
    populate(root, {"d/f": "1"})
    (link := tmp_path_factory.mktemp("elsewhere") / "link").symlink_to(root / "d")
    for spelled in (f"{link}/f", f"{link.parent}/no/such/../..//./link/f", f"/..{root}/d/f"):
        assert ws.read_text(spelled) == "1"
