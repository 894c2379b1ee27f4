"""python otlp.py TEXT: export a call's spans and metrics. Nothing in the set-up names Minos.

It needs opentelemetry-sdk and opentelemetry-exporter-otlp-proto-http, and sends to
OTEL_EXPORTER_OTLP_ENDPOINT, or to a collector on this machine.
"""

import sys

from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from minos_client import Client
from triage import Ticket

tracers = TracerProvider()
tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(tracers)
metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())]))

with Client() as client:
    print(client.evaluate(Ticket, sys.argv[1]))
# Both providers export what is left when the process exits.
