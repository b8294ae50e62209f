"""Tokens, ownership, confinement and approval."""

import re
import subprocess

import pytest

import shadowfs
from tests.service.http.server import ADMIN, Server
from tests.support import contents, populate, snapshot


def routes(server):
    found = server.admin.ask("GET /openapi.json")["paths"]
    return [f"{method.upper()} {path}" for path in found for method in found[path]]


def test_every_route_but_health_needs_a_token(server, agent):
    lines = [re.sub("{.*}", "x", line) for line in routes(server) if line != "GET /health"]
    assert len(lines) > 30
    nobody = server.client(None)
    for line in [*lines, "GET /docs", "GET /openapi.json", "GET /unknown", "POST /health"]:
        assert "Bearer" in nobody.refused(line, 401)
    assert nobody.ask("GET /health") == {"ok": True}
    for token in (agent.token[:-1], agent.token[:16], agent.token + "x", ADMIN[:-1], "../" * 9):
        server.client(token).refused("GET /memory", 401)
    assert nobody.get("/memory", headers={"Authorization": b"Bearer \xff"}).status_code == 401


def test_a_browser_opens_the_page_with_a_password_and_nothing_else(server, agent):
    browser, login = server.client(None), ("", agent.token)
    assert browser.get("/docs").headers["www-authenticate"].startswith("Basic")
    assert "/openapi.json" in browser.get("/docs", auth=login).text
    assert browser.get("/openapi.json", auth=login).json()["security"] == [{"token": []}]
    assert browser.post("/txn/begin", auth=login).status_code == 401


def test_only_the_admin_manages_tokens_and_none_is_stored_or_logged(server, agent, other):
    agent.refused("POST /agents/register", 403, name="x")
    agent.refused("GET /agents", 403)
    agent.refused(f"DELETE /agents/{other.id}", 403)
    agent.ask("GET /memory", token=agent.token)
    server.admin.ask(f"DELETE /agents/{other.id}")
    server.admin.refused("DELETE /agents/nobody", 404)
    other.refused("GET /memory", 401)
    listed = {each["agent_id"]: each for each in server.admin.ask("GET /agents")["agents"]}
    assert (listed[agent.id]["revoked"], listed[other.id]["revoked"]) == (False, True)
    assert server.agent(other.id).id != other.id
    assert server.agent("admin").refused("GET /agents", 403)
    stored = repr([snapshot(server.root / ".shadowfs/agents"), listed, server.log])
    assert not any(token in stored for token in (agent.token[16:], ADMIN))


def test_another_agents_transaction_is_403_on_every_route(server, agent, other, here):
    fields = {"path": f"{here}/a", "content": "x", "op_type": "fs_write", "params": {}, "to": "b"}
    fields |= {"seconds": 1, "side": "ours", "old_string": "1", "new_string": "2"}
    fields |= {"key": "k", "to_id": "x"}
    lines = [line for line in routes(server) if "{txn_id}" in line]
    lines += [f"POST /fs/{name}" for name in ("write", "edit", "delete", "rename")]
    lines += ["POST /messages", "POST /memory/alloc", "DELETE /memory/k", "GET /memory"]
    lines += ["GET /fs/read", "GET /fs/list", "GET /memory/read/k"]
    txn = agent.begin({f"{here}/a": "1"})
    for _ in ("open", "committed"):
        for line in lines:
            other.refused(line.format(txn_id=txn), 403, txn_id=txn, **fields)
        other.refused(f"POST /txn/{txn}/stage", op_type=5)  # Nor can it spoil the commit.
        assert other.ask("GET /txn") == {"transactions": []}
        assert server.admin.commit(txn)["ops_count"] == 1
    assert txn not in other.get("/events/history").text


def test_a_read_only_agent_changes_nothing(server, here):
    populate(here, {"a": "1"})
    reader = server.agent(read_only=True)
    txn = reader.begin()
    assert reader.text(f"{here}/a", txn_id=txn) == "1"
    reader.commit(txn)
    reader.write(f"{here}/a", "2", 403)
    reader.write(f"{here}/a", "2", 403, txn_id=reader.begin())
    reader.refused("POST /memory/alloc", 403, key="k", content=1, shared=True)
    reader.refused("POST /messages", 403, to_id="broadcast", content=1)
    with shadowfs.Workspace(server.root, watch=False) as ws:
        (namesake := ws.begin(reader.id)).write_text(here / "a", "2")
        for action in ("commit", "rollback", "rebase", "discard"):
            reader.refused(f"POST /txn/{namesake.id}/{action}", 403, path=f"{here}/a")
    assert contents(here) == {"a": "1"}


def test_a_confined_agent_reaches_only_its_prefixes(server, agent, here):
    populate(here, {"secret": "s", "mine2/a": "s"})
    confined = server.agent(prefixes=[f"{here.name}/mine/"])
    made = confined.write(f"{here}/mine/a", "1")["txn_id"]
    confined.stage(txn := confined.begin(), "fs_symlink", path=f"{here}/mine/l", target="../secret")
    confined.commit(txn)
    agent.write(f"{here}/secret", "s2")
    before = snapshot(here)
    for name in ("secret", "mine2/a", "mine/../secret", "mine/l", "absent", "secret/x"):
        confined.refused("GET /fs/read", 403, path=f"{here}/{name}")
        confined.refused("GET /fs/version", 403, path=f"{here}/{name}")
        confined.write(f"{here}/{name}", "x", 403)
    confined.refused("POST /fs/rename", 403, path=f"{here}/secret", to=f"{here}/mine/b")
    confined.refused("POST /fs/rename", 403, path=f"{here}/mine/a", to=f"{here}/b")
    confined.refused("POST /fs/delete", 403, path=str(here), recursive=True)
    confined.stage(confined.begin(), "fs_chmod", 403, path=str(here), mode=0o777)
    assert snapshot(here) == before
    assert [e["name"] for e in confined.ask("GET /fs/list", path=str(here))["entries"]] == ["mine"]
    assert [c["txn_id"] for c in confined.ask("GET /history", path=str(here))["commits"]] == [
        txn,
        made,
    ]
    assert "secret" not in confined.get("/events/history").text
    with shadowfs.Workspace(server.root, watch=False) as ws:
        (namesake := ws.begin(confined.id)).delete(here / "secret")
        confined.commit(namesake.id, 403)


def test_a_confined_agent_undoes_the_directories_on_its_way(server, here):
    confined = server.agent(prefixes=[f"{here}/a/b"])
    confined.ask(f"POST /txn/{confined.write(f'{here}/a/b/c', '1')['txn_id']}/undo")
    assert snapshot(here) == {}


@pytest.mark.parametrize(
    "path",
    [
        *(".git/hooks/pre-commit", ".git/config", "link/config", "s/.git"),
        *("bare/hooks/update", "bare/config", ".git/rebase-merge/git-rebase-todo"),
    ],
)
def test_what_makes_git_run_code_needs_consent(server, agent, here, path):
    populate(here, {".git/hooks": None, "script": "x"})
    subprocess.run(["git", "init", "-q", "--bare", here / "bare"], check=True)
    (here / "link").symlink_to(".git")
    before = snapshot(here)
    for client in (agent, server.admin):
        assert "--allow-git-hooks" in client.write(f"{here}/{path}", "x", 403)["detail"]
        client.refused("POST /fs/rename", 403, path=f"{here}/script", to=f"{here}/{path}")
    assert snapshot(here) == before


def test_with_approval_required_nothing_of_an_agents_lands_by_itself(root):
    with Server(root, "--require-approval", "--allow-git-hooks") as server:
        agent = server.agent()
        agent.commit(agent.begin())
        txn = agent.begin({"a": "1", ".git/hooks/x": "2"})
        reply = {"ok": True, "txn_id": txn, "ops_count": 2, "status": "proposed"}
        assert agent.commit(txn, 202, message="Please") == agent.commit(txn, 202) == reply
        assert agent.ask(f"GET /txn/{txn}")["status"] == "proposed"
        agent.write("a", "changed", 400, txn_id=txn)
        agent.refused(f"POST /txn/{txn}/discard", path="a")
        alone = agent.write("b", "3", 202)["txn_id"]
        assert contents(root) == {}

        assert server.stop() == 0
    with Server(root, "--require-approval", "--allow-git-hooks") as server:
        agent = server.client(agent.token)
        server.admin.commit(txn)
        with shadowfs.Workspace(root, watch=False) as ws:
            ws.transaction(alone).commit()
        assert agent.commit(txn)["ops_count"] == 2
        agent.ask(f"POST /txn/{alone}/undo", 202)
        assert contents(root) == {"a": "1", ".git/hooks/x": "2", "b": "3"}


def test_only_the_admin_sets_a_mode_that_lends_the_servers_identity(server, agent):
    txn = agent.begin({(path := f"{agent.id}-tool"): "x"})
    for mode in (0o4755, 0o2755):
        assert "setuid" in agent.stage(txn, "fs_chmod", 403, path=path, mode=mode)["detail"]
    agent.stage(txn, "fs_chmod", path=path, mode=0o755)
    server.admin.stage(txn, "fs_chmod", path=path, mode=0o4755)
    agent.ask(f"POST /txn/{txn}/rollback")
