"""The routes about files."""

import base64

from fastapi import HTTPException

from shadowfs.service import operations
from shadowfs.service.coordinator import Reply
from shadowfs.service.http import replies, requests
from shadowfs.service.http.routing import AgentRequest, Routes, Within
from shadowfs.service.http.transactions import perform

route = Routes("files")


def _change(request: AgentRequest, op_type: str, body: requests.Operation) -> Reply:
    params = vars(body)
    return {**perform(request, op_type, params, body.txn_id), "path": params["path"]}


@route("POST /fs/write", replies.Written, stages="fs_write", commits=True)
def write(request: AgentRequest, body: requests.Write) -> Reply:
    """Create or replace a file, and make its parents."""
    reply = _change(request, "fs_write", body)
    return {**reply, "size_bytes": len(operations.content_of(vars(body)))}


@route("GET /fs/read", replies.File)
def read(
    request: AgentRequest, path: str, txn_id: Within = None, encoding: requests.Encoding = "utf-8"
) -> Reply:
    """A file, and the version to give as `if_match`."""
    file = request.viewer.read(path, txn_id)
    try:
        content = (base64.b64encode(file.data) if encoding == "base64" else file.data).decode()
    except UnicodeDecodeError as error:
        why = f"{path} is not UTF-8 text (see byte {error.start}); read it with encoding=base64"
        raise HTTPException(400, why) from None
    about = {"version": file.version, "encoding": encoding, "size_bytes": len(file.data)}
    return {"path": path, "content": content, **about}


@route("POST /fs/edit", replies.Changed, stages="fs_edit", commits=True)
def edit(request: AgentRequest, body: requests.Edit) -> Reply:
    """Replace text that occurs exactly once."""
    return _change(request, "fs_edit", body)


@route("POST /fs/delete", replies.Changed, stages="fs_delete", commits=True)
def delete(request: AgentRequest, body: requests.Delete) -> Reply:
    """Delete a file, a symlink or a directory."""
    return _change(request, "fs_delete", body)


@route("POST /fs/rename", replies.Changed, stages="fs_rename", commits=True)
def rename(request: AgentRequest, body: requests.Rename) -> Reply:
    """Move a file or a directory."""
    return _change(request, "fs_rename", body)


@route("GET /fs/list", replies.Listing)
def list_directory(request: AgentRequest, path: str = ".", txn_id: Within = None) -> Reply:
    """What is in a directory, sorted by name."""
    return {"path": path, "entries": request.viewer.entries(path, txn_id)}


@route("GET /fs/version", replies.Version)
def version(request: AgentRequest, path: str) -> Reply:
    """The committed version of a file, or of its absence."""
    return {"path": path, "version": request.viewer.version(path)}
