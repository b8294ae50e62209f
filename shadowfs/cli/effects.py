"""The command that lists and settles calls to outside systems."""

from __future__ import annotations

import click

from shadowfs.cli import output
from shadowfs.cli.app import Invocation, command, one_of
from shadowfs.cli.transactions import which
from shadowfs.errors import UnknownCall


@command(txn=False)
@which
@click.option("--done", is_flag=True, help="It took effect, or you saw to it.")
@click.option("--drop", is_flag=True, help="It is not wanted any more.")
@click.option("--retry", is_flag=True, help="Let resume_effects() make it again.")
def effects(call: Invocation, which: str | None, **flags: bool) -> None:
    """List the deliveries and compensations that are owed, or settle one.

    \b
      shadowfs effects
      shadowfs effects 7f3a9c --done
    """
    if outcome := one_of(flags):
        if which is None:
            raise click.UsageError(f"--{outcome} needs the id of a call")
        call.workspace.resolve_effect(which, outcome)
    found = [
        each for each in call.workspace.effects() if outcome or each.id.startswith(which or "")
    ]
    if which and not outcome and not found:
        raise UnknownCall(which)
    lines = []
    for each in found:
        what = f"{each.action} {each.tool} {output.value(each.arguments)}"
        lines.append(output.line(f"{each.id}  {each.agent}  {each.state}  {what}"))
        lines += [output.line(f"  {each.error}")] if each.error else []
    call.show(found, "\n".join(lines) or "no unsettled calls")
