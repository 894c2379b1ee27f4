"""Tries a failed attempt again."""

from collections.abc import Callable
from typing import cast

from minos_core._answers.response import Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._errors import DecisionError
from minos_core._flow.call import RetryDelays
from minos_core._flow.effects import Flow, Sleep
from minos_core._flow.faults import CIRCUIT_OPEN, fault_of, is_transient
from minos_core._flow.request import DecisionRequest, with_snapshot
from minos_core._support.settings import Frozen, positive, whole
from minos_core._telemetry import events

MAX_RETRIES = 10


class Retries(Frozen, fixed="max_retries initial_backoff max_delay jitter should_retry"):
    """A stage that retries failed attempts, with exponential backoff.

    If the server names a wait, that replaces the backoff. A wait that would pass the call's
    deadline is not started. In a batch, the batch decides when to retry, within these settings.

    Args:
        max_retries: The most retries after the first attempt, from 0 to 10.
        initial_backoff: Seconds before the first retry. It doubles with each retry.
        max_delay: The longest wait in seconds, even if the server names a longer one.
        jitter: Whether to add up to 50% to each backoff, at random.
        should_retry: Given an error, says whether to retry it. The default is `is_transient`.

    Raises:
        ValueError: A setting is invalid.
    """

    traits = Traits(scope="request")
    needs_guard = False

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
        policy = None
        while True:
            outcome = yield from inner(request)
            if not isinstance(outcome, DecisionError):
                return outcome
            request = _with_time_waited(request)
            policy = policy or _policy_for(self, request, inner)
            delay = policy.next_delay(outcome)
            if delay is None or not _has_time_to_retry(delay, outcome, request.deadline, inner):
                return outcome
            request = request.replace(attempt=request.attempt + 1)
            events.attempt_retrying(request, inner.metadata, outcome)
            outcome = yield Sleep(delay)
            if isinstance(outcome, DecisionError):
                return outcome

    def __repr__(self) -> str:
        return (
            f"Retries(max_retries={self.max_retries}, initial_backoff={self.initial_backoff}, "
            f"max_delay={self.max_delay}, jitter={self.jitter})"
        )


class RetryPolicy:
    """Decides the retries of one request. A batch has a policy of its own, built on this one."""

    __slots__ = ("_inner", "_retries_used", "_settings")

    def __init__(self, settings: Retries, inner: Inner) -> None:
        self._settings = settings
        self._inner = inner
        self._retries_used = 0

    def next_delay(self, error: DecisionError) -> float | None:
        """Seconds until the next attempt, or None if there is to be none."""
        if error.code == CIRCUIT_OPEN or not self._is_retryable(error):
            return None
        return self._use_a_retry(error)

    def _is_retryable(self, error: DecisionError) -> bool:
        fault = fault_of(error)
        is_final = fault.blame in ("closed", "budget") and not fault.should_retry
        return not is_final and self._settings.should_retry(error)

    def _use_a_retry(self, error: DecisionError) -> float | None:
        if self._retries_used == self._settings.max_retries:
            return None
        delay = self._backoff(error)
        self._retries_used += 1
        return delay

    def _backoff(self, error: DecisionError) -> float:
        settings, delay = self._settings, error.retry_after
        if delay is None:
            jitter = 1 + self._inner.runtime.random() / 2 if settings.jitter else 1
            delay = settings.initial_backoff * 2.0**self._retries_used * jitter
        return min(delay, settings.max_delay)


def _with_time_waited(request: DecisionRequest) -> DecisionRequest:
    batch = request.call.batch
    return request if batch is None else cast(DecisionRequest, batch.with_time_waited(request))


def _policy_for(settings: Retries, request: DecisionRequest, inner: Inner) -> RetryDelays:
    if (batch := request.call.batch) is None:
        return RetryPolicy(settings, inner)
    return batch.retry_policy(settings, request, inner)


def _has_time_to_retry(
    delay: float, error: DecisionError, deadline: float | None, inner: Inner
) -> bool:
    """Whether the wait ends before the deadline. If not, set `error.retry_at` to when it would."""
    at = inner.clock.now() + delay
    if deadline is None or at < deadline:
        return True
    error.retry_at = at
    return False
