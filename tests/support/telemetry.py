"""Installs the real OpenTelemetry SDK for one test."""

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.util._once import Once


class Listener:
    def __init__(self, monkeypatch, **tracer_options):
        # OpenTelemetry lets a process install its providers only once.
        for module, name in ((trace, "_TRACER_PROVIDER"), (metrics._internal, "_METER_PROVIDER")):
            monkeypatch.setattr(module, name, None)
            monkeypatch.setattr(module, f"{name}_SET_ONCE", Once())
        proxy = metrics._internal._ProxyMeterProvider()
        monkeypatch.setattr(metrics._internal, "_PROXY_METER_PROVIDER", proxy)
        self._exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False, **tracer_options)
        self.tracers.add_span_processor(SimpleSpanProcessor(self._exporter))
        trace.set_tracer_provider(self.tracers)
        metrics.set_meter_provider(MeterProvider([self.reader], shutdown_on_exit=False))
        self.tracer = self.tracers.get_tracer("app")

    def spans(self, scope="Minos"):
        finished = self._exporter.get_finished_spans()
        return [span for span in finished if scope in (None, span.instrumentation_scope.name)]

    def metrics(self):
        data = self.reader.get_metrics_data()
        return {
            metric.name: metric
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            if scope.scope.name == "Minos"
            for metric in scope.metrics
        }

    def points(self, name):
        return list(self.metrics()[name].data.data_points)
