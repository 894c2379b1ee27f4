"""Joins what the rate, the window and the headers allow."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from minos_core._answers.response import Outcome
from minos_core._clock import Clock
from minos_core._effects import Flow, HttpResponse, Signal, Wait
from minos_core._errors import DecisionError, DecisionTimeoutError, RateLimitedError, is_refusal
from minos_core._limiters.adaptive.quota import Quota
from minos_core._limiters.adaptive.rate import RateFinder
from minos_core._limiters.adaptive.window import WindowFinder
from minos_core._limiters.queue import TOO_LATE, QueuedLimiter
from minos_core._log import emit
from minos_core._providers.limit_headers import REQUESTS, TOKENS, read_allowance
from minos_core._request import DecisionRequest
from minos_core._settings import whole

# After this many failures in a row the provider is stalled. Attempts are then spaced by a share of
# the stall so far, which finds its end that much late at worst.
_STALLED = 3
_OUTAGE = 12  # failures in a row that no limit explains, unless they are 429s
_SPACING_SHARE = 0.125
_LEAST_SPACING, _MOST_SPACING = 0.08, 5.0
# A reply may end a wait early, so while one is due the head of the queue looks again this often.
_LOOK_AGAIN = 0.05
_WORTH_TELLING = 0.5  # seconds of waiting
_TOKEN_MEMORY = 20  # attempts in the running mean of their tokens


class Adaptive(QueuedLimiter, fixed="concurrency max_concurrency"):
    """A limiter that finds the provider's limits, and follows them as they move.

    It starts with `concurrency` attempts in flight and no limit on the rate. The first grows, up
    to `max_concurrency`, while replies stay prompt. The second is learned from 429, 503 and 529
    replies. It obeys `Retry-After` in full, for every call, and `x-ratelimit-*` headers. Give each
    provider's account one of its own. A wrong setting raises `ValueError`.
    """

    def __init__(
        self, *, concurrency: int = 16, max_concurrency: int = 100, queue_limit: int | None = None
    ) -> None:
        self.max_concurrency = whole("max_concurrency", max_concurrency)
        self.concurrency = min(whole("concurrency", concurrency), max_concurrency)
        self._rate = RateFinder()
        self._window = WindowFinder(self.concurrency, max_concurrency)
        self._quotas: defaultdict[str, Quota] = defaultdict(Quota)  # those that were announced
        self._mean_tokens = 0.0
        self._started = 0
        self._paused_until = self._last_start = self._stalled_since = -math.inf
        self._failures = 0  # in a row
        self._is_limited = False  # whether the last was a 429
        self._told_until = -math.inf
        super().__init__(queue_limit)

    def _reset(self) -> None:
        super()._reset()
        self._in_flight = 0
        self._room: Signal | None = None

    def _opens_at(self) -> float:
        """When the provider is ready for the next attempt, whatever the pace."""
        at = self._paused_until
        for quota in self._quotas.values():
            at = max(at, quota.opens_at(self._started + 1))
        if self._failures >= _STALLED:
            spacing = (self._last_start - self._stalled_since) * _SPACING_SHARE
            at = max(at, self._last_start + min(max(spacing, _LEAST_SPACING), _MOST_SPACING))
        return at

    def _delay(self, now: float, ahead: int) -> float:
        return max(self._opens_at(), self._rate.next_start, now) - now + ahead / self._rate.rate

    def _take(self, now: float) -> None:
        self._in_flight += 1
        self._started += 1
        self._last_start = now
        self._rate.started(now)
        for quota in self._quotas.values():
            quota.started(self._started, now)

    def _take_at_once(self, now: float) -> bool:
        return self._in_flight < self._window.size and super()._take_at_once(now)

    def _is_full(self, now: float, ahead: int) -> bool:
        is_closed = self._in_flight >= self._window.size and ahead >= (self.queue_limit or 0)
        return is_closed or super()._is_full(now, ahead)

    def _claim(self, clock: Clock, deadline: float | None) -> Flow[float | DecisionError]:
        while True:
            with self._lock:
                now = clock.now()
                if self._in_flight < self._window.size:
                    delay = self._take_or_delay(now)
                    break
                room = self._room = Signal()
            if deadline is not None and now >= deadline:
                return RateLimitedError(TOO_LATE)
            interruption = yield Wait(room, None if deadline is None else deadline - now)
            if isinstance(interruption, DecisionError):
                return interruption
        if delay:
            self._tell_of_waiting(now)
        is_in_time = deadline is None or now + delay < deadline
        return min(delay, _LOOK_AGAIN) if self._in_flight and is_in_time else delay

    def _tell_of_waiting(self, now: float) -> None:
        with self._lock:
            until = self._opens_at()
        since = self._stalled_since if self._failures >= _STALLED else now
        if now >= self._told_until and until > now and until - since >= _WORTH_TELLING:
            self._told_until = until
            emit("WaitingForProvider", seconds=round(until - now, 3))

    def release(self) -> None:
        """Called once for each permit, when its attempt has ended."""
        with self._lock:
            self._in_flight = max(0, self._in_flight - 1)  # a permit may be from before a fork
            room, self._room = self._room, None
        if room is not None:
            room.set()

    def watch(
        self, request: DecisionRequest, clock: Clock
    ) -> Callable[[Outcome, HttpResponse | None], None]:
        """Called as an attempt starts. Gives the function that is told how it ended."""
        return partial(self._learn, self._started, clock.now(), clock)

    def _learn(
        self,
        number: int,
        started: float,
        clock: Clock,
        outcome: Outcome,
        reply: HttpResponse | None,
    ) -> None:
        now = clock.now()
        with self._lock:
            if not isinstance(outcome, DecisionError):
                if self._failures >= _OUTAGE and not self._is_limited:
                    self._rate.was_down(self._stalled_since, started)
                self._failures = 0
                self._rate.succeeded(started, is_wanted=self._is_held_by_the_rate(now))
                self._window.succeeded(now - started, self._in_flight)
            is_spent = reply is not None and self._read(reply, outcome, number, clock)
            if isinstance(outcome, DecisionTimeoutError):
                self._window.timed_out(started, now)
            elif isinstance(outcome, DecisionError) and is_refusal(outcome):
                if outcome.retry_after:
                    self._paused_until = max(self._paused_until, now + outcome.retry_after)
                elif not is_spent:
                    self._note_failure(outcome, now)
                if not is_spent:
                    self._rate.refused(started, now, is_explicit=bool(outcome.retry_after))

    def _is_held_by_the_rate(self, now: float) -> bool:
        return bool(self._queue) and self._rate.next_start > max(now, self._opens_at())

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

    def _note_failure(self, error: DecisionError, now: float) -> None:
        with self._lock:
            self._is_limited = isinstance(error, RateLimitedError)
            self._failures += 1
            if self._failures == 1:
                self._stalled_since = now

    def _end_stall(self, *, and_pause: bool = False) -> None:
        with self._lock:
            self._failures = 0
            if and_pause:
                self._paused_until = -math.inf
