"""Paces one batch, across all the providers that its rows reach."""

import copy
import math
import threading
from collections.abc import Callable
from typing import Any

from minos_core._answers.response import Outcome
from minos_core._batch.admission import Admission
from minos_core._batch.provider import ProviderState
from minos_core._batch.retry_policy import BatchRetryPolicy
from minos_core._batch.row import Row, rows_of
from minos_core._chain.inner import Inner
from minos_core._errors import DecisionError
from minos_core._flow.call import Destination
from minos_core._flow.effects import Flow
from minos_core._flow.faults import fault_of
from minos_core._flow.merging import merge_outcomes
from minos_core._flow.request import DecisionRequest
from minos_core._limiters.adaptive.for_batches import BatchLimiter
from minos_core._providers.base import Provider
from minos_core._stages.retries import Retries, RetryPolicy
from minos_core._support.settings import positive, whole
from minos_core._usage import NO_USAGE

_INITIAL_CONCURRENCY = 16
_MAX_CONCURRENCY = 10_000
# Up to this many retrying rows do not count towards the concurrency. There is a cap because each
# may hold a thread.
_MOST_RETRYING = 256


class Pacer:
    """Decides how many rows of a batch run at once, and when each attempt is sent.

    It is `request.call.batch` for each of the batch's requests.

    Args:
        provider: The provider that is asked first.
        max_connections: The client's limit, which the concurrency never exceeds.
        concurrency: The most requests in flight. With None it starts at 16 and may grow.
        patience: Seconds without a success before rows fail without being sent.
        on_change: Called, on any thread, when there may be room although no row has ended.
        queues_under_deadline: Whether rows have a deadline, and the client has a limiter.

    Attributes:
        has_other_rows: Says whether the running loop has untried rows further on.

    Raises:
        ValueError: `concurrency` or `patience` is invalid.
    """

    def __init__(
        self,
        provider: Provider,
        max_connections: int,
        concurrency: int | None,
        patience: float,
        on_change: Callable[[], None],
        queues_under_deadline: bool,
    ) -> None:
        self._admission, self._queues_under_deadline = Admission(), queues_under_deadline
        # More rows than connections would only use up their timeouts in the queue.
        self._max_concurrency = max_connections
        if concurrency is not None:
            self._max_concurrency = min(
                self._max_concurrency, whole("concurrency", concurrency, most=_MAX_CONCURRENCY)
            )
        self._initial_concurrency = min(concurrency or _INITIAL_CONCURRENCY, self._max_concurrency)
        self._patience = positive("patience", patience, float("inf"))
        self._on_change = on_change
        self.has_other_rows: Callable[[], bool] = bool  # Always False, until a `Loop` replaces it.
        self._providers: dict[int, tuple[Provider, ProviderState]] = {}
        self._states: tuple[ProviderState, ...] = ()
        self._retrying: set[Row] = set()
        self._is_waiting_for_limiter = False
        self._lock = threading.RLock()
        self._state_of(provider)

    @property
    def concurrency(self) -> int:
        """How many requests should run at once now. It changes as the limiters learn."""
        total = 0
        for state in self._states:
            total += state.limiter.window_size
        return total if total < self._max_concurrency else self._max_concurrency

    @property
    def needs_other_rows(self) -> bool:
        """Whether rows from later in the input would help to tell an outage from bad rows."""
        for state in self._states:  # noqa: SIM110 (it is asked for each row, and a loop is faster)
            if state.needs_other_rows:
                return True
        return False

    @property
    def retrying(self) -> int:
        return len(self._retrying)

    @property
    def seems_down(self) -> bool:
        return any(state.health.needs_other_rows for state in self._states)

    def has_room(self, running: int) -> bool:
        """Whether to start another row, given that `running` rows have started and not ended."""
        if running - min(len(self._retrying), _MOST_RETRYING) >= self.concurrency:
            return False
        if self._queues_under_deadline and not self._admission.has_room(running):
            return False
        self._is_waiting_for_limiter = True  # set first, so that `_on_start` cannot miss it
        for state in self._states:
            if state.limiter.is_backed_up:
                return False
        self._is_waiting_for_limiter = False
        return True

    def retry_policy(self, retries: Retries, request: DecisionRequest, inner: Inner) -> RetryPolicy:
        """Make the retry policy for a request that has failed. A stage that retries calls this.

        Args:
            retries: The retry settings.
            request: The request that failed.
            inner: The stage's `inner`, which identifies the provider.

        Returns:
            A policy whose `next_delay(error)` returns the seconds to wait, or None to stop.
        """
        state = self._state_of(inner.provider)
        return BatchRetryPolicy(retries, request, inner, state, self._patience, self._on_retry)

    def attempt(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        """Send `request` through `inner` once, when its provider's limiter and health allow.

        The chain calls this for each attempt. If the provider is being skipped, the outcome is its
        last error and nothing is sent.
        """
        state, rows = self._state_of(inner.provider), rows_of(request)
        if rows[0].left_provider_early and len(rows) == 1:
            return _attempt_unless_rejected(state, request, inner)
        return state.attempt(request, inner)

    def wait_for_permit(
        self, waiting: Flow[Any], request: DecisionRequest, inner: Inner
    ) -> Flow[Any]:
        """Run `waiting`, a first attempt's wait for a limiter, outside its rows' deadlines."""
        rejection = yield from self._admission.wait(waiting, request, inner.clock)
        self._on_change()
        return rejection

    def extension_for(self, request: DecisionRequest) -> Callable[[], float]:
        """A function that gives the seconds by which the deadline has been put off."""
        row = rows_of(request)[0]
        return lambda: math.inf if row.requests_queued else row.seconds_queued

    def with_time_waited(self, request: DecisionRequest) -> DecisionRequest:
        """A first attempt's `request`, with its deadline put off by its `wait_for_permit`."""
        if request.deadline is None or request.attempt:
            return request
        return request.replace(deadline=request.deadline + rows_of(request)[0].seconds_queued)

    def would_retry(self, request: DecisionRequest, inner: Inner) -> bool:
        """Whether the rows of the failed pack `request` may be sent again in smaller packs.

        False if retries are off, or if the provider behind `inner` is being skipped.
        """
        state = self._state_of(inner.provider)
        return state.has_retries and not state.is_skipped(request)

    def ask_with_fallbacks(
        self, routes: tuple[Destination, ...], request: DecisionRequest, inner: Inner
    ) -> Flow[Outcome]:
        """Send `request` through `inner`, whose first stage may fall back to `routes`.

        The chain calls this. The row does not wait for a provider that seems down. If the fallbacks
        then fail too, the row makes a second pass in which it waits for each provider.
        """
        row = rows_of(request)[0]
        outcome = yield from inner(request.with_call(fallbacks=routes + request.call.fallbacks))
        if not isinstance(outcome, DecisionError) or not row.left_provider_early:
            return outcome
        is_late = request.deadline is not None and inner.clock.now() >= request.deadline
        if is_late or request.call.fallbacks or fault_of(outcome).blame in ("budget", "closed"):
            return outcome
        row.is_on_second_pass = True
        second = yield from inner(request)
        failure = second if isinstance(second, DecisionError) else None
        return merge_outcomes(request.questions, [outcome, second], failure=failure)

    def _state_of(self, provider: Provider) -> ProviderState:
        known = self._providers.get(id(provider))
        if known is not None:
            return known[1]
        with self._lock:
            if id(provider) not in self._providers:  # pragma: no branch (only if threads race)
                state = ProviderState(
                    BatchLimiter(
                        concurrency=self._initial_concurrency, max_concurrency=self._max_concurrency
                    ),
                    self._patience,
                    self._on_change,
                    self._on_start,
                    lambda: self.has_other_rows(),
                )
                self._providers[id(provider)] = provider, state
                self._states += (state,)
            return self._providers[id(provider)][1]

    def _on_retry(self, row: Row) -> None:
        self._retrying.add(row)
        self._on_change()

    def _on_start(self) -> None:
        if self._is_waiting_for_limiter:
            self._on_change()

    def end_row(self, row: Row) -> None:
        self._retrying.discard(row)
        if self._queues_under_deadline:
            self._admission.end_row(row)


def _attempt_unless_rejected(
    state: ProviderState, request: DecisionRequest, inner: Inner
) -> Flow[Outcome]:
    """Make an attempt, but on a second pass reuse a fallback's permanent error instead."""
    row = rows_of(request)[0]
    row.rejections = rejections = row.rejections or {}
    key = state, tuple(request.questions)
    if row.is_on_second_pass and key in rejections:
        return rejections.pop(key)
    outcome = yield from state.attempt(request, inner)
    if (
        isinstance(outcome, DecisionError)
        and fault_of(outcome).blame == "request"
        and not row.is_on_second_pass
    ):
        rejections[key] = copy.copy(outcome)
        rejections[key].usage = NO_USAGE
    return outcome
