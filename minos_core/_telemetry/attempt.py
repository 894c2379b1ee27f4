"""A span for one attempt, by OpenTelemetry's HTTP client conventions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opentelemetry import trace

from minos_core._flow.effects import Send, without_query
from minos_core._telemetry.attributes import error_type, server_attributes
from minos_core._telemetry.instruments import current_tracer

SCOPE = "Minos.Http"


@contextmanager
def attempt_span(send: Send, status: Callable[[], int]) -> Iterator[None]:
    attributes = {
        "http.request.method": send.method,
        "url.full": without_query(send.url),
        **server_attributes(send.url),
    }
    if resends := send.headers.get("X-TypeSafe-Retry-Count"):
        attributes["http.request.resend_count"] = int(resends)
    tracer = current_tracer(SCOPE) or trace.NoOpTracer()
    span = tracer.start_span(send.method, send.context, trace.SpanKind.CLIENT, attributes)
    failure = None
    try:
        yield
        span.set_attribute("http.response.status_code", status())
        failure = str(status()) if status() >= 400 else None
    except BaseException as error:
        failure = error_type(error)
        raise
    finally:
        if failure is not None:
            span.set_attribute("error.type", failure)
            span.set_status(trace.StatusCode.ERROR)
        span.end()
