"""Stops asking a provider that is down, until one probe succeeds."""

from typing import Literal

from minos_core._answers.response import Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._effects import Flow
from minos_core._request import DecisionRequest
from minos_core._settings import Frozen, positive, whole
from minos_core._stages.circuit import Circuit


class CircuitBreaker(Frozen, fixed="failures cooldown"):
    """Opens after `failures` attempts in a row meet a 5xx, a network fault or a timeout.

    For `cooldown` seconds calls then fail at once, with an `OverloadedError` whose `code` is
    `circuit_open` and whose `retry_after` is the time left. After that one call is let through, and
    its success closes the circuit. Give each provider its own. A wrong setting raises `ValueError`.

    A timeout does not count if the attempt had less time than recent successes needed. Each tenant
    has a circuit of its own.
    """

    traits = Traits(scope="attempt")
    needs_guard = False

    def __init__(self, failures: int = 5, cooldown: float = 30.0) -> None:
        self.failures = whole("failures", failures)
        self.cooldown = positive("cooldown", cooldown)
        self._circuit = Circuit(self.failures, self.cooldown)

    @property
    def state(self) -> Literal["closed", "open", "half-open"]:
        """For calls with no tenant. `half-open` from the cooldown's end until a probe has ended."""
        return self._circuit.state

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        return self._circuit.for_call(request.call).run(request, inner)
