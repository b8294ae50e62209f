"""The tools for files."""

import base64
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field

from shadowfs.errors import InvalidValue
from shadowfs.service.coordinator import Reply
from shadowfs.service.mcp import paging
from shadowfs.service.mcp.client import Client
from shadowfs.service.mcp.tool import Answer, Limit, Offset, Operation, Paged, Tool, Within
from shadowfs.service.viewer import File
from shadowfs.text.encoding import is_text

Path = Annotated[str, Field(description="Relative to the workspace's root, or absolute inside it.")]
Encoding = Annotated[Literal["utf-8", "base64"], Field(description="base64 is for binary files.")]


class Read(Paged, tool="fs_read", read_only=True):
    """Read a file exactly as it is, without line numbers. A long file comes in pages, and each
    names the call for the next. Read a file before you change it: the server then refuses your
    change if somebody else has changed the file since, rather than overwrite their work."""

    path: Path
    txn_id: Within = None
    encoding: Encoding = "utf-8"

    def run(self, client: Client) -> Answer:
        file = client.read(self.path, self.txn_id)
        about = {"path": file.path, "size_bytes": len(file.data), "encoding": self.encoding}
        answer = self.page(self._text(file), "content", "[The file is empty.]", **about)
        if client.shown(file, self.txn_id, from_start=not (self.offset or self.column)):
            return answer
        note = "The file has changed since you last saw it. To change it, read from offset 0 first."
        return Answer({**answer.data, "note": note}, [*answer.texts, f"[{note}]"])

    def _text(self, file: File) -> str:
        if self.encoding == "base64":
            return base64.encodebytes(file.data).decode()
        with suppress(UnicodeDecodeError):
            if is_text(file.data):
                return file.data.decode()
        cause = f'{file.path} ({len(file.data)} bytes) is not UTF-8 text. Pass encoding="base64".'
        raise InvalidValue(cause)


class List(Tool, tool="fs_list", read_only=True):
    """List one directory, sorted by name. If `next` is not null, call again with its offset."""

    path: Path = "."
    txn_id: Within = None
    offset: Offset = 0
    limit: Limit = 200

    def run(self, client: Client) -> Reply:
        entries = client.viewer.entries(self.path, self.txn_id)
        return paging.of_list("entries", entries, self.offset, self.limit)


class Write(Operation, tool="fs_write", destructive=True, idempotent=True):
    """Create a file, with any missing directories, or replace all of its content. To change a
    part of one, use fs_edit. Refused if the file has changed since you last saw it."""

    path: Path
    content: str = Field(description="The whole new content.")
    encoding: Encoding = "utf-8"


class Edit(Operation, tool="fs_edit", destructive=True):
    """Replace exact text in a file, and leave every other byte as it is. Refused if the file has
    changed since you last saw it."""

    path: Path
    old_string: str = Field(description="It must occur once; include nearby lines if need be.")
    new_string: str = Field(description="What takes its place.")
    replace_all: bool = Field(False, description="Replace every occurrence.")
    encoding: str | None = Field(
        None, description="Only for a file that is not UTF-8: its encoding, such as cp932."
    )


class Delete(Operation, tool="fs_delete", destructive=True):
    """Delete a file, a symlink or a directory. Refused if a file that would go has changed since
    you last saw it."""

    path: Path
    recursive: bool = Field(False, description="Needed for a directory that is not empty.")


class Rename(Operation, tool="fs_rename", destructive=True):
    """Move a file or a directory, replacing any file at the destination. Refused if either has
    changed since you last saw it."""

    path: Path
    to: str = Field(description="The whole new path, not only the directory to move it into.")
