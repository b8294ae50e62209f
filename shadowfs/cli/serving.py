"""What `serve` and `mcp` share: their options, their extras and their gateway."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from shadowfs.cli import output
from shadowfs.cli.app import Function, Invocation

if TYPE_CHECKING:
    from shadowfs.service.gateway import Gateway


def options(*, port: int) -> Callable[[Function], Function]:
    """Adds `host`, `port`, `certfile`, `keyfile`, and the keywords of `open_gateway`."""
    pem = click.Path(exists=True, dir_okay=False)
    shared = [
        click.option("--host", default="127.0.0.1", show_default=True, help="Where to listen."),
        click.option(
            "--port",
            type=click.IntRange(0, 65535),
            default=port,
            show_default=True,
            help="0 takes a free one.",
        ),
        click.option("--tls-cert", "certfile", type=pem, help="Serve HTTPS with this PEM file."),
        click.option("--tls-key", "keyfile", type=pem, help="The certificate's private key."),
        click.option(
            "--require-approval",
            is_flag=True,
            help="An agent's commit becomes a proposal for `shadowfs review`.",
        ),
        click.option(
            "--allow-git-hooks",
            is_flag=True,
            help="Allow writes to .git/hooks and .git/config, which run code.",
        ),
        click.option(
            "--frontier",
            metavar="etcd://HOST:PORT/PREFIX",
            envvar="SHADOWFS_FRONTIER",
            help="Share scopes with other hosts. Default: $SHADOWFS_FRONTIER.",
        ),
    ]

    def add(function: Function) -> Function:
        for option in reversed(shared):
            function = option(function)
        return function

    return add


def open_gateway(
    call: Invocation,
    *,
    require_approval: bool,
    allow_git_hooks: bool,
    frontier: str | None,
    admin: bool = True,
) -> Gateway:
    """It is closed when the command ends. With `admin`, it accepts the admin token."""
    from shadowfs.service.coordinator import TransactionCoordinator
    from shadowfs.service.gateway import Gateway

    gateway = Gateway(
        TransactionCoordinator(call.root, frontier=frontier or None),
        require_approval=require_approval,
        allow_git_hooks=allow_git_hooks,
    )
    call.stack.callback(gateway.close)
    if admin:
        token = os.environ.get("SHADOWFS_TOKEN", "").strip()
        gateway.registry.enable_admin(token)
        if not token:
            where = gateway.registry.admin_token_file
            output.print_text(f"the admin token is in {where}", sys.stderr)
    return gateway
