"""Limits on how often an attempt may start."""

import math
from collections import deque

from minos_core._limiters.queue import QueuedLimiter
from minos_core._support.settings import positive, whole

MAX_RATE = 1e9


class TokenBucket(QueuedLimiter, fixed="rate burst"):
    """A limiter that allows `rate` attempts a second, with bursts.

    Calls wait in order of arrival. An attempt fails with `RateLimitedError` if the queue is full,
    or if the wait would pass its deadline.

    Args:
        rate: Attempts a second.
        burst: The most attempts that may start at once after an idle time. By default it is `rate`,
            rounded up.
        queue_limit: The most calls that may wait, or None for no limit.

    Raises:
        ValueError: A setting is invalid.
    """

    def __init__(
        self, rate: float, burst: int | None = None, *, queue_limit: int | None = None
    ) -> None:
        self.rate = positive("rate", rate, MAX_RATE)
        self.burst = math.ceil(rate) if burst is None else whole("burst", burst)
        self._full_at = -math.inf
        super().__init__(queue_limit)

    def _delay(self, now: float, ahead: int) -> float:
        return max(self._full_at - now, 0.0) + (ahead + 1 - self.burst) / self.rate

    def _take(self, now: float) -> None:
        self._full_at = max(self._full_at, now) + 1 / self.rate


class _Window(QueuedLimiter, fixed="limit window"):
    def __init__(self, limit: int, window: float, *, queue_limit: int | None = None) -> None:
        self.limit = whole("limit", limit)
        self.window = positive("window", window)
        self._starts: deque[float] = deque(maxlen=limit)
        super().__init__(queue_limit)


class FixedWindow(_Window):
    """A limiter that allows `limit` attempts in each window, which opens at its first attempt.

    Calls wait in order of arrival. An attempt fails with `RateLimitedError` if the queue is full,
    or if the wait would pass its deadline.

    Args:
        limit: The most attempts in one window.
        window: The window's length in seconds.
        queue_limit: The most calls that may wait, or None for no limit.

    Raises:
        ValueError: A setting is invalid.
    """

    def _delay(self, now: float, ahead: int) -> float:
        left = self._starts[0] + self.window - now if self._starts else 0.0
        if left <= 0:
            return ahead // self.limit * self.window
        windows = (len(self._starts) + ahead) // self.limit
        return left + (windows - 1) * self.window if windows else 0.0

    def _take(self, now: float) -> None:
        if self._starts and (
            len(self._starts) == self.limit or now >= self._starts[0] + self.window
        ):
            self._starts.clear()
        self._starts.append(now)


class SlidingWindow(_Window):
    """A limiter that allows at most `limit` attempts in any `window` seconds.

    Calls wait in order of arrival. An attempt fails with `RateLimitedError` if the queue is full,
    or if the wait would pass its deadline.

    Args:
        limit: The most attempts in one window.
        window: The window's length in seconds.
        queue_limit: The most calls that may wait, or None for no limit.

    Raises:
        ValueError: A setting is invalid.
    """

    def _delay(self, now: float, ahead: int) -> float:
        rounds, place = divmod(ahead, self.limit)
        replaced = place - (self.limit - len(self._starts))
        wait = self._starts[replaced] + self.window - now if replaced >= 0 else 0.0
        return max(wait, 0.0) + rounds * self.window

    def _take(self, now: float) -> None:
        self._starts.append(now)
