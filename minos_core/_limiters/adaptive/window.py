"""Finds how many attempts are worth having in flight, from how long they take."""

import math
from statistics import median

# A reply that takes this many times the usual has waited in the provider's queue, and more
# attempts would only lengthen that. It leaves room for ordinary spread.
_QUEUED = 2.5
# The usual time is the lowest median of this many replies in a row.
_SAMPLE = 5
# Once an attempt has timed out, a reply must also come within this share of that time.
_SAFE_SHARE = 0.4
# Each prompt reply adds this much, so a round trip adds half. More would overshoot a rate limit.
_GROWTH = 0.5


class WindowFinder:
    def __init__(self, size: int, most: int) -> None:
        self.size = size
        self._credit = 0.0
        self._most = most
        self._usual = self._timeout = math.inf
        self._sample: list[float] = []
        self._cut_at = -math.inf

    def succeeded(self, seconds: float, in_flight: int) -> None:
        if self.size == self._most:
            return
        self._sample.append(seconds)
        if len(self._sample) == _SAMPLE:
            self._usual = min(self._usual, median(self._sample))
            self._sample.clear()
        if (
            seconds <= min(self._usual * _QUEUED, self._timeout * _SAFE_SHARE)
            and in_flight * 2 >= self.size
        ):
            self._credit += _GROWTH
            self.size, self._credit = self.size + int(self._credit), self._credit % 1

    def timed_out(self, started: float, now: float) -> None:
        self._timeout = now - started
        if started >= self._cut_at:
            self.size, self._cut_at = max(1, self.size // 2), now
