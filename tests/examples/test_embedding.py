import asyncio
import threading

import pytest
from tornado.httpclient import AsyncHTTPClient

import tornado_driver
from minos_core import ConcurrencyLimit, ErrorKind, Pipeline, Retries, Signal, Spawn, Wait, gather
from selectors_loop import drive, run_all
from tests.support.programs import ROOT, free_port, python
from tests.support.server import echo, hang, http
from triage import Ticket

OVERLOADED = http(b"", 529, {"Retry-After": "0.01"})
TEXTS = [f"text {number}" for number in range(8)]
DRIVERS = ["selectors_loop.py", "tornado_driver.py"]


def once_all_have_come(count):
    barrier = threading.Barrier(count, timeout=30)

    def step(request):
        barrier.wait()
        return OVERLOADED

    return [step] * count


@pytest.mark.parametrize("example", DRIVERS)
def test_calls_overlap_and_retry_with_the_core_alone(hosted, example):
    hosted.script(*once_all_have_come(len(TEXTS)))
    done = python("-X", "importtime", ROOT / "examples" / example, *TEXTS)
    assert done.stdout.count("Ticket(is_urgent=Noul(probability=0.9)") == len(TEXTS)
    assert sorted(request.json["state"] for request in hosted.requests) == sorted(TEXTS * 2)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "h11" in imported
    assert not imported & {"anyio", "minos_client"}


@pytest.mark.parametrize("example", DRIVERS)
def test_nobody_listening_is_an_outcome(hosted, example):
    nobody = {"TYPESAFE_BASE_URL": f"http://127.0.0.1:{free_port()}"}
    assert "NetworkError" in python(ROOT / "examples" / example, "text", env=nobody).stdout


def test_the_selectors_loop_holds_the_timeout(hosted):
    hosted.default = hang
    flow = Pipeline(timeout=0.1, retries=Retries(0)).evaluate(Ticket, "text")
    assert run_all([drive(flow)])[0].kind is ErrorKind.Timeout


def test_calls_on_the_selectors_loop_keep_their_own_spans(hosted, otel):
    hosted.script(*once_all_have_come(len(TEXTS)))
    hosted.default = echo

    def marks_each_attempt(request, inner):
        outcome = yield from inner(request)
        otel.tracer.start_span(request.state).end()
        return outcome

    pipeline = Pipeline(stages=[*Pipeline().stages, marks_each_attempt])
    tickets = run_all(drive(pipeline.evaluate(Ticket, text)) for text in TEXTS)
    assert [ticket.response.id for ticket in tickets] == TEXTS
    calls = {span.context.span_id: span for span in otel.spans()}
    assert [span.parent for span in calls.values()] == [None] * len(TEXTS)
    parents = [calls[span.parent.span_id] for span in otel.spans("app")]
    marks = [span.name for span in otel.spans("app")]
    assert [parent.attributes["gen_ai.response.id"] for parent in parents] == marks
    assert sorted(marks) == sorted(TEXTS * 2)


@pytest.mark.slow
def test_the_conformance_suite_takes_a_seventh_client(monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    files = [f"tests/conformance/test_{name}.py" for name in ("calls", "replies", "connections")]
    needs_keep_alive = "reuse_one_connection or closes_the_connections or forked_child"
    chosen = ["--client", "stdlib_transport:Client", "-k", f"not ({needs_keep_alive})"]
    report = python("-m", "pytest", "-v", *files, *chosen).stdout
    assert "test_a_redirect_is_not_followed[stdlib_transport:Client] PASSED" in report


def on_selectors(flow):
    return run_all([drive(flow)])[0]


def on_tornado(flow):
    async def main():
        return await tornado_driver.drive(flow, AsyncHTTPClient(force_instance=True))

    return asyncio.run(main())


@pytest.mark.parametrize("run", [on_selectors, on_tornado])
def test_the_example_drivers_gather_and_cancel_what_is_left(hosted, run):
    limiter, tasks = ConcurrencyLimit(len(TEXTS)), []
    pipeline = Pipeline(limiter=limiter)

    def parent():
        tickets = yield from gather(pipeline.evaluate(Ticket, text) for text in TEXTS)
        hosted.default = hang
        tasks.append((yield Spawn(pipeline.evaluate(Ticket, "left behind"))))
        while len(hosted.requests) <= 2 * len(TEXTS):
            yield Wait(Signal(), 0.01)
        return [ticket.response.id for ticket in tickets]

    hosted.script(*once_all_have_come(len(TEXTS)))
    assert run(parent()) == TEXTS
    assert tasks[0].result().kind == "Disposed"
    assert all(limiter.try_acquire() for _ in TEXTS)
