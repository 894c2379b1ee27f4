"""A limit on attempts in flight."""

import threading
from collections import OrderedDict

from minos_core._clock import Clock
from minos_core._effects import Flow, Signal, Wait
from minos_core._errors import DecisionError, RateLimitedError
from minos_core._fork import now_and_after_fork
from minos_core._limiters.queue import QUEUE_FULL, TOO_LATE, check_queue_limit
from minos_core._settings import Frozen, whole


class ConcurrencyLimit(Frozen, fixed="limit queue_limit"):
    """At most `limit` attempts in flight.

    A released permit goes straight to the longest waiter, so many can wake in one turn of a loop.
    """

    def __init__(self, limit: int, *, queue_limit: int | None = None) -> None:
        self.limit = whole("limit", limit)
        self.queue_limit = check_queue_limit(queue_limit)
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        # Re-entrant, because the collector may close an abandoned flow while the lock is held.
        self._lock = threading.RLock()
        self._permits: list[None] = []  # a list, because setting an attribute here is slow
        self._queue: OrderedDict[Signal, None] = OrderedDict()

    def try_acquire(self) -> bool:
        """Take a permit if one is free."""
        with self._lock:
            if len(self._permits) >= self.limit:
                return False
            self._permits.append(None)
            return True

    def acquire(self, clock: Clock, deadline: float | None) -> Flow[DecisionError | None]:
        """Wait for a permit and give None, or give the error that ends the attempt."""
        with self._lock:
            if self.try_acquire():
                return None
            if self.queue_limit is not None and len(self._queue) >= self.queue_limit:
                return RateLimitedError(QUEUE_FULL)
            turn = Signal()
            self._queue[turn] = None
        keeps_permit = False
        try:
            left = None if deadline is None else deadline - clock.now()
            interruption = (yield Wait(turn, left)) if left is None or left > 0 else None
            if isinstance(interruption, DecisionError):
                return interruption
            keeps_permit = turn.is_set
            return None if keeps_permit else RateLimitedError(TOO_LATE)
        finally:
            if not keeps_permit:
                self._give_up(turn)

    def release(self) -> None:
        """Called once for each permit, when its attempt has ended."""
        with self._lock:
            if not self._queue:
                del self._permits[-1:]  # a child may release a permit from before its fork
                return
            turn, _ = self._queue.popitem(last=False)
        turn.set()

    def _give_up(self, turn: Signal) -> None:
        with self._lock:
            was_granted = turn not in self._queue
            self._queue.pop(turn, None)
        if was_granted:
            self.release()
