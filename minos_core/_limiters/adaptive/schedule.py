"""Decides when the next attempt may start, from the rate, the headers and any backoff."""

import math
from collections import defaultdict
from collections.abc import Callable

from minos_core._answers.response import Outcome
from minos_core._errors import DecisionError, RateLimitedError
from minos_core._flow.clock import Clock
from minos_core._flow.effects import Flow, HttpResponse, finished
from minos_core._flow.faults import fault_of
from minos_core._http.limit_headers import REQUESTS, TOKENS, read_allowance
from minos_core._limiters.adaptive.quota import Quota
from minos_core._limiters.adaptive.rate import RateFinder
from minos_core._limiters.queue import QueuedLimiter
from minos_core._support.log import emit

# Back off after this many consecutive failures. Attempts are then spaced by a share of the time
# since the first failure, so a recovery is noticed at most that much late.
_FAILURES_TO_BACK_OFF = 3
_SPACING_SHARE = 0.125
_MIN_SPACING, _MAX_SPACING = 0.08, 5.0
_FAILURES_IN_AN_OUTAGE = 12  # this many consecutive failures are an outage, unless they are 429s
# A reply may end a wait early. So while attempts are in flight, check again this often (seconds).
_POLL_INTERVAL = 0.05
_MIN_LOGGED_WAIT = 0.5  # seconds; shorter waits are not logged
_TOKEN_MEMORY = 20  # attempts in the moving average of tokens used


class Schedule(QueuedLimiter):
    def __init__(self, queue_limit: int | None, has_attempts_in_flight: Callable[[], bool]) -> None:
        self.rate = RateFinder()
        self.started = 0
        self.failures = 0  # consecutive
        self._has_attempts_in_flight = has_attempts_in_flight
        self._quotas: defaultdict[str, Quota] = defaultdict(Quota)  # those that were announced
        self._mean_tokens = 0.0
        self._paused_until = self._last_start = self._failing_since = -math.inf
        self._last_failure_was_429 = False
        self._logged_until = -math.inf
        super().__init__(queue_limit)

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def _opens_at(self) -> float:
        """When the provider is ready for the next attempt, ignoring the learned rate."""
        at = self._paused_until
        for quota in self._quotas.values():
            at = max(at, quota.opens_at(self.started + 1))
        if self.failures >= _FAILURES_TO_BACK_OFF:
            spacing = (self._last_start - self._failing_since) * _SPACING_SHARE
            at = max(at, self._last_start + min(max(spacing, _MIN_SPACING), _MAX_SPACING))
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
        since = self._failing_since if self.failures >= _FAILURES_TO_BACK_OFF else now
        if delay and self._logged_until <= now < until and until - since >= _MIN_LOGGED_WAIT:
            self._logged_until = until
            emit("WaitingForProvider", seconds=round(until - now, 3))
        is_in_time = deadline is None or now + delay < deadline
        return finished(
            min(delay, _POLL_INTERVAL) if is_in_time and self._has_attempts_in_flight() else delay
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
            is_spent = reply is not None and self._read_limit_headers(reply, outcome, number, clock)
            if not isinstance(outcome, DecisionError):
                if self.failures >= _FAILURES_IN_AN_OUTAGE and not self._last_failure_was_429:
                    self.rate.was_down(self._failing_since, started)
                self.failures = 0
                is_bottleneck = bool(self._queue) and self.rate.next_start > max(
                    now, self._opens_at()
                )
                self.rate.succeeded(started, is_bottleneck)
            elif fault_of(outcome).should_slow_down:
                if outcome.retry_after:
                    self._paused_until = max(self._paused_until, now + outcome.retry_after)
                elif not is_spent:
                    self.note_failure(outcome, now)
                if not is_spent:
                    self.rate.throttled(started, now, has_retry_after=bool(outcome.retry_after))

    def _read_limit_headers(
        self, reply: HttpResponse, outcome: Outcome, number: int, clock: Clock
    ) -> bool:
        """Read the rate limit headers. Returns whether they say that a limit is used up."""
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
            self._last_failure_was_429 = isinstance(error, RateLimitedError)
            self.failures += 1
            if self.failures == 1:
                self._failing_since = now

    def end_backoff(self, *, and_end_pause: bool = False) -> None:
        with self._lock:
            self.failures = 0
            if and_end_pause:
                self._paused_until = -math.inf
