"""Makes a second attempt when the first is slow."""

import math
import threading
from collections import deque

from minos_core._answers.response import Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._effects import Flow, Spawn
from minos_core._errors import DecisionError
from minos_core._faults import fault_of
from minos_core._fork import now_and_after_fork
from minos_core._request import DecisionRequest
from minos_core._settings import Frozen, positive
from minos_core._signals import counts
from minos_core._tasks import Task, cancel_newest_first, wait_for_any

_REMEMBERED = 500
_RECOMPUTE_EVERY = 20  # calls, which is also the fewest that have a 95th percentile
_PAUSE = 5.0  # seconds without hedges after a 429 or 503 that names no wait
# Each call earns `max_share` of a hedge, and this many can be saved up. With fewer than _PLENTY
# saved, a call must be twice as slow, so that the last go to the calls that need them most.
_MOST_SAVED, _PLENTY = 10.0, 3.0


class Hedge(Frozen, fixed="after max_share"):
    """Starts a second attempt after `after` seconds. The first success cancels the other.

    With `after=None` that is the 95th percentile of the times seen. At most `max_share` of calls
    are hedged, and none while the provider is throttling. A provider may charge for both attempts.
    A wrong setting raises `ValueError`.
    """

    traits = Traits(scope="attempt")
    needs_guard = False

    def __init__(self, after: float | None = None, max_share: float = 0.05) -> None:
        self.after = None if after is None else positive("after", after)
        self.max_share = positive("max_share", max_share, 1)
        self._times: deque[float] = deque(maxlen=_REMEMBERED)
        self._delay = self.after
        self._calls = 0
        self._saved = 0.0
        self._has_hedged = False  # the first hedge may be had on credit
        self._paused_until = -math.inf
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        with self._lock:
            self._saved = min(self._saved + self.max_share, _MOST_SAVED)
        started, delay = inner.clock.now(), self._delay
        if delay is None or started < self._paused_until:
            outcome = yield from self._attempt(request, inner)
        else:
            is_short = self.after is None and self._saved < _PLENTY
            outcome = yield from self._race(request, inner, delay * 2 if is_short else delay)
        if self.after is None and not isinstance(outcome, DecisionError):
            self._remember(inner.clock.now() - started)
        return outcome

    def _attempt(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        outcome = yield from inner(request)
        if isinstance(outcome, DecisionError) and fault_of(outcome).should_slow_down:
            self._paused_until = inner.clock.now() + max(outcome.retry_after or 0.0, _PAUSE)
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
                counts.add("hedges", 1, request, inner, {"minos.hedge.won": winner is tasks[1]})
            return winner.result()
        finally:
            cancel_newest_first(tasks)

    def _may_hedge(self, request: DecisionRequest, inner: Inner) -> bool:
        now = inner.clock.now()
        if now < self._paused_until or (request.deadline is not None and now >= request.deadline):
            return False
        with self._lock:
            if self._has_hedged and self._saved < 1 - 1e-9:
                return False
            self._saved, self._has_hedged = self._saved - 1, True
            return True

    def _remember(self, seconds: float) -> None:
        with self._lock:
            self._times.append(seconds)
            self._calls += 1
            if self._calls % _RECOMPUTE_EVERY == 0:
                self._delay = sorted(self._times)[int(len(self._times) * 0.95) - 1]


def _has_answered(task: Task[Outcome]) -> bool:
    """Raises what the attempt raised."""
    return task.done.is_set and not isinstance(task.result(), DecisionError)
