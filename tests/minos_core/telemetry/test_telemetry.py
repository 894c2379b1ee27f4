import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased

from minos_core import Cache, DecisionResponse, Provider, Telemetry, __version__
from minos_core._telemetry import installed
from tests.support.driving import call, drive, finish, pipeline
from tests.support.telemetry import Listener
from tests.support.tickets import ANSWERS, BODY, FAKE_ANSWERS, TEXT, Ticket, reply

COMMON = {
    "gen_ai.operation.name": "evaluate",
    "gen_ai.provider.name": "typesafe",
    "gen_ai.request.model": "jev-latest",
}
SERVER = {"server.address": "api.typesafe.ai", "server.port": 443}
AT_CREATION = {
    **COMMON,
    **SERVER,
    "minos.operation": "evaluate-set",
    "minos.request.question_count": 3,
}
MODEL = {"gen_ai.response.model": "jev-1.14.0"}
LATER = {
    "minos.circuit.state",
    "minos.attempts",
    "minos.retries",
    "minos.usage.cost",
    "minos.answer.certainty",
}
DURATION = "gen_ai.client.operation.duration"


def test_the_span_of_a_success(otel):
    body = {**BODY, "id": "gen-1", "usage": {**BODY["usage"], "cost": 0.002}}
    call(pipeline(), reply({}, 503), reply(body))
    [span] = otel.spans()
    assert (span.name, span.kind) == ("evaluate jev-latest", trace.SpanKind.CLIENT)
    assert span.instrumentation_scope.version == __version__
    assert span.status.is_unset is True
    assert dict(span.attributes) == {
        **AT_CREATION,
        **MODEL,
        "gen_ai.response.id": "gen-1",
        "gen_ai.usage.input_tokens": 283,
        "gen_ai.usage.output_tokens": 23,
        "minos.usage.cost": 0.002,
    }


def test_a_sampler_sees_what_is_known_at_creation(monkeypatch):
    seen = []

    class Watching(ParentBased):
        def should_sample(self, context, trace_id, name, kind, attributes, *more):
            seen.append(dict(attributes))
            return super().should_sample(context, trace_id, name, kind, attributes, *more)

    Listener(monkeypatch, sampler=Watching(ALWAYS_ON))
    call(pipeline(), reply())
    assert seen == [AT_CREATION]


def test_the_signals_of_a_failure(otel):
    call(pipeline(), reply({"message": "their words"}, 401, {"x-typesafe-request-id": "r-1"}))
    [span], failure = otel.spans(), {"error.type": "Unauthorized"}
    assert dict(span.attributes) == {**AT_CREATION, **failure, "minos.request_id": "r-1"}
    assert span.status.is_ok is False
    assert span.status.description is None
    assert span.events == ()
    assert otel.metrics().keys() - LATER == {DURATION}
    assert otel.points(DURATION)[0].attributes == {**COMMON, **SERVER, **failure}


def test_the_released_metrics(otel):
    call(pipeline(), reply({}, 429, {"retry-after": "2"}), reply())
    found = {}
    for name, metric in otel.metrics().items():
        if name in LATER:
            continue
        [point] = metric.data.data_points
        total = point.sum if hasattr(point, "sum") else point.value
        found[name] = metric.unit, total, point.attributes, getattr(point, "explicit_bounds", None)
    seconds = pytest.approx(tuple(81.92 / 2**step for step in range(13, -1, -1)))
    tokens = tuple(67_108_864 // 4**step for step in range(13, -1, -1))
    confidences = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
    text = {**COMMON, "gen_ai.token.modality": "text"}
    by_operation = {**COMMON, "minos.operation": "evaluate-set"}
    assert found == {
        DURATION: ("s", 2, COMMON | SERVER | MODEL, seconds),
        "gen_ai.client.inference.operation.input_tokens": ("{token}", 283, COMMON | MODEL, tokens),
        "gen_ai.client.inference.operation.output_tokens": ("{token}", 23, COMMON | MODEL, tokens),
        "gen_ai.client.inference.usage.input_tokens": ("{token}", 283, text, None),
        "gen_ai.client.inference.usage.output_tokens": ("{token}", 23, text, None),
        "minos.answer.confidence": ("1", pytest.approx(0.79 + 0.7), by_operation, confidences),
    }


def test_what_is_not_reported_is_not_recorded(otel):
    call(pipeline(), reply({"answers": ANSWERS}))
    assert dict(otel.spans()[0].attributes) == AT_CREATION
    assert otel.metrics().keys() - LATER == {DURATION, "minos.answer.confidence"}
    [cost] = otel.points("minos.usage.cost")
    assert cost.attributes["minos.cost.estimated"] is True


def test_a_hit_is_marked_in_every_signal(otel, events):
    pipe = pipeline(cache=Cache())
    call(pipe, reply())
    call(pipe)
    miss, hit = (dict(span.attributes) for span in otel.spans())
    assert hit == {**miss, "minos.cache.hit": True}
    for name in otel.metrics().keys() - LATER:
        assert [p.attributes.get("minos.cache.hit") for p in otel.points(name)] == [None, True]
    assert [record.cached for record in events(1001)] == [False, True]


def test_raw_calls_and_listings(otel):
    pipe = pipeline(stages=[])
    drive(pipe.evaluate_raw({"state": TEXT, "questions": {"q": {}}}), reply())
    drive(pipe.list_models(), reply({"models": []}))
    raw, listing = otel.spans()
    assert raw.attributes["minos.operation"] == "evaluate"
    assert raw.attributes["gen_ai.usage.input_tokens"] == 283
    assert otel.points("minos.answer.confidence")[0].count == 2
    assert listing.name == "list_models"
    assert dict(listing.attributes) == {
        "gen_ai.operation.name": "list_models",
        "gen_ai.provider.name": "typesafe",
        "minos.operation": "list-models",
        **SERVER,
    }


def test_a_provider_without_metadata_is_unknown(otel):
    class Mine(Provider):
        def evaluate(self, request, runtime):
            yield from ()
            return DecisionResponse(request.questions, FAKE_ANSWERS)

    call(pipeline(Mine()))
    [span] = otel.spans()
    assert (span.name, span.attributes["gen_ai.provider.name"]) == ("evaluate unknown", "unknown")
    assert "server.address" not in span.attributes


def test_interleaved_flows_never_adopt_each_others_spans(otel):
    flows, sends = [pipeline().evaluate(Ticket, TEXT) for _ in range(3)], []
    for number, flow in enumerate(flows):
        with otel.tracer.start_as_current_span(str(number)) as parent:
            sends.append(next(flow))
            assert trace.get_current_span() is parent
    for flow in flows:
        finish(flow, reply())
        assert trace.get_current_span() is trace.INVALID_SPAN
    assert [span.parent for span in otel.spans()] == [span.context for span in otel.spans("app")]
    carried = [trace.get_current_span(send.context).context for send in sends]
    assert carried == [span.context for span in otel.spans()]


def test_a_provider_installed_later_is_followed(monkeypatch):
    pipe, inner_flow = pipeline(), object()
    assert not installed.is_listening()
    assert Telemetry()(None, lambda request: inner_flow) is inner_flow
    call(pipe, reply())
    otel = Listener(monkeypatch)
    assert installed.tracer_token() is otel.tracers
    call(pipe, reply())
    assert (len(otel.spans()), otel.points(DURATION)[0].count) == (1, 1)


def test_a_renamed_private_variable_reads_as_listening(monkeypatch):
    monkeypatch.delattr(trace, "_TRACER_PROVIDER")
    assert installed.is_listening()


def test_the_tenant_is_on_spans_logs_and_metrics(otel, events):
    call(pipeline().with_options(tenant="acme"), reply())
    points = [*otel.points("minos.usage.cost"), *otel.points("gen_ai.client.operation.duration")]
    carriers = [each.attributes for each in (*otel.spans(), *points)] + [vars(events(1001)[0])]
    assert [each["minos.tenant"] for each in carriers] == ["acme"] * 4
