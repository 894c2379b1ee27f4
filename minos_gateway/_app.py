"""The gateway. Each request goes through a client's stages, on behalf of the caller's tenant."""

import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from minos_client import AsyncClient
from minos_core import DecisionError, Model, UnsupportedError
from minos_gateway._access import Tokens, check_host
from minos_gateway._api import Headers, cancel_on_disconnect, endpoint_for, listing
from minos_gateway._bodies import is_multipart, read_body, read_parts
from minos_gateway._decoding import decode
from minos_gateway._replies import HttpError, http_error_for, reply_data

MAX_BODY = 32 * 1024 * 1024  # TypeSafe's own limit, which leaves room for images
_DEFAULT_MODEL = "jev-latest"  # what the official SDKs send when the user names no model
_LISTING_SECONDS = 60.0
_CONTEXT_HEADERS = ((b"x-minos-id", "id"), (b"x-minos-subject", "subject"))
_ROUTES = "the routes are POST /v1/systemone, GET /v1/models and GET /health"
_LOCAL = ("local", "learned")  # they load one model, whatever a caller names
_NO_TRACE = nullcontext()


def create_app(settings: Mapping[str, Any], /, **overrides: Any) -> Starlette:
    """Create an ASGI app that serves the System One API. It runs on asyncio.

    Args:
        settings: As for `Client.from_config`. A tenant's `token_env` names the environment variable
            that holds the API key which that tenant's programs send. If no tenant has one, only
            requests addressed to localhost are served.
        overrides: Keyword arguments for `from_config`, such as `first=` or, in a test, `fake=`.

    Returns:
        The app. Its client is `app.state.client`, and is closed when the app shuts down.

    Raises:
        ValueError: A setting is wrong, a token is not set, or two tenants share a token.
    """
    gateway = Gateway(settings, **overrides)
    app = gateway.as_app()
    app.state.client = gateway.client
    return app


class Gateway:
    def __init__(self, settings: Mapping[str, Any], /, **overrides: Any) -> None:
        self.client = AsyncClient.from_config(settings, **overrides)
        self.tokens = Tokens(settings)
        self._lists_models = settings.get("model") is None
        self._is_model_fixed = not self._lists_models or self.client.metadata.provider in _LOCAL
        names = [None, *self.tokens.tenants.values()]
        self._views = {name: self.client.with_options(tenant=name) for name in names}
        self._listings: dict[str | None, tuple[float, list[Model]]] = {}  # with their expiry

    def as_app(self) -> Starlette:
        handlers = {
            "/v1/systemone": ("POST", self.decide),
            "/v1/models": ("GET", self.list_models),
            "/health": ("GET", self._health),
        }
        routes = [
            Route(path + slash, endpoint_for(handler), methods=[method])
            for slash in ("", "/")
            for path, (method, handler) in handlers.items()
        ]
        not_found = endpoint_for(self._not_found)

        async def on_no_route(request: Request, error: Exception) -> Response:
            return await not_found(request)

        return Starlette(
            routes=routes, lifespan=self._lifespan, exception_handlers={HTTPException: on_no_route}
        )

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        async with self.client:  # closing flushes records and settles budget leases
            yield

    async def _health(self, request: Request, headers: Headers, request_id: str) -> object:
        self._check_address(headers)
        return {"status": "ok"}

    async def _not_found(self, request: Request, headers: Headers, request_id: str) -> object:
        self._check_address(headers)
        raise HttpError(404, _ROUTES)

    def _check_address(self, headers: Headers) -> None:
        if not self.tokens.tenants:
            check_host(headers)

    async def decide(self, request: Request, headers: Headers, request_id: str) -> object:
        view = self._views[self.tokens.tenant_of(headers)]
        body, parts = await read_body(request, headers, MAX_BODY), dict[str, bytes]()
        if is_multipart(headers):
            parts = await read_parts(body, request.headers)
            if (body := parts.pop("request", b"")) == b"":
                raise HttpError(400, "a multipart body needs a part called request")
        asked = decode(body, parts)
        model = None if self._is_model_fixed or asked.model == _DEFAULT_MODEL else asked.model
        context = {"id": request_id}
        for header, name in _CONTEXT_HEADERS:
            if value := headers.get(header):
                context[name] = value.decode(errors="backslashreplace")
        call = view.try_evaluate(
            asked.questions, asked.state, model=model, images=asked.images, context=context
        )
        with _trace_of(headers):
            outcome = await cancel_on_disconnect(call, request)
        if isinstance(outcome, DecisionError):
            raise http_error_for(outcome, is_callers_model=model is not None)
        return reply_data(outcome, asked.legends, model or view.metadata.model)

    async def list_models(self, request: Request, headers: Headers, request_id: str) -> object:
        tenant = self.tokens.tenant_of(headers)
        expires_at, models = self._listings.get(tenant, (0.0, []))
        if not models or expires_at <= time.monotonic():  # cached, since no limiter covers it
            with _trace_of(headers):
                models = await self._models(self._views[tenant])
            self._listings[tenant] = time.monotonic() + _LISTING_SECONDS, models
        return listing(models)

    async def _models(self, view: AsyncClient) -> list[Model]:
        default = [Model(view.metadata.model or _DEFAULT_MODEL)]
        try:
            return await view.list_models() if self._lists_models else default
        except DecisionError as error:
            if isinstance(error, UnsupportedError) or error.status == 404:
                return default
            raise http_error_for(error) from None


def _trace_of(headers: Headers) -> AbstractContextManager[None]:
    return _continuing_trace(headers) if b"traceparent" in headers else _NO_TRACE


@contextmanager
def _continuing_trace(headers: Headers) -> Iterator[None]:
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    names = (b"traceparent", b"tracestate")
    carrier = {name.decode(): headers[name].decode("latin-1") for name in names if name in headers}
    theirs = TraceContextTextMapPropagator().extract(carrier, context.get_current())
    own, callers = (trace.get_current_span(each).get_span_context() for each in (None, theirs))
    # Middleware may have continued the trace already, with a span of its own.
    token = context.attach(context.get_current() if own.trace_id == callers.trace_id else theirs)
    try:
        yield
    finally:
        context.detach(token)
