"""Tries a failed attempt again."""

from collections.abc import Callable

from minos_core._answers.response import Outcome
from minos_core._chain import Inner
from minos_core._effects import Flow, Sleep
from minos_core._errors import (
    BUDGET_CODES,
    CIRCUIT_OPEN,
    DecisionError,
    DisposedError,
    is_transient,
)
from minos_core._request import DecisionRequest, with_snapshot
from minos_core._settings import Frozen, positive, whole
from minos_core._signals import events

MAX_RETRIES = 10


class Retries(Frozen, fixed="max_retries initial_backoff max_delay jitter should_retry"):
    """Retries with a backoff that doubles, or after the time that the server names.

    Jitter adds up to half of a backoff. No wait is longer than `max_delay`, and one that would
    pass the call's deadline is not started. `should_retry` is given each error, and by default
    says yes to the passing ones. A wrong setting raises `ValueError`.
    """

    def __init__(
        self,
        max_retries: int = 2,
        initial_backoff: float = 0.5,
        max_delay: float = 30.0,
        jitter: bool = True,
        should_retry: Callable[[DecisionError], bool] = is_transient,
    ) -> None:
        self.max_retries = whole("max_retries", max_retries, 0, MAX_RETRIES)
        self.initial_backoff = positive("initial_backoff", initial_backoff)
        self.max_delay = positive("max_delay", max_delay)
        if max_delay < initial_backoff:
            raise ValueError("max_delay cannot be less than initial_backoff")
        if not callable(should_retry):
            raise ValueError("should_retry must be a function of the error")
        self.jitter = jitter
        self.should_retry = should_retry

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        if isinstance(request, DecisionRequest) and type(request.state) is not str:
            request = with_snapshot(request, inner.runtime.limits.max_depth)
        retries = 0
        while True:
            outcome = yield from inner(request)
            if not isinstance(outcome, DecisionError):
                return outcome
            delay = self._delay(outcome, retries, request.deadline, inner)
            if delay is None:
                return outcome
            retries += 1
            request = request.replace(attempt=request.attempt + 1)
            events.attempt_retrying(request, inner, outcome)
            outcome = yield Sleep(delay)
            if isinstance(outcome, DecisionError):
                return outcome

    def _delay(
        self, error: DecisionError, retries: int, deadline: float | None, inner: Inner
    ) -> float | None:
        """Seconds until the next attempt, or None if there is to be none."""
        if retries == self.max_retries or error.code == CIRCUIT_OPEN or not self._applies_to(error):
            return None
        delay = error.retry_after
        delay = self._backoff(retries, inner) if delay is None else min(delay, self.max_delay)
        return delay if fits(delay, error, deadline, inner) else None

    def _applies_to(self, error: DecisionError) -> bool:
        is_final = isinstance(error, DisposedError) or error.code in BUDGET_CODES
        return not is_final and self.should_retry(error)

    def _backoff(self, retries: int, inner: Inner) -> float:
        jitter = 1 + inner.runtime.random() / 2 if self.jitter else 1
        return min(self.initial_backoff * 2.0**retries * jitter, self.max_delay)

    def __repr__(self) -> str:
        return (
            f"Retries(max_retries={self.max_retries}, initial_backoff={self.initial_backoff}, "
            f"max_delay={self.max_delay}, jitter={self.jitter})"
        )


def fits(delay: float, error: DecisionError, deadline: float | None, inner: Inner) -> bool:
    """Whether there is time to wait and try again."""
    at = inner.clock.now() + delay
    if deadline is None or at < deadline:
        return True
    error._missed_retry_at = at
    return False
