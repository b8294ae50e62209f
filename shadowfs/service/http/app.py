"""The FastAPI application."""

from importlib.metadata import version

from fastapi import FastAPI, Response

from shadowfs.service.gateway import Gateway
from shadowfs.service.http import agents, auth, errors, events, files, replies, transactions


async def health() -> Response:
    """Whether the server is up. This alone needs no token."""
    return errors.answer({"ok": True})


def make_app(gateway: Gateway) -> FastAPI:
    app = FastAPI(
        title="shadowfs",
        summary="Transactions for an ordinary directory",
        version=version("shadowfs"),
        docs_url=auth.PAGE,
        openapi_url=auth.SPEC,
        redoc_url=None,
        redirect_slashes=False,
    )
    for module in (transactions, files, agents, events):
        module.route.add_to(app)
    app.get(auth.HEALTH, response_model=replies.Done, openapi_extra={"security": []})(health)
    app.add_exception_handler(Exception, errors.fault)
    app.add_middleware(auth.AuthMiddleware, gateway)
    describe = app.openapi

    def with_token() -> dict[str, object]:
        """The middleware asks for the token, so no route declares it."""
        spec = describe()
        spec["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return spec | {"security": [{"token": []}]}

    app.openapi = with_token  # type: ignore[method-assign]
    return app
