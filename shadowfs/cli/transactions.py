"""The commands that begin, end and inspect transactions."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import click

from shadowfs.cli import checking, output
from shadowfs.cli.app import Invocation, command, control
from shadowfs.errors import ShadowError, TransactionClosed

if TYPE_CHECKING:
    from shadowfs.results import Status

which = click.argument("which", metavar="[ID]", required=False)
timeout = click.option(
    "--timeout",
    type=click.FloatRange(0),
    default=60.0,
    show_default=True,
    metavar="SECONDS",
    help="Roll it back after this long, keeping the work. 0 means never.",
)


@command(txn=False)
@click.argument("name", metavar="[AGENT]", required=False)
@click.option("--agent", default="default", show_default=True, help="Whose transaction it is.")
@timeout
@click.option(
    "--isolation",
    type=click.Choice(["read_committed", "serializable"]),
    default="read_committed",
    show_default=True,
    help="serializable checks what was read, too.",
)
@click.option(
    "--on-conflict",
    type=click.Choice(["fail", "merge"]),
    default="fail",
    show_default=True,
    help="merge lets changes to different lines both land.",
)
@click.option("--strict-mtime", is_flag=True, help="Conflict even on a save of identical bytes.")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    metavar="SCOPE",
    help="Wait until no earlier transaction claims this: fs:src/, shared:plan or any other name.",
)
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=60.0,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for a scope.",
)
def begin(call: Invocation, name: str | None, agent: str, timeout: float, **options: Any) -> None:
    """Start a transaction, and print its id.

    \b
      export SHADOWFS_TXN=$(shadowfs begin --agent planner --timeout 600)
    """
    agent = agent if name is None else name
    options["scopes"] = [call.scope(each) for each in options["scopes"]]
    txn = call.workspace.begin(agent, timeout=timeout or None, detached=True, **options)
    call.show({"id": txn.id, "txn_id": txn.id}, txn.id)


@command()
@which
@click.option("-m", "--message", help="A note for the history.")
@click.option("--merge", is_flag=True, help="Let changes to different lines both land.")
@checking.check_option
def commit(
    call: Invocation, which: str | None, message: str | None, merge: bool, check: str | None
) -> None:
    """Apply all that is staged, or nothing.

    \b
      shadowfs commit -m 'Rename the parser'
    """
    txn = call.transaction(which)
    if check and not checking.passes(call, txn, check, control(txn).merges(merge)):
        raise ShadowError(f"the check failed, so nothing was applied; {txn.id} is still open")
    receipt = txn.commit(message=message, merge=merge and not check)
    output.warn(receipt.warnings)
    call.show({"ok": True, **vars(receipt)}, output.receipt(receipt))


@command()
@which
def rollback(call: Invocation, which: str | None) -> None:
    """Drop all that is staged.

    \b
      shadowfs rollback 7f3a9c
    """
    try:
        call.transaction(which).rollback()
    except TransactionClosed as closed:
        if closed.reason == "committed":
            raise
    found = call.workspace.status(call.id(which))
    call.show({"ok": True, **vars(found)}, _headline(found))


@command()
@click.argument("seconds", type=float)
def extend(call: Invocation, seconds: float) -> None:
    """Move a transaction's timeout later.

    \b
      shadowfs extend 300
    """
    call.transaction().extend(seconds)
    found = call.workspace.status(call.id())
    call.show(found, _headline(found))


@command()
@which
@click.option("--all", "everything", is_flag=True, help="List every transaction that is known.")
def status(call: Invocation, which: str | None, everything: bool) -> None:
    """Show who is holding what, and what would conflict; or one transaction.

    \b
      shadowfs status
      shadowfs status 7f3a9c --json
    """
    if os.path.isdir(call.root) and not call.has_workspace and not (which or call.txn_id):
        call.show([], "no open transactions, and no kept work")
        return
    workspace = call.workspace
    if (which or call.txn_id) and not everything:
        data, text = describe(call, workspace.status(call.id(which)))
        call.show(data, text)
        return
    found = workspace.transactions() if everything else call.control.unfinished()
    rows = [describe(call, each) for each in found]
    text = "\n".join(text for _, text in rows) or "no open transactions, and no kept work"
    call.show([data for data, _ in rows], text)
    output.warn(call.control.warnings())


def _headline(found: Status) -> str:
    state = found.state.replace("_", " ") + (f" ({found.reason})" if found.reason else "")
    parts = [found.id, found.agent, state, f"{found.ops_count} ops"]
    if found.state == "open" and found.expires_in_seconds is not None:
        parts.append(f"{found.expires_in_seconds:.0f} s left")
    parts += [f"waits for {found.waiting_for}"] if found.waiting_for else []
    parts += ["work kept"] if found.kept else []
    parts += [found.message] if found.message else []
    return output.line("  ".join(parts))


def describe(call: Invocation, found: Status) -> tuple[dict[str, Any], str]:
    data, lines = dict(vars(found)), [_headline(found)]
    lines += [output.line(f"  claims   {scope}") for scope in found.scopes]
    conflicts: list[Any] = list(found.conflicts)
    if found.state in ("open", "proposed"):
        try:
            txn = call.workspace.transaction(found.id)
            data["changes"], conflicts = txn.changes(), txn.conflicts()
        except TransactionClosed:
            return describe(call, call.workspace.status(found.id))
        data["conflicts"] = [conflict.resource for conflict in conflicts]
        lines += output.changes(data["changes"])
    lines += [output.line(f"  conflict {conflict}") for conflict in conflicts]
    lines += [output.line(f"  warning: {warning}") for warning in found.warnings]
    return data, "\n".join(lines)
