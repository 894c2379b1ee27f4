"""The pace of one batch, over every provider that its rows reach."""

import copy
import threading
from collections.abc import Callable

from minos_core._answers.merging import merge_outcomes
from minos_core._answers.response import Outcome
from minos_core._batch.provider import ProviderState
from minos_core._batch.retry_policy import BatchRetryPolicy
from minos_core._batch.row import Row
from minos_core._chain.inner import Inner
from minos_core._effects import Flow
from minos_core._errors import DecisionError
from minos_core._faults import fault_of
from minos_core._limiters.adaptive.for_batches import BatchLimiter
from minos_core._pipeline import Pipeline
from minos_core._providers.base import Provider
from minos_core._request import DecisionRequest
from minos_core._settings import positive, whole
from minos_core._stages.retries import Retries, RetryPolicy
from minos_core._usage import NO_USAGE

_START = 16
_MAX_CONCURRENCY = 10_000
# Rows that wait to try again make way for new ones, but each may hold a thread.
_MOST_RETRYING = 256


class Pacer:
    """Paces a batch. It is `request.call.batch` for each of the batch's requests.

    `Batch` runs one for you. For a loop of your own, make each row's flow with `pacer.pipeline`,
    and start it when there is room.

    `concurrency` and `patience` are those of `evaluate_many`; a wrong one raises `ValueError`.
    `on_change` is called, on any thread, when there may be room although no row has ended.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        concurrency: int | None,
        patience: float,
        on_change: Callable[[], None],
    ) -> None:
        # More rows than connections would only use up their timeouts in the queue.
        self._most = pipeline.limits.max_connections
        if concurrency is not None:
            self._most = min(self._most, whole("concurrency", concurrency, most=_MAX_CONCURRENCY))
        self._start = min(concurrency or _START, self._most)
        self._patience = positive("patience", patience, float("inf"))
        self._on_change = on_change
        self._has_other_rows: Callable[[], bool] = bool  # a `Batch` knows better
        self._providers: dict[int, tuple[Provider, ProviderState]] = {}
        self._states: tuple[ProviderState, ...] = ()
        self._retrying: set[Row] = set()
        self._is_held = False
        self._lock = threading.RLock()
        self._state_of(pipeline.provider)
        self.pipeline = pipeline.with_options(stages=[self._as_a_row, *pipeline.stages])

    @property
    def concurrency(self) -> int:
        """How many requests are worth running at once just now."""
        total = 0
        for state in self._states:
            total += state.limiter.window_size
        return total if total < self._most else self._most

    @property
    def needs_other_rows(self) -> bool:
        """Whether rows from further on would help to tell an outage from bad rows."""
        for state in self._states:  # noqa: SIM110 (it is asked for each row, and a loop is faster)
            if state.is_in_doubt:
                return True
        return False

    @property
    def _seems_down(self) -> bool:
        return any(state.health.needs_other_rows for state in self._states)

    def has_room(self, running: int) -> bool:
        """Whether to start another row beside the `running` that have not ended."""
        if running - min(len(self._retrying), _MOST_RETRYING) >= self.concurrency:
            return False
        self._is_held = True  # before looking, so that no start is missed
        for state in self._states:
            if state.limiter.is_backed_up:
                return False
        self._is_held = False
        return True

    def retry_policy(self, retries: Retries, request: DecisionRequest, inner: Inner) -> RetryPolicy:
        """For a stage that retries, once `request` has failed.

        The policy's `next_delay(error)` gives the seconds to wait, or None to stop.
        """
        state = self._state_of(inner.provider)
        return BatchRetryPolicy(retries, request, inner, state, self._patience, self._on_retry)

    def attempt(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        """For the chain: make one attempt, at the pace of the provider behind `inner`."""
        state, rows = self._state_of(inner.provider), request.call.rows
        if rows[0].left_provider_early and len(rows) == 1:
            return _paid_for_once(state, request, inner)
        return state.attempt(request, inner)

    def would_retry(self, request: DecisionRequest, inner: Inner) -> bool:
        """For a pack that has failed: whether its rows may be sent again, in smaller packs."""
        state = self._state_of(inner.provider)
        return state.has_retries and not state.is_skipped(request)

    def ask_with_fallbacks(
        self, routes: tuple[object, ...], request: DecisionRequest, inner: Inner
    ) -> Flow[Outcome]:
        """For the chain: `inner` begins with a stage that may fall back on `routes`.

        A provider that seems down is not waited for. If the row then gets no answer elsewhere
        either, it is asked once more, and this time every provider is waited for.
        """
        row: Row = request.call.rows[0]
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
                    BatchLimiter(concurrency=self._start, max_concurrency=self._most),
                    self._patience,
                    self._on_change,
                    self._on_start,
                    lambda: self._has_other_rows(),
                )
                self._providers[id(provider)] = provider, state
                self._states += (state,)
            return self._providers[id(provider)][1]

    def _on_retry(self, row: Row) -> None:
        self._retrying.add(row)
        self._on_change()

    def _on_start(self) -> None:
        if self._is_held:
            self._on_change()

    def _end_row(self, row: Row) -> None:
        self._retrying.discard(row)

    def _as_a_row(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        row = Row()
        try:
            return (yield from inner(request.with_call(batch=self, rows=(row,))))
        finally:
            self._end_row(row)


def _paid_for_once(state: ProviderState, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    """On its second pass, a row is not sent again to a spare that has rejected it for good."""
    row: Row = request.call.rows[0]
    row.rejections = rejections = row.rejections or {}
    key = state, tuple(request.questions)
    if row.is_on_second_pass and key in rejections:
        error: DecisionError = rejections.pop(key)
        return error
    outcome = yield from state.attempt(request, inner)
    is_rejected = isinstance(outcome, DecisionError) and fault_of(outcome).blame == "request"
    if is_rejected and not row.is_on_second_pass:
        rejections[key] = copy.copy(outcome)
        rejections[key].usage = NO_USAGE
    return outcome
