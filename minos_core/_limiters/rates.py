"""Limits on how often an attempt may start."""

import math
from collections import deque

from minos_core._limiters.queue import QueuedLimiter
from minos_core._settings import positive, whole

MAX_RATE = 1e9


class TokenBucket(QueuedLimiter, fixed="rate burst"):
    """`rate` attempts a second, and up to `burst` at once after a lull (by default, a second's).

    Calls wait in order of arrival. Past `queue_limit` waiters, or if the wait would pass its
    deadline, an attempt fails with `RateLimitedError`. A wrong setting raises `ValueError`.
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
    """`limit` attempts per `window` seconds. A window opens with the first attempt in it.

    It waits and fails as `TokenBucket` does.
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
    """At most `limit` attempts in any `window` seconds.

    It waits and fails as `TokenBucket` does.
    """

    def _delay(self, now: float, ahead: int) -> float:
        rounds, place = divmod(ahead, self.limit)
        replaced = place - (self.limit - len(self._starts))
        wait = self._starts[replaced] + self.window - now if replaced >= 0 else 0.0
        return max(wait, 0.0) + rounds * self.window

    def _take(self, now: float) -> None:
        self._starts.append(now)
