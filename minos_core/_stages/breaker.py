"""Stops asking a provider that is down, until one probe succeeds."""

from typing import Literal

from minos_core._answers.response import Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._flow.effects import Flow
from minos_core._flow.request import DecisionRequest
from minos_core._stages.circuit import Circuit
from minos_core._support.settings import Frozen, positive, whole


class CircuitBreaker(Frozen, fixed="failures cooldown"):
    """A stage that fails calls at once while their provider is down.

    While the circuit is open, calls get an `OverloadedError` whose `code` is `circuit_open` and
    whose `retry_after` is the time left. After the cooldown the circuit is half-open: one call is
    let through as a probe, and its success closes the circuit.

    Give each provider its own breaker. Each tenant has a circuit of its own. A timeout does not
    count as a failure if the attempt had less time than recent successes needed.

    Args:
        failures: How many attempts in a row must fail, with a 5xx, a network error or a timeout,
            to open the circuit.
        cooldown: Seconds that the circuit stays open.

    Raises:
        ValueError: A setting is invalid.
    """

    traits = Traits(scope="attempt")
    needs_guard = False

    def __init__(self, failures: int = 5, cooldown: float = 30.0) -> None:
        self.failures = whole("failures", failures)
        self.cooldown = positive("cooldown", cooldown)
        self._circuit = Circuit(self.failures, self.cooldown)

    @property
    def state(self) -> Literal["closed", "open", "half-open"]:
        """The state of the circuit for calls that have no tenant.

        It is `half-open` from the end of the cooldown until a probe succeeds or fails.
        """
        return self._circuit.state

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        return self._circuit.for_call(request.call).run(request, inner)
