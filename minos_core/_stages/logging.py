"""Logs how each call ended."""

from logging import DEBUG, ERROR

from minos_core._answers.response import Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._errors import DecisionError
from minos_core._flow.effects import Flow
from minos_core._flow.request import DecisionRequest
from minos_core._support.log import is_logged, unexpected_exception
from minos_core._telemetry import events


class Logging:
    """A stage that writes one record per call to the `minos` logger.

    A success is DEBUG, a failure WARNING, and an exception ERROR. No record holds a state, an
    answer or a key.
    """

    __slots__ = ()
    traits = Traits(scope="call", is_observer=True)
    needs_guard = False

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        # ERROR is the highest level that a call uses: if it is off, they all are.
        return _logged(request, inner) if is_logged(ERROR) else inner(request)


def _logged(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    started = inner.clock.now()
    try:
        outcome = yield from inner(request)
    except Exception as error:
        unexpected_exception(request.operation, error)
        raise
    if is_logged(DEBUG) or isinstance(outcome, DecisionError):
        events.call_ended(request, inner.metadata.provider, outcome, inner.clock.now() - started)
    return outcome
