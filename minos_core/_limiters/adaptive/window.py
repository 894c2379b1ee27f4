"""Finds how many attempts are worth having in flight, from how long they take."""

import math
from statistics import median

# A reply that takes this many times the usual has waited in the provider's queue, and more
# attempts would only lengthen that. It leaves room for ordinary spread.
_QUEUED = 2.5
# The usual time is the lowest median of this many replies in a row.
_SAMPLE = 5
# Once an attempt has timed out, a reply must also come within this share of that time, or near
# the usual one.
_SAFE_SHARE, _NEAR_USUAL = 0.4, 1.6
# Each prompt reply adds this much, so a round trip adds half. More would overshoot a rate limit.
_GROWTH = 0.5


class WindowFinder:
    def __init__(self, size: int, most: int) -> None:
        self.size = size
        self._credit = 0.0
        self._most = most
        self._usual = self._timeout = math.inf
        self._sample: list[float] = []
        self._recent = 0.0  # a running mean of the times
        self._cut_at = self._answered_at = -math.inf

    def succeeded(self, started: float, now: float, in_flight: int) -> None:
        seconds = now - started
        self._recent, self._answered_at = self._recent + (seconds - self._recent) / _SAMPLE, now
        if self.size == self._most and self._usual < math.inf:
            return
        self._sample.append(seconds)
        if len(self._sample) == _SAMPLE:
            self._usual = min(self._usual, median(self._sample))
            self._sample.clear()
        safe = max(self._timeout * _SAFE_SHARE, self._usual * _NEAR_USUAL)
        if seconds <= min(self._usual * _QUEUED, safe) and in_flight * 2 >= self.size:
            self._credit += _GROWTH
            self.size, self._credit = (
                min(self.size + int(self._credit), self._most),
                self._credit % 1,
            )

    def timed_out(self, started: float, now: float) -> None:
        """One that hangs while others are answered promptly is no sign of a queue."""
        if now - started < self._usual < math.inf:
            return  # the caller allowed less time than any reply takes
        if self._answered_at < started or self._recent > self._usual * _NEAR_USUAL:
            self._timeout = now - started
            if started >= self._cut_at:
                self.size, self._cut_at = max(1, self.size // 2), now
