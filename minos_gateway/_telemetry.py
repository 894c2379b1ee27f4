"""Starts the OpenTelemetry SDK from its own `OTEL_*` variables, and serves Prometheus's text."""

import logging
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from minos_core.internal import needs_extra

_LOG = logging.getLogger("minos.gateway")
_READER = "minos_prometheus"  # an entry point to the SDK's Prometheus reader, with no server


def start_telemetry(has_metrics_port: bool) -> None:
    """Call it once in each process that serves. An SDK that is already installed is left alone."""
    variables = os.environ
    for signal in ("TRACES", "METRICS"):
        if variables.keys() & {
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT",
        }:
            variables.setdefault(f"OTEL_{signal}_EXPORTER", "otlp")
    wanted = {f"OTEL_{signal}_EXPORTER" for signal in ("TRACES", "METRICS", "LOGS")}
    if not has_metrics_port and (_providers() or wanted.isdisjoint(variables)):
        return
    if _providers():
        raise ValueError("a metrics port needs Minos to start the OpenTelemetry SDK itself")
    try:
        with needs_extra("otel"):
            from opentelemetry.distro import OpenTelemetryConfigurator
    except ModuleNotFoundError as error:
        if has_metrics_port:
            raise
        _LOG.warning("nothing is exported, because %s", error)
        return
    variables.setdefault("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
    own = f"service.name=minos-gateway,service.instance.id={uuid.uuid4()}"
    _add_to("OTEL_RESOURCE_ATTRIBUTES", own)  # the user's come later, and so win
    if has_metrics_port:
        _add_to("OTEL_METRICS_EXPORTER", _READER)
    OpenTelemetryConfigurator().configure()  # type: ignore[no-untyped-call]


def _add_to(variable: str, first: str) -> None:
    given = os.environ.get(variable, "").strip()
    os.environ[variable] = first if given in ("", "none") else f"{first},{given}"


def _providers() -> list[Any]:
    """The SDK's tracer and meter providers, if they are installed."""
    getters = (
        ("opentelemetry.trace", "get_tracer_provider"),
        ("opentelemetry.metrics", "get_meter_provider"),
    )
    found = (
        getattr(sys.modules[module], name)() for module, name in getters if module in sys.modules
    )
    return [provider for provider in found if hasattr(provider, "force_flush")]


def flush_telemetry() -> None:
    """uvicorn ends by raising the signal that stopped it again, so no exit handler would run."""
    for provider in _providers():
        provider.force_flush()


def own_metrics() -> list[Any]:
    from prometheus_client import REGISTRY

    return [each for each in REGISTRY.collect() if each.name.startswith(("minos_", "gen_ai_"))]


def serve_metrics(host: str, port: int, of_each: Callable[[], Iterable[list[Any]]]) -> int:
    """Serve the sum of some processes' metrics, on a thread. Returns the port."""
    with needs_extra("otel"):
        from prometheus_client import CollectorRegistry, start_http_server

    registry = CollectorRegistry()
    registry.register(_Sum(of_each))
    try:
        return start_http_server(port, host, registry)[0].server_port
    except OSError as error:
        raise ValueError(f"cannot listen on port {port} of {host}: {error.strerror}") from None


class _Sum:
    def __init__(self, of_each: Callable[[], Iterable[list[Any]]]) -> None:
        self._of_each = of_each

    def collect(self) -> Iterator[Any]:
        from prometheus_client import Metric

        families: dict[tuple[str, str, str], dict[object, Any]] = {}
        for family in (family for metrics in self._of_each() for family in metrics):
            samples = families.setdefault((family.name, family.documentation, family.type), {})
            for sample in family.samples:
                # To Prometheus an empty label is no label, and it drops a repeated series.
                labels = {name: value for name, value in sample.labels.items() if value}
                sample = sample._replace(labels=labels)
                key = sample.name, frozenset(labels.items())
                if (known := samples.get(key)) is not None:
                    # The only gauge is a circuit's state, of which the worst counts.
                    values = known.value, sample.value
                    sample = sample._replace(value=(max if family.type == "gauge" else sum)(values))
                samples[key] = sample
        for about, samples in families.items():
            merged = Metric(*about)
            merged.samples = list(samples.values())
            yield merged
