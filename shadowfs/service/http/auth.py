"""The middleware that checks each request's token, and counts its agent's open requests."""

import base64
from collections import Counter
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from shadowfs.service.caller import Caller
from shadowfs.service.gateway import Gateway
from shadowfs.service.http.errors import answer
from shadowfs.service.http.threads import Threads

MAX_REQUESTS = 512
HEALTH, PAGE, SPEC = "/health", "/docs", "/openapi.json"


def token_of(scope: Scope) -> str:
    scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
    # A browser can send only a password. It would send it unasked, so it opens nothing else.
    if scheme.lower() == "basic" and scope["path"] in (PAGE, SPEC):
        with suppress(ValueError):
            return base64.b64decode(token).decode().partition(":")[2]
    return token.strip() if scheme.lower() == "bearer" else ""


class AuthMiddleware:
    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app = app
        self._gateway = gateway
        self._requests: Counter[str] = Counter()
        self._threads = Threads()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (scope["method"], scope["path"]) == ("GET", HEALTH):
            return await self._app(scope, receive, send)
        token = token_of(scope)
        if not token or (principal := self._gateway.authenticate(token)) is None:
            detail = "the token is unknown or revoked" if token else "no token was sent"
            scheme = "Basic" if scope["path"] in (PAGE, SPEC) else "Bearer"
            return await answer(
                {"detail": f"{detail}; send the header Authorization: Bearer TOKEN"},
                401,
                {"WWW-Authenticate": f'{scheme} realm="shadowfs"'},
            )(scope, receive, send)
        scope["caller"] = Caller(self._gateway, principal)
        scope["threads"] = self._threads
        scope["over_limit"] = self._requests[principal.agent_id] >= MAX_REQUESTS
        self._requests[principal.agent_id] += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._requests[principal.agent_id] -= 1
