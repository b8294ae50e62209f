"""Real mounts, made in a private mount namespace that ends with its process."""

import ctypes
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import in_child

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 32, 1 << 12, 1 << 14, 1 << 18


class Unavailable(Exception):
    """This kernel, or this user, cannot make the mount."""


def _call(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) != 0:
        raise Unavailable(f"{name}{arguments}: {os.strerror(ctypes.get_errno())}")


def _mount(source, target, kind, flags, options=""):
    names = map(os.fsencode, (source, target, kind))
    _call("mount", *names, ctypes.c_ulong(flags), options.encode())


def _enter():
    uid, gid = os.geteuid(), os.getegid()
    _call("unshare", _NEW_MOUNTS | (_NEW_USER if uid else 0))
    if uid:
        try:
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
            Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
        except OSError as error:
            raise Unavailable(str(error)) from error
    _mount("none", "/", "", _RECURSIVE | _PRIVATE)


def with_mounts(function):
    """Call a function in a child that may use the mounts below, or skip the test."""
    if sys.platform != "linux":
        pytest.skip("mount namespaces need Linux")

    def child():
        try:
            _enter()
            return None, function()
        except Unavailable as error:
            return str(error), None

    refusal, result = in_child(child)
    if refusal:
        pytest.skip(f"cannot mount here: {refusal}")
    return result


def tmpfs(target, options=""):
    _mount("tmpfs", target, "tmpfs", 0, options)


def resize(target, options):
    _mount("tmpfs", target, "tmpfs", _REMOUNT, options)


def bind(source, target):
    _mount(source, target, "", _BIND)


def overlay(lower, target):
    """As a container sees its image: a directory of the lower layer cannot be renamed."""
    upper, work = Path(f"{target}.upper"), Path(f"{target}.work")
    for directory in (Path(target), upper, work):
        directory.mkdir()
    options = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr"
    _mount("overlay", target, "overlay", 0, options)


def _program(name, *arguments):
    if os.geteuid() != 0 or shutil.which(name) is None:
        raise Unavailable(f"it needs root and {name}")
    done = subprocess.run([name, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(done.stderr)
    return done.stdout.strip()


@contextmanager
def _fuse(program, source, target):
    """Its daemon would keep the namespace alive, so it is unmounted."""
    Path(target).mkdir(exist_ok=True)
    _program(program, source, target)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", target], check=True)


def bindfs(source, target):
    return _fuse("bindfs", source, target)


@contextmanager
def exfat(target):
    with open(image := f"{target}.image", "wb") as file:
        file.truncate(16 << 20)
    _program("mkfs.exfat", image)
    device = _program("losetup", "--find", "--show", image)
    try:
        with _fuse("mount.exfat-fuse", device, target):
            yield
    finally:
        subprocess.run(["losetup", "--detach", device], check=True)
