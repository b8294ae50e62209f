import itertools

import pytest

from tests.service.http.server import Server

_numbers = itertools.count()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("served")) as running:
        yield running


@pytest.fixture
def agent(server):
    return server.agent("one")


@pytest.fixture
def other(server):
    return server.agent("other")


@pytest.fixture
def here(server):
    """A directory of this test's own on the shared server."""
    (path := server.root / f"test{next(_numbers)}").mkdir()
    return path
