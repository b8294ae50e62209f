"""The command that serves MCP."""

from __future__ import annotations

import gc
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from click.core import ParameterSource

from shadowfs.cli import serving
from shadowfs.cli.app import Invocation, command
from shadowfs.errors import ShadowError, needs_extra

_AGENT = {"agent", "read_only", "prefixes"}
_POLICY = {"require_approval", "allow_git_hooks", "frontier"}
_MODES = {
    "--new-token": {"new_token", *_AGENT},
    "--revoke": {"revoke"},
    "--http": {"http", "host", "port", "certfile", "keyfile", "origins", *_POLICY},
    "stdio": {*_AGENT, *_POLICY},
}


@command(txn=False)
@click.option(
    "--agent", default="mcp", show_default=True, metavar="NAME", help="Who the client is."
)
@click.option("--read-only", is_flag=True, help="The agent may change nothing.")
@click.option(
    "--prefix",
    "prefixes",
    multiple=True,
    metavar="PATH",
    help="Confine the agent to this path, relative to the root. Repeatable.",
)
@click.option("--http", is_flag=True, help="Serve streamable HTTP, to clients with a token.")
@click.option(
    "--allow-origin",
    "origins",
    multiple=True,
    metavar="ORIGIN",
    help="Accept this Origin header as well as local ones. Repeatable.",
)
@serving.options(port=7778)
@click.option("--new-token", is_flag=True, help="Register the agent, print its token and stop.")
@click.option("--revoke", metavar="AGENT", help="Revoke an agent's token and stop.")
def mcp(call: Invocation, **given: Any) -> None:
    """Serve the workspace to a model's client over MCP, on standard input and output by default.

    \b
      shadowfs -C ROOT mcp --agent coder --prefix src
      shadowfs mcp --new-token --agent coder --prefix src && shadowfs mcp --http
    """
    mode = _mode(given)
    policy = {name: given[name] for name in _POLICY}
    if mode == "--http":
        with _loading():
            from shadowfs.service.listening import listen
            from shadowfs.service.mcp.http import PATH, make_app

        app = make_app(serving.open_gateway(call, **policy), given["origins"])
        tls = {name: given[name] for name in ("certfile", "keyfile")}
        listen(app, given["host"], given["port"], path=PATH, **tls)
    elif mode == "stdio":
        _serve_stdio(call, given["agent"], given["read_only"], given["prefixes"], policy)
    elif mode == "--new-token":
        _new_token(call, given["agent"], given["read_only"], given["prefixes"])
    else:
        _revoke(call, given["revoke"])


def _mode(given: dict[str, Any]) -> str:
    """An option that would do nothing is refused: an ignored --read-only is a false promise."""
    context = click.get_current_context()
    named = {n for n in given if context.get_parameter_source(n) is ParameterSource.COMMANDLINE}
    mode = next((each for each in _MODES if each[2:].replace("-", "_") in named), "stdio")
    for option in context.command.params:
        if option.name in named - _MODES[mode]:
            fitting = " or ".join(each for each, names in _MODES.items() if option.name in names)
            raise click.UsageError(f"{option.opts[0]} goes with {fitting}, not with {mode}")
    return mode


@contextmanager
def _loading() -> Iterator[None]:
    """Collecting while the SDK builds its models is a third of the time to start."""
    gc.disable()
    try:
        with needs_extra("mcp"):
            yield
    finally:
        gc.freeze()
        gc.enable()


def _serve_stdio(
    call: Invocation, agent: str, read_only: bool, prefixes: tuple[str, ...], policy: dict[str, Any]
) -> None:
    with _loading():
        from shadowfs.service.mcp.server import serve_stdio
    from shadowfs.service.access import Principal

    gateway = serving.open_gateway(call, admin=False, **policy)
    confined = gateway.registry.resolve(prefixes) or None
    # Python's handler would wait for the next line of input. A killed server's work is kept.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    principal = Principal(agent, agent, read_only=read_only, prefixes=confined)
    serve_stdio(gateway, gateway.under_policy(principal))


def _new_token(call: Invocation, agent: str, read_only: bool, prefixes: tuple[str, ...]) -> None:
    from shadowfs.service.access import Registry

    registry = Registry(call.workspace)
    principal, token = registry.register(agent, read_only=read_only, prefixes=prefixes or None)
    if principal.agent_id != agent:
        click.echo(f"{agent} is taken, so this agent is {principal.agent_id}", err=True)
    call.show({"agent_id": principal.agent_id, "token": token}, token)


def _revoke(call: Invocation, agent: str) -> None:
    from shadowfs.service.access import Registry

    registry = Registry(call.workspace)
    if not registry.revoke(agent):
        known = ", ".join(each.agent_id for each, revoked in registry.agents() if not revoked)
        raise ShadowError(f"no agent {agent} is registered; those with a token: {known or 'none'}")
    call.show({"ok": True, "agent_id": agent})
