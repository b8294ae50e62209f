"""Bad input gets a 4xx that says why, and stops the commit that it was meant for."""

import http.client
import json

import pytest

from shadowfs.service.http import body
from tests.service.http.server import Server
from tests.support import contents, until

VALUES = {
    "truncated": ('"x', "not valid JSON"),
    "deep": ("[" * 100_000 + "]" * 100_000, "nested too deeply"),
    "surrogate": (r'"\ud800"', "lone surrogate"),
    "low surrogate": (r'"\udc80"', "lone surrogate"),
    "latin-1": ('"\xe9"', "UTF-8"),
    "nan": ("NaN", "not valid JSON"),
    "huge number": ("9" * 5000, "not valid JSON"),
    "number": ("5", "content"),
    "null": ("null", "content"),
}


@pytest.mark.parametrize("route", ["stage", "write"])
@pytest.mark.parametrize("kind", VALUES)
def test_a_malformed_operation_is_refused_and_stops_the_commit(agent, here, kind, route):
    value, words = VALUES[kind]
    txn, fields = agent.begin({f"{here}/a": "1"}), f'"path": "{here}/b", "content": {value}'
    url, text = "/fs/write", f'{{"txn_id": "{txn}", {fields}}}'
    if route == "stage":
        url, text = f"/txn/{txn}/stage", f'{{"op_type": "fs_write", "params": {{{fields}}}}}'
    reply = agent.post(url, content=text.encode("latin-1"))
    assert reply.status_code == 400 and words in reply.json()["detail"]
    assert words in agent.commit(txn, 400)["detail"]
    assert contents(here) == {}
    agent.write(f"{here}/b", "2", txn_id=txn)
    agent.commit(txn)


@pytest.mark.parametrize(
    "text", ["", "[]", "null", "{}", '{"op_type": [], "params": 1}', '{"op_type":"x","params":{}}']
)
def test_an_operation_that_names_nothing_stops_the_commit_too(agent, text):
    reply = agent.post(f"/txn/{(txn := agent.begin())}/stage", content=text)
    assert reply.status_code == 400 and isinstance(reply.json()["detail"], str)
    agent.commit(txn, 400)


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("../outside", "outside the workspace"),
        ("{root}/../outside", "outside the workspace"),
        (".shadowfs/admin-token", "belongs to shadowfs"),
        ("a\0b", "NUL"),
        ("x" * 300, "255 bytes"),
        (".", "Is a directory"),
    ],
)
def test_a_bad_path_is_400(server, agent, path, words):
    path = path.format(root=server.root)
    assert words in agent.write(path, "x", 400)["detail"]
    assert words in agent.refused("GET /fs/read", path=path)


def test_bad_options_are_400_and_name_the_field(server, agent):
    for options in ({"timeout": -1}, {"timeout": "5"}, {"timeout": 10**400}, {"isolation": "x"}):
        assert next(iter(options)) in agent.refused("POST /txn/begin", **options)
    assert "limit" in agent.refused("GET /messages", limit=-1)
    assert "since" in agent.refused("GET /events/history", since="nan")
    assert "base64" in agent.write("x", "é", 400, encoding="base64")["detail"]
    nested = json.loads("[" * 150 + "]" * 150)
    assert "nested" in agent.refused("POST /memory/alloc", key="k", content=nested)
    assert "name" in server.admin.refused("POST /agents/register", name="a\nb")
    assert "outside" in server.admin.refused("POST /agents/register", name="a", prefixes=[".."])


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_json_is_taken_whatever_its_label(agent, start):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = agent.post("/txn/begin", content=start + b'{"timeout_seconds": 5}', headers=headers)
    assert reply.json()["timeout_seconds"] == 5


def test_an_oversized_body_is_refused_before_it_is_sent(server, agent):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    headers = {"Authorization": f"Bearer {agent.token}", "Content-Length": body.MAX_BYTES + 1}
    connection.request("POST", f"/txn/{(txn := agent.begin())}/stage", headers=headers)
    assert connection.getresponse().status == 413
    connection.close()
    assert "96 MiB" in agent.commit(txn, 400)["detail"]


SMALL = """
from shadowfs.service import gateway
from shadowfs.service.http import auth, body
gateway.MAX_OPEN, gateway.MAX_STAGED_BYTES, body.MAX_BYTES, auth.MAX_REQUESTS = 3, 1000, 5000, 2
"""


def test_limits_hold_for_each_agent_and_free_up_again(root):
    with Server(root, prelude=SMALL) as server:
        agent, other = server.agent(), server.agent()
        txns = [agent.begin() for _ in range(3)]
        assert "3 open transactions" in agent.refused("POST /txn/begin", 429)
        agent.write("../x", "x" * 900, 400, txn_id=txns[0])
        agent.write("a", "x" * 900, txn_id=txns[0])
        assert "staged" in agent.write("b", "x" * 900, 400, txn_id=txns[1])["detail"]
        other.begin({"c": "x" * 900})
        agent.ask(f"POST /txn/{txns[0]}/rollback")
        agent.write("b", "x" * 900, txn_id=txns[1])
        agent.commit(txns[1])

        for chunked in (False, True):
            data = json.dumps({"path": "a", "content": "x" * 900_000, "txn_id": agent.begin()})
            reply = agent.post("/fs/write", content=iter([data.encode()]) if chunked else data)
            assert reply.status_code == 413
            assert "fs:a" in agent.commit(json.loads(data)["txn_id"], 400)["detail"]

        with agent.stream("GET", "/events/stream"), agent.stream("GET", "/events/stream"):
            assert "2 requests" in agent.write("d", "", 429, txn_id=txns[2])["detail"]
            other.ask("GET /memory")
        until(lambda: agent.get("/memory").status_code == 200, 60)
        until(lambda: agent.post(f"/txn/{txns[2]}/commit").status_code == 400, 60)


def test_a_misplaced_safeguard_is_obeyed_and_a_misspelt_one_refused(agent, server):
    agent.ask("POST /memory/alloc", key="k", content=1)
    path, txn = f"{agent.id}-guarded", agent.begin()
    assert agent.ask(f"POST /fs/write?txn_id={txn}", path=path, content="x")["txn_id"] == txn
    assert agent.request("DELETE", "/memory/k", json={"txn_id": txn}).json()["txn_id"] == txn
    assert "spell it txn_id" in agent.write(path, "x", 400, txnId=txn)["detail"]
    assert "spell it if_match" in agent.write(path, "x", 400, ifMatch="old")["detail"]
    assert "differ" in agent.refused("POST /fs/write?txn_id=0", path=path, content="x", txn_id=txn)
    agent.refused("POST /fs/write?if_match=old", 409, path=path, content="x")
    params = {"path": path, "content": "x"}
    agent.ask(f"POST /txn/{txn}/stage", op_type="fs_write", params=params, if_match="old")
    assert agent.commit(txn, 409)["detail"]["conflicts"] == [f"fs:{path}"]
    assert f"POST /txn/{txn}/reopen" in agent.refused(f"POST /txn/{txn}/extend", seconds=1)
    assert not (server.root / path).exists()
    assert agent.ask("GET /memory/read/k")["content"] == 1


def test_base64_may_come_in_lines(agent):
    agent.write(path := f"{agent.id}-lines", "aGVs\r\nbG8=\n", encoding="base64")
    assert agent.text(path) == "hello"


def test_a_read_only_agent_is_refused_before_it_sends_a_large_body(server):
    reader = server.agent(read_only=True)
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    headers = {"Authorization": f"Bearer {reader.token}", "Content-Length": 30 << 20}
    connection.request("POST", f"/txn/{(txn := reader.begin())}/stage", headers=headers)
    assert connection.getresponse().status == 403
    connection.close()
    assert "read-only" in reader.commit(txn, 400)["detail"]
    reply = reader.post("/txn/begin", content=iter([b" " * (2 << 20)]))
    assert (reply.status_code, reply.json()["detail"]) == (
        403,
        "this agent is registered read-only, so it may send no body over 1 MiB",
    )


def test_an_edit_takes_the_encoding_that_its_refusal_asks_for(agent, here):
    (here / "a").write_bytes(b"\x95\\\xfb\xfc\\")
    edit = {"path": f"{here}/a", "old_string": "\\", "new_string": "/"}
    assert "name the file's encoding" in agent.refused("POST /fs/edit", 400, **edit)
    assert "not a text encoding" in agent.refused("POST /fs/edit", 400, **edit, encoding="base64")
    agent.ask("POST /fs/edit", **edit, encoding="cp932")
    assert (here / "a").read_bytes() == b"\x95\\\xfb\xfc/"
