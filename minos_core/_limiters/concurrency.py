"""A limit on attempts in flight."""

import math

from minos_core._limiters.queue import QueuedLimiter
from minos_core._settings import whole


class ConcurrencyLimit(QueuedLimiter):
    """At most `limit` attempts in flight."""

    def __init__(self, limit: int, *, queue_limit: int | None = None) -> None:
        self.limit = whole("limit", limit)
        super().__init__(queue_limit)

    def _reset(self) -> None:
        super()._reset()
        self._permits: list[None] = []

    def _delay(self, now: float, ahead: int) -> float:
        return 0.0 if len(self._permits) + ahead < self.limit else math.inf

    def _take(self, now: float) -> None:
        self._permits.append(None)

    def try_acquire(self) -> bool:
        """Take a permit if one is free and nobody waits for it."""
        with self._lock:
            if self._queue or len(self._permits) >= self.limit:
                return False
            self._permits.append(None)
            return True

    def release(self) -> None:
        with self._lock:
            del self._permits[-1:]  # a child may release a permit from before its fork
        if self._queue:
            self._wake_head()

    def _wake_head(self) -> None:
        if len(self._permits) < self.limit:
            super()._wake_head()
