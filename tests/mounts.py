"""Real mounts, made in a private mount namespace that ends with its process."""

import ctypes
import os
import sys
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
    """Call a function in a child that may use `tmpfs` and `bind`, or skip the test."""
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
