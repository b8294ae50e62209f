import contextlib
import itertools

import pytest

import shadowfs
from tests.etcd.network import Relay
from tests.etcd_cluster import require_etcd


@pytest.fixture
def host(tmp_path):
    """Opens a workspace of its own, with a buffered tool `send`. All send to `host.sent`."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def open_host(address, root=None):
            if root is None:
                (root := tmp_path / f"host{next(numbers)}").mkdir()
            ws = shadowfs.Workspace(root, watch=False, durable=False, frontier=address)

            @ws.tool(effect="buffered", scopes=["crm:{to}"])
            def send(to, text):
                open_host.sent.append(text)

            return stack.enter_context(ws)

        open_host.sent = []
        yield open_host


@pytest.fixture
def impatient(monkeypatch):
    """For a test that would only sit out the time that is allowed for an election."""
    require_etcd()
    monkeypatch.setattr("shadowfs.effects.frontier.cluster._RETRY_SECONDS", 0.2)


@pytest.fixture
def relay(etcd_cluster):
    with Relay(etcd_cluster.ports) as running:
        yield running
