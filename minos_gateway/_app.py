"""The gateway. Each request goes through a client's stages, on behalf of the caller's tenant."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from minos_client.internal import MadeBudget, load_settings
from minos_core import DecisionError, Record
from minos_gateway._access import check_host
from minos_gateway._api import Headers, cancel_on_disconnect, endpoint_for, listing
from minos_gateway._bodies import is_multipart, read_body, read_parts
from minos_gateway._decoding import DecodedRequest, decode
from minos_gateway._replies import CLIENT_DISCONNECTED, HttpError, http_error_for, reply_data
from minos_gateway._site import LONG_CONTEXT, Site
from minos_gateway._spending import spending
from minos_gateway._telemetry import flush_telemetry

MAX_BODY = 32 * 1024 * 1024  # TypeSafe's own limit, which leaves room for images
_CONTEXT_HEADERS = ((b"x-minos-id", "id"), (b"x-minos-subject", "subject"))
_LONG_CONTEXT = LONG_CONTEXT.lower().encode()
_ROUTES = "the routes are POST /v1/systemone, and GET /v1/models, /v1/usage, /health and /ready"
_NO_TRACE = nullcontext()
_READY_SECONDS = 1.0  # for which the ledgers' last answer stands, since /ready needs no token
_EXPIRY_SECONDS = 600.0
Settings = Mapping[str, Any] | str | os.PathLike[str]


def create_app(settings: Settings, /, **overrides: Any) -> Starlette:
    """Create an ASGI app that serves the System One API. It runs on asyncio.

    Args:
        settings: As for `Client.from_config`, with the callers' tokens. With
            `require_token = false`, only requests addressed to localhost are served.
        overrides: Keyword arguments for `from_config`, such as `first=` or, in a test, `fake=`.

    Returns:
        The app. Its client is `app.state.client`, and is closed when the app shuts down.

    Raises:
        ValueError: A setting is wrong, a token is missing, or two callers share a token.
    """
    gateway = Gateway(Site(as_mapping(settings), overrides))
    app = gateway.as_app()
    app.state.client = gateway.site.client
    return app


def as_mapping(settings: Settings) -> Mapping[str, Any]:
    return settings if isinstance(settings, Mapping) else load_settings(settings)


class Gateway:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.is_stopping = False
        self._chores: set[asyncio.Task[None]] = set()
        self._readiness: tuple[float, asyncio.Future[object]] | None = None

    def switch_to(self, site: Site) -> None:
        """Serve new calls from `site`. Those in flight finish as they began."""
        site.parts.take_over()
        earlier, self.site = self.site, site
        self._in_background(earlier.close_when_idle())

    def _in_background(self, chore: Coroutine[Any, Any, None]) -> None:
        self._chores.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._chores.discard)

    def as_app(self) -> Starlette:
        handlers = {
            "/v1/systemone": ("POST", self._decide),
            "/v1/models": ("GET", self._list_models),
            "/v1/usage": ("GET", self._usage),
            "/health": ("GET", self._health),
            "/ready": ("GET", self._ready),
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
        expiring = asyncio.create_task(self._expire_records())
        try:
            yield
        finally:
            self.is_stopping = True
            expiring.cancel()
            await asyncio.gather(self.site.client.aclose(), *self._chores)
            flush_telemetry()

    async def _expire_records(self) -> None:
        """A gateway with no calls writes nothing, but must still keep to `keep_days`."""
        while True:
            await asyncio.sleep(_EXPIRY_SECONDS)
            record = self.site.client.find(Record)
            if expire := getattr(record and record.records, "expire", None):
                await asyncio.to_thread(expire)

    async def _health(self, request: Request, headers: Headers, request_id: str) -> object:
        self._check_address(headers)
        return {"status": "ok"}

    async def _ready(self, request: Request, headers: Headers, request_id: str) -> object:
        self._check_address(headers)
        if self.is_stopping:
            raise HttpError(503, "the gateway is stopping", "system_overloaded")
        last = self._readiness
        if last is None or (last[1].done() and last[0] <= time.monotonic()):
            one_for_each = {str(each.budget.store): each for each in self.site.parts.budgets}
            asking = asyncio.ensure_future(_spending_of(list(one_for_each.values())))
            last = self._readiness = time.monotonic() + _READY_SECONDS, asking
        await asyncio.shield(last[1])
        return {"status": "ready"}

    async def _usage(self, request: Request, headers: Headers, request_id: str) -> object:
        tenant = self.site.access.tenant_of(headers)
        return await _spending_of([b for b in self.site.parts.budgets if b.tenant == tenant])

    async def _not_found(self, request: Request, headers: Headers, request_id: str) -> object:
        self._check_address(headers)
        raise HttpError(404, _ROUTES)

    def _check_address(self, headers: Headers) -> None:
        if not self.site.access.has_tokens:
            check_host(headers)

    async def _decide(self, request: Request, headers: Headers, request_id: str) -> object:
        site = self.site
        tenant = site.access.tenant_of(headers)
        site.calls += 1
        try:
            context = _context_of(headers, request_id)
            asked = await _read_request(request, headers)
            model = site.model_for(tenant, asked.model)
            view = site.view(tenant, headers.get(_LONG_CONTEXT, b"").lower() == b"true")
            call = view.try_evaluate(
                asked.questions, asked.state, model=model, images=asked.images, context=context
            )
            with _trace_of(headers):
                outcome = await cancel_on_disconnect(call, request)
        except HttpError as error:
            # A cancelled call cannot start the writing of its own record.
            if error.status == CLIENT_DISCONNECTED and (record := site.client.find(Record)):
                self._in_background(asyncio.to_thread(record.flush))
            raise
        finally:
            site.calls -= 1
        if isinstance(outcome, DecisionError):
            own = [
                each.budget.name for each in site.parts.budgets if tenant and each.tenant == tenant
            ]
            raise http_error_for(outcome, model is not None, dict.fromkeys(own, tenant))
        return reply_data(outcome, asked.legends, model or view.metadata.model)

    async def _list_models(self, request: Request, headers: Headers, request_id: str) -> object:
        site = self.site
        tenant = site.access.tenant_of(headers)
        site.calls += 1
        try:
            with _trace_of(headers):
                return listing(await site.models(tenant))
        finally:
            site.calls -= 1


async def _read_request(request: Request, headers: Headers) -> DecodedRequest:
    body, parts = await read_body(request, headers, MAX_BODY), dict[str, bytes]()
    if is_multipart(headers):
        parts = await read_parts(body, request.headers)
        if (body := parts.pop("request", b"")) == b"":
            raise HttpError(400, "a multipart body needs a part called request")
    return decode(body, parts)


def _context_of(headers: Headers, request_id: str) -> dict[str, str]:
    context = {"id": request_id}
    for header, name in _CONTEXT_HEADERS:
        if value := headers.get(header):
            try:
                context[name] = value.decode()
            except UnicodeDecodeError:  # the record could never be found or erased by it
                raise HttpError(400, f"the header {header.decode()} must be UTF-8") from None
    return context


async def _spending_of(budgets: list[MadeBudget]) -> object:
    try:
        lines = await asyncio.to_thread(spending, budgets)
    except ValueError:
        raise HttpError(503, "a budget's ledger cannot be used", "system_overloaded") from None
    # With no ledger, or none yet, this process's own count is all there is.
    return {
        "budgets": [
            line | {"spent": budget.spent} if line["spent"] is None else line
            for budget, line in lines
        ]
    }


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
