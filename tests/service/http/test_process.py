"""Starting, stopping, dying, and many requests at once."""

import datetime
import ipaddress
import signal
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import shadowfs
from shadowfs.service import listening
from tests.service.http.server import Server
from tests.support import cli, contents, populate, until

# The process dies once `a` is in place, and before `b` is. The disk has no room for `full`.
DYING = """
import os
from shadowfs.fs import osfs
def replace(source, target, *more, real=osfs.replace):
    if os.path.basename(target) == "b":
        os.kill(os.getpid(), 9)
    if os.path.basename(target) == "full":
        raise OSError(28, "No space left on device")
    real(source, target, *more)
osfs.replace = replace
"""


def test_a_killed_server_restarts_with_its_tokens_and_outcomes(root):
    populate(root, {"a": "old", "b": "old"})
    with Server(root, token="", prelude=DYING) as server:
        token = (file := root / ".shadowfs/admin-token").read_text().strip()
        assert file.stat().st_mode & 0o777 == 0o600
        assert str(file) in server.log and token not in server.log and "warning" not in server.log
        server.admin = server.client(token)
        agent, revoked = server.agent(), server.agent()
        server.admin.ask(f"DELETE /agents/{revoked.id}")
        left, dying = agent.begin({"c": "kept"}), agent.begin({"a": "new", "b": "new"})
        agent.stage(dying, "message_send", to_id=agent.id, content="once")
        with pytest.raises(httpx.TransportError):
            agent.commit(dying)
        assert server.process.wait(60) == -signal.SIGKILL
    assert contents(root) == {"a": "new", "b": "old"}

    with Server(root, "--port", str(server.port), token="") as server:
        agent = server.client(agent.token)
        server.client(token).ask("GET /agents")
        server.client(revoked.token).refused("GET /memory", 401)
        assert agent.commit(dying)["ops_count"] == 3
        assert agent.ask("GET /messages")["stats"]["total"] == 1
        assert agent.ask(f"GET /txn/{left}")["rollback_reason"] == "server_restart"
        agent.commit(left, 400)
        assert contents(root) == {"a": "new", "b": "new"}
        again = agent.ask(f"POST /txn/{left}/reopen")["txn_id"]

        with agent.stream("GET", "/events/stream") as stream:
            assert server.stop(signal.SIGINT) == 0
            assert stream.read().startswith(b"id: ")
    with shadowfs.Workspace(root) as ws:
        assert ws.status(again).reason == "server_restart"
        ws.reopen(again).commit()
        assert ws.check() == []
    assert contents(root)["c"] == "kept"


def test_a_commit_that_cannot_be_applied_is_400_and_applies_nothing(root):
    populate(root, {"a": "old", "full": "old"})
    with Server(root, prelude=DYING) as server:
        txn = server.admin.begin({"a": "new", "c": "new", "full": "new"})
        server.admin.stage(txn, "memory_set", key="k", content=1)
        assert "No space left" in server.admin.commit(txn, 400)["detail"]
        assert "reopen" in server.admin.commit(txn, 400)["detail"]
        assert server.admin.ask("GET /memory")["count"] == 0
    assert contents(root) == {"a": "old", "full": "old"}


def test_commits_that_wait_stall_no_other_request(server, agent, here):
    """There are more of them than a default thread pool has threads."""
    txns = [agent.begin({f"{here}/{number}": "x"}) for number in range(45)]
    logs = [server.root / f".shadowfs/open/{txn}/log" for txn in txns]
    populate(here, {"there": "already"})
    with shadowfs.Workspace(server.root, watch=False) as ws, ThreadPoolExecutor(45) as pool:

        def meanwhile():
            commits = [pool.submit(agent.commit, txn) for txn in txns]
            until(lambda: all(b'"committing":true' in log.read_bytes() for log in logs), 20)
            assert agent.text(f"{here}/there") == "already"
            assert agent.text(f"{here}/new", txn_id=agent.begin({f"{here}/new": "n"})) == "n"
            assert agent.ask(f"GET /txn/{txns[0]}")["status"] == "open"
            assert not any(commit.done() for commit in commits)
            return commits

        assert all(commit.result()["ok"] for commit in ws._store.locked(meanwhile))
    assert len(contents(here)) == 46


def test_a_commit_sent_many_times_at_once_applies_once(agent, other):
    agent.stage(txn := agent.begin(), "message_send", to_id=other.id, content=1)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(agent.commit, [txn] * 8))
    assert replies == [{"ok": True, "txn_id": txn, "ops_count": 1, "warnings": []}] * 8
    assert other.ask("GET /messages")["stats"]["total"] == 1
    assert "is committed" in agent.refused(f"POST /txn/{txn}/rollback")


def test_clients_that_race_lose_no_update(agent, here):
    populate(here, {"counter": "0", "edited": "".join(f"<{n}>" for n in range(8))})
    start = threading.Barrier(8)

    def work(number):
        start.wait()
        agent.ask("POST /fs/edit", path=f"{here}/edited", old_string=f"<{number}>", new_string="x")
        while True:
            txn = agent.begin()
            agent.write(f"{here}/counter", str(int(agent.text(f"{here}/counter")) + 1), txn_id=txn)
            if (status := agent.post(f"/txn/{txn}/commit").status_code) != 409:
                return status

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [200] * 8
    assert contents(here) == {"counter": "8", "edited": "x" * 8}


def test_a_port_in_use_gets_a_plain_message(server, root):
    done = cli(root, "serve", "--port", server.port, check=False)
    assert done.returncode == 1 and b"the port is in use" in done.stderr


def test_a_bad_host_or_certificate_gets_a_plain_message(root):
    (junk := root / "junk.pem").write_text("junk")
    for host, files, words in [
        ("a..b", {}, "check --host"),
        ("127.0.0.1", {"certfile": str(junk)}, "in PEM"),
        ("127.0.0.1", {"keyfile": str(junk)}, "needs --tls-cert"),
    ]:
        with pytest.raises(shadowfs.ShadowError, match=words):
            listening.listen(object(), host, 0, **files)


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.1", "127.0.0.1", "::1"])
def test_only_loopback_goes_without_tls_and_a_warning(address):
    assert bool(listening.warning(address, tls=False)) == (address not in ("127.0.0.1", "::1"))
    assert listening.warning(address, tls=True) is None


def test_a_missing_extra_gives_the_install_command(root):
    code = "import sys; sys.modules['fastapi'] = None; from shadowfs.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "serve"], cwd=root, capture_output=True)
    assert done.returncode == 1 and b"pip install 'shadowfs[server]'" in done.stderr
    assert list(root.iterdir()) == []


def test_tls(root, tmp_path):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day, pem = datetime.datetime.now(), datetime.timedelta(2), serialization.Encoding.PEM
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(names, False).sign(key, hashes.SHA256())
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    populate(tmp_path, {"cert": certificate.public_bytes(pem), "key": secret})
    with Server(root, "--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key") as server:
        assert server.url.startswith("https://127.0.0.1:")
        trust = ssl.create_default_context(cafile=tmp_path / "cert")
        server.client(server.admin.token, verify=trust).write("a", "1")
    assert contents(root) == {"a": "1"}
