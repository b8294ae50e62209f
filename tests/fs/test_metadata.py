"""A replaced file keeps what it was."""

import os
import shutil
import subprocess

import pytest

import shadowfs
from tests.core.staging.test_files import play
from tests.support import NOBODY, contents, in_child, populate, snapshot, unprivileged

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user, and so root")


def by_handle(txn, name):
    txn.open(name, "r+").write("new")


def by_replacing(txn, name):
    temporary = txn.path(name).with_name("temporary")
    temporary.write_text("new")
    shutil.copymode(txn.path(name), temporary)
    temporary.replace(txn.path(name))


WAYS = {
    "write": lambda txn, name: txn.write_text(name, "new"),
    "edit": lambda txn, name: txn.edit(name, "old", "new"),
    "open": by_handle,
    "path": lambda txn, name: txn.path(name).write_text("new"),
    "tree": lambda txn, name: (txn.path(".") / name).write_text("new"),
}
each_way = pytest.mark.parametrize("rewrite", WAYS.values(), ids=WAYS)


def identity(path):
    info = path.stat()
    return info.st_mode & 0o7777, info.st_uid, info.st_gid


def attributes(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path)}


def setfacl(*arguments):
    if not shutil.which("setfacl") or subprocess.run(["setfacl", *arguments]).returncode:
        pytest.skip("needs setfacl and a file system with ACLs")


@as_root
@pytest.mark.parametrize("rewrite", [*WAYS.values(), by_replacing], ids=[*WAYS, "replace"])
@pytest.mark.parametrize("mode", [0o750, 0o6755])
def test_mode_owner_and_group_stay(ws, root, rewrite, mode):
    populate(root, {"f": "old"})
    os.chown(root / "f", 1234, 5678)
    os.chmod(root / "f", mode)
    with ws.begin() as txn:
        rewrite(txn, "f")
    assert (contents(root), identity(root / "f")) == ({"f": "new"}, (mode, 1234, 5678))


@as_root
@pytest.mark.parametrize(
    "script", ["mv d e", "write d/f new; mv d e", "mv d e; write e/f new", "path d; mv d e"]
)
def test_a_renamed_tree_keeps_its_owners(ws, root, script):
    populate(root, {"d/f": "old"})
    (root / "d/l").symlink_to("f")
    for name in ("d", "d/f", "d/l"):
        os.lchown(root / name, 1234, 5678)
    with ws.begin() as txn:
        play(txn, script)
    assert [os.lstat(root / name).st_uid for name in ("e", "e/f", "e/l")] == [1234] * 3


@pytest.mark.parametrize(("mask", "file", "folder"), [(0o027, 0o640, 0o750), (0o002, 0o664, 0o775)])
def test_new_files_follow_the_umask(root, mask, file, folder):
    def create():
        os.umask(mask)
        with shadowfs.Workspace(root) as ws, ws.begin() as txn:
            play(txn, "write d/a 1; ! e/b write . 1; mkdir m")
            txn.open("c", "w")

    in_child(create)
    modes = {name: entry[1] for name, entry in snapshot(root).items()}
    assert modes == dict.fromkeys(["d/a", "e/b", "c"], file) | dict.fromkeys("dem", folder)


@each_way
def test_attributes_and_acls_stay(ws, root, rewrite):
    populate(root, {"f": "old"})
    setfacl("-m", f"u:{os.geteuid()}:rw", root / "f")
    os.setxattr(root / "f", "user.note", b"\0kept")
    before = attributes(root / "f"), identity(root / "f")
    with ws.begin() as txn:
        rewrite(txn, "f")
    assert (attributes(root / "f"), identity(root / "f")) == before
    assert contents(root) == {"f": "new"}


@pytest.mark.parametrize("script", ["write d/n/f 1", "! d/n/f write . 1", "! d write n/f 1"])
def test_new_files_inherit_a_default_acl_and_a_group(ws, root, script):
    populate(root, {"d": None})
    if os.geteuid() == 0:
        os.chown(root / "d", 0, 5678)
    (root / "d").chmod(0o2775)
    setfacl("-d", "-m", f"u:{os.geteuid()}:rwx", root / "d")
    populate(root, {"d/direct/f": "1"})
    with ws.begin() as txn:
        play(txn, script)
    for ours, direct in [("d/n", "d/direct"), ("d/n/f", "d/direct/f")]:
        assert identity(root / ours) == identity(root / direct)
        assert attributes(root / ours) == attributes(root / direct)


@each_way
def test_a_write_to_a_symlink_changes_its_target(ws, root, rewrite):
    populate(root, {"docs/guide.md": "old"})
    (root / "AGENTS.md").symlink_to("docs/guide.md")
    rival = ws.begin()
    rival.write_text("docs/guide.md", "rival")
    with ws.begin() as txn:
        rewrite(txn, "AGENTS.md")
    with pytest.raises(shadowfs.ConflictError) as caught:
        rival.commit()
    assert [c.resource for c in caught.value.conflicts] == ["fs:docs/guide.md"]
    assert os.readlink(root / "AGENTS.md") == "docs/guide.md"
    assert contents(root) == {"docs/guide.md": "new"}


@each_way
def test_a_second_hard_link_gets_a_warning(ws, root, rewrite):
    populate(root, {"f": "old"})
    os.link(root / "f", root / "twin")
    txn = ws.begin()
    rewrite(txn, "f")
    [warning] = txn.commit().warnings
    assert warning.startswith("f ") and "old bytes" in warning
    assert contents(root) == {"f": "new", "twin": "old"}


@pytest.mark.parametrize("script", ["write f 1", "mv f g", "chmod f 600"])
def test_our_own_links_cause_no_warning(ws, root, script):
    with ws.begin() as txn:
        txn.write_text("f", "0")
    with ws.begin() as txn:
        play(txn, script)
    txn = ws.begin()
    txn.write_text(txn.listdir()[0], "2")
    assert txn.commit().warnings == []


@each_way
def test_a_read_only_file_is_refused_when_staged(public_root, rewrite):
    populate(public_root, {"f": "old"})
    (public_root / "f").chmod(0o444)

    def attempt():
        with shadowfs.Workspace(public_root) as ws, ws.begin() as txn:
            with pytest.raises(PermissionError):
                rewrite(txn, "f")
            assert txn.changes() == []
            txn.chmod("f", 0o644)
            rewrite(txn, "f")
            txn.chmod("f", 0o444)

    unprivileged(public_root, attempt)
    assert snapshot(public_root) == {"f": ("file", 0o444, b"new")}


def test_an_owner_can_stage_modes_that_shut_them_out(public_root):
    def shut():
        with shadowfs.Workspace(public_root) as ws, ws.begin() as txn:
            play(txn, "write d/f 1; chmod d/f 000; chmod d 500")

    unprivileged(public_root, shut)
    assert [identity(public_root / name)[0] for name in ("d", "d/f")] == [0o500, 0]


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@each_way
def test_make_rebuilds_after_a_build_between_staging_and_commit(ws, root, rewrite):
    populate(root, {"f": "old", "Makefile": "out: f\n\tcp f out\n"})
    with ws.begin() as txn:
        rewrite(txn, "f")
        subprocess.run(["make", "-s"], cwd=root, check=True)
        assert (root / "out").read_text() == "old"
    subprocess.run(["make", "-s"], cwd=root, check=True)
    assert (root / "out").read_text() == "new"


@as_root
@each_way
def test_no_other_user_reads_a_staged_secret_or_its_before_image(public_root, rewrite):
    populate(public_root, {"f": "old", "public": "hello"})
    (public_root / "f").chmod(0o600)

    def readable():
        files = [path for path in public_root.rglob("*") if path.is_file()]
        assert len(files) > 3

        def look():
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
            return [path.name for path in files if os.access(path, os.R_OK)]

        return in_child(look)

    with shadowfs.Workspace(public_root) as ws:
        with ws.begin() as txn:
            rewrite(txn, "f")
            assert readable() == ["public"]
        assert readable() == ["public"]
