import pytest
from fastapi.testclient import TestClient
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import fastapi_app
from minos_client import AsyncClient
from minos_core import OverloadedError, ValidationError
from minos_core.testing import FakeProvider
from tests.support.programs import ROOT, python
from tests.support.server import Server, http

EXAMPLES = ROOT / "examples"


def test_the_batch_pays_once_for_each_text_across_runs(hosted, tmp_path):
    for _ in range(2):
        done = python(EXAMPLES / "batch.py", EXAMPLES / "tickets.csv", cwd=tmp_path)
        assert done.stdout.splitlines() == [f"{number} BILLING" for number in range(1, 9)]
        assert len(hosted.requests) == 7
    assert len((EXAMPLES / "batch.py").read_text().splitlines()) < 20


def test_the_fastapi_app_shares_one_client(hosted):
    with TestClient(fastapi_app.app) as web:
        replies = [web.post("/tickets", json={"text": "Help!"}).json() for _ in range(2)]
    assert replies == [{"urgent": True, "queue": "billing"}] * 2
    assert len(hosted.requests) == 1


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
    assert len(by_name) == 6
    assert by_name["gen_ai.client.inference.usage.input_tokens"].sum.data_points[0].as_int == 100


def test_local_first_escalates_what_the_report_showed_it_gets_wrong(hosted, small_model, tmp_path):
    plain, obscure = "Book me a flight and a hotel for my trip abroad", "zzz"
    labelled = tmp_path / "labelled.csv"
    labelled.write_text("text,domain\n" + f"{plain},travel\n" * 8 + f"{obscure},banking\n" * 4)
    options = ["--target", 0.6, "--model", small_model]
    done = python(EXAMPLES / "local_first.py", labelled, plain, obscure, *options)
    summary, *answers = done.stdout.splitlines()
    assert summary.endswith("67% stays local.")
    assert answers == ["travel from local", "auto_and_commute from typesafe"]
    assert [request.json["state"] for request in hosted.requests] == [obscure]
