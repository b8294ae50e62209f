"""The `shadowfs` command. It translates, and holds no rules."""

from __future__ import annotations


def main() -> None:
    import gc

    gc.disable()  # Collecting while modules load is a tenth of a short command's time.
    from shadowfs.cli import (  # noqa: F401
        agents,
        effects,
        files,
        history,
        mcp,
        review,
        revising,
        run,
        serve,
        transactions,
        upkeep,
        watch,
    )
    from shadowfs.cli.app import app

    gc.freeze()
    gc.set_threshold(50_000)  # The engine's modules have still to load.
    gc.enable()
    app(prog_name="shadowfs")
