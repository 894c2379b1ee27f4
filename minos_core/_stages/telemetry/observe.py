"""One call's span and metrics."""

from collections.abc import Callable
from typing import Any, cast

from msgspec import structs
from opentelemetry import trace
from opentelemetry.context import Context, attach, detach

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._chain.inner import Inner
from minos_core._errors import DecisionError
from minos_core._flow.effects import Flow, Invoke, Send, Spawn
from minos_core._flow.request import LISTING, DecisionRequest
from minos_core._providers.replies import raw_origin
from minos_core._questions.kinds import Choice, Score
from minos_core._stages.telemetry.metering import metered, origin_of, record_tokens
from minos_core._telemetry.attributes import (
    Attributes,
    CallAttributes,
    call_attributes,
    error_type,
)
from minos_core._telemetry.instruments import Instruments, current_instruments, current_tracer

_FAILED = trace.Status(trace.StatusCode.ERROR)


def observe(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    known = call_attributes(
        inner.metadata, request.operation, request.model, request.call.tenant_name
    )
    span = _start_span(known, request)
    context = None if span is None else trace.set_span_in_context(span)
    instruments, started = current_instruments(), inner.clock.now()
    if instruments is not None:
        request = metered(request)
    result: Any = None
    try:
        result = (
            yield from inner(request) if context is None else _with_context(context, inner, request)
        )
    except BaseException as error:
        result = error
        raise
    finally:
        seconds = inner.clock.now() - started
        if instruments is not None:
            known = instruments.attributes_for(request, inner.metadata)
            _record_call(instruments, known, seconds, request, result, context)
        if span is not None:
            _end_span(span, result)
    outcome: Outcome = result
    return outcome


def _start_span(known: CallAttributes, request: DecisionRequest) -> trace.Span | None:
    if (tracer := current_tracer()) is None:
        return None
    attributes = known.span
    if request.operation != LISTING:
        attributes = {**attributes, "minos.request.question_count": request.question_count}
    return tracer.start_span(known.span_name, kind=trace.SpanKind.CLIENT, attributes=attributes)


def _with_context(context: Context, start: Callable[[Any], Flow[Any]], given: object) -> Flow[Any]:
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
                effect = Spawn(_with_context(context, _identity, effect.flow), effect.detached)
            try:
                reply, thrown = (yield effect), None
            except BaseException as error:
                thrown = error
    finally:
        if flow is not None:
            flow.close()


def _identity(flow: Flow[Any]) -> Flow[Any]:
    return flow


def _end_span(span: trace.Span, result: object) -> None:
    found: Attributes = {}
    if failure := error_type(result):
        span.set_status(_FAILED)
        request_id = result.request_id if isinstance(result, DecisionError) else None
        found = {"error.type": failure, "minos.request_id": request_id}
    elif origin := origin_of(result):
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


def _record_call(
    instruments: Instruments,
    known: CallAttributes,
    seconds: float,
    request: DecisionRequest,
    result: object,
    context: Context | None,
) -> None:
    origin = origin_of(result)
    if origin is None:
        failure = {"error.type": kind} if (kind := error_type(result)) else {}
        instruments.duration.record(seconds, known.with_server | failure, context)
        return
    if origin.is_cached:  # a cache hit has no attempt to record its tokens
        known = known.for_cache_hit
        record_tokens(instruments, origin.usage, origin.model, known, request)
    common, with_operation = known.common, known.with_operation
    answered = instruments.with_model(common, origin.model)
    instruments.duration.record(seconds, answered | known.server, context)
    if not isinstance(result, DecisionResponse):
        for confidence in raw_origin(cast(dict[str, Any], result))[1]:
            instruments.confidence.record(confidence, with_operation, context)
        return
    for name, answer in zip(result._questions._names, result._answers, strict=True):
        if isinstance(answer, Choice | Score):
            instruments.confidence.record(answer.confidence, with_operation, context)
        if answer.certainty is not None:
            by_name = {**common, "minos.question.name": instruments.question_name(name)}
            instruments.certainty.record(answer.certainty, by_name, context)
