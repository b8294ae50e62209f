"""Real file systems: ext4 that loses its power, fills up or fails to write, and reflinks on XFS."""

import errno
import fcntl
import os
import random
import struct
import subprocess
import time
from contextlib import nullcontext, suppress

import pytest

import shadowfs
from shadowfs.core.promotion import replay
from shadowfs.fs import osfs
from tests import mounts
from tests.proof import writer
from tests.proof.images import instant, mounted, with_image
from tests.proof.processes import Child, shared_numbers
from tests.proof.scenarios import MIXED, clone, recovered, state
from tests.support import TORTURE

CUTS_IN_A_ROW = 5


def cut_power(image, cuts):
    """A copy of a mounted image lacks all that is still in the page cache, as after a power cut.

    The next writer works on the copy, so each recovery has to survive the following cut too.
    """
    chance, acknowledged = random.Random(5), shared_numbers(1)
    with mounted(image) as top, shadowfs.Workspace(top / "project") as ws:
        writer.commit(ws, "me", 0)
    fresh, past_commit_point = instant(image), 0

    def boot(disk):
        image.unlink()
        image.write_bytes(disk)
        return mounted(image)

    def write_until_cut(root):
        start = acknowledged[0]
        with Child(writer.run, root, "me", acknowledged) as child:
            child.wait_until(lambda: acknowledged[0] > start, "the writer is stuck")
            time.sleep(chance.uniform(0, 0.02))
            child.stop()
            if chance.random() < 0.5:
                # Another program's flush makes ext4 write out half a commit's renames too.
                with open(root.parent / "bystander", "w") as file:
                    os.fsync(file.fileno())
            return instant(image)

    for _ in range(cuts // CUTS_IN_A_ROW):
        acknowledged[0] = 0
        with boot(fresh) as top:
            disk = write_until_cut(top / "project")
        for left in reversed(range(CUTS_IN_A_ROW)):
            with boot(disk) as top:
                writer.assert_untorn(root := top / "project", "me", acknowledged[0])
                with shadowfs.Workspace(root) as ws:
                    number = writer.verify(ws, "me", acknowledged[0])
                    done = [each for each in ws.transactions() if each.state == "committed"]
                    assert len(done) == number + 1, "a recorded commit is missing"
                    # Staging does not flush, so the cut may take an open transaction's files.
                    assert [each for each in ws.check() if "lost its staged" not in each] == []
                past_commit_point += number - acknowledged[0]
                acknowledged[0] = number
                if left:
                    disk = write_until_cut(root)
    return past_commit_point


def test_a_power_cut_on_ext4_leaves_all_or_nothing_and_every_acknowledged_commit(tmp_path):
    cuts = 200 if TORTURE else 10
    past_commit_point = with_image("ext4", 8, tmp_path, lambda image: cut_power(image, cuts))
    print(f"\n{cuts} power cuts, {past_commit_point} past the commit point")
    assert past_commit_point or not TORTURE, "no cut came in the middle of a commit"


def test_the_harness_fails_without_flushes(tmp_path, monkeypatch):
    for flush in ("fsync", "syncfs"):
        monkeypatch.setattr(osfs, flush, lambda fd: None)
    with pytest.raises(AssertionError, match=r"Error: .*(is torn or out of date|is missing)"):
        with_image("ext4", 8, tmp_path, lambda image: cut_power(image, 10))


def test_the_harness_fails_without_recovery(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "forwards", lambda *arguments: [])
    with pytest.raises(AssertionError, match=r"Error: (a partial state|.* commit is missing)"):
        with_image("ext4", 8, tmp_path, lambda image: cut_power(image, 200))


def fill(ballast, spare):
    """Take every free block, then give `spare` of them back."""
    subprocess.run(["sync", "-f", ballast.parent], check=True)
    with open(ballast, "wb") as file:
        size, piece = 0, 1 << 20
        while piece >= 1024:
            try:
                os.posix_fallocate(file.fileno(), size, piece)
                size += piece
            except OSError as error:
                assert error.errno == errno.ENOSPC
                piece //= 2
        file.truncate(size - spare * 1024)
        os.fsync(file.fileno())


@pytest.mark.parametrize("full_from", ["begin", "commit"])
def test_a_full_ext4_applies_all_or_nothing_and_says_which(full_from, tmp_path):
    def with_ever_more_room(image):
        with mounted(image) as top:
            old, new = MIXED.build(top / "template")
            for spare in range(200):
                with shadowfs.Workspace(root := clone(top / "template", top / "project")) as ws:
                    try:
                        if full_from == "begin":
                            fill(top / "ballast", spare)
                        with ws.begin("me") as txn:
                            MIXED.stage(txn)
                            if full_from == "commit":
                                fill(top / "ballast", spare)
                        expected = new
                    except (OSError, shadowfs.CommitError) as error:
                        cause = error if isinstance(error, OSError) else error.__cause__
                        assert cause.errno == errno.ENOSPC
                        expected = old
                    assert state(ws) == expected, f"a wrong state with {spare} blocks free"
                (top / "ballast").unlink()
                assert recovered(root) == expected
                if expected == new:
                    return spare
        raise AssertionError("the commit never fitted")

    refusals = with_image("ext4", 8, tmp_path, with_ever_more_room)
    print(f"\nfull from {full_from}: refused {refusals} times before it fitted")
    assert refusals > 0


def commit_to_a_failing_disk(image):
    """The blocks of one staged file become holes in the image, whose tmpfs has no room for them."""
    image.write_bytes(image.read_bytes())
    with mounted(image) as top, shadowfs.Workspace(top / "project") as ws:
        txn = ws.begin()
        for number in range(40):
            txn.write_bytes(str(number), b"\0")
        with txn.open("large", "wb") as file:
            file.write(b"\xa5" * (1 << 20))
            file.flush()
            os.fsync(file.fileno())
            start = image.read_bytes().index(b"\xa5" * (64 << 10))
            punch = ["fallocate", "--punch-hole", "-o", str(start), "-l", "64KiB", image]
            subprocess.run(punch, check=True)
            disk = os.statvfs(image)
            mounts.resize(image.parent, f"size={(disk.f_blocks - disk.f_bfree) * disk.f_frsize}")
            os.pwrite(file.fileno(), b"\0" * (1 << 20), 0)
        with suppress(shadowfs.CommitError):
            txn.commit()
        assert os.listdir(ws.root) == [".shadowfs"], "it committed what the disk had refused"


def test_a_write_error_in_a_large_batch_fails_the_commit(tmp_path):
    with_image("ext4", 8, tmp_path, commit_to_a_failing_disk)


def test_the_harness_fails_if_the_early_flush_takes_the_error_away(tmp_path, monkeypatch):
    def with_the_same_descriptor(count, anchor):
        with suppress(OSError):
            osfs.syncfs(anchor)
        return nullcontext()

    monkeypatch.setattr(osfs, "flushing_ahead", with_the_same_descriptor)
    with pytest.raises(AssertionError, match="the disk had refused"):
        with_image("ext4", 8, tmp_path, commit_to_a_failing_disk)


def shared_bytes(path):
    """How much of a file lies in blocks that another file has too, by the FIEMAP ioctl."""
    fiemap, sync_first, shared, room = 0xC020660B, 1, 0x2000, 16
    request = bytearray(struct.pack("=QQIIII", 0, 1 << 40, sync_first, 0, room, 0))
    request += bytes(56 * room)
    with open(path, "rb") as file:
        fcntl.ioctl(file, fiemap, request)
    extents = struct.iter_unpack("=16xQ16xI12x", request[32:])
    return sum(length for length, flags in extents if flags & shared)


def append_to_private_copies(image):
    data = random.Random(1).randbytes(4 << 20)
    ways = {"path": lambda txn: txn.path("path").open("ab"), "open": lambda t: t.open("open", "ab")}
    with mounted(image) as top:
        for name, opened in ways.items():
            (original := top / "project" / name).write_bytes(data)
            assert shared_bytes(original) == 0
            with shadowfs.Workspace(top / "project") as ws, ws.begin() as txn:
                with opened(txn) as file:
                    file.write(b"more")
                assert shared_bytes(original) == len(data), f"{name} made no reflink"
                assert original.read_bytes() == data
            assert original.read_bytes() == data + b"more"


def test_private_copies_on_xfs_are_reflinks(tmp_path):
    with_image("xfs", 320, tmp_path, append_to_private_copies)


def test_the_harness_fails_without_reflinks(tmp_path, monkeypatch):
    monkeypatch.setattr(osfs, "clone", lambda source_fd, fd: False)
    with pytest.raises(AssertionError, match="path made no reflink"):
        with_image("xfs", 320, tmp_path, append_to_private_copies)
