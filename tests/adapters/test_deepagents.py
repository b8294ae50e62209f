"""Through a real agent, whose model is a script."""

import asyncio
import base64
import mimetypes
import os

import pytest

import shadowfs
from tests.support import contents, populate


def backend_on(txn):
    from shadowfs.adapters.deepagents import ShadowBackend

    return ShadowBackend(txn)


def run(backend, *turns, asynchronous=False, tools=()):
    """A turn is a call, a list of calls or an exception. Gives what the tools answered."""
    from deepagents import create_deep_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    def script():
        for number, turn in enumerate(turns):
            if isinstance(turn, Exception):
                raise turn
            calls = enumerate(turn if isinstance(turn, list) else [turn])
            yield AIMessage("", tool_calls=[{**c, "id": f"{number}-{n}"} for n, c in calls])
        yield AIMessage("Done")

    agent = create_deep_agent(Scripted(messages=script()), tools, backend=backend)
    task = {"messages": "Work"}
    state = asyncio.run(agent.ainvoke(task)) if asynchronous else agent.invoke(task)
    return [message.content for message in state["messages"] if message.type == "tool"]


def call(name, file_path=None, **arguments):
    return {"name": name, "args": {**({"file_path": file_path} if file_path else {}), **arguments}}


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_run_sees_its_own_work_and_lands_at_the_commit(ws, root, asynchronous):
    files = {"src/a.py": "x = 1\r\ny = 1\n", "b.txt": "caf\udce9\r\nold\r\n", "old/c.py": "x = 3\n"}
    populate(root, {name: os.fsencode(text) for name, text in files.items()})
    with ws.begin() as txn:
        answers = run(
            backend_on(txn),
            [
                call("edit_file", "/src/a.py", old_string="1", new_string="2", replace_all=True),
                call("write_file", "/b.txt", content="caf\ufffd\nnew\n"),
                call("write_file", "/src/deep/n.py", content="x = 4\n"),
                call("delete", "/old"),
            ],
            [
                call("read_file", "/b.txt"),
                call("ls", path="/"),
                call("glob", pattern="*.py"),
                call("grep", pattern="x =", path="/src", output_mode="content"),
            ],
            asynchronous=asynchronous,
        )
        assert contents(root) == files
    assert "2 instance" in answers[0]
    assert "caf\ufffd\nnew" in answers[4]
    assert answers[5:] == [
        "['/b.txt', '/src/']",
        "['/src/a.py', '/src/deep/n.py']",
        "/src/a.py:\n  1: x = 2\n/src/deep/n.py:\n  1: x = 4",
    ]
    assert contents(root) == {
        "src/a.py": "x = 2\r\ny = 2\n",
        "b.txt": "caf\udce9\r\nnew\r\n",
        "src/deep/n.py": "x = 4\n",
    }


def test_a_run_that_fails_leaves_nothing(ws, root):
    with pytest.raises(RuntimeError, match="outage"), ws.begin() as txn:
        run(backend_on(txn), call("write_file", "/a", content="1"), RuntimeError("outage"))
    assert contents(root) == {}


def test_a_persons_edit_during_the_run_survives(ws, root):
    populate(root, {"a": "old"})
    with pytest.raises(shadowfs.ConflictError), ws.begin() as txn:
        run(backend_on(txn), call("write_file", "/a", content="the agent's"))
        populate(root, {"a": "the person's"})
    assert contents(root) == {"a": "the person's"}


def test_each_mistake_gets_an_answer_with_a_way_out_and_stages_nothing(ws, root):
    populate(
        root, {"a": "x\nx\n", "c": "", "old": b"\xe9", "d/blob": b"\0", "../outside": "private"}
    )
    os.symlink("../outside", root / "link")
    mistakes = {
        "/gone: No such file or directory. Call ls": call("read_file", "/gone"),
        "occurs 2 times, on lines 1, 2": call("edit_file", "/a", old_string="x", new_string="y"),
        "occurs 0 times; read": call("edit_file", "/c", old_string="z", new_string="y"),
        "only its ASCII": call("edit_file", "/old", old_string="\ufffd", new_string="e"),
        "/d: Is a directory. Call ls": call("write_file", "/d", content=""),
        "One of its parents is a file": call("write_file", "/a/b", content=""),
        "is a binary file": call("read_file", "/d/blob"),
        "belongs to shadowfs": call("read_file", "/.shadowfs/journal"),
        "symlink out of": call("read_file", "/link"),
        "root cannot be deleted": call("delete", "/"),
        "No matches": call("grep", pattern="private"),
    }
    answers = run(backend_on(txn := ws.begin()), list(mistakes.values()))
    assert [a for words, a in zip(mistakes, answers, strict=True) if words not in a] == []
    assert txn.changes() == []
    txn.rollback("timeout")
    assert "ended (timeout)" in backend_on(txn).write("/a", "late").error


def test_a_route_keeps_the_frameworks_scratch_files_out_of_the_commit(ws, root):
    from deepagents.backends import CompositeBackend, StateBackend

    def fetch():
        """Give more than fits in a message."""
        return "a long answer\n" * 10_000

    routes = {"/.scratch/": StateBackend()}
    backend = CompositeBackend(backend_on(txn := ws.begin()), routes, artifacts_root="/.scratch")
    assert "/.scratch/large_tool_results/" in run(backend, call("fetch"), tools=[fetch])[0]
    assert txn.changes() == []
    run(backend_on(txn), call("fetch"), tools=[fetch])
    assert txn.listdir() == ["large_tool_results"]


def test_the_rest_of_the_protocol(ws, root, monkeypatch):
    populate(root, {"a.txt": "x\nx\nx\n", ".git/b": "x\n", "d": None})
    backend = backend_on(ws.begin())
    uploads = backend.upload_files([("/p.png", b"\x89\0"), ("/d", b""), ("/../up", b"")])
    assert [reply.error for reply in uploads] == [None, "is_directory", "invalid_path"]
    downloads = [(r.content, r.error) for r in backend.download_files(["/p.png", "/gone"])]
    assert downloads == [(b"\x89\0", None), (None, "file_not_found")]
    assert base64.b64decode(backend.read("/p.png").file_data["content"]) == b"\x89\0"
    window = backend.read("/a.txt", offset=1, limit=1)
    assert (window.start_line, window.next_offset, window.total_lines) == (2, 2, 3)
    capped = [backend.grep("x", max_count=count) for count in (2, 3)]
    assert [(len(found.matches), found.truncated) for found in capped] == [(2, True), (3, False)]
    assert len(backend.grep("x", "/a.txt", "*.txt").matches) == 3
    assert "traversal" in backend.glob("../*").error
    monkeypatch.setattr("shadowfs.adapters._models.MAX_BYTES", 5)
    assert ("too large" in backend.read("/a.txt").error, backend.grep("x").matches) == (True, [])
    with pytest.raises(shadowfs.ShadowError, match="give a transaction"):
        backend_on(ws)


def test_the_same_files_are_media_as_for_the_frameworks_own_back_end(ws, root):
    from deepagents.backends import FilesystemBackend

    from shadowfs.adapters.deepagents import _MEDIA

    names = [f"/a{suffix}" for suffix in {*_MEDIA, *mimetypes.types_map, ".PNG", ""}] + ["/.png"]
    populate(root, {name[1:]: "text" for name in names})
    with ws.begin() as txn:
        ours, theirs = (
            {name: backend.read(name).file_data["encoding"] for name in names}
            for backend in (backend_on(txn), FilesystemBackend(root, virtual_mode=True))
        )
    assert ours == theirs
