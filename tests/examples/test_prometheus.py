"""The alert rules, and every query in the docs, on a real Prometheus."""

import re
import sys

import httpx
import pytest

from tests.support.pages import blocks
from tests.support.programs import ROOT, Program, free_port, need
from tests.support.server import echo, http, wait_for
from tests.support.tickets import BODY, body_with

SERVICE = """
import sys, time
from opentelemetry import metrics
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import start_http_server
from minos_client import Client
from minos_core import CircuitBreaker, TokenBucket, TypeSafe, standard_stages
from tests.support.tickets import Ticket
metrics.set_meter_provider(MeterProvider([PrometheusMetricReader()]))
start_http_server(int(sys.argv[1]), "127.0.0.1")
breaker = CircuitBreaker(cooldown=0.2)
stages = standard_stages(retries=None, breaker=breaker, limiter=TokenBucket(100))
client = Client(TypeSafe(api_key="key", base_url=sys.argv[2]), stages=stages)
while True:
    client.try_evaluate(Ticket, "text")
    time.sleep(0.01)
"""
SETTINGS = """
global: {{scrape_interval: 250ms, evaluation_interval: 250ms}}
rule_files: ["{rules}"]
scrape_configs: [{{job_name: service, static_configs: [{{targets: ["127.0.0.1:{port}"]}}]}}]
"""
RULES = ROOT / "examples" / "alerts.yml"
QUERIES = [query for page in (ROOT / "docs").rglob("*.md") for query in blocks(page, "promql")]


@pytest.fixture
def prometheus(server, tmp_path):
    program, ours, port = need("prometheus"), free_port(), free_port()
    (tmp_path / "p.yml").write_text(SETTINGS.format(rules=RULES, port=ours))
    flags = [f"--config.file={tmp_path}/p.yml", f"--storage.tsdb.path={tmp_path}/data"]
    server.default = echo
    with (
        Program([sys.executable, "-c", SERVICE, ours, server.url], ours, cwd=ROOT),
        Program([program, *flags, f"--web.listen-address=127.0.0.1:{port}"], port),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30) as web,
    ):
        wait_for(lambda: web.get("/-/ready").is_success, 60)
        yield lambda path, **query: web.get(f"/api/v1/{path}", params=query).json()["data"]


@pytest.mark.slow
def test_all_is_quiet_when_all_is_well_and_each_alert_can_fire(prometheus, server):
    def values(query):
        return [float(each["value"][1]) for each in prometheus("query", query=query)["result"]]

    def raised():
        return {alert["labels"]["alertname"] for alert in prometheus("alerts")["alerts"]}

    wait_for(lambda: all(values(query) and values(query)[0] >= 0 for query in QUERIES), 90)
    failure_shares = [query for query in QUERIES if "error_type" in query]
    assert ([values(query) for query in failure_shares], raised()) == ([[0], [0]], set())
    unsure_and_dear = http({**body_with("team", confidence=0.2), "usage": {"cost": 1}})
    seen = set()
    for step, alerts in [
        (unsure_and_dear, {"MinosIsUnsure", "MinosSpendsFast"}),
        (http(BODY, 502), {"MinosCallsFail", "MinosCircuitOpen"}),
    ]:
        server.default = step
        wait_for(lambda alerts=alerts: seen.update(raised()) or alerts <= seen, 60)
    assert all(values(query)[0] > 0 for query in failure_shares[:1])
    # The other two need a long spell, so their expressions are checked with a lower bar.
    [group] = prometheus("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    for rule in group["rules"]:
        expression = re.sub(r"> [\d.]+$", "> 0", rule["query"])
        wait_for(lambda expression=expression: values(expression), 60)
