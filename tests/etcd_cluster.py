"""A real etcd cluster on loopback."""

import contextlib
import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

NO_GATEWAY = "--enable-grpc-gateway=false"


def require_etcd():
    """Skip the test where etcd cannot run, or fail it where it is meant to."""
    if shutil.which("etcd") is None:
        reason = "the etcd program is not installed (Debian: etcd-server)"
    elif importlib.util.find_spec("etcd3gw") is None:
        reason = "etcd3gw is not installed (pip install 'shadowfs[etcd]')"
    else:
        return
    if os.environ.get("SHADOWFS_REQUIRE_ETCD") == "1":
        pytest.fail(f"SHADOWFS_REQUIRE_ETCD=1, but {reason}", pytrace=False)
    pytest.skip(reason)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        bound = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in bound]


def address_of(ports, prefix=None, *, ttl=2):
    endpoints = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"etcd://{endpoints}/{prefix or uuid.uuid4().hex}?ttl={ttl}"


class EtcdCluster:
    """Use it in a `with` block. `tls` is a directory of ca.pem, and of server and client pairs."""

    def __init__(self, members=3, *, tls=None, durable=False, flags=()):
        self._members, self._tls = members, tls
        self._flags = [*flags, *([] if durable else ["--unsafe-no-fsync"])]
        self._processes = {}

    def __enter__(self):
        for tries_left in (2, 1, 0):  # Somebody else may take a port before etcd binds it.
            self._directory = Path(tempfile.mkdtemp(prefix="shadowfs-etcd-"))
            ports = free_ports(2 * self._members)
            self.ports, self._peer_ports = ports[: self._members], ports[self._members :]
            try:
                for member in range(self._members):
                    self.start(member)
                self.wait_until_healthy()
                return self
            except BaseException as error:
                self.__exit__()
                if not (tries_left and "address already in use" in str(error)):
                    raise

    def __exit__(self, *_):
        for member in list(self._processes):
            self.kill(member)
        shutil.rmtree(self._directory)

    def address(self, prefix=None, *, ttl=2):
        return address_of(self.ports, prefix, ttl=ttl)

    def _url(self, member):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.ports[member]}"

    def start(self, member):
        peers = [f"http://127.0.0.1:{port}" for port in self._peer_ports]
        command = [
            "etcd",
            f"--name=m{member}",
            f"--data-dir={self._directory}/m{member}",
            f"--listen-client-urls={self._url(member)}",
            f"--advertise-client-urls={self._url(member)}",
            f"--listen-peer-urls={peers[member]}",
            f"--initial-advertise-peer-urls={peers[member]}",
            f"--initial-cluster={','.join(f'm{n}={url}' for n, url in enumerate(peers))}",
            f"--initial-cluster-token={self._directory.name}",
            "--heartbeat-interval=50",
            "--election-timeout=400",
            "--pre-vote",
            *self._flags,
        ]
        if self._tls:
            command += [
                f"--cert-file={self._tls}/server.pem",
                f"--key-file={self._tls}/server.key",
                f"--trusted-ca-file={self._tls}/ca.pem",
                "--client-cert-auth",
            ]
        if shutil.which("setpriv"):  # So that it ends even if the tests are killed.
            command = ["setpriv", "--pdeathsig=KILL", *command]
        clean = {name: value for name, value in os.environ.items() if not name.startswith("ETCD_")}
        with open(self._directory / f"m{member}.log", "ab") as log:
            self._processes[member] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=clean
            )

    def kill(self, member):
        process = self._processes.pop(member)
        process.kill()
        process.wait()

    def ask(self, path, body=None, *, member=None, token=None):
        """One request, by a way that shares no code with the frontier."""
        import requests

        with requests.Session() as session:
            session.trust_env = False
            if self._tls:
                session.verify = f"{self._tls}/ca.pem"
                session.cert = (f"{self._tls}/client.pem", f"{self._tls}/client.key")
            url = f"{self._url(min(self._processes) if member is None else member)}/v3/{path}"
            headers = {"Authorization": token} if token else {}
            reply = session.post(url, json=body or {}, headers=headers, timeout=3)
        if not reply.ok:
            raise OSError(reply.text)
        return reply.json()

    def leader(self):
        self.wait_until_healthy()
        statuses = {each: self.ask("maintenance/status", member=each) for each in self._processes}
        return next(n for n, s in statuses.items() if s["leader"] == s["header"]["member_id"])

    def _is_up(self, member):
        if NO_GATEWAY in self._flags:
            log = (self._directory / f"m{member}.log").read_bytes()
            return b"ready to serve client requests" in log
        return self.ask("maintenance/status", member=member).get("leader")

    def wait_until_healthy(self):
        until = time.monotonic() + 30
        for member in self._processes:
            while True:
                with contextlib.suppress(OSError):
                    if self._is_up(member):
                        break
                ended = [n for n, each in self._processes.items() if each.poll() is not None]
                if ended or time.monotonic() > until:
                    log = self._directory / f"m{ended[0] if ended else member}.log"
                    raise RuntimeError(f"etcd did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.02)
