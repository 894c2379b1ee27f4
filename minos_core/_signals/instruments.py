"""The tracers and the instruments, made once for each installed provider."""

from functools import lru_cache
from typing import Any

from opentelemetry import metrics, trace

from minos_core._signals.installed import meter_token, tracer_token
from minos_core._version import __version__

SCOPE = "Minos"
_SECONDS = [0.01 * 2**step for step in range(14)]
_TOKENS = [4**step for step in range(14)]
_CONFIDENCES = [*(step / 10 for step in range(1, 10)), 0.95, 0.99]


class Instruments:
    def __init__(self, meter: metrics.Meter) -> None:
        def histogram(name: str, unit: str, about: str, buckets: list[Any]) -> metrics.Histogram:
            return meter.create_histogram(
                name, unit, about, explicit_bucket_boundaries_advisory=buckets
            )

        def tokens(side: str) -> tuple[metrics.Histogram, metrics.Counter]:
            name = "gen_ai.client.inference.{}." + f"{side}_tokens"
            return (
                histogram(name.format("operation"), "{token}", f"{side} tokens per call", _TOKENS),
                meter.create_counter(name.format("usage"), "{token}", f"{side} tokens used"),
            )

        self.duration = histogram(
            "gen_ai.client.operation.duration", "s", "time per call, waits included", _SECONDS
        )
        self.input_tokens = tokens("input")
        self.output_tokens = tokens("output")
        self.confidence = histogram(
            "minos.answer.confidence", "1", "confidence of choice and score answers", _CONFIDENCES
        )
        self.escalations = meter.create_counter(
            "minos.escalations", "{question}", "questions sent to a stronger provider"
        )


@lru_cache(maxsize=4)
def _tracer(token: object, scope: str) -> trace.Tracer:
    return trace.get_tracer(scope, __version__)


@lru_cache(maxsize=1)
def _instruments(token: object) -> Instruments:
    return Instruments(metrics.get_meter(SCOPE, __version__))


def current_tracer(scope: str = SCOPE) -> trace.Tracer | None:
    token = tracer_token()
    return None if token is None else _tracer(token, scope)


def current_instruments() -> Instruments | None:
    token = meter_token()
    return None if token is None else _instruments(token)
