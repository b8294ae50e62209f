"""Reading a request's JSON within limits, and telling what a bad one was about."""

import asyncio
import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fastapi import HTTPException, Request
from pydantic_core import from_json

from shadowfs.service.gateway import MAX_READER_BYTES, READER_TOO_LARGE

MAX_BYTES = 96 << 20  # Room for the largest file that can be read, in base64.
_DRAIN_SECONDS = 1
_OVERLAP = 8192
_NAMING = re.compile(rb'"(txn_id|path|key|to_id)"\s{0,99}:\s{0,99}("(?:[^"\\]|\\.){0,4096}")')


class Body:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._chunks: list[bytes] = []
        self._more = True

    async def _next(self) -> bytes:
        message = await self._request.receive()
        self._more = message.get("more_body", False)
        if message["type"] != "http.request":
            raise HTTPException(400, "the connection closed before the whole body had come")
        return bytes(message.get("body", b""))

    async def read(self, *, read_only: bool) -> Any:
        """The value, or None if there is no body. The content type is not looked at."""
        size, declared = 0, int(self._request.headers.get("content-length", 0))
        while max(size, declared) <= (MAX_READER_BYTES if read_only else MAX_BYTES):
            if not self._more:
                self._chunks = [b"".join(self._chunks).removeprefix(codecs.BOM_UTF8)]
                return _parse(self._chunks[0])
            self._chunks.append(await self._next())
            size += len(self._chunks[-1])
        if read_only:
            raise HTTPException(403, READER_TOO_LARGE)
        detail = f"the body is over {MAX_BYTES >> 20} MiB; write so large a file on the host"
        raise HTTPException(413, detail)

    async def salvage(self, *, drain: bool) -> dict[str, Any]:
        """As much of a refused body as can be made out.

        With `drain`, the rest of an oversized one is searched for its `txn_id`, and not stored.
        """
        data = b"".join(self._chunks)
        if not self._more:
            with suppress(ValueError, RecursionError):
                if isinstance(whole := json.loads(data), dict):
                    return whole
        found = dict(reversed(list(_names(data))))
        with suppress(TimeoutError, HTTPException):
            while drain and self._more and "txn_id" not in found:
                data = data[-_OVERLAP:] + await asyncio.wait_for(self._next(), _DRAIN_SECONDS)
                found = dict(_names(data)) | found
        return found


def _names(data: bytes) -> Iterator[tuple[str, str]]:
    for match in _NAMING.finditer(data):
        with suppress(ValueError):
            yield match[1].decode(), json.loads(match[2])


def _parse(data: bytes) -> Any:
    try:
        # Unlike the standard parser, this one refuses lone surrogates and bounds the nesting.
        return from_json(data, allow_inf_nan=False, cache_strings="keys") if data else None
    except ValueError as error:
        advice = ""
        if "recursion" in str(error):
            advice = "; it is nested too deeply"
        elif "surrogate" in str(error) or "hex escape" in str(error):
            advice = "; a lone surrogate is not text, so send such content as base64"
        raise HTTPException(400, f"the body is not valid JSON in UTF-8: {error}{advice}") from None
