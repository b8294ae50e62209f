"""The commands that look after `.shadowfs`. They must work where a workspace will not open."""

from __future__ import annotations

import sys

import click

from shadowfs.cli.app import ERROR, Call, command


@command(txn=False)
@click.option("--repair", is_flag=True, help="Also mend damage. Nothing is deleted.")
def recover(call: Call, repair: bool) -> None:
    """Finish or take back what a crash interrupted. Every other command does so too.

    \b
      shadowfs recover
      shadowfs recover --repair
    """
    from shadowfs.core import check as checking
    from shadowfs.core import repair as repairing
    from shadowfs.core.errors import RecoveryError
    from shadowfs.core.layout import REPAIR, Layout
    from shadowfs.core.store import Store

    done = repairing.repair(Store(Layout(call.root))) if repair else []
    store = call.workspace._store
    done += store.recovered
    if left := checking.problems(store):
        advice = "It cannot be mended; `shadowfs prune` removes it." if repair else REPAIR
        raise RecoveryError("\n".join([".shadowfs has problems:", *left, *done, advice]))
    call.show({"ok": True, "done": done}, "\n".join(done) or "nothing to recover")


@command(txn=False)
def check(call: Call) -> None:
    """List the problems in .shadowfs, and change nothing. Exits 1 if there are any.

    \b
      shadowfs check
    """
    from shadowfs.core.check import problems
    from shadowfs.core.layout import Layout
    from shadowfs.core.store import Store

    found = problems(Store(Layout(call.root)))
    advice = "`shadowfs recover --repair` mends what it can, and deletes nothing."
    call.show({"ok": not found, "problems": found}, "\n".join([*found, advice]) if found else "ok")
    if found:
        sys.exit(ERROR)
