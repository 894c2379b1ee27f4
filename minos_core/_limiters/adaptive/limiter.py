"""The adaptive limiter. An attempt first takes a concurrency slot, then waits for the rate."""

from collections.abc import Callable
from functools import partial

from minos_core._answers.response import Outcome
from minos_core._errors import DecisionError, DecisionTimeoutError, RateLimitedError
from minos_core._flow.clock import Clock
from minos_core._flow.effects import Flow, HttpResponse
from minos_core._flow.request import DecisionRequest
from minos_core._limiters.adaptive.schedule import Schedule
from minos_core._limiters.adaptive.window import WindowFinder
from minos_core._limiters.concurrency import ConcurrencyLimit
from minos_core._limiters.queue import QUEUE_FULL
from minos_core._support.settings import whole

# A timeout within this many seconds of the caller's deadline does not mean an overloaded provider.
_DEADLINE_MARGIN = 0.02


class Adaptive(ConcurrencyLimit, fixed="concurrency max_concurrency"):
    """A limiter that learns the provider's limits, and follows them as they change.

    The concurrency grows while replies stay fast, and shrinks when attempts time out. The rate is
    unlimited at first, and is learned from 429, 503 and 529 replies. `x-ratelimit-*` headers are
    obeyed, and a `Retry-After` pauses every call for its full length. Use one limiter for each
    provider account.

    Args:
        concurrency: How many attempts may be in flight at first.
        max_concurrency: The most attempts that may ever be in flight.
        queue_limit: The most calls that may wait, or None for no limit. Further calls fail with
            `RateLimitedError`.

    Raises:
        ValueError: A setting is invalid.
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
        return len(self._holders) - self._schedule.waiting

    @property
    def _waiting(self) -> int:
        return len(self._queue) + self._schedule.waiting

    def acquire(
        self, clock: Clock, deadline: float | None, holder: object = None
    ) -> Flow[DecisionError | None]:
        """Wait for a permit.

        Args:
            clock: The clock to wait by.
            deadline: The time on `clock` at which to give up, or None.
            holder: An object that identifies the attempt, to pass to `release` later.

        Returns:
            None once the permit is held. Otherwise the error that ends the attempt, such as a
            `RateLimitedError` if the queue is full or the wait would pass the deadline.
        """
        if not self.try_acquire(holder):
            if self.queue_limit is not None and self._waiting >= self.queue_limit:
                return RateLimitedError(QUEUE_FULL)
            if error := (yield from super().acquire(clock, deadline, holder)):
                return error
        keeps_permit = False
        try:
            error = yield from self._schedule.acquire(clock, deadline)
            keeps_permit = error is None
            return error
        finally:
            if not keeps_permit:
                self.release(holder)

    def watch(
        self, request: DecisionRequest, clock: Clock
    ) -> Callable[[Outcome, HttpResponse | None], None]:
        """Note that an attempt is starting, so as to learn from how it ends.

        Returns:
            A function to call with the attempt's outcome, and its `HttpResponse` or None.
        """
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
        hit_deadline = deadline is not None and clock.now() > deadline - _DEADLINE_MARGIN
        with self._lock:
            if not isinstance(outcome, DecisionError):
                self._window.succeeded(started, clock.now(), self._in_flight)
            elif isinstance(outcome, DecisionTimeoutError) and not hit_deadline:
                self._window.timed_out(started, clock.now())
            self._size = self._window.size
