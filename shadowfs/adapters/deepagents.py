"""A back end for Deep Agents, which stages a whole run in one transaction."""

import base64
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePosixPath

from shadowfs.adapters import _entries, _models
from shadowfs.errors import PathError, needs_extra
from shadowfs.interface.transactions import TransactionControl
from shadowfs.results import DirEntry
from shadowfs.transaction import Transaction

with needs_extra("deepagents"):
    from deepagents.backends import protocol, utils

__all__ = ["ShadowBackend"]

# The framework gives these to a model as pictures, video, sound or documents, and wants base64.
_MEDIA = {
    *(".gif", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".webp"),
    *(".3gpp", ".avi", ".flv", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"),
    *(".aac", ".aiff", ".flac", ".mp3", ".ogg", ".wav"),
    *(".pdf", ".ppt", ".pptx"),
}
_CODES: dict[type[Exception], str] = {
    FileNotFoundError: protocol.FILE_NOT_FOUND,
    PermissionError: protocol.PERMISSION_DENIED,
    IsADirectoryError: protocol.IS_DIRECTORY,
    NotADirectoryError: protocol.INVALID_PATH,
    PathError: protocol.INVALID_PATH,
}


class ShadowBackend(protocol.BackendProtocol):
    """The agent's `/` is the workspace's root. The caller commits the transaction."""

    def __init__(self, txn: Transaction) -> None:
        self._txn = _entries.require_transaction(txn)

    def ls(self, path: str) -> protocol.LsResult:
        try:
            found = _entries.entries(self._txn, _inside(path))
        except _models.FAILURES as error:
            return protocol.LsResult(error=_explain(error, path))
        return protocol.LsResult(entries=[_info(each) for each in found])

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> protocol.ReadResult:
        try:
            data = _models.read(self._txn, _file(file_path))
            if PurePosixPath(file_path).suffix.lower() in _MEDIA:
                content = base64.b64encode(data).decode()
                return protocol.ReadResult(file_data={"content": content, "encoding": "base64"})
            text = _models.require_text(file_path, data)
        except _models.FAILURES as error:
            return protocol.ReadResult(error=_explain(error, file_path))
        return utils.slice_read_response({"content": text, "encoding": "utf-8"}, offset, limit)

    def write(self, file_path: str, content: str) -> protocol.WriteResult:
        control, path = TransactionControl(self._txn), _file(file_path)
        try:
            try:
                control.rewrite(path, lambda _, data: _models.respell(file_path, data, content))
            except FileNotFoundError:
                self._txn.write_text(path, content)
        except _models.FAILURES as error:
            return protocol.WriteResult(error=_explain(error, file_path))
        return protocol.WriteResult(path=file_path)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> protocol.EditResult:
        try:
            data = _models.read(self._txn, _file(file_path))
            before = _models.require_text(file_path, data)
            _models.require_spelling(file_path, data, old_string + new_string)
            self._txn.edit(_file(file_path), old_string, new_string, replace_all=replace_all)
        except _models.FAILURES as error:
            return protocol.EditResult(error=_explain(error, file_path))
        count = before.count(old_string.replace("\r\n", "\n")) if replace_all else 1
        return protocol.EditResult(path=file_path, occurrences=count)

    def delete(self, file_path: str) -> protocol.DeleteResult:
        try:
            self._txn.delete(_file(file_path), recursive=True)
        except _models.FAILURES as error:
            return protocol.DeleteResult(error=_explain(error, file_path))
        return protocol.DeleteResult(path=file_path)

    def _matching(self, pattern: str | None, path: str | None) -> Iterator[DirEntry]:
        matches = utils.compile_grep_include_glob(pattern) if pattern else None
        top = _inside(path or "/")
        for file in _entries.files(self._txn, top):
            below = file.path[len(top) :].lstrip("/") or os.path.basename(top)
            if matches is None or matches(below):
                yield file

    def glob(self, pattern: str, path: str | None = None) -> protocol.GlobResult:
        try:
            return protocol.GlobResult(matches=list(map(_info, self._matching(pattern, path))))
        except (*_models.FAILURES, utils.InvalidGlobPatternError) as error:
            return protocol.GlobResult(error=_explain(error, path or "/"))

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> protocol.GrepResult:
        hits = _models.search(self._txn, pattern, self._matching(glob, path))
        try:
            found = list(islice(hits, None if max_count is None else max(max_count, 0)))
            truncated = next(hits, None) is not None
        except (*_models.FAILURES, utils.InvalidGlobPatternError) as error:
            return protocol.GrepResult(error=_explain(error, path or "/"))
        return protocol.GrepResult(
            matches=[{"path": f"/{name}", "line": at, "text": text} for name, at, text in found],
            truncated=truncated,
        )

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[protocol.FileUploadResponse]:
        replies = [protocol.FileUploadResponse(path) for path, _ in files]
        for reply, (path, data) in zip(replies, files, strict=True):
            try:
                self._txn.write_bytes(_file(path), data)
            except _models.FAILURES as error:
                reply.error = _CODES.get(type(error)) or _explain(error, path)
        return replies

    def download_files(self, paths: list[str]) -> list[protocol.FileDownloadResponse]:
        replies = [protocol.FileDownloadResponse(path) for path in paths]
        for reply in replies:
            try:
                reply.content = self._txn.read_bytes(_file(reply.path))
            except _models.FAILURES as error:
                reply.error = _CODES.get(type(error)) or _explain(error, reply.path)
        return replies


def _inside(path: str) -> str:
    return "/".join(name for name in path.split("/") if name not in ("", "."))


def _file(path: str) -> str:
    return _inside(path) or "."


def _info(entry: DirEntry) -> protocol.FileInfo:
    path = _models.printable(f"/{entry.path}{'/' * entry.is_dir()}")
    return {"path": path, "is_dir": entry.is_dir(), "size": _entries.size(entry)}


def _explain(error: Exception, path: str) -> str:
    return f"Error: {_models.explain(error, path, 'ls')}"
