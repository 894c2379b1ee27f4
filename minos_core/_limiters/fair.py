"""Shares one limiter equally among the tenants that wait for it."""

import threading
from collections import Counter

from minos_core._errors import DecisionError, RateLimitedError
from minos_core._flow.clock import Clock
from minos_core._flow.effects import Flow
from minos_core._limiters.concurrency import ConcurrencyLimit
from minos_core._limiters.queue import QUEUE_FULL, TOO_LATE, Limiter
from minos_core._support.fork import now_and_after_fork

# A limiter in Redis asks for all its waiters at once, so a high rate needs several in its queue.
_SECONDS_OF_PERMITS = 0.1


class FairQueue:
    """Each tenant has a queue of its own, and only its head waits in the limiter's.

    The limiter is first come, first served, so the tenants take turns. Its `queue_limit` applies to
    each tenant.
    """

    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter
        self._queue_limit: int | None = getattr(limiter, "queue_limit", None)
        rate = getattr(limiter, "rate", None)
        self._rate = rate if isinstance(rate, float) else None
        self._heads = max(1, int((self._rate or 0) * _SECONDS_OF_PERMITS))
        if self._queue_limit is not None:
            self._heads = max(1, min(self._heads, self._queue_limit // 8))
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._turns: dict[str | None, ConcurrencyLimit] = {}
        self._waiting = Counter[str | None]()

    def acquire(
        self, tenant: str | None, clock: Clock, deadline: float | None
    ) -> Flow[DecisionError | None]:
        with self._lock:
            if rejection := self._rejection(self._waiting[tenant], clock, deadline):
                return rejection
            turn = self._turns.get(tenant) or ConcurrencyLimit(self._heads)
            self._turns[tenant] = turn
            self._waiting[tenant] += 1
        try:
            return (
                yield from turn.holding(self._limiter.acquire(clock, deadline), clock, deadline)
            )
        finally:
            with self._lock:
                self._waiting[tenant] -= 1
                if self._waiting[tenant] <= 0:  # below 0 in a forked child
                    self._turns.pop(tenant, None)
                    del self._waiting[tenant]

    def _rejection(self, ahead: int, clock: Clock, deadline: float | None) -> DecisionError | None:
        """The limiter cannot see a tenant's own queue, so that is judged here."""
        if ahead < self._heads:
            return None
        wait = self._rate and (ahead + 1 - self._heads) / self._rate
        if self._queue_limit is not None and ahead >= self._queue_limit:
            return RateLimitedError(QUEUE_FULL, retry_after=wait)
        if wait and deadline is not None and clock.now() + wait >= deadline:
            return RateLimitedError(TOO_LATE, retry_after=wait)
        return None
