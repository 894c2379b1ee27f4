"""The built-in transport's span for one attempt, by OpenTelemetry's HTTP client conventions."""

from opentelemetry import trace

from minos_client._transport.sockets import Steps
from minos_core import DecisionError, HttpResponse, ReplyReader, Send
from minos_core._effects import without_query
from minos_core._signals.attributes import exception_type, server_attributes
from minos_core._signals.instruments import current_tracer

SCOPE = "Minos.Http"


def traced(steps: Steps[HttpResponse], send: Send, reader: ReplyReader) -> Steps[HttpResponse]:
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
        reply = yield from steps
        span.set_attribute("http.response.status_code", reply.status)
        failure = str(reply.status) if reply.status >= 400 else None
        return reply
    except BaseException as error:
        failure = _error_type(error, reader)
        raise
    finally:
        if failure is not None:
            span.set_attribute("error.type", failure)
            span.set_status(trace.StatusCode.ERROR)
        span.end()


def _error_type(error: BaseException, reader: ReplyReader) -> str:
    try:
        reader.time_left()  # the async driver ends an attempt's time by cancelling it
    except DecisionError as timeout:
        error = timeout
    return error.kind.value if isinstance(error, DecisionError) else exception_type(error)
