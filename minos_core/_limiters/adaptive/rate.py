"""Estimates a provider's rate limit from throttled attempts alone.

When an attempt is throttled, the provider's allowance is used up. So the attempts accepted between
two throttlings, divided by the time between them, give its rate. Our rate is cut to just under that
and stays near it for a while. It then climbs faster and faster, in case the limit has risen, until
the next throttling.
"""

import math

# The rate after a cut, as a share of the measured rate.
_SHARE_AFTER_CUT = 0.93
# The rate returns to the measured one along a cubic curve, as in TCP CUBIC (RFC 9438). That takes
# _RECOVERY_SECONDS at _REFERENCE_RATE attempts a second. A slower job recovers sooner and a faster
# one later, so jobs that share a limit drift towards equal shares.
_RECOVERY_SECONDS, _REFERENCE_RATE, _MAX_RECOVERY_SECONDS = 1.8, 20.0, 2.2
# Each success advances the curve by 1 / rate seconds, but by no more than this. Being throttled
# costs more at a low rate, so the limit is then tested less often.
_MAX_STEP_SECONDS = 0.1
# The first estimate is rough, so after it the rate doubles in this many seconds, or in two
# successes if those take longer.
_DOUBLING_SECONDS = 0.7
# A pause in the job makes the measured rate too low, so one cut at most halves the rate.
_DEEPEST_CUT = 0.5
# Rows that are always throttled would otherwise halve the rate without end.
_MIN_RATE = 0.1
# A measurement this many times the previous one shows that the previous one was too low.
_UNDERESTIMATE_RATIO = 1.1
# One stray 429 says nothing about the rate. Each adds 1 to a score, each success subtracts
# _SCORE_DECAY, and the rate is cut when the score reaches this.
_SCORE_TO_CUT = 2.0
_SCORE_DECAY = 0.05
# If a timer fires late, later attempts may catch up by this many seconds.
_TIMER_SLACK = 0.02


class RateFinder:
    def __init__(self) -> None:
        self.rate = math.inf
        self.next_start = -math.inf
        self._measured = math.inf
        self._is_first_estimate = False
        self._climbed = 0.0  # seconds along the curve
        self._recovery_seconds = _RECOVERY_SECONDS
        self._cut_at = -math.inf
        self._accepted = 0  # since the cut, counting those in flight
        self._down_for = 0.0  # seconds since the cut
        self._has_succeeded = True  # since the cut
        self._throttle_score = 0.0
        self._recent = 0.0  # accepted in about the last second
        self._last_start = -math.inf

    def started(self, now: float) -> None:
        self._accepted += 1
        self._recent = self._recent * math.exp(min(0.0, self._last_start - now)) + 1
        self._last_start = now
        self.next_start = max(self.next_start, now - _TIMER_SLACK) + 1 / self.rate

    def succeeded(self, started: float, is_bottleneck: bool) -> None:
        """Raise the rate, but only if it is holding calls back. An unused rate is untested."""
        self._throttle_score = max(0.0, self._throttle_score - _SCORE_DECAY)
        if started < self._cut_at:
            return
        self._has_succeeded = True
        if is_bottleneck and self.rate < math.inf:
            if self._is_first_estimate:
                self.rate *= 2 ** min(1 / self.rate / _DOUBLING_SECONDS, 0.5)
            else:
                self._climbed += min(1 / self.rate, _MAX_STEP_SECONDS)
                self.rate = self._measured * (
                    1 + (1 - _SHARE_AFTER_CUT) * (self._climbed / self._recovery_seconds - 1) ** 3
                )

    def throttled(self, started: float, now: float, has_retry_after: bool) -> None:
        """`has_retry_after` makes one throttled attempt enough to cut the rate."""
        self._accepted -= 1 if started >= self._cut_at else 0
        self._recent -= 1
        self._throttle_score = min(self._throttle_score + 1, _SCORE_TO_CUT)
        # Do not cut again until an attempt at the new rate has succeeded.
        may_cut = started >= self._cut_at and self._has_succeeded
        if may_cut and (has_retry_after or self._throttle_score >= _SCORE_TO_CUT):
            self._cut(now, has_retry_after)

    def was_down(self, since: float, until: float) -> None:
        """Leave an outage out of the measurement, since nothing could be accepted during it."""
        self._down_for += max(0.0, until - max(since, self._cut_at))

    def _cut(self, now: float, has_retry_after: bool) -> None:
        self._is_first_estimate = self.rate == math.inf
        if self._is_first_estimate:
            self._measured = max(1.0, self._recent)
        else:
            seen = (self._accepted + 1) / max(now - self._cut_at - self._down_for, _TIMER_SLACK)
            if has_retry_after or seen > self._measured * _UNDERESTIMATE_RATIO:
                # Some allowance went unused, during a pause or while our rate was too low.
                seen = (seen + self.rate) / 2
            self._measured = min(self.rate, max(seen, self.rate * _DEEPEST_CUT))
            self._measured = max(self._measured, _MIN_RATE)
        self.rate = self._measured * _SHARE_AFTER_CUT
        self._recovery_seconds = min(
            _RECOVERY_SECONDS * (self._measured / _REFERENCE_RATE) ** (1 / 3), _MAX_RECOVERY_SECONDS
        )
        self.next_start = now + 1 / self.rate
        self._cut_at, self._accepted, self._has_succeeded = now, 0, False
        self._climbed = self._throttle_score = self._down_for = 0.0
