"""A limit on attempts in flight."""

import threading
from collections import OrderedDict
from typing import TypeVar

from minos_core._errors import DecisionError, RateLimitedError
from minos_core._flow.clock import Clock
from minos_core._flow.effects import Flow, Signal, Wait
from minos_core._limiters.queue import QUEUE_FULL, TOO_LATE, check_queue_limit
from minos_core._support.fork import now_and_after_fork
from minos_core._support.settings import Frozen, whole

T = TypeVar("T")


class ConcurrencyLimit(Frozen, fixed="limit queue_limit"):
    """A limiter that allows at most `limit` attempts in flight.

    Calls wait in order of arrival. An attempt fails with `RateLimitedError` if the queue is full,
    or if the wait would pass its deadline.

    A permit may be taken for a `holder`, which is any object that identifies one attempt. It is
    then safe to release it at any moment and more than once, as cleanup after a `KeyboardInterrupt`
    may do.

    Args:
        limit: The most attempts in flight.
        queue_limit: The most calls that may wait, or None for no limit.

    Raises:
        ValueError: A setting is invalid.
    """

    def __init__(self, limit: int, *, queue_limit: int | None = None) -> None:
        self.limit = self._size = whole("limit", limit)
        self.queue_limit = check_queue_limit(queue_limit)
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        # Re-entrant, because the garbage collector may close an abandoned flow under the lock.
        self._lock = threading.RLock()
        self._holders: list[object] = []
        self._queue: OrderedDict[object, Signal] = OrderedDict()

    def try_acquire(self, holder: object = None) -> bool:
        """Take a permit if one is free and no call is waiting. Returns whether it did."""
        with self._lock:
            if len(self._holders) >= self._size or self._queue:
                return False
            self._holders.append(holder)
            return True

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
        """Give back the permit of `holder`, or remove `holder` from the queue.

        Without a `holder`, call it exactly once for each permit.
        """
        with self._lock:
            holders, queue = self._holders, self._queue
            if holder in holders:  # a forked child may release a permit that it no longer has
                holders.remove(holder)
            elif holder in queue:
                del queue[holder]
            # Hand free permits to the oldest waiters. Each step is safe to repeat if interrupted.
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
        """Run `flow` while holding a permit, and release the permit however `flow` ends.

        Returns:
            The result of `flow`, or the error from `acquire`, in which case `flow` is not run.
        """
        try:
            try:
                return (yield from self.acquire(clock, deadline, flow)) or (yield from flow)
            finally:
                self.release(flow)
        except KeyboardInterrupt:  # it may have come during the release
            self.release(flow)
            raise
