"""Metrics and span attributes that stages add. OpenTelemetry is imported only if it is in use."""

from typing import Any

from minos_core._flow.request import AnyRequest
from minos_core._flow.runtime import Metadata
from minos_core._telemetry.attributes import Attributes
from minos_core._telemetry.installed import meter_token, tracer_token


def annotate_span(attributes: Attributes) -> None:
    if tracer_token() is not None:
        from opentelemetry.trace import get_current_span

        get_current_span().set_attributes(attributes)


def add(
    counter: str, amount: int, request: AnyRequest, asked: Metadata, more: Attributes | None = None
) -> None:
    if meter_token() is not None:
        known = _instruments().attributes_for(request, asked)
        add_plain(counter, amount, known.common | (more or {}))


def add_plain(counter: str, amount: int, attributes: Attributes) -> None:
    if meter_token() is not None:
        _instruments().counters[counter].add(amount, attributes)


def record_limiter_wait(seconds: float, request: AnyRequest, asked: Metadata) -> None:
    if meter_token() is not None:
        known = _instruments().attributes_for(request, asked)
        _instruments().limiter_wait.record(seconds, known.common)


def _instruments() -> Any:
    from minos_core._telemetry.instruments import current_instruments

    return current_instruments()
