"""When the next attempt may start: by the rate, the headers, `Retry-After` and any stall."""

import math
from collections import defaultdict
from collections.abc import Callable

from minos_core._answers.response import Outcome
from minos_core._clock import Clock
from minos_core._effects import Flow, HttpResponse, finished
from minos_core._errors import DecisionError, RateLimitedError
from minos_core._faults import fault_of
from minos_core._limiters.adaptive.quota import Quota
from minos_core._limiters.adaptive.rate import RateFinder
from minos_core._limiters.queue import QueuedLimiter
from minos_core._log import emit
from minos_core._providers.limit_headers import REQUESTS, TOKENS, read_allowance

# After this many failures in a row the provider is stalled. Attempts are then spaced by a share of
# the stall so far, which finds its end that much late at worst.
_STALLED = 3
_SPACING_SHARE = 0.125
_LEAST_SPACING, _MOST_SPACING = 0.08, 5.0
_OUTAGE = 12  # failures in a row that no limit explains, unless they are 429s
# A reply may end a wait early, so while one is due the head of the queue looks again this often.
_LOOK_AGAIN = 0.05
_WORTH_TELLING = 0.5  # seconds of waiting
_TOKEN_MEMORY = 20  # attempts in the running mean of their tokens


class Schedule(QueuedLimiter):
    def __init__(self, queue_limit: int | None, has_replies_due: Callable[[], bool]) -> None:
        self.rate = RateFinder()
        self.started = 0
        self.failures = 0  # in a row
        self._has_replies_due = has_replies_due
        self._quotas: defaultdict[str, Quota] = defaultdict(Quota)  # those that were announced
        self._mean_tokens = 0.0
        self._paused_until = self._last_start = self._stalled_since = -math.inf
        self._is_limited = False  # whether the last failure was a 429
        self._told_until = -math.inf
        super().__init__(queue_limit)

    def _opens_at(self) -> float:
        """When the provider is ready for the next attempt, whatever the pace."""
        at = self._paused_until
        for quota in self._quotas.values():
            at = max(at, quota.opens_at(self.started + 1))
        if self.failures >= _STALLED:
            spacing = (self._last_start - self._stalled_since) * _SPACING_SHARE
            at = max(at, self._last_start + min(max(spacing, _LEAST_SPACING), _MOST_SPACING))
        return at

    def _delay(self, now: float, ahead: int) -> float:
        return max(self._opens_at(), self.rate.next_start, now) - now + ahead / self.rate.rate

    def _take(self, now: float) -> None:
        self.started += 1
        self._last_start = now
        self.rate.started(now)
        for quota in self._quotas.values():
            quota.started(self.started, now)

    def _claim(self, clock: Clock, deadline: float | None) -> Flow[float]:
        with self._lock:
            now = clock.now()
            delay, until = self._take_or_delay(now), self._opens_at()
        since = self._stalled_since if self.failures >= _STALLED else now
        if delay and self._told_until <= now < until and until - since >= _WORTH_TELLING:
            self._told_until = until
            emit("WaitingForProvider", seconds=round(until - now, 3))
        is_in_time = deadline is None or now + delay < deadline
        return finished(
            min(delay, _LOOK_AGAIN) if is_in_time and self._has_replies_due() else delay
        )

    def learn(
        self,
        outcome: Outcome,
        reply: HttpResponse | None,
        number: int,
        started: float,
        clock: Clock,
    ) -> None:
        now = clock.now()
        with self._lock:
            is_spent = reply is not None and self._read(reply, outcome, number, clock)
            if not isinstance(outcome, DecisionError):
                if self.failures >= _OUTAGE and not self._is_limited:
                    self.rate.was_down(self._stalled_since, started)
                self.failures = 0
                is_wanted = bool(self._queue) and self.rate.next_start > max(now, self._opens_at())
                self.rate.succeeded(started, is_wanted)
            elif fault_of(outcome).should_slow_down:
                if outcome.retry_after:
                    self._paused_until = max(self._paused_until, now + outcome.retry_after)
                elif not is_spent:
                    self.note_failure(outcome, now)
                if not is_spent:
                    self.rate.refused(started, now, is_explicit=bool(outcome.retry_after))

    def _read(self, reply: HttpResponse, outcome: Outcome, number: int, clock: Clock) -> bool:
        """Take in the limit headers. Gives whether they say that nothing is left."""
        wall, is_spent = clock.wall(), False
        if requests := read_allowance(reply, REQUESTS, wall):
            self._quotas["requests"].read(requests, number, 1.0, clock.now())
            is_spent = requests.remaining < 1 and requests.reset > 0
        if tokens := read_allowance(reply, TOKENS, wall):
            mean = self._mean_tokens
            if used := (outcome.usage.input_tokens or 0) + (outcome.usage.output_tokens or 0):
                self._mean_tokens = mean = mean + (used - mean) / _TOKEN_MEMORY if mean else used
            if mean:
                self._quotas["tokens"].read(tokens, number, mean, clock.now())
                is_spent |= tokens.remaining < mean and tokens.reset > 0
        return is_spent

    def note_failure(self, error: DecisionError, now: float) -> None:
        with self._lock:
            self._is_limited = isinstance(error, RateLimitedError)
            self.failures += 1
            if self.failures == 1:
                self._stalled_since = now

    def end_stall(self, *, and_pause: bool = False) -> None:
        with self._lock:
            self.failures = 0
            if and_pause:
                self._paused_until = -math.inf
