"""An `apply_patch` editor and file tools for the OpenAI Agents SDK, on one transaction."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext

from shadowfs.adapters import _entries, _hunks, _models
from shadowfs.errors import EditError, needs_extra
from shadowfs.interface.transactions import TransactionControl
from shadowfs.transaction import Transaction

with needs_extra("openai-agents"):
    from agents import ApplyPatchTool, Tool, apply_diff, function_tool
    from agents.editor import ApplyPatchOperation, ApplyPatchResult

__all__ = ["ShadowEditor", "file_tools"]

_PAGE = 40_000  # Characters in one answer.
_WIDTH = 300  # Of a line that a search finds.
# The SDK stops reading a diff at such a line, and says nothing.
_CUT_SHORT = re.compile(r"^\*\*\* ((Add|Update|Delete) File:|End Patch\s*\S)", re.MULTILINE)


class ShadowEditor:
    """An `ApplyPatchEditor` that stages each operation whole, or not at all."""

    def __init__(self, txn: Transaction) -> None:
        self._txn = _entries.require_transaction(txn)

    def create_file(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        def create() -> str:
            data = _apply(operation, None).encode()
            try:
                with self._txn.open(operation.path, "xb") as file:
                    file.write(data)
            except FileExistsError:
                raise EditError(f"{operation.path} exists; update it, or delete it first") from None
            return f"Created {operation.path}"

        return _attempt(create, operation.path)

    def update_file(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        path, txn = operation.path, self._txn
        move_to = operation.move_to if operation.move_to != path else None

        def patched(_: str, data: bytes) -> bytes:
            before = _models.require_text(path, data)
            if (after := _apply(operation, before)) == before and not move_to:
                raise EditError(f"the diff changes nothing in {path}; mark lines with - and +")
            return _models.respell(path, data, after)

        def update() -> str:
            if move_to and txn.exists(move_to):
                raise EditError(f"{move_to} exists; delete it first, or choose another name")
            with txn.savepoint() if move_to else nullcontext():
                if operation.diff or not move_to:
                    TransactionControl(txn).rewrite(path, patched)
                if move_to:
                    txn.rename(path, move_to)
            return f"Updated {path}" + (f", and moved it to {move_to}" if move_to else "")

        return _attempt(update, f"{path} -> {move_to}" if move_to else path)

    def delete_file(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        def delete() -> str:
            found = _entries.entry(self._txn, operation.path)
            if found.is_dir(follow_symlinks=False) and self._txn.listdir(operation.path):
                raise EditError(f"{operation.path} is a directory; delete each file in it first")
            self._txn.delete(operation.path)
            return f"Deleted {operation.path}"

        return _attempt(delete, operation.path)


def _apply(operation: ApplyPatchOperation, text: str | None) -> str:
    diff = operation.diff or ""
    if _CUT_SHORT.search(diff):
        raise EditError("a diff holds one file's lines and no *** header; send each file apart")
    try:
        if text is None:
            return apply_diff("", diff, mode="create")
        return _updated(text.split("\n"), diff)
    except ValueError as error:
        way_out = (
            "Start every line of a new file with +."
            if text is None
            else "Call read_file, and copy the lines around your change exactly."
        )
        raise EditError(f"the diff does not fit {operation.path}. {error}\n{way_out}") from error


def _updated(lines: list[str], diff: str) -> str:
    result: list[str] = []
    position = 0
    for start, end, hunk in _hunks.place(lines, diff):
        # No text has a NUL. As a last line, it tells no lines from one empty line.
        changed = apply_diff("\n".join([*lines[start:end], "\0"]), hunk)
        result += lines[position:start] + changed.split("\n")[:-1]
        position = end
    return "\n".join(result + lines[position:])


def _attempt(work: Callable[[], str], path: str) -> ApplyPatchResult:
    try:
        return ApplyPatchResult("completed", work())
    except _models.FAILURES as error:
        return ApplyPatchResult("failed", f"Error: {_models.explain(error, path, 'list_files')}")


def _page(rows: Callable[[], Iterable[str]], path: str, more: Callable[[int], str]) -> str:
    """The rows that fit in one answer, and how to get the rest."""

    def gather() -> str:
        taken: list[str] = []
        room = _PAGE
        for row in rows():
            if taken and len(row) > room:
                return "\n".join([*taken, f"[There is more: {more(len(taken))}.]"])
            taken.append(row if len(row) <= _PAGE else f"{row[:_PAGE]}[The line is cut here.]")
            room -= len(row) + 1
        return "\n".join(taken) if taken else "[There is nothing to show.]"

    return _models.printable(_attempt(gather, path).output or "")


def file_tools(txn: Transaction) -> list[Tool]:
    """`apply_patch`, with the tools to read what it stages. The caller commits the transaction."""
    editor = ShadowEditor(txn)

    def read_file(path: str, first_line: int = 1) -> str:
        """Read a text file, with your changes so far.

        Args:
            path: Relative to the project's root.
            first_line: The line to start at, counted from 1.
        """
        start = max(first_line, 1)

        def rows() -> Iterator[str]:
            text = _models.require_text(path, _models.read(txn, path))
            return (line.removesuffix("\n") for line in _models.lines(text)[start - 1 :])

        return _page(rows, path, lambda shown: f"call again with first_line={start + shown}")

    def list_files(path: str = ".") -> str:
        """List a directory. The name of a directory in it ends with a slash.

        Args:
            path: Relative to the project's root.
        """

        def rows() -> Iterator[str]:
            return (each.path + "/" * each.is_dir() for each in _entries.entries(txn, _top(path)))

        return _page(rows, path, lambda _: "search_files finds a file by its content")

    def search_files(text: str, path: str = ".") -> str:
        """Find the lines that hold some text, as PATH:NUMBER:LINE.

        Args:
            text: Matched literally, within one line. It is not a regular expression.
            path: The file or directory to search, relative to the project's root.
        """

        def rows() -> Iterator[str]:
            for name, number, line in _models.search(txn, text, _entries.files(txn, _top(path))):
                yield f"{name}:{number}:{line[:_WIDTH]}{'...' * (len(line) > _WIDTH)}"

        return _page(rows, path, lambda _: "search for longer text, or in one directory")

    readers = function_tool(read_file), function_tool(list_files), function_tool(search_files)
    return [ApplyPatchTool(editor), *readers]


def _top(path: str) -> str:
    return "" if (path := path.rstrip("/")) == "." else path
