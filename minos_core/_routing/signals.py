"""What `Fallback` and `Escalate` add to a call's signals."""

from minos_core._chain import Inner
from minos_core._request import DecisionRequest
from minos_core._signals.attributes import Attributes, call_attributes
from minos_core._signals.installed import meter_token, tracer_token


def annotate_span(attributes: Attributes) -> None:
    if tracer_token() is not None:
        from opentelemetry.trace import get_current_span

        get_current_span().set_attributes(attributes)


def count_escalations(questions: int, request: DecisionRequest, inner: Inner) -> None:
    if meter_token() is not None:
        from minos_core._signals.instruments import current_instruments

        if instruments := current_instruments():
            known = call_attributes(inner.metadata, request.operation, request.model)
            instruments.escalations.add(questions, known.common)
