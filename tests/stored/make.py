"""python -m tests.stored.make: store a sample of the present format, unless there is one.

A released format's sample is never made again. Its point is that later code did not write it.
"""

import os
import tarfile
import tempfile
from pathlib import Path

import shadowfs
from shadowfs.testing import Faults
from tests.support import populate


def fill(root):
    """Ends as a crash would, in the middle of a commit."""
    populate(root, {"a": "old a\n", "b": "one\ntwo\nthree\n", "x": "old x\n", "y": "old y\n"})
    ws = shadowfs.Workspace(root, watch=False)
    ws.tool(effect="compensated", compensate=lambda result: None, name="book")(lambda seat: seat)

    @ws.tool(effect="buffered", scopes=["mail:{to}"])
    def send(to, idempotency_key):
        raise ConnectionError

    first = ws.begin("planner")
    first.write_text("a", "new a\n")
    first.memory["step"], first.shared_memory["plan"] = 1, {"é": [1, None]}
    first.send("reviewer", "first")
    first.commit(message="First")

    kept = ws.begin("late")
    kept.edit("b", "one", "ONE")
    populate(root, {"b": "one\ntwo\nTHREE\n"})
    kept.rollback("timeout")

    proposed = ws.begin("proposer")
    proposed.write_text("proposed", "please\n")
    proposed.propose("Please")

    with ws.begin("mailer") as txn:
        txn.call(send, to="you")
    ws.begin("booker", timeout=None).call("book", seat="12A")

    last = ws.begin("planner")
    last.write_text("x", "new x\n")
    last.write_text("y", "new y\n")
    last.send("reviewer", "second")
    with Faults().before(1, lambda: os._exit(0), call="replace"):
        last.commit()


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        if (pid := os.fork()) == 0:
            fill(root)
            os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0
        number = Path(root, ".shadowfs/format").read_text().strip()
        with tarfile.open(Path(__file__).with_name(f"format{number}.tar.xz"), "x:xz") as sample:
            sample.add(root, ".", filter=anonymous)
