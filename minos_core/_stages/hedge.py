"""Makes a second attempt when the first is slow."""

import math
import threading
from collections import deque

from minos_core._answers.response import Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._errors import DecisionError
from minos_core._flow.effects import Flow, Spawn
from minos_core._flow.faults import fault_of
from minos_core._flow.request import DecisionRequest
from minos_core._flow.tasks import Task, cancel_newest_first, wait_for_any
from minos_core._support.fork import now_and_after_fork
from minos_core._support.settings import Frozen, positive
from minos_core._telemetry import counts

_LATENCY_SAMPLES = 500
_RECOMPUTE_EVERY = 20  # calls; a 95th percentile needs at least this many
_MIN_COOLDOWN = 5.0  # seconds without hedges after a 429 or 503
# Hedges are limited by a token bucket: each call adds `max_share` tokens, and a hedge costs one.
_MAX_TOKENS = 10.0
# Below this, the learned delay doubles, so that the last tokens go to the slowest calls.
_LOW_TOKENS = 3.0


class Hedge(Frozen, fixed="after max_share"):
    """A stage that starts a second attempt when the first is slow. The first success wins.

    The other attempt is cancelled, but the provider may charge for both. No call is hedged while
    the provider is throttling.

    Args:
        after: Seconds to wait before the second attempt. With None, the 95th percentile of the
            latencies seen so far.
        max_share: The largest share of calls to hedge, above 0 and up to 1.

    Raises:
        ValueError: A setting is invalid.
    """

    traits = Traits(scope="attempt")
    needs_guard = False

    def __init__(self, after: float | None = None, max_share: float = 0.05) -> None:
        self.after = None if after is None else positive("after", after)
        self.max_share = positive("max_share", max_share, 1)
        self._latencies: deque[float] = deque(maxlen=_LATENCY_SAMPLES)
        self._delay = self.after
        self._calls = 0
        self._tokens = 0.0
        self._has_hedged = False  # the first hedge is allowed even without a token
        self._paused_until = -math.inf
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        with self._lock:
            self._tokens = min(self._tokens + self.max_share, _MAX_TOKENS)
        started, delay = inner.clock.now(), self._delay
        if delay is None or started < self._paused_until:
            outcome = yield from self._attempt(request, inner)
        else:
            is_low = self.after is None and self._tokens < _LOW_TOKENS
            outcome = yield from self._race(request, inner, delay * 2 if is_low else delay)
        if self.after is None and not isinstance(outcome, DecisionError):
            self._record_latency(inner.clock.now() - started)
        return outcome

    def _attempt(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        outcome = yield from inner(request)
        if isinstance(outcome, DecisionError) and fault_of(outcome).should_slow_down:
            self._paused_until = inner.clock.now() + max(outcome.retry_after or 0.0, _MIN_COOLDOWN)
        return outcome

    def _race(self, request: DecisionRequest, inner: Inner, delay: float) -> Flow[Outcome]:
        tasks: list[Task[Outcome]] = []
        try:
            tasks.append((yield Spawn(self._attempt(request, inner))))
            interruption = yield from wait_for_any(tasks, delay)
            if not interruption and not tasks[0].done.is_set and self._may_hedge(request, inner):
                tasks.append((yield Spawn(self._attempt(request, inner))))
            while not interruption:
                running = [task for task in tasks if not task.done.is_set]
                if not running or any(map(_has_answered, tasks)):
                    break
                interruption = yield from wait_for_any(running, None)
            if interruption:
                return interruption
            winner = next(filter(_has_answered, tasks), tasks[0])
            if len(tasks) > 1:
                counts.add(
                    "hedges", 1, request, inner.metadata, {"minos.hedge.won": winner is tasks[1]}
                )
            return winner.result()
        finally:
            cancel_newest_first(tasks)

    def _may_hedge(self, request: DecisionRequest, inner: Inner) -> bool:
        now = inner.clock.now()
        if now < self._paused_until or (request.deadline is not None and now >= request.deadline):
            return False
        with self._lock:
            if self._has_hedged and self._tokens < 1 - 1e-9:
                return False
            self._tokens, self._has_hedged = self._tokens - 1, True
            return True

    def _record_latency(self, seconds: float) -> None:
        with self._lock:
            self._latencies.append(seconds)
            self._calls += 1
            if self._calls % _RECOMPUTE_EVERY == 0:
                self._delay = sorted(self._latencies)[int(len(self._latencies) * 0.95) - 1]


def _has_answered(task: Task[Outcome]) -> bool:
    """Whether the attempt has succeeded. If it raised an exception, this raises it again."""
    return task.done.is_set and not isinstance(task.result(), DecisionError)
