"""A `with` block ends its transaction even while another process has the commit lock."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

import shadowfs
from shadowfs import CommitError
from tests.support import contents, until

HOLDERS = {
    "a bare lock": """
import fcntl
lock = open(".shadowfs/lock")
fcntl.flock(lock, fcntl.LOCK_EX)
pause()
""",
    "a commit half promoted": """
import os, shadowfs
def replace(source, path, real=os.replace, **more):
    if os.path.basename(path) == "y":
        pause()
    real(source, path, **more)
with shadowfs.Workspace(".", watch=False) as ws, ws.begin("other") as txn:
    txn.write_text("x", "new")
    txn.write_text("y", "new")
    os.replace = replace
""",
}
PAUSE = "import sys\ndef pause():\n    print('held', flush=True)\n    sys.stdin.read()\n"


@pytest.fixture
def ws(root):
    for name in "xy":
        (root / name).write_text("old")
    with shadowfs.Workspace(root, watch=False) as workspace:
        yield workspace


@pytest.fixture(params=HOLDERS)
def busy(request, root):
    """A block during which the lock is held. `busy.files` is the tree that its holder leaves."""

    @contextmanager
    def hold():
        command = [sys.executable, "-c", PAUSE + HOLDERS[request.param]]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=root, **pipes) as holder:
            assert holder.stdout.readline() == b"held\n"
            assert contents(root) == {**hold.files, "y": "old"}
            yield
        assert holder.returncode == 0

    hold.files = dict.fromkeys("xy", "old" if request.param == "a bare lock" else "new")
    return hold


@pytest.fixture
def txn(ws):
    txn = ws.begin(wait=0, scopes=["crm:a"])
    txn.write_text("a", "ours")
    return txn


def endings(root, txn):
    lines = (root / ".shadowfs/journal").read_bytes().splitlines()
    records = [json.loads(line.split(b" ", 1)[1]) for line in lines]
    return [(each["t"], each.get("reason")) for each in records if each.get("id") == txn.id]


def assert_ended_at_once(root, txn):
    assert os.listdir(root / ".shadowfs/aborting") == [txn.id]
    assert not (root / ".shadowfs/open" / txn.id).exists()
    assert endings(root, txn) == []
    last = json.loads((root / ".shadowfs/frontier").read_bytes().splitlines()[-1][17:])
    assert last["t"] == "release" and txn.id in last.values()
    with pytest.raises(shadowfs.TransactionClosed) as closed:
        txn.write_text("late", "")
    assert closed.value.reason == "error"


def assert_recorded_once(ws, root, txn):
    until(lambda: not os.listdir(root / ".shadowfs/aborting"))
    ws.begin(scopes=["crm:a"], wait=0).rollback()
    shadowfs.Workspace(root, watch=False).close()
    assert endings(root, txn) == [("rollback", "error")]
    assert ws.check() == []


def test_a_block_that_cannot_commit_ends_and_keeps_its_work(ws, root, txn, busy):
    with busy():
        with pytest.raises(CommitError) as failure, txn:
            pass
        assert str(failure.value).endswith(f"`shadowfs reopen {txn.id}` brings its work back")
        assert_ended_at_once(root, txn)
    assert_recorded_once(ws, root, txn)
    assert contents(root) == busy.files
    ws.reopen(txn.id).commit()
    assert contents(root) == {**busy.files, "a": "ours"}


def test_a_block_that_raises_ends_with_its_own_exception_and_drops_its_work(ws, root, txn, busy):
    own = KeyError("the block's own")
    with busy():
        with pytest.raises(KeyError) as failure, txn:
            raise own
        assert failure.value is own
        assert_ended_at_once(root, txn)
    assert_recorded_once(ws, root, txn)
    until(lambda: not ws.status(txn.id).kept)
    assert contents(root) == busy.files


@pytest.mark.parametrize("busy", ["a bare lock"], indirect=True)
@pytest.mark.parametrize("keep", [True, False])
def test_the_status_says_whether_work_is_kept_before_the_rollback_is_recorded(ws, txn, busy, keep):
    with busy():
        txn.rollback(keep=keep)
        assert ws.status(txn.id).kept == keep


def test_an_explicit_commit_stays_open_and_can_be_repeated(ws, root, txn, busy):
    with busy():
        for _ in range(2):
            with pytest.raises(CommitError, match="still open, so commit it again"):
                txn.commit()
    with pytest.raises(shadowfs.FrontierTimeout, match=txn.id):
        ws.begin(scopes=["crm:a"], wait=0)
    txn.commit()
    assert contents(root) == {**busy.files, "a": "ours"}
    assert endings(root, txn) == [("commit", None)]


def test_the_next_process_records_a_rollback_whose_own_process_left_first(ws, root, busy):
    script = (
        "import os, shadowfs\n"
        "txn = shadowfs.Workspace('.', watch=False).begin(wait=0)\n"
        "txn.write_text('a', 'ours')\n"
        "print(txn.id, flush=True)\n"
        "input()\n"
        "txn.rollback('conflict')\n"
        "os._exit(0)\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=root, **pipes) as child:
        txn = ws.transaction(child.stdout.readline().strip())
        with busy():
            child.communicate("\n")
            assert child.returncode == 0
            assert os.listdir(root / ".shadowfs/aborting") == [txn.id]
    with shadowfs.Workspace(root, watch=False) as later:
        assert endings(root, txn) == [("rollback", "conflict")]
        later.reopen(txn.id).commit()
    assert contents(root) == {**busy.files, "a": "ours"}
