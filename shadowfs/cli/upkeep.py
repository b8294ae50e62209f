"""The commands that look after `.shadowfs`. They must work where a workspace will not open."""

from __future__ import annotations

import sys

import click

from shadowfs.cli.app import ERROR, Invocation, command
from shadowfs.errors import RecoveryError, WayOut


@command(txn=False)
@click.option("--repair", is_flag=True, help="Also mend damage. Nothing is deleted.")
def recover(call: Invocation, repair: bool) -> None:
    """Finish or take back what a crash interrupted. Every other command does so too.

    \b
      shadowfs recover
      shadowfs recover --repair
    """
    from shadowfs.interface.workspaces import repair_damage

    done = [*(repair_damage(call.root) if repair else []), *call.control.recovered()]
    if left := call.workspace.check():
        lines = [".shadowfs has problems:", *left, *done]
        lines += ["It cannot be mended; `shadowfs prune` removes it."] if repair else []
        raise RecoveryError("\n".join(lines), way_out=None if repair else WayOut.REPAIR)
    call.show({"ok": True, "done": done}, "\n".join(done) or "nothing to recover")


@command(txn=False)
def check(call: Invocation) -> None:
    """List the problems in .shadowfs, and change nothing. Exits 1 if there are any.

    \b
      shadowfs check
    """
    from shadowfs.interface.workspaces import find_damage

    found = find_damage(call.root)
    advice = "`shadowfs recover --repair` mends what it can, and deletes nothing."
    call.show({"ok": not found, "problems": found}, "\n".join([*found, advice]) if found else "ok")
    if found:
        sys.exit(ERROR)
