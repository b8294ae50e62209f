"""Starting a server costs seconds, so tests share two, and each works in its own directory."""

import itertools

import pytest

from tests.service.mcp.clients import HttpServer, over_stdio

_numbers = itertools.count()


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="package")
def server(served):
    with HttpServer(served, "--allow-origin", "https://app.example") as running:
        yield running


@pytest.fixture(scope="package")
def stdio_agent(served):
    with over_stdio(served, "piped") as connected:
        yield connected


@pytest.fixture(scope="package")
def http_agent(server):
    with server.agent("remote") as connected:
        yield connected


@pytest.fixture(params=["stdio", "http"])
def agent(request):
    return request.getfixturevalue(f"{request.param}_agent")


@pytest.fixture
def here(served):
    """A new directory in the served workspace."""
    (path := served / f"d{next(_numbers)}").mkdir()
    return path


@pytest.fixture
def at(here):
    """A name in that directory, as a client gives it."""
    return lambda name: f"{here.name}/{name}"
