"""The limiter that a batch keeps for each provider."""

import math

from minos_core._errors import DecisionError
from minos_core._limiters.adaptive.limiter import Adaptive
from minos_core._limiters.adaptive.rate import RateFinder

# A row's deadline runs while it waits for a permit, so keep the queue short: this many rows, plus
# as many as the rate allows in this many seconds.
_QUEUE_ROWS, _QUEUE_SECONDS = 2, 0.05


class BatchLimiter(Adaptive):
    @property
    def window_size(self) -> int:
        return self._size

    @property
    def is_backed_up(self) -> bool:
        """Whether enough rows are waiting for a permit that no more should start."""
        if (waiting := self._waiting) < _QUEUE_ROWS:
            return False
        rate = self._schedule.rate.rate
        due_soon = 0.0 if self._schedule.failures or rate == math.inf else rate * _QUEUE_SECONDS
        return waiting >= _QUEUE_ROWS + due_soon

    def back_off(self, error: DecisionError, now: float) -> None:
        """Space attempts out further, after a failure that is not throttling."""
        self._schedule.note_failure(error, now)

    def forget_limits(self) -> None:
        """Discard the learned limits, because bad rows caused the failures behind them."""
        with self._lock:
            self._schedule.rate = RateFinder()
            self._size = self._window.size = max(self._size, self.concurrency)

    def stop_backing_off(self, *, and_end_pause: bool = False) -> None:
        self._schedule.end_backoff(and_end_pause=and_end_pause)
