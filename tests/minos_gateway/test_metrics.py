"""The metrics of several workers, as one page."""

import httpx
from prometheus_client.core import CounterMetricFamily

from minos_gateway._telemetry import serve_metrics


def calls(count, **labels):
    family = CounterMetricFamily("minos_calls", "Calls", labels=list(labels))
    family.add_metric(list(labels.values()), count)
    return [family]


def test_a_series_is_added_up_whether_a_label_is_empty_or_absent():
    workers = [calls(2, tenant="acme"), calls(3, tenant="acme", error="")]
    port = serve_metrics("127.0.0.1", 0, lambda: workers)
    lines = httpx.get(f"http://127.0.0.1:{port}/metrics").text.splitlines()
    assert [line for line in lines if line[0] != "#"] == ['minos_calls_total{tenant="acme"} 5.0']
