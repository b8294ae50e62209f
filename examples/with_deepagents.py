"""A Deep Agents run as one transaction. Needs the `deepagents` extra."""

import tempfile

from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import shadowfs
from shadowfs.adapters.deepagents import ShadowBackend


class Scripted(GenericFakeChatModel):
    """Stands in for a real model, so that this runs offline."""

    def bind_tools(self, tools, **options):
        return self


write = {"name": "write_file", "args": {"file_path": "/plan.md", "content": "Ship\n"}, "id": "1"}
model = Scripted(messages=iter([AIMessage("", tool_calls=[write]), AIMessage("Done")]))

with tempfile.TemporaryDirectory() as root, shadowfs.Workspace(root) as ws:
    with ws.begin("planner", timeout=None) as txn:
        # The route keeps the framework's own scratch files out of the commit.
        backend = CompositeBackend(
            ShadowBackend(txn), {"/.scratch/": StateBackend()}, artifacts_root="/.scratch"
        )
        create_deep_agent(model, backend=backend).invoke({"messages": "Write the plan"})
        assert not (ws.root / "plan.md").exists()
        print(txn.diff())
    assert (ws.root / "plan.md").read_text() == "Ship\n"
