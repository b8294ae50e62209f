import os
from contextlib import ExitStack

import pytest

import shadowfs
import shadowfs.control.speculation  # Before pyfakefs starts, or a child gives up its rights.
import shadowfs.effects.call
import shadowfs.effects.engine
import shadowfs.effects.participant
from tests.effects.world import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "world")


@pytest.fixture
def ws(root, world):
    with shadowfs.Workspace(root, watch=False, durable=False) as workspace:
        yield world.equip(workspace)


@pytest.fixture(params=["local", "etcd"])
def open_workspace(request):
    """Opens workspaces on one frontier. Its `frontier` is the address, for other programs."""
    frontier = request.getfixturevalue("etcd_address") if request.param == "etcd" else None
    pid = os.getpid()
    with ExitStack() as stack:

        def opener(root, **args):
            args = {"watch": False, "durable": False, "frontier": frontier, **args}
            workspace = shadowfs.Workspace(root, **args)
            return stack.enter_context(workspace) if os.getpid() == pid else workspace

        opener.frontier = frontier
        yield opener
