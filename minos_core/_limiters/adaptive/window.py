"""Finds how many attempts to have in flight (the window), from their latency."""

import math
from statistics import median

# A reply that takes this many times the baseline latency has queued at the provider, so the window
# stops growing. The factor leaves room for normal variation.
_QUEUEING_FACTOR = 2.5
# The baseline latency is the lowest median of this many consecutive replies.
_SAMPLE_SIZE = 5
# After a timeout, the window grows only on replies that take at most this share of the timeout, or
# at most this many times the baseline.
_SAFE_SHARE, _NEAR_BASELINE = 0.4, 1.6
# Each fast reply adds this much, so the window grows by half in each round trip. Faster growth
# would overshoot a rate limit.
_GROWTH = 0.5


class WindowFinder:
    def __init__(self, size: int, max_size: int) -> None:
        self.size = size
        self._credit = 0.0
        self._max_size = max_size
        self._baseline = self._timeout = math.inf
        self._sample: list[float] = []
        self._recent = 0.0  # a moving average of the latency
        self._cut_at = self._answered_at = -math.inf

    def succeeded(self, started: float, now: float, in_flight: int) -> None:
        seconds = now - started
        self._recent, self._answered_at = (
            self._recent + (seconds - self._recent) / _SAMPLE_SIZE,
            now,
        )
        if self.size == self._max_size and self._baseline < math.inf:
            return
        self._sample.append(seconds)
        if len(self._sample) == _SAMPLE_SIZE:
            self._baseline = min(self._baseline, median(self._sample))
            self._sample.clear()
        safe = max(self._timeout * _SAFE_SHARE, self._baseline * _NEAR_BASELINE)
        if seconds <= min(self._baseline * _QUEUEING_FACTOR, safe) and in_flight * 2 >= self.size:
            self._credit += _GROWTH
            self.size, self._credit = (
                min(self.size + int(self._credit), self._max_size),
                self._credit % 1,
            )

    def timed_out(self, started: float, now: float) -> None:
        """Halve the window, unless other attempts are being answered quickly."""
        if now - started < self._baseline < math.inf:
            return  # the caller allowed less time than any reply takes
        if self._answered_at < started or self._recent > self._baseline * _NEAR_BASELINE:
            self._timeout = now - started
            if started >= self._cut_at:
                self.size, self._cut_at = max(1, self.size // 2), now
