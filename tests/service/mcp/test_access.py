import http.client
import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.service.mcp.clients import register
from tests.support import cli, contents, populate

HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


def post(server, token, body=None, **headers):
    url = urlsplit(server.url)
    sent = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    sent |= {"Authorization": f"Bearer {token}"} if token else {}
    sent |= {name.replace("_", "-"): value for name, value in headers.items()}
    connection = http.client.HTTPConnection(url.hostname, url.port, timeout=30)
    try:
        connection.request("POST", url.path, json.dumps(HELLO) if body is None else body, sent)
        return connection.getresponse()
    finally:
        connection.close()


def test_a_token_from_the_command_works_until_it_is_revoked(server, served, here, at):
    populate(here, {"in/a": "a", "out": "secret"})
    options = ["--agent", "auditor", "--read-only", "--prefix", at("in")]
    token = cli(served, "mcp", "--new-token", *options).stdout.decode().strip()
    for wrong in (None, "wrong", token[:-1], "é"):
        assert post(server, wrong).status == 401
    with server.connect("auditor", token) as auditor:
        assert auditor.read(at("in/a")) == "a"
        assert "outside what this agent" in auditor.error("fs_read", path=at("out"))
        assert "read-only" in auditor.error("fs_write", path=at("in/a"), content="b")
        assert [e["name"] for e in auditor.ok("fs_list", path=here.name)["entries"]] == ["in"]
    cli(served, "mcp", "--revoke", "auditor")
    assert post(server, token).status == 401


def test_the_origin_the_size_and_the_syntax_are_checked(server, served):
    _, token = register(served, "browser")
    for origin in ("http://localhost:3000", "https://app.example"):
        assert post(server, token, Origin=origin).status == 200
    for origin in ("https://other.example", "http://localhost.other.example", "null"):
        for revision in ("2025-06-18", "2026-07-28"):
            assert post(server, token, Origin=origin, MCP_Protocol_Version=revision).status == 403
    assert post(server, token, "", Content_Length=str((96 << 20) + 1)).status == 413
    for body in ("{", "[" * 100_000, "7", b"\xff"):
        for revision in ("2025-06-18", "2026-07-28"):
            assert post(server, token, body, MCP_Protocol_Version=revision).status == 400


def test_a_session_belongs_to_its_agent(server, served):
    session = post(server, register(served, "owner")[1]).getheader("mcp-session-id")
    ping = json.dumps({"jsonrpc": "2.0", "id": 2, "method": "ping"})
    assert post(server, register(served, "second")[1], ping, Mcp_Session_Id=session).status == 404


def test_an_agent_reaches_only_its_own(stdio_agent, http_agent, here, at):
    txn = stdio_agent.begin()
    stdio_agent.ok("fs_write", path=at("a"), content="a", txn_id=txn)
    stdio_agent.ok("memory_set", key="private", content=1)
    for tool in ("commit", "rollback", "status", "diff", "extend", "reopen", "rebase"):
        assert "another agent" in http_agent.error(f"txn_{tool}", txn_id=txn)
    assert "another agent" in http_agent.error("fs_read", path=at("a"), txn_id=txn)
    assert "another agent" in http_agent.error("fs_delete", path=at("a"), txn_id=txn)
    http_agent.error("fs_write", path=at("b"), txn_id=txn)
    assert txn not in str(http_agent.ok("txn_status"))
    assert "no memory key" in http_agent.error("memory_get", key="private")
    stdio_agent.ok("txn_commit", txn_id=txn)
    assert contents(here) == {"a": "a"}


@pytest.mark.parametrize("options", [["--http", "--read-only"], ["--port", "0"]])
def test_an_option_that_would_do_nothing_is_refused(root, options):
    done = cli(root, "mcp", *options, check=False)
    assert done.returncode == 2 and b"goes with" in done.stderr


def test_a_missing_extra_gives_the_install_command(root):
    code = "import sys; sys.modules['mcp'] = None; from shadowfs.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "mcp"], cwd=root, capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"pip install 'shadowfs[mcp]'" in done.stderr


def test_a_read_only_agent_is_refused_before_it_sends_a_large_body(server, served):
    _, token = register(served, "reader", read_only=True)
    assert post(server, token, "", Content_Length=str(30 << 20)).status == 403
    assert post(server, token, iter([b" " * ((1 << 20) + 1)])).status == 403
    assert post(server, token, iter([b" ", json.dumps(HELLO).encode()])).status == 200
