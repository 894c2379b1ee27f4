"""Finds a rate limit from nothing but refusals.

At a refusal the provider's allowance is spent. So what it accepted between two refusals, over the
time between them, is its rate. The pace drops to just under that, stays near it for a while, and
then climbs faster and faster in case the limit has risen, until the next refusal.
"""

import math

# The pace after a refusal, as a share of the measured rate. It passes that rate after _SETTLE
# seconds, on a cubic curve as in TCP (RFC 9438). As there, a job below _AT_RATE gets there sooner
# and one above it later, so that jobs which share a limit drift towards equal shares.
_UNDER = 0.93
_SETTLE, _AT_RATE, _LONGEST_SETTLE = 1.8, 20.0, 2.2
# A success moves the curve on by its share of a second, but by no more than this. At a low rate a
# refusal costs more, so the limit is tried less often.
_MOST_PER_SUCCESS = 0.1
# The first estimate is rough, so from there the pace doubles in this many seconds, or in two
# successes if those take longer.
_DOUBLING = 0.7
# A pause in the job makes the measure too low, so one cut takes at most half.
_DEEPEST_CUT = 0.5
# Rows that are always throttled would otherwise halve the rate without end.
_LEAST_RATE = 0.1
# A measure this many times the last one shows that the last one was too low.
_SURPRISE = 1.1
# One stray refusal says nothing of the rate. It takes this many, less _FORGIVEN for each success.
_CONVINCING = 2.0
_FORGIVEN = 0.05
# A late timer may be made up for, by this many seconds.
_SLACK = 0.02


class RateFinder:
    def __init__(self) -> None:
        self.rate = math.inf
        self.next_start = -math.inf
        self._measured = math.inf
        self._is_rough = False
        self._climbed = 0.0  # seconds along the curve
        self._settle = _SETTLE
        self._cut_at = -math.inf
        self._accepted = 0  # since the cut, counting those in flight
        self._down_for = 0.0  # seconds since the cut
        self._has_succeeded = True  # since the cut
        self._doubt = 0.0
        self._recent = 0.0  # accepted in about the last second
        self._last_start = -math.inf

    def started(self, now: float) -> None:
        self._accepted += 1
        self._recent = self._recent * math.exp(min(0.0, self._last_start - now)) + 1
        self._last_start = now
        self.next_start = max(self.next_start, now - _SLACK) + 1 / self.rate

    def succeeded(self, started: float, is_wanted: bool) -> None:
        """The pace climbs only if more `is_wanted`: an unused rate has not been tested."""
        self._doubt = max(0.0, self._doubt - _FORGIVEN)
        if started < self._cut_at:
            return
        self._has_succeeded = True
        if is_wanted and self.rate < math.inf:
            if self._is_rough:
                self.rate *= 2 ** min(1 / self.rate / _DOUBLING, 0.5)
            else:
                self._climbed += min(1 / self.rate, _MOST_PER_SUCCESS)
                self.rate = self._measured * (
                    1 + (1 - _UNDER) * (self._climbed / self._settle - 1) ** 3
                )

    def refused(self, started: float, now: float, is_explicit: bool) -> None:
        self._accepted -= started >= self._cut_at
        self._recent -= 1
        self._doubt = min(self._doubt + 1, _CONVINCING)
        # Until an attempt at the new pace has succeeded, refusals only repeat what is known.
        is_news = started >= self._cut_at and self._has_succeeded
        if is_news and (is_explicit or self._doubt >= _CONVINCING):
            self._cut(now, is_explicit)

    def was_down(self, since: float, until: float) -> None:
        """Time in which nothing could be accepted says nothing of the rate."""
        self._down_for += max(0.0, until - max(since, self._cut_at))

    def _cut(self, now: float, is_explicit: bool) -> None:
        self._is_rough = self.rate == math.inf
        if self._is_rough:
            self._measured = max(1.0, self._recent)
        else:
            seen = (self._accepted + 1) / max(now - self._cut_at - self._down_for, _SLACK)
            if is_explicit or seen > self._measured * _SURPRISE:
                # Some of the allowance went unused, in a pause or while the pace was too low.
                seen = (seen + self.rate) / 2
            self._measured = min(self.rate, max(seen, self.rate * _DEEPEST_CUT))
            self._measured = max(self._measured, _LEAST_RATE)
        self.rate = self._measured * _UNDER
        self._settle = min(_SETTLE * (self._measured / _AT_RATE) ** (1 / 3), _LONGEST_SETTLE)
        self.next_start = now + 1 / self.rate
        self._cut_at, self._accepted, self._has_succeeded = now, 0, False
        self._climbed = self._doubt = self._down_for = 0.0
