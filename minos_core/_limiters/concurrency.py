"""A limit on attempts in flight."""

import threading
from collections import OrderedDict
from typing import TypeVar

from minos_core._clock import Clock
from minos_core._effects import Flow, Signal, Wait
from minos_core._errors import DecisionError, RateLimitedError
from minos_core._fork import now_and_after_fork
from minos_core._limiters.queue import QUEUE_FULL, TOO_LATE, check_queue_limit
from minos_core._settings import Frozen, whole

T = TypeVar("T")


class ConcurrencyLimit(Frozen, fixed="limit queue_limit"):
    """At most `limit` attempts in flight, with a queue that is first come, first served.

    A permit may be taken for a `holder`, any object that stands for one attempt. Releasing it is
    then safe at any moment and any number of times, which is what a `KeyboardInterrupt` calls for.
    """

    def __init__(self, limit: int, *, queue_limit: int | None = None) -> None:
        self.limit = self._size = whole("limit", limit)
        self.queue_limit = check_queue_limit(queue_limit)
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        # Re-entrant, because the collector may close an abandoned flow while the lock is held.
        self._lock = threading.RLock()
        self._holders: list[object] = []
        self._queue: OrderedDict[object, Signal] = OrderedDict()

    def try_acquire(self, holder: object = None) -> bool:
        """Take a permit if one is free."""
        with self._lock:
            if len(self._holders) >= self._size or self._queue:
                return False
            self._holders.append(holder)
            return True

    def acquire(
        self, clock: Clock, deadline: float | None, holder: object = None
    ) -> Flow[DecisionError | None]:
        """Wait for a permit and give None, or give the error that ends the attempt."""
        with self._lock:
            if self.try_acquire(holder):
                return None
            if self.queue_limit is not None and len(self._queue) >= self.queue_limit:
                return RateLimitedError(QUEUE_FULL)
            turn = Signal()
            waiter = turn if holder is None else holder
            self._queue[waiter] = turn
        keeps_permit = False
        try:
            left = None if deadline is None else deadline - clock.now()
            interruption = (yield Wait(turn, left)) if left is None or left > 0 else None
            if isinstance(interruption, DecisionError):
                return interruption
            with self._lock:
                keeps_permit = waiter in self._holders
                if keeps_permit and holder is None:
                    self._holders[self._holders.index(waiter)] = holder
            return None if keeps_permit else RateLimitedError(TOO_LATE)
        finally:
            if not keeps_permit:
                ConcurrencyLimit.release(self, waiter)

    def release(self, holder: object = None) -> None:
        """Called once for each permit, when its attempt has ended."""
        with self._lock:
            holders, queue = self._holders, self._queue
            if holder in holders:  # a child may release a permit from before its fork
                holders.remove(holder)
            elif holder in queue:
                del queue[holder]
            # A permit goes straight to the longest waiter. Each step can be repeated.
            while queue:
                waiter = next(iter(queue))
                if waiter not in holders:
                    if len(holders) >= self._size:
                        break
                    holders.append(waiter)
                queue[waiter].set()
                queue.pop(waiter, None)

    def holding(
        self, flow: Flow[T], clock: Clock, deadline: float | None = None
    ) -> Flow[T | DecisionError]:
        """Run `flow` with a permit, or give the error that `acquire` gave."""
        try:
            try:
                return (yield from self.acquire(clock, deadline, flow)) or (yield from flow)
            finally:
                self.release(flow)
        except KeyboardInterrupt:  # it may have come during the release
            self.release(flow)
            raise
