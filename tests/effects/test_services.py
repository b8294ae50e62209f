"""Scopes that are declared over HTTP and MCP share one queue with the library's."""

import json
import socket

from tests.effects.world import background, waiters
from tests.service.http.server import Server
from tests.service.mcp.clients import over_stdio
from tests.support import contents, until


def test_agents_queue_across_http_mcp_and_the_library(ws, root):
    hasty = "from shadowfs.service import listening; listening._GRACE_SECONDS = 0.1"
    with Server(root, prelude=hasty) as server, over_stdio(root, "piped") as piped:
        remote = server.agent("remote")
        holder = ws.begin("holder", scopes=["fs:src/"])
        holder.write_text("src/a", "1")
        assert holder.id in remote.refused("POST /txn/begin", 423, scopes=["fs:src/a"], wait=0)
        assert holder.id in piped.error("txn_begin", scopes=["fs:src/a"], wait_seconds=0)

        second = background(lambda: remote.begin({"src/a": "2"}, scopes=["fs:src/a"]))
        until(lambda: waiters(ws))
        third = background(lambda: piped.begin(scopes=["fs:src/a"]))
        until(lambda: len(waiters(ws)) == 2)
        holder.commit()

        txn = second.result(20)
        until(lambda: waiters(ws) == {"piped": txn})
        assert remote.ask(f"GET /txn/{txn}")["scopes"] == ["fs:src/a"]
        remote.commit(txn)
        txn = third.result(20)
        piped.ok("fs_edit", path="src/a", old_string="2", new_string="3", txn_id=txn)
        piped.ok("txn_commit", txn_id=txn)

        # Clients that give up waiting must not be left holding the scope.
        holder = ws.begin("holder", scopes=["fs:src/"])
        wanted = {"scopes": ["fs:src/a"], "timeout_seconds": 600}
        with socket.create_connection(("127.0.0.1", server.port)) as impatient:
            body = json.dumps(wanted)
            head = f"Host: x\r\nAuthorization: Bearer {remote.token}\r\nContent-Length: {len(body)}"
            impatient.sendall(f"POST /txn/begin HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
            call = piped.portal.start_task_soon(piped.client.call_tool, "txn_begin", wanted)
            until(lambda: len(waiters(ws)) == 2)
        call.cancel()
        remote.ask("GET /health")  # By these answers, each server has heard of it.
        piped.ok("txn_status"), piped.ok("txn_status")
        holder.rollback()
        holder = ws.begin("holder", scopes=["fs:src/"], wait=20)

        assert holder.id in remote.refused("POST /txn/begin", 423, **wanted, wait_seconds=0)
        cut_off = background(lambda: remote.refused("POST /txn/begin", 503, **wanted))
        until(lambda: waiters(ws))
        assert server.stop() == 0
        assert "stopping" in cut_off.result(20)
        assert "ERROR" not in server.log
    assert contents(root) == {"src/a": "3"}
