"""Running an ASGI app on a socket until a signal stops it."""

import asyncio
import errno
import gc
import ipaddress
import logging
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

import uvicorn

from shadowfs.errors import ShadowError

_GRACE_SECONDS = 3
_FILES = 1 << 16

stopping = threading.Event()  # A stream that watches this ends tidily; any other is cut off.


def listen(app: Any, host: str, port: int, path: str = "", **tls_files: str | None) -> None:
    """Serve until SIGINT or SIGTERM. It prints `listening on URL`, with `path` at the end."""
    config = _configured(app, **tls_files)
    _allow_many_files()
    with _bound(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if text := warning(address, tls=config.is_ssl):
            print(text, file=sys.stderr, flush=True)
        shown = f"[{address}]" if ":" in address else address
        scheme = "https" if config.is_ssl else "http"
        server = _Server(config, f"{scheme}://{shown}:{port}{path}")
        stopping.clear()
        gc.freeze()  # Or each full collection walks all that the frameworks have built.
        # uvicorn raises the signal again once it has stopped, which would skip our caller's close.
        numbers = (signal.SIGINT, signal.SIGTERM)
        before = [signal.signal(number, server.handle_exit) for number in numbers]
        try:
            server.run([listener])
        finally:
            for number, handler in zip(numbers, before, strict=True):
                signal.signal(number, handler)


def warning(address: str, *, tls: bool) -> str | None:
    if tls or ipaddress.ip_address(address).is_loopback:
        return None
    return (
        f"warning: {address} is not a loopback address and there is no TLS, so tokens and files "
        "cross the network in the clear; pass --tls-cert and --tls-key"
    )


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, url: str) -> None:
        super().__init__(config)
        self._url = url

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        print(f"listening on {self._url}", file=sys.stderr, flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        stopping.set()
        await super().shutdown(sockets)


def _configured(
    app: Any, certfile: str | None = None, keyfile: str | None = None
) -> uvicorn.Config:
    if keyfile is not None and certfile is None:
        raise ShadowError("--tls-key needs --tls-cert")
    config = uvicorn.Config(
        app,
        access_log=False,  # A careless client may put its token in a URL.
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        ssl_certfile=certfile,
        ssl_keyfile=keyfile,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        timeout_keep_alive=75,  # Longer than clients keep theirs, so no request meets a close.
        ws="none",
    )
    logging.getLogger("uvicorn.error").addFilter(_is_worth_logging)
    try:
        config.load()
    except OSError as error:
        raise ShadowError(
            f"cannot use {certfile} and {keyfile or 'its key'} for TLS: {error}. "
            "Give a certificate and its private key, in PEM"
        ) from error
    return config


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """A request that was cut off because the server is stopping is no fault."""
    cancelled = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not (cancelled or "timeout graceful shutdown exceeded" in str(record.msg))


def _bound(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = min(
            socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM),
            key=lambda found: found[0] != socket.AF_INET,
        )
    except (OSError, UnicodeError) as error:
        raise ShadowError(f"cannot listen on {host!r}: {error}; check --host") from error
    # With the protocol named, asyncio turns off Nagle's delay on each connection.
    listener = socket.socket(family, kind, protocol)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except OSError as error:
        listener.close()
        why = {
            errno.EADDRINUSE: "the port is in use; stop what holds it, or pass another --port",
            errno.EADDRNOTAVAIL: "this machine has no such address; check --host",
            errno.EACCES: "the port needs privileges; pass a --port above 1023",
        }.get(error.errno or 0, error.strerror)
        raise ShadowError(f"cannot listen on {host}:{port}: {why}") from error
    return listener


def _allow_many_files() -> None:
    """Each open transaction holds a descriptor, and the usual soft limit is 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES if hard == resource.RLIM_INFINITY else min(hard, _FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
