"""One call's span and metrics."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import structs
from opentelemetry import trace
from opentelemetry.context import Context, attach, detach

from minos_core._answers.response import DecisionResponse, Origin, Outcome
from minos_core._chain import Inner
from minos_core._effects import Flow, Invoke, Send, Spawn
from minos_core._errors import DecisionError
from minos_core._providers.replies import raw_origin
from minos_core._questions.kinds import Choice, Score
from minos_core._request import LISTING, DecisionRequest
from minos_core._signals.attributes import (
    Attributes,
    CallAttributes,
    call_attributes,
    exception_type,
)
from minos_core._signals.instruments import Instruments, current_instruments, current_tracer

_FAILED = trace.Status(trace.StatusCode.ERROR)


def observe(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    known = call_attributes(inner.metadata, request.operation, request.model)
    tracer, span, context = current_tracer(), None, None
    if tracer is not None:
        attributes = known.span
        if request.operation != LISTING:
            attributes = {**attributes, "minos.request.question_count": request.question_count}
        span = tracer.start_span(known.span_name, kind=trace.SpanKind.CLIENT, attributes=attributes)
        context = trace.set_span_in_context(span)
    started = inner.clock.now()
    result: Any = None
    try:
        result = yield from inner(request) if context is None else _within(context, inner, request)
    except BaseException as error:
        result = error
        raise
    finally:
        seconds = inner.clock.now() - started
        origin, confidences = _success(result)
        error_type = _error_type(result)
        instruments = current_instruments()
        if instruments is not None:
            _measure(instruments, known, seconds, error_type, origin, confidences, context)
        if span is not None:
            _end(span, result, error_type, origin)
    outcome: Outcome = result
    return outcome


def _within(context: Context, start: Callable[[Any], Flow[Any]], given: object) -> Flow[Any]:
    """Run `start(given)` with `context` attached during each step and never across a yield.

    Flows that take turns on one thread would otherwise adopt each other's spans.
    """
    flow: Flow[Any] | None = None
    reply: Any = None
    thrown: BaseException | None = None
    try:
        while True:
            token = attach(context)
            try:
                flow = flow or start(given)
                effect = flow.send(reply) if thrown is None else flow.throw(thrown)
            except StopIteration as stop:
                return stop.value
            finally:
                detach(token)
            if isinstance(effect, Send | Invoke) and effect.context is None:
                effect = structs.replace(effect, context=context)
            elif isinstance(effect, Spawn):
                effect = Spawn(_within(context, _itself, effect.flow), effect.detached)
            try:
                reply, thrown = (yield effect), None
            except BaseException as error:
                thrown = error
    finally:
        if flow is not None:
            flow.close()


def _itself(flow: Flow[Any]) -> Flow[Any]:
    return flow


def _success(result: object) -> tuple[Origin | None, Sequence[float]]:
    if isinstance(result, DecisionResponse):
        rated = [a.confidence for a in result._answers if isinstance(a, (Choice, Score))]
        return result._origin, rated
    return raw_origin(result) if isinstance(result, dict) else (None, ())


def _error_type(result: object) -> str | None:
    if not isinstance(result, BaseException):
        return None
    return str(result.kind) if isinstance(result, DecisionError) else exception_type(result)


def _end(span: trace.Span, result: object, error_type: str | None, origin: Origin | None) -> None:
    found: Attributes = {}
    if error_type is not None:
        span.set_status(_FAILED)
        request_id = result.request_id if isinstance(result, DecisionError) else None
        found = {"error.type": error_type, "minos.request_id": request_id}
    elif origin is not None:
        found = {
            "gen_ai.response.model": origin.model,
            "gen_ai.response.id": origin.id,
            "gen_ai.usage.input_tokens": origin.usage.input_tokens,
            "gen_ai.usage.output_tokens": origin.usage.output_tokens,
            "minos.usage.cost": origin.usage.cost,
            "minos.cache.hit": origin.is_cached or None,
        }
    span.set_attributes({name: value for name, value in found.items() if value is not None})
    span.end()


def _measure(
    instruments: Instruments,
    known: CallAttributes,
    seconds: float,
    error_type: str | None,
    origin: Origin | None,
    confidences: Sequence[float],
    context: Context | None,
) -> None:
    common = known.common
    if origin is None:
        failure = {} if error_type is None else {"error.type": error_type}
        instruments.duration.record(seconds, {**common, **known.server, **failure}, context)
        return
    if origin.is_cached:
        common = {**common, "minos.cache.hit": True}
    answered = common if origin.model is None else {**common, "gen_ai.response.model": origin.model}
    instruments.duration.record(seconds, {**answered, **known.server}, context)
    as_text = {**common, "gen_ai.token.modality": "text"}
    for (histogram, counter), tokens in (
        (instruments.input_tokens, origin.usage.input_tokens),
        (instruments.output_tokens, origin.usage.output_tokens),
    ):
        if tokens is not None:
            histogram.record(tokens, answered, context)
            counter.add(tokens, as_text, context)
    by_operation = {**common, "minos.operation": known.span["minos.operation"]}
    for confidence in confidences:
        instruments.confidence.record(confidence, by_operation, context)
