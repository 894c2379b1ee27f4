"""A permit is a place in the window, and then a turn in the schedule."""

from collections.abc import Callable
from functools import partial

from minos_core._answers.response import Outcome
from minos_core._clock import Clock
from minos_core._effects import Flow, HttpResponse
from minos_core._errors import DecisionError, DecisionTimeoutError, RateLimitedError
from minos_core._limiters.adaptive.schedule import Schedule
from minos_core._limiters.adaptive.window import WindowFinder
from minos_core._limiters.concurrency import ConcurrencyLimit
from minos_core._limiters.queue import QUEUE_FULL
from minos_core._request import DecisionRequest
from minos_core._settings import whole

_AT_THE_DEADLINE = 0.02  # seconds; a timeout this near it is the caller's, and no sign of a queue


class Adaptive(ConcurrencyLimit, fixed="concurrency max_concurrency"):
    """A limiter that finds the provider's limits, and follows them as they move.

    It starts with `concurrency` attempts in flight and no limit on the rate. The first grows, up
    to `max_concurrency`, while replies stay prompt. The second is learned from 429, 503 and 529
    replies. It obeys `Retry-After` in full, for every call, and `x-ratelimit-*` headers. Give each
    provider's account one of its own. A wrong setting raises `ValueError`.
    """

    def __init__(
        self, *, concurrency: int = 16, max_concurrency: int = 100, queue_limit: int | None = None
    ) -> None:
        self.max_concurrency = whole("max_concurrency", max_concurrency)
        self.concurrency = min(whole("concurrency", concurrency), max_concurrency)
        super().__init__(self.concurrency, queue_limit=queue_limit)
        self._window = WindowFinder(self.concurrency, max_concurrency)
        self._schedule = Schedule(queue_limit, lambda: self._in_flight > 0)

    @property
    def _in_flight(self) -> int:
        return len(self._holders) - len(self._schedule._queue)

    @property
    def _waiting(self) -> int:
        return len(self._queue) + len(self._schedule._queue)

    def acquire(
        self, clock: Clock, deadline: float | None, holder: object = None
    ) -> Flow[DecisionError | None]:
        """Wait for a permit and give None, or give the error that ends the attempt."""
        if not self.try_acquire(holder):
            if self.queue_limit is not None and self._waiting >= self.queue_limit:
                return RateLimitedError(QUEUE_FULL)
            if refusal := (yield from super().acquire(clock, deadline, holder)):
                return refusal
        keeps_permit = False
        try:
            refusal = yield from self._schedule.acquire(clock, deadline)
            keeps_permit = refusal is None
            return refusal
        finally:
            if not keeps_permit:
                self.release(holder)

    def watch(
        self, request: DecisionRequest, clock: Clock
    ) -> Callable[[Outcome, HttpResponse | None], None]:
        """Called as an attempt starts. Gives the function that is told how it ended."""
        return partial(self._learn, self._schedule.started, clock.now(), request.deadline, clock)

    def _learn(
        self,
        number: int,
        started: float,
        deadline: float | None,
        clock: Clock,
        outcome: Outcome,
        reply: HttpResponse | None,
    ) -> None:
        self._schedule.learn(outcome, reply, number, started, clock)
        is_hurried = deadline is not None and clock.now() > deadline - _AT_THE_DEADLINE
        with self._lock:
            if not isinstance(outcome, DecisionError):
                self._window.succeeded(started, clock.now(), self._in_flight)
            elif isinstance(outcome, DecisionTimeoutError) and not is_hurried:
                self._window.timed_out(started, clock.now())
            self._size = self._window.size
