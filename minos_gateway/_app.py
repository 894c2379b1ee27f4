"""The gateway: each request goes through a client's ordinary chain, as its tenant's."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request

from minos_client import AsyncClient
from minos_core import DecisionError, Model, UnsupportedError
from minos_gateway._access import Tokens, check_host
from minos_gateway._api import Api, Headers, listing, unless_the_caller_leaves
from minos_gateway._bodies import is_multipart, read_body, read_parts
from minos_gateway._decoding import decode
from minos_gateway._replies import Refusal, answered, refusal_for

MAX_BODY = 32 * 1024 * 1024  # TypeSafe's own limit, which leaves room for images
_DEFAULT_MODEL = "jev-latest"  # what the official SDKs send if their user names none
_LISTING_SECONDS = 60.0
_CONTEXT = ((b"x-minos-id", "id"), (b"x-minos-subject", "subject"))
_NO_TRACE = nullcontext()


def create_app(settings: Mapping[str, Any], /, **overrides: Any) -> Starlette:
    """An ASGI app, for asyncio, that speaks the System One API.

    Args:
        settings: Those of `Client.from_config`. A tenant's `token_env` names the variable that
            holds the API key of its programs. With no tokens, only callers that address this
            machine as localhost are served.
        overrides: The keywords of `from_config`, such as `first=` or, in a test, `fake=`.

    Returns:
        The app. Its shutdown closes its client, which is `app.state.client`.

    Raises:
        ValueError: For a wrong setting, or a token that is unset or shared.
    """
    gateway = Gateway(settings, **overrides)
    app = gateway.as_app()
    app.state.client = gateway.client
    return app


class Gateway(Api):
    def __init__(self, settings: Mapping[str, Any], /, **overrides: Any) -> None:
        super().__init__(AsyncClient.from_config(settings, **overrides))
        self.tokens = Tokens(settings)
        self._is_model_fixed = settings.get("model") is not None
        names = [None, *self.tokens.tenants.values()]
        self._views = {name: self.client.with_options(tenant=name) for name in names}
        self._listings: dict[str | None, tuple[float, list[Model]]] = {}  # with their expiry

    def check_address(self, headers: Headers) -> None:
        if not self.tokens.tenants:
            check_host(headers)

    async def decide(self, request: Request, headers: Headers, request_id: str) -> object:
        view = self._views[self.tokens.tenant_of(headers)]
        body, parts = await read_body(request, headers, MAX_BODY), dict[str, bytes]()
        if is_multipart(headers):
            parts = await read_parts(body, request.headers)
            if (body := parts.pop("request", b"")) == b"":
                raise Refusal(400, "a multipart body needs a part called request")
        asked = decode(body, parts)
        model = None if self._is_model_fixed or asked.model == _DEFAULT_MODEL else asked.model
        context = {"id": request_id}
        for header, name in _CONTEXT:
            if value := headers.get(header):
                context[name] = value.decode(errors="backslashreplace")
        call = view.try_evaluate(
            asked.questions, asked.state, model=model, images=asked.images, context=context
        )
        with _trace_of(headers):
            outcome = await unless_the_caller_leaves(call, request)
        if isinstance(outcome, DecisionError):
            raise refusal_for(outcome, is_callers_model=model is not None)
        return answered(outcome, asked.legends, model or view.metadata.model)

    async def list_models(self, request: Request, headers: Headers, request_id: str) -> object:
        tenant = self.tokens.tenant_of(headers)
        expires_at, models = self._listings.get(tenant, (0.0, []))
        if not models or expires_at <= time.monotonic():  # no limiter covers a listing
            with _trace_of(headers):
                models = await self._models(self._views[tenant])
            self._listings[tenant] = time.monotonic() + _LISTING_SECONDS, models
        return listing(models)

    async def _models(self, view: AsyncClient) -> list[Model]:
        default = [Model(view.metadata.model or _DEFAULT_MODEL)]
        try:
            return default if self._is_model_fixed else await view.list_models()
        except DecisionError as error:
            if isinstance(error, UnsupportedError) or error.status == 404:
                return default
            raise refusal_for(error) from None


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
