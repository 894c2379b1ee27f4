"""The tracers and the instruments, made once for each installed provider."""

import threading
from functools import lru_cache
from typing import Any

from opentelemetry import metrics, trace

from minos_core._flow.request import AnyRequest
from minos_core._flow.runtime import Metadata
from minos_core._support.fork import now_and_after_fork
from minos_core._support.version import __version__
from minos_core._telemetry.attributes import (
    Attributes,
    CallAttributes,
    call_attributes,
    server_attributes,
)
from minos_core._telemetry.circuits import CIRCUITS
from minos_core._telemetry.installed import meter_token, tracer_token

SCOPE = "Minos"
_SECONDS = [0.01 * 2**step for step in range(14)]
_TOKENS = [4**step for step in range(14)]
_CONFIDENCES = [*(step / 10 for step in range(1, 10)), 0.95, 0.99]
_MAX_QUESTION_NAMES, _MAX_MODEL_NAMES, _MAX_TENANTS, _MAX_NAME_LENGTH = 100, 20, 1000, 64
_STATES = ("closed", "half-open", "open")
_COUNTERS = {
    "attempts": ("{attempt}", "attempts that reached a provider"),
    "retries": ("{attempt}", "attempts that were followed by another"),
    "fallbacks": ("{call}", "times that a call went on to another provider"),
    "hedges": ("{attempt}", "second attempts that were made because the first was slow"),
    "records.dropped": ("{record}", "decisions that were not recorded"),
    "records.write_failures": ("{batch}", "batches of records that the sink refused"),
    "shadow.skipped": ("{call}", "sampled calls that the shadow had no room for"),
    "escalations": ("{question}", "questions sent to a stronger provider"),
}


class Instruments:
    def __init__(self, meter: metrics.Meter) -> None:
        def histogram(name: str, unit: str, about: str, buckets: list[Any]) -> metrics.Histogram:
            return meter.create_histogram(
                name, unit, about, explicit_bucket_boundaries_advisory=buckets
            )

        def tokens(side: str) -> tuple[metrics.Histogram, metrics.Counter]:
            name = "gen_ai.client.inference.{}." + f"{side}_tokens"
            return (
                histogram(
                    name.format("operation"), "{token}", f"{side} tokens per request", _TOKENS
                ),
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
        self.certainty = histogram(
            "minos.answer.certainty", "1", "certainty of each answer, by question", _CONFIDENCES
        )
        self.limiter_wait = histogram(
            "minos.limiter.wait", "s", "time that an attempt waited for its permit", _SECONDS
        )
        self.cost = meter.create_counter("minos.usage.cost", "{USD}", "US dollars spent")
        self.counters = {
            name: meter.create_counter(f"minos.{name}", unit, about)
            for name, (unit, about) in _COUNTERS.items()
        }
        meter.create_observable_gauge(
            "minos.circuit.state", [_circuit_states], "{state}", "0 closed, 1 half-open, 2 open"
        )
        self.question_name = _Bounded(_MAX_QUESTION_NAMES)
        self._model_name = _Bounded(_MAX_MODEL_NAMES)
        self._answering_name, self._tenant_name = _Bounded(_MAX_MODEL_NAMES), _Bounded(_MAX_TENANTS)

    def attributes_for(self, request: AnyRequest, asked: Metadata) -> CallAttributes:
        """A call's attributes for metrics. The provider's own model always keeps its name."""
        model, tenant = request.model, request.call.tenant_name
        if model is not None and model != asked.model:
            model = self._model_name(model)
        return call_attributes(
            asked, request.operation, model, tenant and self._tenant_name(tenant)
        )

    def with_model(self, attributes: Attributes, answered: str | None) -> Attributes:
        if answered is None:
            return attributes
        return {**attributes, "gen_ai.response.model": self._answering_name(answered)}


class _Bounded:
    """Gives a name back, or `_OTHER` past the limits, since each name makes a series."""

    def __init__(self, most: int) -> None:
        self._most, self._names = most, set[str]()

    def __call__(self, name: str) -> str:
        if name not in self._names:
            if len(self._names) >= self._most or len(name) > _MAX_NAME_LENGTH:
                return "_OTHER"
            self._names.add(name)
        return name


def _circuit_states(options: object) -> list[metrics.Observation]:
    worst: dict[Metadata, int] = {}
    for breaker, about in list(CIRCUITS.items()):
        about = Metadata(about.provider, about.endpoint)
        worst[about] = max(worst.get(about, 0), _STATES.index(breaker.state))
    return [
        metrics.Observation(
            state,
            {"gen_ai.provider.name": about.provider, **server_attributes(about.endpoint or "")},
        )
        for about, state in worst.items()
    ]


@lru_cache(maxsize=4)
def _tracer(token: object, scope: str) -> trace.Tracer:
    return trace.get_tracer(scope, __version__)


class _InstrumentFactory:
    """Lets one thread make the instruments while the rest wait: a race can crash an older SDK."""

    def __init__(self) -> None:
        self._made: dict[object, Instruments] = {}
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    def make(self, token: object) -> Instruments:
        with self._lock:
            if token not in self._made:
                self._made = {token: Instruments(metrics.get_meter(SCOPE, __version__))}
            return self._made[token]


_instruments = lru_cache(maxsize=1)(_InstrumentFactory().make)  # later calls take no lock


def current_tracer(scope: str = SCOPE) -> trace.Tracer | None:
    token = tracer_token()
    return None if token is None else _tracer(token, scope)


def current_instruments() -> Instruments | None:
    token = meter_token()
    return None if token is None else _instruments(token)
