"""Through the real runner, whose model is a script."""

import asyncio
import os

import pytest

from tests.support import contents, populate, snapshot


def run(txn, *turns):
    """A turn is a patch operation, a tool with its arguments, or an exception."""
    from agents import Agent, RunConfig, Runner
    from agents.testing import ScriptedModel, assistant_message, function_call

    from shadowfs.adapters.openai_agents import file_tools

    def step(call_id, turn):
        if isinstance(turn, dict):
            call = {"type": "apply_patch_call", "status": "completed", "operation": turn}
            return [{**call, "call_id": call_id}]
        return [function_call(*turn, call_id=call_id)] if isinstance(turn, tuple) else turn

    steps = [step(f"call{number}", turn) for number, turn in enumerate(turns)]
    model = ScriptedModel([*steps, [assistant_message("Done")]])
    agent = Agent(name="coder", model=model, tools=file_tools(txn))
    config = RunConfig(tracing_disabled=True)
    asyncio.run(Runner.run(agent, "Work", run_config=config, max_turns=len(steps) + 1))
    return [item for item in model.calls[-1].input if item.get("type", "").endswith("_output")]


def patch(kind, path, diff=None, **more):
    return {"type": f"{kind}_file", "path": path, **({"diff": diff} if diff else {}), **more}


def test_a_run_sees_its_own_work_and_lands_at_the_commit(ws, root):
    populate(root, {"a": b"caf\xe9\r\none\r\ntwo\nend", "gone": "one\n", "run.sh": "one\n"})
    populate(root, {"wide": "one\r\n".encode("utf-16")})
    os.chmod(root / "run.sh", 0o750)
    before = snapshot(root)
    with ws.begin() as txn:
        answers = run(
            txn,
            patch("update", "a", "@@\n caf\ufffd\n-one\n+uno\n+more\n two\n"),
            patch("update", "wide", "@@\n-one\n+uno\n"),
            patch("create", "src/new", "+uno\n+\n"),
            patch("delete", "gone"),
            patch("update", "run.sh", "@@\n-one\n+1\n", move_to="bin/run.sh"),
            ("read_file", {"path": "a"}),
            ("list_files", {}),
            ("search_files", {"text": "uno"}),
        )
        assert snapshot(root) == before
    assert [answer["status"] for answer in answers[:5]] == ["completed"] * 5
    assert [answer["output"] for answer in answers[5:]] == [
        "caf\ufffd\nuno\nmore\ntwo\nend",
        "a\nbin/\nsrc/\nwide",
        "a:2:uno\nsrc/new:1:uno\nwide:1:uno",
    ]
    assert {name: entry[2] for name, entry in snapshot(root).items() if entry[0] == "file"} == {
        "a": b"caf\xe9\r\nuno\r\nmore\r\ntwo\nend",
        "wide": "uno\r\n".encode("utf-16"),
        "src/new": b"uno\n",
        "bin/run.sh": b"1\n",
    }
    assert (root / "bin/run.sh").stat().st_mode & 0o777 == 0o750


def test_a_run_that_fails_leaves_nothing(ws, root):
    with pytest.raises(RuntimeError, match="outage"), ws.begin() as txn:
        run(txn, patch("create", "a", "+1"), RuntimeError("outage"))
    assert contents(root) == {}


def test_each_mistake_gets_an_answer_with_a_way_out_and_stages_nothing(ws, root):
    populate(root, {"a": "one\n", "d/b": b"\0"})
    change = "@@\n-one\n+two\n"
    mistakes = {
        "a exists; update it": patch("create", "a", "+new"),
        "Start every line of a new file with +": patch("create", "n", "new"),
        "Call read_file": patch("update", "a", "@@\n-six\n+two\n"),
        "changes nothing": patch("update", "a", "@@\n one\n"),
        "send each file apart": patch("update", "a", f"{change}*** Delete File: d/b\n"),
        "d/b exists; delete it first": patch("update", "a", change, move_to="d/b"),
        "One of its parents is a file": patch("update", "a", change, move_to="d/b/c"),
        "gone: No such file or directory. Call list_files": patch("update", "gone", change),
        "is a binary file": patch("update", "d/b", change),
        "delete each file in it first": patch("delete", "d"),
        "use a path inside it": patch("create", "../up", "+new"),
        "belongs to shadowfs": ("read_file", {"path": ".shadowfs/journal"}),
        "is outside": ("list_files", {"path": ".."}),
        "No such file": ("search_files", {"text": "x", "path": "gone"}),
    }
    answers = run(txn := ws.begin(), *mistakes.values())
    assert [a for w, a in zip(mistakes, answers, strict=True) if w not in a["output"]] == []
    assert [answer["status"] for answer in answers[:11]] == ["failed"] * 11
    assert txn.changes() == []
    txn.rollback("timeout")
    assert "Stop, and tell the user" in run(txn, patch("delete", "a"))[0]["output"]


def test_a_long_file_comes_in_pages_that_miss_no_line(ws, root):
    lines = [f"{number:099}" for number in range(500)]
    populate(root, {"a": "\n".join(lines)})
    calls = [("read_file", {"path": "a", "first_line": line}) for line in (1, 401)]
    first, second = (answer["output"].split("\n") for answer in run(ws.begin(), *calls))
    assert first.pop() == "[There is more: call again with first_line=401.]"
    assert first + second == lines


SOURCE = """def one(x):
    return 1

def two(x):
    return 1

def two_more(x):
    return 1

class A:
    def run(self):
        return 1

class B:
    def run(self):
        return 1
"""
TOP, DEEP = "-    return 1\n+    return 2\n", "-        return 1\n+        return 2\n"


def test_an_anchor_leads_to_its_own_lines_or_the_diff_fails(ws, root):
    outcomes = {
        f"@@ def two\n{TOP}": [5],
        f"@@ two(x)\n{TOP}": [5],
        f"@@ def two(x):\n def two(x):\n{TOP}": [5],
        f"@@ def one\n{TOP}@@ def two_more\n{TOP}": [2, 8],
        f"@@ class B\n@@ def run\n{DEEP}": [16],
        f"@@ class A:\n@@     def run(self):\n{DEEP}@@     def run(self):\n{DEEP}": [12, 16],
        "@@ class B\n-    return 1\n+        return 2\n": [16],
        "@@ class A\n-    return 1\n+        return 2\n": [12],
        f"@@ -5,1 +5,1 @@\n{TOP}": [5],
        f"@@\n{DEEP}*** End of File\n*** End Patch\n": [16],
        f"@@ def three\n{TOP}": "No line matches this anchor",
        f"@@ def tw\n{TOP}": "No line matches this anchor",
        f"@@ def run\n{DEEP}": "fit at lines 12 and 16",
        f"@@ -4,1 +4,1 @@\n{TOP}": "fit at lines 2 and 5",
        f"@@ def two(x):\n{TOP}@@ def one(x):\n{TOP}": "in the file's order",
        f"@@ def two\n{TOP}*** End of File\n{TOP}": "Start each line with",
    }
    populate(root, {str(number): SOURCE for number in range(len(outcomes))})
    with ws.begin() as txn:
        answers = run(txn, *(patch("update", str(n), diff) for n, diff in enumerate(outcomes)))
    for number, (diff, outcome) in enumerate(outcomes.items()):
        lines = SOURCE.splitlines(keepends=True)
        if isinstance(outcome, str):
            assert outcome in answers[number]["output"], diff
        else:
            for at in outcome:
                lines[at - 1] = lines[at - 1].replace("1", "2")
        assert ws.read_text(str(number)) == "".join(lines), diff


def test_lines_with_no_context_go_below_their_anchor(ws, root):
    populate(root, {"a": SOURCE})
    with ws.begin() as txn:
        run(txn, patch("update", "a", "@@ def two\n+    x += 1\n@@\n+end\n*** End of File"))
    assert ws.read_text("a") == SOURCE.replace("two(x):\n", "two(x):\n    x += 1\n") + "end\n"
