"""What each format's release stored opens whole, in another place and with other inodes."""

import tarfile
from pathlib import Path

import pytest

import shadowfs
from tests.support import contents

HERE = Path(__file__).parent


def test_the_present_format_has_a_sample(ws, root):
    number = (root / ".shadowfs/format").read_text().strip()
    assert (HERE / f"format{number}.tar.xz").exists(), "run python -m tests.stored.make"


@pytest.mark.parametrize("sample", sorted(HERE.glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_sample_opens_whole(sample, root):
    with tarfile.open(sample) as archive:
        archive.extractall(root, filter="fully_trusted")
    assert (contents(root)["x"], contents(root)["y"]) == ("new x\n", "old y\n")
    with shadowfs.Workspace(root, watch=False) as ws:
        assert ws.check() == []
        assert [each.content for each in ws.inbox("reviewer")] == ["first", "second"]
        assert (ws.memory("planner"), ws.shared_memory) == ({"step": 1}, {"plan": {"é": [1, None]}})
        by_agent = {status.agent: status.id for status in ws.transactions()}
        [first] = ws.history("a")
        assert (first.message, "-old a\n+new a\n" in ws.diff(first.id)) == ("First", True)
        ws.undo(first.id)  # Before any other commit, which would let history this old age out.

        made = []
        ws.tool(effect="buffered", name="send")(lambda to, idempotency_key: made.append(to))
        ws.tool(effect="compensated", compensate=made.append, name="book")(lambda seat: seat)
        assert (ws.resume_effects(), made) == ([], ["you", "12A"])

        ws.reopen(by_agent["late"]).commit(merge=True)
        ws.transaction(by_agent["proposer"]).commit()
        assert ws.check() == []
    assert contents(root) == {
        "a": "old a\n",
        "b": "ONE\ntwo\nTHREE\n",
        "proposed": "please\n",
        "x": "new x\n",
        "y": "new y\n",
    }
