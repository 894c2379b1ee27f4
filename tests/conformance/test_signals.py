"""Spans through real transports, and the promise that no signal holds users' data."""

import logging
import threading
from collections import Counter

import pytest
from opentelemetry.instrumentation.aiohttp_client import AioHttpClientInstrumentor
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.instrumentation.requests import RequestsInstrumentor

from minos_core import (
    Cache,
    Escalate,
    Fallback,
    Image,
    QuestionSet,
    TokenBucket,
    box,
    choice,
    noul,
    standard_stages,
)
from minos_core.testing import FakeClock
from tests.support.clients import DRIVERS, SIX
from tests.support.server import echo, hang, http, once_set, then_close, wait_for
from tests.support.tickets import TEXT, Ticket

pytestmark = pytest.mark.stacks([*SIX, DRIVERS[2]])
GIF = Image(b"GIF89a")


@pytest.fixture
def instrumented(otel):
    libraries = [HTTPXClientInstrumentor(), AioHttpClientInstrumentor(), RequestsInstrumentor()]
    for library in libraries:
        library.instrument(tracer_provider=otel.tracers, skip_dep_check=True)
    yield
    for library in libraries:
        library.uninstrument()


def test_a_retried_call_is_one_span_over_its_attempts(make, server, otel, instrumented):
    server.script(http({}, 503))
    make(server.provider(), clock=FakeClock()).evaluate(Ticket, TEXT)
    *attempts, call = otel.spans(None)
    assert (call.name, call.attributes["server.port"]) == ("evaluate jev-latest", server.port)
    assert [(span.name, span.parent) for span in attempts] == [("POST", call.context)] * 2
    assert [span.status.is_ok for span in attempts] == [False, True]


def test_concurrent_calls_keep_their_own_spans(make, server, stack, otel, instrumented):
    release = threading.Event()
    server.default = once_set(release, echo)
    client = make(server.provider()).client

    def blocking(name):
        with otel.tracer.start_as_current_span(name):
            client.evaluate(Ticket, name)

    async def on_a_loop(name):
        with otel.tracer.start_as_current_span(name):
            await client.evaluate(Ticket, name)

    calls = [make.start(on_a_loop if stack.loop else blocking, str(n)) for n in range(20)]
    wait_for(lambda: len(server.requests) == 20)
    release.set()
    for call in calls:
        call.result()
    parents = {span.name: span.context for span in otel.spans("app")}
    assert {span.attributes["gen_ai.response.id"]: span.parent for span in otel.spans()} == parents
    attempts = Counter(span.parent.span_id for span in otel.spans(None) if span.name == "POST")
    assert attempts == Counter(span.context.span_id for span in otel.spans())


@pytest.mark.async_only
def test_a_cancelled_call_ends_its_span(make, server, stack, otel, events):
    server.script(hang)
    call = make(server.provider()).start(Ticket, TEXT)
    wait_for(lambda: server.requests)
    call.cancel()
    wait_for(otel.spans)
    expected = "trio.Cancelled" if stack.loop == "trio" else "asyncio.exceptions.CancelledError"
    assert otel.spans()[0].attributes["error.type"] == expected
    assert events() == []


def test_no_signal_holds_users_data(make, server, otel, caplog):
    caplog.set_level(logging.DEBUG, "minos")
    marker = "zq7marker"
    questions = QuestionSet(
        {"named": choice(marker, {marker: marker, "b": None}), "q": noul(marker, true=marker)}
    )
    provider = server.provider(api_key=f"{marker}-key", headers={"X-Tenant": marker})

    class BrokenStore:
        def get(self, key, *more):
            raise OSError(f"cannot reach {key}")

        set = get

    stages = standard_stages(
        cache=Cache(max_entries=0, store=BrokenStore()),
        limiter=TokenBucket(1000),
        routing=[Fallback(provider, cooldown=None), Escalate(provider, 0.99)],
    )
    client = make(provider, stages=stages, clock=FakeClock(), timeout=5)
    said = {"detail": [{"loc": [marker], "msg": marker, "input": marker}], "code": marker}
    answers = {"named": {"type": "choice", "choice": marker, "confidence": 0.5}}
    kinds = set()
    for step in [
        http({"answers": {**answers, "q": {"type": "noul", "noul": 0.314159}}}),
        http({"answers": {**answers, "q": {"type": "refusal"}}}),
        http({"answers": {"q": {"type": marker}}}),
        *(http(said, status, {"Location": f"/{marker}"}) for status in (307, 401, 422, 429, 500)),
        http(marker.encode(), 529, {"X-Echo": marker}),
        then_close(f"{marker}\r\n\r\n".encode()),
    ]:
        server.default = step
        kinds.add(getattr(client.try_evaluate(questions, {marker: marker}), "kind", "Success"))
        for attempt in (
            client.list_models,
            lambda: client.evaluate_raw({"state": marker, "questions": {marker: {}}}),
        ):
            try:
                attempt()
            except Exception as error:
                kinds.add(error.kind)
    kinds.add(client.try_evaluate(questions, {marker: b""}).kind)
    server.default = hang
    kinds.add(client.try_evaluate(questions, marker, deadline=0.1).kind)
    kinds.add(
        client.try_evaluate(
            QuestionSet({marker: box(marker)}), marker, model="m", images=[GIF]
        ).kind
    )
    client.close()
    assert len(kinds) == 12
    records = [record for record in caplog.records if record.name == "minos"]
    assert {1001, 1002, 1003, 1005, 1007, 1008, 1101} <= {record.event_id for record in records}
    signals = [
        *(logging.Formatter().format(record) + repr(vars(record)) for record in records),
        *(span.to_json() for span in otel.spans(None)),
        otel.reader.get_metrics_data().to_json(),
    ]
    assert [text for text in signals if marker in text or "0.314159" in text] == []
