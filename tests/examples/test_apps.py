import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, takewhile

import pytest
from fastapi.testclient import TestClient
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import fastapi_app
from minos_client import AsyncClient
from minos_core import OverloadedError, ValidationError
from minos_core.testing import FakeProvider
from minos_data import Records
from tests.support.programs import ROOT, python
from tests.support.server import Server, echo, http, wait_for

EXAMPLES = ROOT / "examples"


def test_the_batch_pays_once_for_each_text_across_runs(hosted, tmp_path):
    for _ in range(2):
        done = python(EXAMPLES / "batch.py", EXAMPLES / "tickets.csv", cwd=tmp_path)
        assert done.stdout.splitlines() == [f"{number} BILLING" for number in range(1, 9)]
        assert len(hosted.requests) == 7
    assert len((EXAMPLES / "batch.py").read_text().splitlines()) < 20


@pytest.fixture
def spare(hosted, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with Server() as second:
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        monkeypatch.setenv("OPENAI_BASE_URL", second.url)
        second.default = as_openai
        yield second


def as_openai(request):
    answers = [
        {"name": "is_urgent", "type": "predicate", "probability": 0.9},
        {"name": "team", "type": "choice", "choice": "billing", "confidence": 0.9},
        {"name": "mood", "type": "score", "score": 0, "confidence": 0.9},
    ]
    return http({"answers": answers, "usage": {"input_tokens": 1000}})


@pytest.mark.slow
def test_no_request_fails_while_the_first_provider_dies_and_revives(hosted, spare):
    statuses, done = Counter(), threading.Event()

    def load(tenant):
        for number in takewhile(lambda _: not done.is_set(), count()):
            text = {"text": f"{tenant} {number}"}
            headers = {"x-tenant": f"tenant-{tenant}"} if tenant else {}
            statuses[web.post("/tickets", json=text, headers=headers).status_code] += 1

    def first_is(state):
        return web.get("/health").json()["first_provider"] == state

    with TestClient(fastapi_app.app) as web, ThreadPoolExecutor(8) as pool:
        running = [pool.submit(load, number) for number in range(8)]
        try:
            wait_for(lambda: len(hosted.requests) > 100)
            hosted.__exit__()
            hosted.hang_up()
            wait_for(lambda: first_is("open"))
            wait_for(lambda: len(spare.requests) > 100 or any(each.done() for each in running))
            with Server(port=hosted.port) as revived:
                revived.default = echo
                wait_for(lambda: first_is("closed") and len(revived.requests) > 100, 60)
                done.set()
                [each.result() for each in running]
        finally:
            done.set()
        assert (list(statuses), web.get("/health").json()["spent"] > 0.2) == ([200], True)


def test_the_fastapi_app_records_and_takes_corrections(hosted, spare):
    with TestClient(fastapi_app.app) as web:
        for number in range(150):
            web.post("/tickets", json={"text": f"{number} 4111111111111111", "id": f"T-{number}"})
        assert web.post("/tickets/T-0/correction", json={"team": "sales"}).status_code == 204
        assert web.post("/tickets/T-0/correction", json={"team": "legal"}).status_code == 422
    records = Records("decisions.db")
    assert (records.get("T-0").state, records.get("T-0").labels) == ("0 [card]", {"team": "sales"})
    assert 0 < sum(decision.shadow is not None for decision in records) < 50


def test_the_fastapi_app_keeps_its_tenants_records_apart(hosted, spare):
    with TestClient(fastapi_app.app) as web:
        for tenant in ("acme", "globex"):
            web.post("/tickets", json={"text": "Help!", "id": "T-1"}, headers={"x-tenant": tenant})
        web.post("/tickets/T-1/correction", json={"team": "sales"}, headers={"x-tenant": "acme"})
        empty = web.post("/tickets", json={"text": "Help!"}, headers={"x-tenant": ""})
    assert empty.status_code == 422
    records = Records("decisions.db")
    assert records.get("T-1", tenant="acme").labels == {"team": "sales"}
    assert records.get("T-1", tenant="globex").labels == {}


def test_the_fastapi_app_shares_one_client(hosted, spare):
    with TestClient(fastapi_app.app) as web:
        replies = [web.post("/tickets", json={"text": "Help!"}).json() for _ in range(2)]
    assert replies == [{"urgent": True, "queue": "billing"}] * 2
    assert [request.json["model"] for request in hosted.requests].count("jev-latest") == 1


@pytest.mark.parametrize(("error", "status"), [(ValidationError, 422), (OverloadedError, 502)])
def test_the_fastapi_app_takes_a_fake(monkeypatch, error, status):
    fake = AsyncClient(FakeProvider(error("no")), retries=None)
    monkeypatch.setitem(fastapi_app.app.dependency_overrides, fastapi_app.decisions, lambda: fake)
    assert TestClient(fastapi_app.app).post("/tickets", json={"text": "Hi"}).status_code == status


def test_a_collector_receives_the_otlp_export(hosted):
    with Server() as collector:
        collector.default = http(b"")
        python(EXAMPLES / "otlp.py", "Help!", env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
    bodies = {request.path: request.body for request in collector.requests}
    (traced,) = ExportTraceServiceRequest.FromString(bodies["/v1/traces"]).resource_spans
    spans = {group.scope.name: group.spans[0] for group in traced.scope_spans}
    assert spans["Minos"].name == "evaluate jev-latest"
    assert spans["Minos.Http"].parent_span_id == spans["Minos"].span_id
    (measured,) = ExportMetricsServiceRequest.FromString(bodies["/v1/metrics"]).resource_metrics
    (ours,) = [group for group in measured.scope_metrics if group.scope.name == "Minos"]
    by_name = {metric.name: metric for metric in ours.metrics}
    assert len(by_name) == 9
    assert by_name["gen_ai.client.inference.usage.input_tokens"].sum.data_points[0].as_int == 100


@pytest.mark.slow
def test_local_first_escalates_what_the_report_showed_it_gets_wrong(hosted, small_model, tmp_path):
    plain, obscure = "Book me a flight and a hotel for my trip abroad", "zzz"
    labelled = tmp_path / "labelled.csv"
    rows = [f"{plain} {n},travel" for n in range(8)] + [
        f"{obscure}{'z' * n},home" for n in range(4)
    ]
    labelled.write_text("\n".join(["text,domain", *rows]))
    options = ["--target", 0.6, "--model", small_model]
    done = python(EXAMPLES / "local_first.py", labelled, plain, obscure, *options)
    summary, *answers = done.stdout.splitlines()
    assert summary.endswith("67% stays local.")
    assert answers == ["travel from local", "auto_and_commute from typesafe"]
    assert [request.json["state"] for request in hosted.requests] == [obscure]
