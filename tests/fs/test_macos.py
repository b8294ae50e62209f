"""The branches for macOS, run on Linux with stand-ins for its calls."""

import errno
import fcntl
import os
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest

import shadowfs
from shadowfs.fs import metadata, native, osfs
from tests.support import NOBODY, contents, populate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are for Linux")


@pytest.fixture
def mac(monkeypatch):
    state = SimpleNamespace(flushes=[], error=None, acls={})

    def full_fsync(fd, command):
        assert command == 51
        state.flushes.append("drive")
        if state.error:
            raise OSError(state.error, os.strerror(state.error))

    def read(path, real=osfs.read):
        return real("/no/proc" if path.startswith("/proc/") else path)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.delattr(fcntl, "F_OFD_GETLK")
    monkeypatch.setattr(fcntl, "fcntl", full_fsync)
    monkeypatch.setattr(os, "fsync", lambda fd: state.flushes.append("file"))
    monkeypatch.setattr(osfs, "read", read)
    monkeypatch.setattr(native, "macos_acl", lambda path: state.acls.get(path, ""))
    return state


def commit(root, *names):
    with shadowfs.Workspace(root, watch=False) as ws:
        txn = ws.begin()
        for name in names:
            txn.write_text(name, "new")
        return txn.commit()


def test_a_batch_empties_the_drives_cache_once_and_last(mac, root):
    populate(root, dict.fromkeys("abc", ""))
    osfs.flush([str(root / name) for name in "abc"])
    assert mac.flushes == ["file", "file", "drive"]


@pytest.mark.parametrize("code", [errno.ENOTSUP, errno.EINVAL, errno.ENOTTY])
def test_a_volume_without_the_full_flush_gets_the_plain_one(mac, root, code):
    mac.error = code
    osfs.flush([str(root)])
    assert mac.flushes == ["drive", "file"]
    commit(root, "a")
    assert contents(root) == {"a": "new"}


def test_a_full_flush_that_fails_is_not_tried_again(mac, root):
    mac.error = errno.EIO
    with pytest.raises(OSError, match="Input/output error"):
        osfs.flush([str(root)])
    assert mac.flushes == ["drive"]


def test_the_umask_is_read_without_setting_it(mac, monkeypatch):
    before = (set_umask := os.umask)(0o027)
    try:
        monkeypatch.delattr(os, "umask")
        assert metadata.umask() == 0o027
    finally:
        set_umask(before)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second group, and so root")
def test_what_is_new_gets_its_directorys_group(mac, root):
    os.chown(root, -1, NOBODY)
    commit(root, "file", "folder/file")
    found = [(root / name).stat() for name in ("file", "folder", "folder/file")]
    assert [(info.st_gid, info.st_mode & stat.S_ISGID) for info in found] == [(NOBODY, 0)] * 3


def test_an_acl_that_is_not_kept_is_warned_of(mac, root):
    populate(root, {"old": "", "shared": None})
    mac.acls[str(root)] = "group:everyone:deny:delete"
    mac.acls[str(root / "old")] = "user:ann:allow:read"
    mac.acls[str(root / "shared")] = "user:ann:allow,file_inherit:read"
    assert commit(root, "old", "new", "shared/new").warnings == [
        "old: this user may not keep its ACL",
        "shared/new does not inherit its directory's ACL",
    ]


def test_a_flag_that_is_not_kept_is_reported(mac, root, monkeypatch):
    info = SimpleNamespace(st_uid=1, st_gid=1, st_flags=stat.UF_HIDDEN | stat.UF_COMPRESSED)
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", lambda path: info)
        lost = metadata.carry(str(root), str(root), info)
    assert lost == ["flag hidden"]


def test_a_path_must_fit_in_1024_bytes():
    script = """
import sys
sys.platform = "darwin"
from shadowfs.fs import paths
paths.resolve("/root", "long/" * 200, lambda above, name, last: (paths.join(above, name), None))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.endswith("... is over 928 bytes; shorten it\n")
