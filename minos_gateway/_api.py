"""What every route has in common: its id, its errors, and a caller who leaves."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response

from minos_core import Model
from minos_gateway._replies import CLIENT_DISCONNECTED, HttpError, json_reply, new_request_id

T = TypeVar("T")
Headers = dict[bytes, bytes]
Handler = Callable[[Request, Headers, str], Awaitable[object]]
_LOG = logging.getLogger("minos.gateway")


def endpoint_for(handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    """A route. Its handler takes the request, its headers and its id, and returns data."""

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
        return reply

    return endpoint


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
