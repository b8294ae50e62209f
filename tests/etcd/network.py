"""A network between one host and etcd that a test can cut, and a look at what etcd holds."""

import contextlib
import json
import re
import socket
import threading
from base64 import b64decode, b64encode

from tests.etcd_cluster import address_of


def prefix_of(address):
    return address.partition("?")[0].rpartition("/")[2]


def stored(cluster, address, kind=""):
    """The pairs under a frontier's prefix, by the rest of their keys."""
    start = f"/{prefix_of(address)}/{kind}".encode()
    body = {"key": b64encode(start).decode(), "range_end": b64encode(start + b"\xff").decode()}
    return {
        b64decode(pair["key"])[len(start) :].decode(): {
            **pair,
            "value": json.loads(b64decode(pair.get("value", "")) or "null"),
        }
        for pair in cluster.ask("kv/range", body).get("kvs", [])
    }


def end_leases(cluster, address):
    """What the passing of a ttl does, without the wait."""
    for lease in {pair["lease"] for pair in stored(cluster, address, "claims/").values()}:
        cluster.ask("lease/revoke", {"ID": lease})


def _hang_up(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()


class Relay:
    """One port for each of `targets`. While it is cut, it takes bytes and passes none on."""

    def __init__(self, targets):
        self.requests = []  # The paths that were asked for, in order.
        self.lose_reply_to = None  # Bytes. The next request that holds them gets no reply.
        self._cut = self._refusing = False
        self._sockets = []
        self._listeners = [socket.create_server(("127.0.0.1", 0)) for _ in targets]
        self.ports = [each.getsockname()[1] for each in self._listeners]
        for pair in zip(self._listeners, targets, strict=True):
            threading.Thread(target=self._accept, args=pair, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _hang_up(*self._listeners, *self._sockets)

    def instead_of(self, address, **options):
        return address_of(self.ports, prefix_of(address), **options)

    def cut(self):
        self._cut = True

    def refuse(self):
        """A cut that the host notices at once."""
        self._refusing = True
        _hang_up(*self._sockets)

    def heal(self):
        broken, self._sockets, self._cut, self._refusing = self._sockets, [], False, False
        _hang_up(*broken)

    def _accept(self, listener, target):
        while True:
            try:
                near = listener.accept()[0]
            except OSError:
                return
            if self._refusing:
                near.close()
                continue
            try:
                far = socket.create_connection(("127.0.0.1", target))
            except OSError:
                near.close()
                continue
            self._sockets += [near, far]
            doomed = threading.Event()
            for ends in ((near, far, True, doomed), (far, near, False, doomed)):
                threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, outward, doomed):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and (outward or not doomed.is_set()):
                if outward:
                    self.requests += [
                        path.decode() for path in re.findall(rb"^POST /v3/(\S+)", data)
                    ]
                    if self.lose_reply_to and self.lose_reply_to in data:
                        self.lose_reply_to = None
                        doomed.set()
                if not self._cut:
                    sink.sendall(data)
        _hang_up(source, sink)
