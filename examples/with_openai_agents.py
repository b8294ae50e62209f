"""An OpenAI Agents run as one transaction. Needs the `openai-agents` extra."""

import tempfile

from agents import Agent, RunConfig, Runner
from agents.testing import ScriptedModel, assistant_message

import shadowfs
from shadowfs.adapters.openai_agents import file_tools

# Stands in for a real model, so that this runs offline.
operation = {"type": "update_file", "path": "app.py", "diff": "@@\n-print('helo')\n+print('hello')"}
patch = {"type": "apply_patch_call", "call_id": "1", "status": "completed", "operation": operation}
model = ScriptedModel([[patch], [assistant_message("Done")]])

with tempfile.TemporaryDirectory() as root, shadowfs.Workspace(root) as ws:
    app = ws.root / "app.py"
    app.write_bytes(b"print('helo')\r\n")
    with ws.begin("coder", timeout=None) as txn:
        agent = Agent(name="coder", model=model, tools=file_tools(txn))
        Runner.run_sync(agent, "Fix the typo", run_config=RunConfig(tracing_disabled=True))
        assert app.read_bytes() == b"print('helo')\r\n"
        print(txn.diff())
    assert app.read_bytes() == b"print('hello')\r\n"
