"""The states of a circuit, for `CircuitBreaker` and for the cooldown of `Fallback`."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Literal

from minos_core._answers.response import Outcome
from minos_core._chain.attempts import Attempt
from minos_core._chain.inner import Inner
from minos_core._errors import DecisionError, DecisionTimeoutError, OverloadedError
from minos_core._flow.call import Call
from minos_core._flow.clock import SYSTEM_CLOCK
from minos_core._flow.effects import Flow
from minos_core._flow.faults import CIRCUIT_OPEN, fault_of
from minos_core._flow.request import DecisionRequest
from minos_core._support.fork import now_and_after_fork
from minos_core._support.log import emit
from minos_core._telemetry.circuits import CIRCUITS

State = Literal["closed", "open", "half-open"]
# The time that the provider needs is estimated as this quantile of its recent successes' times.
_SUCCESSES_REMEMBERED, _NEEDED_QUANTILE = 20, 0.9
# Before any success, a timeout is ignored if Minos's own queues took over this share of its time.
_QUEUED_SHARE = 0.1
_MAX_TENANTS = 10_000


class Circuit:
    def __init__(self, failures: int, cooldown: float) -> None:
        self._failure_threshold = failures
        self._cooldown = cooldown
        self._failures = 0
        self._open_until: float | None = None  # None while it is closed
        self._success_times: deque[float] = deque(maxlen=_SUCCESSES_REMEMBERED)
        self._clock = SYSTEM_CLOCK
        self._by_tenant: dict[str, Circuit] = {}
        self.tried_at = float("-inf")  # when it last failed or was probed
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._probe: object = None

    def for_call(self, call: Call) -> "Circuit":
        """The circuit of the call's tenant, so that one tenant's failures do not block the rest."""
        if (name := call.tenant_name) is None:
            return self
        with self._lock:
            own = self._by_tenant.pop(name, None) or Circuit(
                self._failure_threshold, self._cooldown
            )
            self._by_tenant[name] = own  # reinserted, to keep the dict in LRU order
            if len(self._by_tenant) > _MAX_TENANTS:
                del self._by_tenant[next(iter(self._by_tenant))]
        return own

    @property
    def state(self) -> State:
        until = self._open_until
        return "closed" if until is None else "open" if self._clock.now() < until else "half-open"

    def run(
        self,
        request: DecisionRequest,
        inner: Inner,
        was_overtaken: Callable[[], bool] = lambda: False,
    ) -> Flow[Outcome]:
        """Run one attempt through the circuit, as a stage would.

        `was_overtaken` says whether a later provider has answered first. If the attempt is
        cancelled for that reason, and was slower than usual, it counts as a failure.
        """
        if self not in CIRCUITS:
            self._clock, CIRCUITS[self] = inner.clock, inner.metadata
        ticket, admitted_at, attempts = object(), inner.clock.now(), list[Attempt]()
        try:
            try:
                if rejection := self._admit(ticket, request, admitted_at):
                    return rejection
                outcome = yield from inner(request.watched_by(attempts.append))
            except BaseException:
                if was_overtaken() and self._was_too_slow(attempts, inner.clock.now()):
                    self._record(False, ticket, inner)
                raise
            else:
                self._record_outcome(outcome, attempts, admitted_at, ticket, inner)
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
            if request.call.ignores_circuit:
                self.tried_at = now
            elif self._open_until is not None:
                left = self._open_until - now
                if left > 0 or self._probe is not None:
                    return OverloadedError(
                        f"the circuit is open, after {self._failure_threshold} faults in a row",
                        code=CIRCUIT_OPEN,
                        retry_after=left if left > 0 else min(1.0, self._cooldown),
                    )
                self._probe = ticket
            return None

    def _record_outcome(
        self,
        outcome: Outcome,
        attempts: list[Attempt],
        admitted_at: float,
        ticket: object,
        inner: Inner,
    ) -> None:
        if not isinstance(outcome, DecisionError):
            if attempts:
                with self._lock:
                    self._success_times.append(inner.clock.now() - attempts[0].started)
            self._record(True, ticket, inner)
        elif fault_of(outcome).blame == "provider":
            is_timeout = isinstance(outcome, DecisionTimeoutError) and attempts
            if not is_timeout or self._had_enough_time(attempts[0], admitted_at):
                self._record(False, ticket, inner)

    def _needed_time(self) -> float | None:
        with self._lock:
            times = sorted(self._success_times)
        return times[int(len(times) * _NEEDED_QUANTILE)] if times else None

    def _had_enough_time(self, attempt: Attempt, admitted_at: float) -> bool:
        """Whether a timeout is the provider's fault, and not caused by too short a time limit."""
        if (needed := self._needed_time()) is not None:
            return attempt.timeout >= needed
        queued = attempt.started - admitted_at
        return attempt.request.deadline is None or (
            queued <= (queued + attempt.timeout) * _QUEUED_SHARE
        )

    def _was_too_slow(self, attempts: list[Attempt], now: float) -> bool:
        return bool(attempts) and now - attempts[0].started > (self._needed_time() or 0.0)

    def _record(self, is_success: bool, ticket: object, inner: Inner) -> None:
        with self._lock:
            was_open = self._open_until is not None
            if is_success:
                self._failures, self._open_until = 0, None
            else:
                self._failures, self.tried_at = self._failures + 1, inner.clock.now()
                has_tripped = not was_open and self._failures >= self._failure_threshold
                if has_tripped or self._probe is ticket:
                    self._open_until = inner.clock.now() + self._cooldown
            is_open = self._open_until is not None
        if is_open != was_open:
            emit("CircuitOpened" if is_open else "CircuitClosed", provider=inner.metadata.provider)
