"""The commands that read and stage files."""

from __future__ import annotations

import io
import os
import stat
import sys
from typing import IO

import click

from shadowfs.cli.app import Invocation, command, one_of, stdin

_CHUNK = 1 << 20


def _staged(call: Invocation, path: str) -> None:
    call.show({"ok": True, "txn_id": call.transaction().id if call.json else None, "path": path})


@command()
@click.argument("path")
def write(call: Invocation, path: str) -> None:
    """Stage a file, with its content from standard input.

    \b
      echo hello | shadowfs write notes/today.txt
      shadowfs cat a.txt | sort | shadowfs write a.txt
    """
    chunks = iter(lambda: stdin().read(_CHUNK), b"")
    call.transaction().write_stream(call.path(path), chunks)
    _staged(call, path)


@command()
@click.argument("path")
@click.option("--base", is_flag=True, help="As the transaction first saw it.")
@click.option("--ours", is_flag=True, help="As it is staged, even in kept work.")
@click.option("--theirs", is_flag=True, help="As it is in the tree now.")
def cat(call: Invocation, path: str, **flags: bool) -> None:
    """Print a file as the transaction sees it, or without one as it is committed.

    \b
      shadowfs cat src/app.py
    """
    from shadowfs.interface.files import Files

    file: IO[bytes]
    if (side := one_of(flags)) in ("base", "ours"):
        file = io.BytesIO(call.control.file_version(call.id(), call.path(path), side))
    elif side is None and (txn := call.reading()):
        file = txn.open(call.path(path), "rb")
    else:
        file = Files(call.workspace).open(call.path(path))
    with file:
        if not call.json:
            while chunk := file.read(_CHUNK):
                sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
            return
        data = file.read()
    try:
        call.show({"path": path, "content": data.decode(), "encoding": "utf-8"})
    except UnicodeDecodeError:
        import base64

        call.show({"path": path, "content": base64.b64encode(data).decode(), "encoding": "base64"})


@command()
@click.argument("path")
@click.argument("old")
@click.argument("new")
@click.option("--all", "--replace-all", "everywhere", is_flag=True, help="Replace each occurrence.")
@click.option("--encoding", help="For non-ASCII text in a file that is not UTF-8.")
def edit(
    call: Invocation, path: str, old: str, new: str, everywhere: bool, encoding: str | None
) -> None:
    """Replace text that occurs exactly once in a file.

    \b
      shadowfs edit README.md 'old words' 'new words'
      shadowfs edit -- run.sh --verbose --quiet
    """
    call.transaction().edit(call.path(path), old, new, replace_all=everywhere, encoding=encoding)
    _staged(call, path)


@command()
@click.argument("path")
@click.option("-r", "--recursive", is_flag=True, help="Delete a directory with all in it.")
def rm(call: Invocation, path: str, recursive: bool) -> None:
    """Stage a deletion.

    \b
      shadowfs rm old.txt
      shadowfs rm -r build
    """
    call.transaction().delete(call.path(path), recursive=recursive)
    _staged(call, path)


@command()
@click.argument("source")
@click.argument("destination")
def mv(call: Invocation, source: str, destination: str) -> None:
    """Stage a rename. A destination that is a directory, or ends in /, is moved into.

    \b
      shadowfs mv src lib
      shadowfs mv notes.txt archive/
    """
    txn = call.transaction()
    target = call.path(destination)
    if destination.endswith("/") or (txn.exists(target) and stat.S_ISDIR(txn.stat(target).st_mode)):
        destination = os.path.join(destination, os.path.basename(source.rstrip("/")))
    txn.rename(call.path(source), call.path(destination))
    _staged(call, destination)


@command("path")
@click.argument("path")
def real_path(call: Invocation, path: str) -> None:
    """Print a real path with a private copy, for any program to change.

    \b
      sed -i s/foo/bar/ "$(shadowfs path config.ini)"
      ruff format "$(shadowfs path src)"
    """
    found = call.transaction().path(call.path(path))
    if call.json:
        call.show({"path": str(found)})
    else:
        sys.stdout.buffer.write(os.fsencode(found) + b"\n")
