"""Servers that end, and servers with other options. Each start does several jobs, being slow."""

import json
import os
import signal
import subprocess

import shadowfs
from tests.service.mcp.clients import HttpServer, command, over_stdio, register
from tests.service.mcp.test_access import HELLO
from tests.support import cli, contents, populate

STRICTER = ("--require-approval", "--allow-git-hooks")
HOOK = ".git/hooks/pre-commit"


def work(agent):
    agent.ok("fs_write", path="done", content="done")
    txn = agent.begin()
    for name in "abc":
        agent.ok("fs_write", path=name, content=name, txn_id=txn)
    return txn


def recover_under_approval(agent, root, txn):
    assert contents(root) == {"done": "done"}
    assert "restart of the server" in agent.error("txn_commit", txn_id=txn)
    [found] = agent.ok("txn_status")["transactions"]
    assert (found["txn_id"], found["rollback_reason"]) == (txn, "server_restart")
    txn = agent.ok("txn_reopen", txn_id=txn)["txn_id"]
    agent.error("fs_read", path=HOOK)
    agent.ok("fs_write", path=HOOK, content="hook", txn_id=txn)
    for _ in range(2):
        assert agent.ok("txn_commit", txn_id=txn)["status"] == "proposed"
    assert "frozen" in agent.error("fs_write", path="late", content="", txn_id=txn)
    assert agent.ok("fs_delete", path="done")["status"] == "proposed"
    assert contents(root) == {"done": "done"}

    cli(root, "commit", txn)
    assert agent.ok("txn_status", txn_id=txn)["status"] == "committed"
    assert contents(root) == {"done": "done", "a": "a", "b": "b", "c": "c", HOOK: "hook"}
    txn = agent.begin()
    agent.ok("fs_write", path=HOOK, content="unfinished", txn_id=txn)  # It knows its proposal.
    return txn


def assert_kept(root, txn):
    with shadowfs.Workspace(root, watch=False) as workspace:
        assert workspace.reopen(txn).read_text(HOOK) == "unfinished"
        assert workspace.check() == []


def test_work_over_stdio_outlives_a_kill_and_a_client_that_leaves(root, tmp_path):
    with over_stdio(root, "coder", pid_file=tmp_path / "pid") as agent:
        txn = work(agent)
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    with over_stdio(root, "coder", *STRICTER) as agent:
        txn = recover_under_approval(agent, root, txn)
    assert_kept(root, txn)


def test_work_and_tokens_over_http_outlive_a_kill_and_a_stop(root):
    name, token = register(root, "coder")
    with HttpServer(root) as first:
        with first.connect(name, token) as agent:
            txn = work(agent)
        with first.connect(name, token) as agent:
            assert agent.read("a", txn_id=txn) == "a"
        first.process.kill()
    with HttpServer(root, *STRICTER) as second, second.connect(name, token) as agent:
        txn = recover_under_approval(agent, root, txn)
    assert second.process.returncode == 0
    assert token not in first.log + second.log
    assert_kept(root, txn)


def test_stdout_is_only_protocol_and_stdio_can_be_confined(root):
    populate(root, {"src/a": "a", "secret": "s"})
    with shadowfs.Workspace(root, watch=False) as workspace:
        wider = workspace.begin("mcp", detached=True, timeout=None)
        wider.write_text("secret", "changed")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    arguments = command(root, "--read-only", "--prefix", "src/")
    with subprocess.Popen(arguments, text=True, **pipes) as server:

        def ask(message, before=""):
            print(before + json.dumps(message), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        def call(tool, before="", **arguments):
            params = {"name": tool, "arguments": arguments}
            reply = ask({**HELLO, "method": "tools/call", "params": params}, before)
            return reply["result"]["content"][0]["text"] if "result" in reply else reply["error"]

        assert "txn_begin" in ask(HELLO)["result"]["instructions"]
        noise = '{"jsonrpc": "2.0", "method": "notifications/initialized"}\nnot JSON\n'
        assert call("fs_read", noise, path="src/a") == "a"
        assert "outside what this agent" in call("fs_read", path="secret")
        assert "read-only" in call("fs_write", path="src/a", content="b")
        assert "read-only" in call("txn_commit", txn_id=wider.id)
        assert call("fs_read", path="\ud800")["message"] == "Parse error"
        rest, log = server.communicate(timeout=30)
    assert (server.returncode, rest) == (0, "")
    assert "Traceback" not in log
    assert contents(root) == {"src/a": "a", "secret": "s"}
