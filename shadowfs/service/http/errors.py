"""The status and `detail` that each failure answers with."""

from __future__ import annotations

import dataclasses
import errno
import json
from collections.abc import Mapping
from typing import Any

from fastapi import HTTPException, Response
from fastapi.exceptions import RequestValidationError

from shadowfs.errors import (
    ConflictError,
    Forbidden,
    FrontierTimeout,
    LockTimeout,
    RecoveryError,
    ShadowError,
    Unavailable,
    UnknownTransaction,
    WayOut,
    describe,
)
from shadowfs.service.access import UnknownAgent
from shadowfs.service.gateway import TooMany
from shadowfs.service.operations import UnknownKey

EXPECTED = (ShadowError, OSError, UnicodeError, HTTPException, RequestValidationError)
MISSING = (FileNotFoundError, UnknownKey)
_STATUSES: list[tuple[Any, int]] = [
    (Forbidden, 403),
    ((UnknownTransaction, UnknownAgent, *MISSING), 404),
    (FrontierTimeout, 423),
    (TooMany, 429),
    ((LockTimeout, RecoveryError, Unavailable), 503),
]
_WAYS_OUT = {
    WayOut.REOPEN: "POST /txn/{id}/reopen brings its work back",
    WayOut.LIST_TRANSACTIONS: "GET /txn lists them",
    WayOut.LIST_STAGED: "GET /txn/{id}/diff shows what is",
    WayOut.LIST_COMMITS: "GET /history lists the commits",
}
_OUR_TROUBLE = {errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT}


def _fields(value: Any) -> dict[str, Any]:
    return {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.repr}


# ASCII, since a file name that is not UTF-8 has only an escaped form.
encode = json.JSONEncoder(default=_fields, separators=(",", ":")).encode


def answer(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(data), status, headers, "application/json")


def detail(error: Exception) -> Any:
    if isinstance(error, HTTPException):
        return error.detail
    if isinstance(error, ConflictError):
        resources = [conflict.resource for conflict in error.conflicts]
        return {"ok": False, "txn_id": error.txn_id, "conflicts": resources}
    if isinstance(error, RequestValidationError):
        return "; ".join(map(_invalid, error.errors()[:10]))
    return describe(error, _WAYS_OUT)


def _invalid(problem: Mapping[str, Any]) -> str:
    """Pydantic's own report repeats the input, which may be huge."""
    source, *names = problem["loc"]
    if not names:
        return "the body must be a JSON object"
    return f"{'.'.join(map(str, names))} in the {source}: {problem['msg']}"


def _status(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    if isinstance(error, ConflictError):
        return 409
    if isinstance(error, OSError) and error.errno in _OUR_TROUBLE:
        return 503
    return next((status for kinds, status in _STATUSES if isinstance(error, kinds)), 400)


def failure(error: Exception) -> Response:
    return answer({"detail": detail(error)}, _status(error))


def fault(_: object, error: Exception) -> Response:
    return answer({"detail": f"a fault in shadowfs ({type(error).__name__}); see its log"}, 500)
