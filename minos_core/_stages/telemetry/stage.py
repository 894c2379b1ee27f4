"""Traces and measures each call, if the app has installed an OpenTelemetry provider."""

from collections.abc import Callable
from functools import cache

from minos_core._answers.response import Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._flow.effects import Flow
from minos_core._flow.request import DecisionRequest
from minos_core._telemetry.installed import is_listening


class Telemetry:
    """A stage that gives each call one span and its metrics.

    It uses whichever OpenTelemetry providers are installed, and does nothing if there are none. No
    span or metric holds a state, an answer or a key.
    """

    __slots__ = ()
    traits = Traits(scope="call", is_observer=True)
    needs_guard = False

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        return _observer()(request, inner) if is_listening() else inner(request)


@cache
def _observer() -> Callable[[DecisionRequest, Inner], Flow[Outcome]]:
    # OpenTelemetry takes longer to import than Minos, so import it only once it is in use.
    from minos_core._stages.telemetry.observe import observe

    return observe
