"""Stops asking a provider that is down, until one probe succeeds."""

import math
import threading
from typing import Literal

from minos_core._answers.response import Outcome
from minos_core._chain import Inner
from minos_core._clock import SYSTEM_CLOCK
from minos_core._effects import Flow
from minos_core._errors import (
    CIRCUIT_OPEN,
    LASTING_CODES,
    NOT_SENT,
    DecisionError,
    DecisionTimeoutError,
    NetworkError,
    OverloadedError,
    ServerError,
)
from minos_core._fork import now_and_after_fork
from minos_core._log import emit
from minos_core._request import DecisionRequest, InsistingContext
from minos_core._settings import Frozen, positive, whole
from minos_core._signals.circuits import CIRCUITS

_FAULTS = (ServerError, OverloadedError, NetworkError, DecisionTimeoutError)
_NOT_THE_PROVIDERS = LASTING_CODES | {CIRCUIT_OPEN, NOT_SENT}


class CircuitBreaker(Frozen, fixed="failures cooldown"):
    """Opens after `failures` attempts in a row meet a 5xx, a network fault or a timeout.

    For `cooldown` seconds calls then fail at once, with an `OverloadedError` whose `code` is
    `circuit_open` and whose `retry_after` is the time left. After that one call is let through, and
    its success closes the circuit. Give each provider its own. A wrong setting raises `ValueError`.
    """

    def __init__(self, failures: int = 5, cooldown: float = 30.0) -> None:
        self.failures = whole("failures", failures)
        self.cooldown = positive("cooldown", cooldown)
        self._count = 0
        self._until: float | None = None  # None while it is closed
        self._tried_at = -math.inf
        self._clock = SYSTEM_CLOCK
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._probe: object = None

    @property
    def state(self) -> Literal["closed", "open", "half-open"]:
        """`half-open` once the cooldown is over, until a probe has ended."""
        until = self._until
        return "closed" if until is None else "open" if self._clock.now() < until else "half-open"

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        if self not in CIRCUITS:
            self._clock, CIRCUITS[self] = inner.clock, inner.metadata
        ticket = object()
        try:
            try:
                if refusal := self._admit(ticket, request, inner.clock.now()):
                    return refusal
                outcome = yield from inner(request)
                self._learn(outcome, ticket, inner)
                return outcome
            finally:
                self._end_probe(ticket)
        except KeyboardInterrupt:  # it may have come while the probe was being ended
            self._end_probe(ticket)
            raise

    def _end_probe(self, ticket: object) -> None:
        if self._probe is ticket:
            self._probe = None

    def _admit(self, ticket: object, request: DecisionRequest, now: float) -> DecisionError | None:
        with self._lock:
            if isinstance(request.context, InsistingContext):
                self._tried_at = now
            elif self._until is not None:
                if now < self._until or self._probe is not None:
                    return OverloadedError(
                        f"the circuit is open, after {self.failures} faults in a row",
                        code=CIRCUIT_OPEN,
                        retry_after=self._until - now
                        if now < self._until
                        else min(1.0, self.cooldown),
                    )
                self._probe = ticket
            return None

    def _learn(self, outcome: Outcome, ticket: object, inner: Inner) -> None:
        with self._lock:
            was_open = self._until is not None
            if not isinstance(outcome, DecisionError):
                self._count, self._until = 0, None
            elif _is_fault(outcome):
                self._count, self._tried_at = self._count + 1, inner.clock.now()
                if self._probe is ticket or (not was_open and self._count >= self.failures):
                    self._until = inner.clock.now() + self.cooldown
            is_open = self._until is not None
        if is_open != was_open:
            emit("CircuitOpened" if is_open else "CircuitClosed", provider=inner.metadata.provider)


def _is_fault(error: DecisionError) -> bool:
    is_ours = error._was_hurried or error.code in _NOT_THE_PROVIDERS
    return isinstance(error, _FAULTS) and not is_ours
