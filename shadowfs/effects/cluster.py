"""Requests to an etcd cluster, through whichever member answers."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import Any

from shadowfs.core.errors import ShadowError
from shadowfs.effects.address import Address
from shadowfs.effects.frontier import Unavailable

try:
    import requests
    from etcd3gw.client import Etcd3Client
    from etcd3gw.exceptions import Etcd3Exception
except ImportError as missing:
    raise ShadowError("an etcd frontier needs: pip install 'shadowfs[etcd]'") from missing

Json = dict[str, Any]
_REQUEST_SECONDS = 1.5
_PATIENCE = 5.0  # Long enough for an election.
_NOT_FOUND, _UNAUTHENTICATED = 5, 16  # gRPC's codes.
_REFUSALS = (3, 7, 8, 9, 11, 12)  # Invalid, denied, full, precondition, out of range, missing.


class NoLease(Unavailable):
    pass


class Cluster:
    """A request may be sent again after a lost reply, so each must be safe to repeat."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._preferred = 0
        self._token: str | None = None
        self._pid = os.getpid()
        self._clients = [self._client(*endpoint) for endpoint in address.endpoints]

    def _client(self, host: str, port: int) -> Etcd3Client:
        address = self._address
        client = Etcd3Client(
            host,
            port,
            "https" if address.tls else "http",
            address.ca,
            address.key,
            address.cert,
            timeout=min(_REQUEST_SECONDS, address.ttl / 3),
            api_path="/v3/",
        )
        client.session.trust_env = False  # A web proxy has no business between us and a lease.
        client.session.get_adapter(client.base_url).init_poolmanager(1, 64)  # type: ignore[attr-defined]
        return client

    def ask(self, path: str, body: Json, patience: float = _PATIENCE) -> Json:
        if self._pid != os.getpid():  # A forked child must not share its parent's sockets.
            self._pid = os.getpid()
            self._clients = [self._client(*endpoint) for endpoint in self._address.endpoints]
        until, tried = time.monotonic() + patience, 0
        while True:
            client = self._clients[at := self._preferred]
            try:
                reply: Json = client.post(
                    client.get_url(path), json=body, headers=self._auth(client)
                )
                if "error" not in reply:  # A stream reports its failure in the body.
                    return reply
                why = self._judge(json.dumps(reply["error"]))
            except Etcd3Exception as error:
                why = self._judge(error.detail_text or "")
            except (requests.RequestException, ValueError) as error:
                why = str(error)
            self._preferred, tried = (at + 1) % len(self._clients), tried + 1
            if time.monotonic() >= until and tried >= min(len(self._clients), 3):
                raise Unavailable(
                    f"no member of etcd at {self._address} answers ({why[-200:]}). Check the "
                    "address and the network; work that claims no shared scope needs neither."
                )
            if tried % len(self._clients) == 0:
                time.sleep(0.1)

    def _auth(self, client: Etcd3Client) -> dict[str, str]:
        # Without a leader, a member would otherwise keep a request or a watch waiting.
        headers = {"Grpc-Metadata-hasleader": "true"}
        if self._address.user is None:
            return headers
        if (token := self._token) is None:
            body = {"name": self._address.user, "password": self._address.password}
            token = self._token = client.post(client.get_url("auth/authenticate"), json=body)[
                "token"
            ]
        return {**headers, "Authorization": token}

    def _judge(self, text: str) -> str:
        """Raise what another try cannot mend."""
        if "CERTIFICATE_VERIFY_FAILED" in text:
            raise Unavailable(
                f"the certificate of etcd at {self._address} is not trusted; give ?ca="
            )
        try:
            error = json.loads(text)
            code, message = error.get("code", error.get("grpc_code")), str(error.get("message"))
        except (ValueError, AttributeError):
            return text
        if code == _UNAUTHENTICATED or "revision of auth store" in message:
            self._token = None
        elif code == _NOT_FOUND and "lease" in message:
            raise NoLease(message)
        elif code in _REFUSALS and "lease already exists" not in message:
            raise Unavailable(f"etcd at {self._address} refused: {message}")
        elif code in _REFUSALS:
            raise FileExistsError(message)
        return message

    def watch(self, key: str, revision: int, seconds: float) -> None:
        """Return when a key has been deleted since a revision, or after some seconds."""
        client = self._clients[self._preferred]
        request: Json = {"key": key, "start_revision": revision + 1, "filters": ["NOPUT"]}
        until = time.monotonic() + seconds
        # The client's own watch has no timeout, and would hang in a partition.
        with (
            suppress(requests.RequestException, Etcd3Exception),
            client.session.post(
                client.get_url("watch"),
                json={"create_request": request},
                headers=self._auth(client),
                stream=True,
                timeout=max(seconds, 0.01),
            ) as stream,
        ):
            if any(b'"events"' in chunk for chunk in stream.iter_content(None)):
                return
        time.sleep(max(0.0, min(0.05, until - time.monotonic())))

    def close(self) -> None:
        for client in self._clients:
            client.session.close()
