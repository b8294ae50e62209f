"""What a command meets for lack of a privilege."""

import ctypes
import os
import shutil
from pathlib import Path

import pytest

import shadowfs
from tests import mounts
from tests.run.places import has_overlay
from tests.support import NOBODY, cli, contents, in_child, populate

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
DROP_FROM_BOUNDING_SET, SYS_ADMIN = 24, 21


def test_root_without_cap_sys_admin_gets_the_copy_and_the_reason(root):
    if not has_overlay("root"):
        pytest.skip("there is another reason for no overlay here")
    populate(root, {"theirs": "old\n"})
    os.chown(root / "theirs", NOBODY, NOBODY)

    def run():
        assert ctypes.CDLL(None).prctl(DROP_FROM_BOUNDING_SET, SYS_ADMIN, 0, 0, 0) == 0
        return cli(root, "run", "--", "sh", "-c", "echo new >> theirs").stderr.decode()

    assert "no overlay, since root lacks CAP_SYS_ADMIN here: the command runs in" in in_child(run)
    assert contents(root) == {"theirs": "old\nnew\n"}


def test_ssh_refuses_roots_include_in_a_users_overlay_and_both_ways_round_work(public_root):
    """`ssh -G` prints its settings, and connects to nothing."""
    if shutil.which("ssh") is None or not has_overlay("user"):
        pytest.skip("needs ssh and an overlay")
    user = 1  # Not NOBODY, whom root's files seem to belong to in there.
    os.chown(public_root, user, user)

    def run():
        mounts.tmpfs("/etc/ssh", "mode=755")
        populate("/etc/ssh", {"ssh_config": "Include /etc/ssh/more\n", "more": "Port 2222\n"})
        Path("/etc/ssh/more").chmod(0o644)
        with shadowfs.Workspace(public_root.parent, watch=False) as ws, ws.begin() as txn:
            txn.run(["true"])  # Imports it all, from where the user may not be able to read.
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)

        def ssh(backend, *options):
            with shadowfs.Workspace(public_root, watch=False) as ws, ws.begin() as txn:
                command = ["ssh", *options, "-G", "localhost"]
                done = txn.run(command, backend=backend, capture_output=True, text=True)
            ports = [line for line in done.stdout.splitlines() if line.startswith("port ")]
            return ports or done.stderr.strip()

        return ssh("overlay"), ssh("copy"), ssh("overlay", "-F", "/etc/ssh/more")

    refusal = "Bad owner or permissions on /etc/ssh/more"
    assert mounts.with_mounts(run) == (refusal, ["port 2222"], ["port 2222"])
