"""The routes, and what every request to them has in common."""

import asyncio
import logging
import traceback
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from minos_client import AsyncClient
from minos_core import Model
from minos_gateway._replies import CLIENT_DISCONNECTED, HttpError, json_reply, new_request_id

T = TypeVar("T")
Headers = dict[bytes, bytes]
Handler = Callable[[Request, Headers, str], Awaitable[object]]
_ROUTES = "the routes are POST /v1/systemone, GET /v1/models and GET /health"
_LOG = logging.getLogger("minos.gateway")


class Api(ABC):
    """The routes of a server. A handler takes the request, its headers and id, and returns data."""

    def __init__(self, client: AsyncClient) -> None:
        self.client = client

    @abstractmethod
    async def decide(self, request: Request, headers: Headers, request_id: str) -> object: ...

    @abstractmethod
    async def list_models(self, request: Request, headers: Headers, request_id: str) -> object: ...

    @abstractmethod
    def check_address(self, headers: Headers) -> None:
        """Raise `HttpError` if the request may not use even the routes that need no token."""

    def on_reply(self, request: Request, status: int) -> None:  # noqa: B027 (it is optional)
        """Called as each request ends."""

    def as_app(self) -> Starlette:
        handlers = {
            "/v1/systemone": ("POST", self.decide),
            "/v1/models": ("GET", self.list_models),
            "/health": ("GET", self._health),
        }
        routes = [
            Route(path + slash, self._endpoint(handler), methods=[method])
            for slash in ("", "/")
            for path, (method, handler) in handlers.items()
        ]
        not_found = self._endpoint(self._not_found)

        async def on_no_route(request: Request, error: Exception) -> Response:
            return await not_found(request)

        return Starlette(
            routes=routes, lifespan=self._lifespan, exception_handlers={HTTPException: on_no_route}
        )

    def _endpoint(self, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            request_id = new_request_id()
            try:
                data = await handler(request, dict(request.scope["headers"]), request_id)
                reply = json_reply(data, request_id)
            except HttpError as error:
                reply = error.reply(request_id)
            except Exception as error:  # do not log its message, which may quote the state
                place = "".join(traceback.format_tb(error.__traceback__))
                _LOG.error("request %s raised %s\n%s", request_id, type(error).__name__, place)
                reply = HttpError(500, "the gateway failed", "internal_error").reply(request_id)
            self.on_reply(request, reply.status_code)
            return reply

        return endpoint

    async def _health(self, request: Request, headers: Headers, request_id: str) -> object:
        self.check_address(headers)
        return {"status": "ok"}

    async def _not_found(self, request: Request, headers: Headers, request_id: str) -> object:
        self.check_address(headers)
        raise HttpError(404, _ROUTES)

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        async with self.client:  # closing flushes records and settles budget leases
            yield


def listing(models: Iterable[Model]) -> dict[str, Any]:
    """The reply to GET /v1/models. The official SDK requires a description and a date for each."""
    return {
        "models": [
            {
                "name": model.name,
                "description": model.description or "",
                "release_date": model.release_date or "1970-01-01",
            }
            for model in models
        ]
    }


async def cancel_on_disconnect(work: Awaitable[T], request: Request) -> T:
    """Await `work`, and cancel it if the caller disconnects.

    The body must have been read already, so that the next ASGI message can only be a disconnect.
    """
    task, is_working, has_left = asyncio.current_task(), True, False
    assert task is not None

    async def watch() -> None:
        nonlocal has_left
        has_left = (await request.receive())["type"] == "http.disconnect" and is_working
        if has_left:
            task.cancel()

    watcher = asyncio.create_task(watch())
    try:
        return await work
    except asyncio.CancelledError:
        if has_left and not task.uncancel():
            raise HttpError(CLIENT_DISCONNECTED, "the caller left") from None
        raise
    finally:
        is_working = False
        watcher.cancel()
