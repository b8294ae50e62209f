"""Printing for people and for programs."""

import json
import os
import re
import sys
import time
from collections.abc import Iterable
from typing import Any, TextIO

import click

from shadowfs.results import Change, shown_fields

# Names and messages come from agents, and must not steer the terminal or forge a line.
_UNSAFE = "[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]"


def print_json(data: Any) -> None:
    print(json.dumps(data, default=shown_fields), flush=True)


def print_text(text: str, file: TextIO | None = None) -> None:
    if not text.replace("\n", "").isprintable():
        text = re.sub(_UNSAFE, lambda match: ascii(match.group())[1:-1], text)
    stream = file or sys.stdout
    print(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream)
    stream.flush()


def print_patch(text: str) -> None:
    """Exact bytes for a program; colours, and nothing that could steer it, for a terminal."""
    if sys.stdout.isatty():
        from shadowfs.text.patch import for_terminal

        text = for_terminal(text)
        text = click.unstyle(text) if os.environ.get("NO_COLOR") else text
    sys.stdout.buffer.write(text.encode("utf-8", "surrogateescape"))
    sys.stdout.buffer.flush()


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_text(f"warning: {warning}", sys.stderr)


def line(text: str) -> str:
    return text.replace("\n", "\\n")


def value(content: Any) -> str:
    return json.dumps(content, ensure_ascii=False)


def when(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def changes(found: Iterable[Change]) -> list[str]:
    return [
        line(f"  {each.kind:<9}{f'{each.old_path} -> ' if each.old_path else ''}")
        + line(each.path or each.resource)
        for each in found
    ]
