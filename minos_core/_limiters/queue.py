"""The limiter protocol, and the first-come, first-served queue that the rate limiters share.

Only the call at the head of the queue may take a permit or sleep until one is due. When it leaves,
for any reason, it wakes the next. So a cancelled call holds nothing, and only one call wakes for
each permit.
"""

import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from typing import Protocol, runtime_checkable

from minos_core._errors import DecisionError, RateLimitedError
from minos_core._flow.clock import Clock
from minos_core._flow.effects import Flow, Signal, Sleep, Wait, finished
from minos_core._support.fork import now_and_after_fork
from minos_core._support.settings import Frozen, whole

QUEUE_FULL = "the limiter's queue is full"
TOO_LATE = "waiting for the limiter would pass the deadline"
# Shorter delays are rounding errors, too small to move a clock.
_NEGLIGIBLE_DELAY = 1e-7


@runtime_checkable
class Limiter(Protocol):
    """Decides when an attempt may start. One limiter may serve many clients, threads and loops.

    A limiter that learns from replies also has a method `watch(request, clock)`, which is called as
    each attempt starts. It returns a function, which is later called with the attempt's outcome and
    its `HttpResponse` or None.
    """

    def acquire(self, clock: Clock, deadline: float | None) -> Flow[DecisionError | None]:
        """Wait for a permit.

        Args:
            clock: The clock to wait by.
            deadline: The time on `clock` at which to give up, or None.

        Returns:
            None once the permit is held. Otherwise the error that ends the attempt, such as a
            `RateLimitedError` if the queue is full or the wait would pass the deadline.
        """

    def release(self) -> None:
        """Give back a permit. It is called once for each permit, when its attempt has ended."""


def check_queue_limit(queue_limit: int | None) -> int | None:
    return None if queue_limit is None else whole("queue_limit", queue_limit, 0)


class QueuedLimiter(Frozen, ABC, fixed="queue_limit"):
    def __init__(self, queue_limit: int | None) -> None:
        self.queue_limit = check_queue_limit(queue_limit)
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        # Re-entrant, because the garbage collector may close an abandoned flow under the lock.
        self._lock = threading.RLock()
        self._queue: OrderedDict[Signal, None] = OrderedDict()

    @abstractmethod
    def _delay(self, now: float, ahead: int) -> float:
        """Seconds until a permit is free for a call that has `ahead` calls in front of it."""

    @abstractmethod
    def _take(self, now: float) -> None:
        """Use up a permit that is free."""

    def _claim(self, clock: Clock, deadline: float | None) -> Flow[float]:
        """For the head of the queue: take a permit and return 0, or return the seconds to wait."""
        with self._lock:
            return finished(self._take_or_delay(clock.now()))

    def _take_or_delay(self, now: float) -> float:
        delay = self._delay(now, 0)
        if delay > _NEGLIGIBLE_DELAY:
            return delay
        self._take(now)
        return 0.0

    def _take_at_once(self, now: float) -> bool:
        return not self._queue and self._take_or_delay(now) == 0

    def acquire(self, clock: Clock, deadline: float | None) -> Flow[DecisionError | None]:
        """Wait for a permit.

        Args:
            clock: The clock to wait by.
            deadline: The time on `clock` at which to give up, or None.

        Returns:
            None once the permit is held. Otherwise the error that ends the attempt, such as a
            `RateLimitedError` if the queue is full or the wait would pass the deadline.
        """
        with self._lock:
            now = clock.now()
            if self._take_at_once(now):
                return None
            ahead = len(self._queue)
            delay = self._delay(now, ahead)
            if (
                delay > _NEGLIGIBLE_DELAY
                and self.queue_limit is not None
                and self._is_full(now, ahead)
            ):
                return _rate_limited(QUEUE_FULL, delay)
            if deadline is not None and deadline <= now + delay:
                return _rate_limited(TOO_LATE, delay)
        turn = Signal()
        try:
            try:
                with self._lock:
                    self._queue[turn] = None
                    if len(self._queue) == 1:
                        turn.set()
                return (yield from self._wait(turn, clock, deadline))
            finally:
                self._leave(turn)
        except KeyboardInterrupt:  # it may have come while leaving
            self._leave(turn)
            raise

    def release(self) -> None:
        """Do nothing, since a rate limit does not depend on when attempts end."""

    def _is_full(self, now: float, ahead: int) -> bool:
        """Whether `queue_limit` calls are waiting. Those with a permit due do not count."""
        allowed = self.queue_limit or 0
        return ahead >= allowed and self._delay(now, ahead - allowed) > _NEGLIGIBLE_DELAY

    def _wait(
        self, turn: Signal, clock: Clock, deadline: float | None
    ) -> Flow[DecisionError | None]:
        """Wait to reach the head of the queue, and there for a permit."""
        while not turn.is_set:
            left = None if deadline is None else deadline - clock.now()
            interruption = (yield Wait(turn, left)) if left is None or left > 0 else None
            if isinstance(interruption, DecisionError):
                return interruption
            if left is not None and not turn.is_set:
                return RateLimitedError(TOO_LATE)
        while delay := (yield from self._claim(clock, deadline)):
            if deadline is not None and deadline - clock.now() <= delay:
                return _rate_limited(TOO_LATE, delay)
            interruption = yield Sleep(delay)
            if isinstance(interruption, DecisionError):
                return interruption
        return None

    def _leave(self, turn: Signal) -> None:
        with self._lock:
            self._queue.pop(turn, None)
            head = next(iter(self._queue), None)
        if head is not None:
            head.set()


def _rate_limited(message: str, delay: float) -> RateLimitedError:
    return RateLimitedError(message, retry_after=max(0.0, delay))
