"""The command that serves HTTP."""

from __future__ import annotations

from typing import Any

from shadowfs.cli import serving
from shadowfs.cli.app import Invocation, command
from shadowfs.errors import needs_extra


@command(txn=False)
@serving.options(port=7777)
def serve(
    call: Invocation, host: str, port: int, certfile: str | None, keyfile: str | None, **policy: Any
) -> None:
    """Serve the workspace to agents over HTTP, until Ctrl-C.

    The admin token is $SHADOWFS_TOKEN, or else the one in .shadowfs/admin-token. The routes are
    described at /docs, where a browser takes a token as the password.
    """
    with needs_extra("server"):
        from shadowfs.service.http.app import make_app
        from shadowfs.service.listening import listen

    app = make_app(serving.open_gateway(call, **policy))
    listen(app, host, port, certfile=certfile, keyfile=keyfile)
