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
from minos_gateway._replies import CALLER_LEFT, Refusal, json_reply, new_request_id

T = TypeVar("T")
Headers = dict[bytes, bytes]
Handler = Callable[[Request, Headers, str], Awaitable[object]]
_ROUTES = "the routes are POST /v1/systemone, GET /v1/models and GET /health"
_LOG = logging.getLogger("minos.gateway")


class Api(ABC):
    """Each handler is given the request, its headers and its id, and gives the reply's data."""

    def __init__(self, client: AsyncClient) -> None:
        self.client = client

    @abstractmethod
    async def decide(self, request: Request, headers: Headers, request_id: str) -> object: ...

    @abstractmethod
    async def list_models(self, request: Request, headers: Headers, request_id: str) -> object: ...

    @abstractmethod
    def check_address(self, headers: Headers) -> None:
        """Raises a `Refusal` for a request that may not reach even a route with no token."""

    def note_reply(self, request: Request, status: int) -> None:  # noqa: B027 (it is optional)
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
            except Refusal as refusal:
                reply = refusal.reply(request_id)
            except Exception as error:  # its message may quote the state, so that is left out
                place = "".join(traceback.format_tb(error.__traceback__))
                _LOG.error("request %s raised %s\n%s", request_id, type(error).__name__, place)
                reply = Refusal(500, "the gateway failed", "internal_error").reply(request_id)
            self.note_reply(request, reply.status_code)
            return reply

        return endpoint

    async def _health(self, request: Request, headers: Headers, request_id: str) -> object:
        self.check_address(headers)
        return {"status": "ok"}

    async def _not_found(self, request: Request, headers: Headers, request_id: str) -> object:
        self.check_address(headers)
        raise Refusal(404, _ROUTES)

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        async with self.client:  # closing writes the records and settles the leases
            yield


def listing(models: Iterable[Model]) -> dict[str, Any]:
    """The official SDK requires a description and a date, which not every model has."""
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


async def unless_the_caller_leaves(work: Awaitable[T], request: Request) -> T:
    """Call it once the body is read. The next message can then only be a disconnection."""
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
            raise Refusal(CALLER_LEFT, "the caller left") from None
        raise
    finally:
        is_working = False
        watcher.cancel()
