"""The command that follows a workspace's events."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from shadowfs.cli import output
from shadowfs.cli.app import Invocation, command

if TYPE_CHECKING:
    from shadowfs.results import Event


@command(txn=False)
@click.option("--poll", is_flag=True, help="Compare snapshots, for network and container mounts.")
def watch(call: Invocation, poll: bool) -> None:
    """Print every event as it comes, until Ctrl-C: commits, conflicts and outside changes.

    \b
      shadowfs watch
      shadowfs watch --poll --json
    """
    from queue import Queue

    from shadowfs.workspace import Workspace

    # Printing here, and not in the subscriber, lets a closed pipe end the command.
    events: Queue[Event] = Queue()
    with suppress(KeyboardInterrupt), Workspace(call.root, watch="poll" if poll else True) as ws:
        ws.subscribe(events.put)
        output.print_text(f"watching {ws.root}; Ctrl-C stops", sys.stderr)
        while True:
            event = events.get()
            call.show(event, _line(event))


def _line(event: Event) -> str:
    payload = event.payload
    if event.type == "fs.out_of_band":
        words = [payload["change"], payload["path"]]
        words += ["->", payload["to"]] if "to" in payload else []
    else:
        words = [word for word in (event.txn_id, event.agent) if word]
        words += [f"{key}={output.value(payload[key])}" for key in payload if key != "txn_id"]
    return output.line(f"{output.when(event.timestamp)}  {event.type:<16} {' '.join(words)}")
