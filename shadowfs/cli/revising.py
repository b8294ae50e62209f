"""The commands that bring work back, merge it and settle its conflicts."""

from __future__ import annotations

import sys

import click

from shadowfs.cli import output
from shadowfs.cli.app import CONFLICT, Invocation, command, one_of
from shadowfs.cli.transactions import timeout, which


@command()
@which
@timeout
@click.option("--drop-calls", is_flag=True, help="Leave out its tool calls and its messages.")
def reopen(call: Invocation, which: str | None, timeout: float, drop_calls: bool) -> None:
    """Bring back work that conflicted, timed out or lost its process. Prints the new id.

    \b
      export SHADOWFS_TXN=$(shadowfs reopen 7f3a9c)
      shadowfs commit --merge
    """
    txn = call.workspace.reopen(
        call.id(which), timeout=timeout or None, detached=True, drop_calls=drop_calls
    )
    call.show({"id": txn.id, "txn_id": txn.id}, txn.id)


@command()
@which
def rebase(call: Invocation, which: str | None) -> None:
    """Merge what has changed meanwhile into the staged view. Exits 3 if conflicts are left.

    \b
      shadowfs rebase && shadowfs commit
    """
    left = call.transaction(which).rebase()
    lines = [output.line(f"conflict {conflict}") for conflict in left]
    advice = "See `shadowfs cat --base|--ours|--theirs PATH`, then `shadowfs resolve`."
    call.show(
        {"ok": not left, "conflicts": left}, "\n".join([*lines, advice]) if left else "no conflicts"
    )
    if left:
        sys.exit(CONFLICT)


@command()
@click.argument("path")
@click.argument("side", type=click.Choice(["ours", "theirs"]), required=False)
@click.option("--ours", is_flag=True, help="Keep what is staged now.")
@click.option("--theirs", is_flag=True, help="Drop it, and keep the other side.")
def resolve(call: Invocation, path: str, side: str | None, **flags: bool) -> None:
    """Settle one conflict, named by its path or its resource.

    \b
      shadowfs write src/app.py < merged.py && shadowfs resolve src/app.py ours
      shadowfs resolve shared:plan theirs
    """
    flag = one_of(flags)
    if len(sides := {side, flag} - {None}) != 1:
        raise click.UsageError("choose one side: ours or theirs")
    call.transaction().resolve(call.resource(path), sides.pop() or "")
    call.show({"ok": True, "path": path})


@command()
@click.argument("path")
def discard(call: Invocation, path: str) -> None:
    """Unstage one path or resource.

    \b
      shadowfs discard scratch.txt
    """
    call.transaction().discard(call.resource(path))
    call.show({"ok": True, "path": path})
