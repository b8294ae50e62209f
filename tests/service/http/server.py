"""A real `shadowfs serve` process, and a client for it."""

import os
import re
import signal
import ssl
import subprocess
import sys
import tempfile

import httpx

from shadowfs.service.http import agents, events, files, replies, transactions
from tests.support import until

ADMIN = "the-admin-token"
_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Making one for each client is slow.


def _model(method, path, status):
    """The shape that the OpenAPI page gives for an answer."""
    if status != 200:
        return replies.Proposed if status == 202 else replies.Failure
    for module in (transactions, files, agents, events):
        for pattern, _, settings in module.route._routes:
            if [method] == settings["methods"] and re.fullmatch(
                re.sub("{.*}", ".+", pattern), path
            ):
                if "{txn_id}" not in pattern or pattern.count("/") == path.count("/"):
                    return settings["response_model"]
    return None


class Client(httpx.Client):
    def __init__(self, url, token, id="admin", verify=_TRUST):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=url, headers=headers, timeout=60, trust_env=False, verify=verify)
        self.id, self.token = id, token

    def ask(self, line, status=200, /, **fields):
        """The answer's JSON, once its status has been checked."""
        method, path = line.split(" ", 1)
        where = {"json" if method == "POST" else "params": fields} if fields else {}
        reply = self.request(method, path, **where)
        assert reply.status_code == status, (line, reply.status_code, reply.text)
        if model := _model(method, reply.url.path, status):
            model.model_validate(reply.json(), strict=True)
        return reply.json()

    def refused(self, line, status=400, /, **fields):
        return self.ask(line, status, **fields)["detail"]

    def begin(self, files=(), **options):
        txn = self.ask("POST /txn/begin", **options)["txn_id"]
        for path, content in dict(files).items():
            self.stage(txn, "fs_write", path=path, content=content)
        return txn

    def stage(self, txn, op_type, status=200, **params):
        return self.ask(f"POST /txn/{txn}/stage", status, op_type=op_type, params=params)

    def commit(self, txn, status=200, **options):
        return self.ask(f"POST /txn/{txn}/commit", status, **options)

    def write(self, path, content, status=200, **more):
        return self.ask("POST /fs/write", status, path=path, content=content, **more)

    def text(self, path, **more):
        return self.ask("GET /fs/read", path=path, **more)["content"]


class Server:
    """`prelude` is Python that runs in the server's process first."""

    def __init__(self, root, *options, token=ADMIN, prelude=""):
        self.root, self._clients = root, []
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        code = f"{prelude}\nfrom shadowfs.cli import main\nmain()"
        self.process = subprocess.Popen(
            [sys.executable, "-c", code, "-C", root, "serve", "--port", "0", *options],
            env={**os.environ, "SHADOWFS_TOKEN": token},
            stdout=self._log,
            stderr=self._log,
        )

        def url():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on (\S+)\n", self.log)

        self.url = until(url, 60)[1]
        self.port = int(self.url.rpartition(":")[2])
        self.admin = self.client(token)

    @property
    def log(self):
        with open(self._log.name) as file:
            return file.read()

    def client(self, token, id="admin", **more):
        self._clients.append(Client(self.url, token, id, **more))
        return self._clients[-1]

    def agent(self, name="agent", **more):
        made = self.admin.ask("POST /agents/register", name=name, role="worker", **more)
        return self.client(made["token"], made["agent_id"])

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for client in self._clients:
            client.close()
        self.stop(signal.SIGKILL)
        with self._log:
            assert "Traceback" not in self.log, self.log
