"""The OpenTelemetry SDK listening, and the calls that Minos makes to it, made by hand."""

from opentelemetry import context, metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from benchmarks.measuring import Call


def install() -> None:
    """For the rest of the process. Spans are recorded and dropped, so no exporter is measured."""
    tracers = TracerProvider()
    tracers.add_span_processor(SpanProcessor())
    trace.set_tracer_provider(tracers)
    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))


def direct_calls() -> Call:
    """One span and twelve measurements, with every attribute prepared beforehand."""
    tracer, meter = trace.get_tracer("direct"), metrics.get_meter("direct")
    common = {
        "gen_ai.operation.name": "evaluate",
        "gen_ai.provider.name": "typesafe",
        "gen_ai.request.model": "jev-latest",
    }
    server = {"server.address": "api.typesafe.ai", "server.port": 443}
    model, operation = {"gen_ai.response.model": "jev-1.14.0"}, {"minos.operation": "evaluate-set"}
    at_start = {**common, **server, **operation, "minos.request.question_count": 3}
    at_end = {**model, "gen_ai.usage.input_tokens": 283, "gen_ai.usage.output_tokens": 23}
    as_text = {**common, "gen_ai.token.modality": "text"}
    confidence = meter.create_histogram("confidence").record
    certainty = meter.create_histogram("certainty").record
    measurements = [
        (meter.create_histogram("duration").record, 0.0001, {**common, **server, **model}),
        (meter.create_histogram("input").record, 283, {**common, **model}),
        (meter.create_histogram("output").record, 23, {**common, **model}),
        (meter.create_counter("all_input").add, 283, as_text),
        (meter.create_counter("all_output").add, 23, as_text),
        (confidence, 0.79, {**common, **operation}),
        (confidence, 0.7, {**common, **operation}),
        (meter.create_counter("attempts").add, 1, {**common, **server}),
        (meter.create_counter("cost").add, 1e-5, {**common, "minos.cost.estimated": True}),
        *((certainty, 0.8, {**common, "minos.question.name": name}) for name in "abc"),
    ]

    def call() -> None:
        span = tracer.start_span("evaluate jev-latest", None, trace.SpanKind.CLIENT, at_start)
        current = trace.set_span_in_context(span)
        context.detach(context.attach(current))
        for record, value, attributes in measurements:
            record(value, attributes, current)
        span.set_attributes(at_end)
        span.end()

    return call
