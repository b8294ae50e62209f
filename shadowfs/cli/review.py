"""Proposing work, and reviewing it."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

import click

from shadowfs.cli import output
from shadowfs.cli.app import Invocation, command, control
from shadowfs.cli.transactions import describe, which
from shadowfs.errors import InvalidValue, ShadowError

if TYPE_CHECKING:
    from shadowfs.results import Receipt
    from shadowfs.revise.diff import Diff
    from shadowfs.transaction import Transaction


@command()
@which
@click.option("-m", "--message", help="What the reviewer should know.")
def propose(call: Invocation, which: str | None, message: str | None) -> None:
    """Freeze the work, with no timeout, for somebody else to review.

    \b
      shadowfs propose -m 'Split the parser'
    """
    (txn := call.transaction(which)).propose(message)
    call.show({"ok": True, "id": txn.id}, f"proposed {txn.id}")


@command(txn=False)
@which
@click.option("--accept", is_flag=True, help="Commit it without asking.")
@click.option("--reject", is_flag=True, help="Roll it back without asking. Its work is kept.")
@click.option("--drop", multiple=True, metavar="PATH", help="Leave this path or resource out.")
@click.option("--merge", is_flag=True, help="Merge with what has changed since it was proposed.")
def review(
    call: Invocation,
    which: str | None,
    accept: bool,
    reject: bool,
    drop: tuple[str, ...],
    merge: bool,
) -> None:
    """List the proposals; or show one, and on a terminal ask what to do with it.

    \b
      shadowfs review
      shadowfs review 7f3a9c
      shadowfs review 7f3a9c --drop notes.txt --accept
    """
    if (accept and reject) or (which is None and (accept or reject or drop)):
        raise click.UsageError("give a proposal's id, and at most one of --accept and --reject")
    if reject and (drop or merge):
        raise click.UsageError("--reject keeps all the work, and takes no --drop or --merge")
    if which is None:
        found = (each for each in call.control.unfinished() if each.state == "proposed")
        rows = [describe(call, each) for each in found]
        call.show([data for data, _ in rows], "\n".join(text for _, text in rows) or "no proposals")
        return
    txn = call.transaction(which)
    if call.workspace.status(txn.id).state != "proposed":
        raise ShadowError(f"transaction {txn.id} is still open; `shadowfs propose` freezes it")
    if drop:  # As one call, so that a mistyped name drops nothing.
        txn.discard(*map(call.resource, drop))
    shown = None
    if not (accept or reject):
        if call.json or drop or sys.stdin is None or not sys.stdin.isatty():
            _show(call, txn)
            return
        shown = ask(call, txn, sys.stdin)
        if shown is None and not click.confirm("Reject it? Otherwise it stays proposed", err=True):
            return
    if accept or shown is not None:
        receipt = commit_as_shown(call, txn, shown, merge=merge)
        output.warn(receipt.warnings)
        call.show({"ok": True, **vars(receipt)}, output.receipt(receipt))
    else:
        txn.rollback("explicit", keep=True)
        call.show(
            {"ok": True, "id": txn.id}, f"rejected {txn.id}; `shadowfs reopen` brings it back"
        )


def _show(call: Invocation, txn: Transaction) -> None:
    data, text = describe(call, call.workspace.status(txn.id))
    call.show({**data, "diff": (patch := txn.diff())}, text)
    if not call.json:
        output.print_patch(patch)


def _answer(question: str, choices: str, answers: TextIO) -> str:
    while True:
        click.echo(f"{question} ", nl=False, err=True)
        if not (line := answers.readline()):
            raise click.Abort
        if (letter := line.strip().lower()[:1]) and letter in choices:
            return letter


def ask(call: Invocation, txn: Transaction, answers: TextIO) -> Diff | None:
    """Show the work and ask. Gives what was accepted, or None if nothing was."""
    while True:
        shown = call.control.diff(txn.id)
        output.print_patch(shown.patch())
        output.warn(f"conflict {conflict}" for conflict in txn.conflicts())
        answer = _answer("Apply this? [y]es, [n]o, [f]ile by file:", "ynf", answers)
        if answer != "f":
            return shown if answer == "y" else None
        chosen, refused = list[str](), list[str]()
        for resource in shown.resources():
            output.print_patch(shown.only(resource).patch())
            wanted = _answer("Apply this one? [y]es, [n]o:", "yn", answers) == "y"
            (chosen if wanted else refused).append(resource)
        if not chosen:
            return None
        for resource in refused:
            with suppress(InvalidValue):  # It went with an earlier one.
                txn.discard(resource)
        if call.control.diff(txn.id) == (accepted := shown.only(*chosen)):
            return accepted
        output.warn(["what is left is not just what you chose, so here it is again"])


def commit_as_shown(
    call: Invocation, txn: Transaction, shown: Diff | None, *, merge: bool
) -> Receipt:
    def require_as_shown() -> None:
        if shown is not None and call.control.diff(txn.id) != shown:
            raise ShadowError(
                f"transaction {txn.id} is no longer what was shown, so nothing was applied; "
                "review it again"
            )

    return control(txn).commit_if(require_as_shown, None, merge)
