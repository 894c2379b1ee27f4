"""The limiter protocol, and the first-come, first-served queue behind the limiters of rate.

Only the call at the head of the queue may take a permit or watch the clock. When it leaves, for
any reason, it wakes the next. So a cancelled call holds nothing, and nobody is woken in vain.
"""

import math
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from typing import Protocol, runtime_checkable

from minos_core._clock import Clock
from minos_core._effects import Flow, Signal, Sleep, Wait, finished
from minos_core._errors import DecisionError, RateLimitedError
from minos_core._fork import reset_now_and_after_fork
from minos_core._settings import Frozen, whole

QUEUE_FULL = "the limiter's queue is full"
TOO_LATE = "waiting for the limiter would pass the deadline"
# Shorter delays are rounding errors, too small to move a clock.
_INSTANT = 1e-7


@runtime_checkable
class Limiter(Protocol):
    """Decides when an attempt may start. One limiter may serve many clients, threads and loops."""

    def acquire(self, clock: Clock, deadline: float | None) -> Flow[DecisionError | None]:
        """Wait for a permit and give None, or give the error that ends the attempt."""

    def release(self) -> None:
        """Called once for each permit, when its attempt has ended."""


def check_queue_limit(queue_limit: int | None) -> int | None:
    return None if queue_limit is None else whole("queue_limit", queue_limit, 0)


class _Waiter:
    __slots__ = ("turn",)

    def __init__(self) -> None:
        self.turn = Signal()


class QueuedLimiter(Frozen, ABC):
    def __init__(self, queue_limit: int | None) -> None:
        self.queue_limit = check_queue_limit(queue_limit)
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        # Re-entrant, because the collector may close an abandoned flow while the lock is held.
        self._lock = threading.RLock()
        self._queue: OrderedDict[_Waiter, None] = OrderedDict()

    @abstractmethod
    def _delay(self, now: float, ahead: int) -> float:
        """Seconds until a permit is free for a call with `ahead` before it."""

    @abstractmethod
    def _take(self, now: float) -> None:
        """Use up a permit that is free."""

    def _claim(self, clock: Clock) -> Flow[float]:
        """For the head of the queue: take a permit and give 0, or give the time to wait."""
        with self._lock:
            return finished(self._take_or_delay(clock.now()))

    def _take_or_delay(self, now: float) -> float:
        delay = self._delay(now, 0)
        if delay > _INSTANT:
            return delay
        self._take(now)
        return 0.0

    def _take_at_once(self, now: float) -> bool:
        return not self._queue and self._take_or_delay(now) == 0

    def acquire(self, clock: Clock, deadline: float | None) -> Flow[DecisionError | None]:
        """Wait for a permit and give None, or give the error that ends the attempt."""
        with self._lock:
            now = clock.now()
            if self._take_at_once(now):
                return None
            ahead = len(self._queue)
            delay = self._delay(now, ahead)
            if delay > _INSTANT and self.queue_limit is not None and self._is_full(now, ahead):
                return _refusal(QUEUE_FULL, delay)
            if deadline is not None and deadline <= now + delay:
                return _refusal(TOO_LATE, delay)
            waiter = _Waiter()
            self._queue[waiter] = None
        try:
            return (yield from self._wait(waiter, ahead == 0, clock, deadline))
        finally:
            self._leave(waiter)

    def release(self) -> None:
        """Called once for each permit, when its attempt has ended."""

    def _is_full(self, now: float, ahead: int) -> bool:
        """Whether `queue_limit` calls are waiting. Those with a permit due do not count."""
        allowed = self.queue_limit or 0
        return ahead >= allowed and self._delay(now, ahead - allowed) > _INSTANT

    def _wait(
        self, waiter: _Waiter, is_head: bool, clock: Clock, deadline: float | None
    ) -> Flow[DecisionError | None]:
        while True:
            delay = math.inf
            if is_head or waiter.turn.is_set:
                is_head, waiter.turn = True, Signal()
                delay = yield from self._claim(clock)
                if delay == 0:
                    return None
            left = None if deadline is None else deadline - clock.now()
            if left is not None and (left <= 0 or left <= delay < math.inf):
                return _refusal(TOO_LATE, delay)
            interruption = yield Sleep(delay) if delay < math.inf else Wait(waiter.turn, left)
            if isinstance(interruption, DecisionError):
                return interruption
            if delay == math.inf and left is not None and not waiter.turn.is_set:
                return _refusal(TOO_LATE, delay)

    def _leave(self, waiter: _Waiter) -> None:
        with self._lock:
            was_head = next(iter(self._queue), None) is waiter
            self._queue.pop(waiter, None)
            head = next(iter(self._queue), None)
        if was_head and head is not None:
            head.turn.set()


def _refusal(message: str, delay: float) -> RateLimitedError:
    return RateLimitedError(message, retry_after=None if delay == math.inf else max(0.0, delay))
