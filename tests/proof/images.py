"""Real file systems in image files, on loop devices."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests import mounts

_OPTIONS = {
    "ext4": ["-m0", "-b1024", "-N2048", "-Elazy_itable_init=0,lazy_journal_init=0"],
    "xfs": ["-mreflink=1"],
}


def with_image(kind, megabytes, directory, function):
    """Call `function(image)` in a private mount namespace, or skip the test."""
    if os.geteuid() != 0:
        pytest.skip("loop devices need root")
    if not shutil.which(f"mkfs.{kind}"):
        pytest.skip(f"needs mkfs.{kind}")

    def child():
        mounts.tmpfs(directory)
        with open(image := directory / "image", "wb") as file:
            file.truncate(megabytes << 20)
        subprocess.run([f"mkfs.{kind}", "-q", *_OPTIONS[kind], image], check=True)
        try:
            with mounted(image) as top:
                (top / "project").mkdir()
        except subprocess.CalledProcessError as error:
            raise mounts.Unavailable(f"{kind} on a loop device: {error.stderr}") from error
        return function(image)

    return mounts.with_mounts(child)


@contextmanager
def mounted(image):
    """The kernel detaches a device that `mount -o loop` set up as soon as it is unmounted."""
    (top := image.with_suffix(".mount")).mkdir(exist_ok=True)
    subprocess.run(["mount", "-o", "loop", image, top], check=True, capture_output=True, text=True)
    try:
        yield top
    finally:
        # Lazily, since a failing test may still have files open there.
        subprocess.run(["umount", "--lazy", top], check=True)


def instant(image):
    """What the disk holds at one moment: two reads agree only if the kernel wrote nothing."""
    data = image.read_bytes()
    while (again := image.read_bytes()) != data:
        data = again
    return data
