"""Decides whether a provider is down, from how a batch's attempts end. Nothing here waits.

When several rows fail with no success in between, the provider may be down, or those rows may all
be bad. To tell which, the batch tries rows from further on in the input. If it has none, it sends
one test request. It gives up on a provider only after a test request has failed too.
"""

import threading

from minos_core._batch.streak import FailureStreak
from minos_core._errors import DecisionError
from minos_core._flow.faults import CIRCUIT_OPEN, fault_of
from minos_core._limiters.adaptive.for_batches import BatchLimiter

# This many failing rows count as an outage. The number grows after each outage, in case that was
# really a block of bad rows. It is reset when a row succeeds outside an outage.
_ROWS_FOR_AN_OUTAGE, _GROWTH_PER_OUTAGE, _MOST_ROWS_FOR_AN_OUTAGE = 2, 4, 512
_PATIENCE_IF_NEVER_ANSWERED = 4.0
_PATIENCE_WITH_A_FALLBACK = 0.3  # a single failure should not switch providers
# Patience is this many times longer for 429s, so that by default it outlasts a per-minute limit.
_RATE_LIMIT_PATIENCE = 1.25
SECONDS_BEFORE_SUSPECTING_ROWS = (
    1.5  # how long failures last before the rows themselves are suspected
)
# A test request is small, so it can pass a token limit that real rows cannot. If more rows than
# this are throttled, its success proves nothing about them.
_MOST_RATE_LIMITED_ROWS_TO_TEST = 4
# When recent bad rows outnumber answers by this many, the limiter stops learning from failures.
_BAD_ROWS_IN_A_BLOCK, _MOST_BAD_ROWS_REMEMBERED = 2, 16
_THROTTLING_MEMORY = 50  # attempts in the moving average `throttled_share`


class Health:
    """One provider's health in one batch.

    Attempts are numbered as they start. `last_success` and `last_test` hold such numbers.
    """

    def __init__(self, limiter: BatchLimiter, patience: float) -> None:
        self.streak: FailureStreak | None = None
        self.attempts = 0
        self.successes = 0
        self.last_success = 0
        self.last_test = 0  # the last test request that was answered
        self.throttled_share = 0.0
        self.has_failed = False
        self.is_waited_for = False  # whether the last row that failed has no fallback
        self._limiter = limiter
        self._patience = patience
        self._has_responded = False
        self._recent_bad_rows = 0
        self._rows_for_an_outage = _ROWS_FOR_AN_OUTAGE
        self._lock = threading.RLock()

    @property
    def is_down(self) -> bool:
        streak = self.streak
        return streak is not None and streak.is_outage

    @property
    def is_failing(self) -> bool:
        """Down with errors other than throttling, which the limiter must be told about."""
        streak = self.streak
        return streak is not None and streak.is_outage and not streak.fault.should_slow_down

    @property
    def is_in_bad_block(self) -> bool:
        return self._recent_bad_rows >= _BAD_ROWS_IN_A_BLOCK

    @property
    def needs_other_rows(self) -> bool:
        """Whether a row from further on would help to tell an outage from a block of bad rows."""
        streak = self.streak
        if streak is None or not streak.is_outage or streak.is_given_up or not self.is_waited_for:
            return False
        return not streak.fault.should_slow_down or streak.waited >= SECONDS_BEFORE_SUSPECTING_ROWS

    @property
    def is_test_useful(self) -> bool:
        """Whether a test request is worth sending. One for each streak is enough."""
        streak = self.streak
        if streak is None:
            return True
        is_limited = streak.fault.blame == "rate_limit"
        return not streak.was_tested and not (
            is_limited and len(streak.failed_rows) > _MOST_RATE_LIMITED_ROWS_TO_TEST
        )

    @property
    def is_out_of_patience(self) -> bool:
        streak = self.streak
        if streak is None or streak.is_given_up:
            return False
        return streak.waited >= self._patience_for(streak, has_fallback=False)

    def start_attempt(self) -> int:
        with self._lock:
            self.attempts += 1
            return self.attempts

    def succeeded(
        self, number: int, *, was_sent_in_outage: bool = False, is_test: bool = False
    ) -> None:
        """Attempt `number` showed that the provider is up: an answer, or a reply such as a 400."""
        with self._lock:
            self.successes += 1
            self.throttled_share -= self.throttled_share / _THROTTLING_MEMORY
            self._has_responded = True
            self._recent_bad_rows = max(0, self._recent_bad_rows - 1)
            self.last_success = max(self.last_success, number)
            if is_test:
                self.last_test = number
            streak = self.streak
            if streak is not None and number >= streak.first_attempt:
                self.streak = None
                if streak.is_outage and streak.fault.blame != "rate_limit":
                    grown = self._rows_for_an_outage * _GROWTH_PER_OUTAGE
                    self._rows_for_an_outage = min(grown, _MOST_ROWS_FOR_AN_OUTAGE)
            elif not was_sent_in_outage and not is_test:
                self._rows_for_an_outage = _ROWS_FOR_AN_OUTAGE

    def failed(
        self,
        number: int,
        error: DecisionError,
        started: float,
        now: float,
        row: object,
        *,
        is_first_failure: bool,
        has_fallback: bool,
    ) -> None:
        """Attempt `number`, for `row`, ended with a transient error."""
        fault = fault_of(error)
        with self._lock:
            self._has_responded |= fault.blame == "rate_limit"
            if is_first_failure and fault.should_slow_down:
                self.throttled_share += (1 - self.throttled_share) / _THROTTLING_MEMORY
            is_circuit_open = error.code == CIRCUIT_OPEN
            self.has_failed |= not is_circuit_open
            # A later attempt has succeeded, so this failure is out of date.
            if number < self.last_success:
                return
            streak = self.streak = self.streak or FailureStreak(number, now, error)
            streak.add(error, started, now)
            streak.add_row(row, is_first_failure)
            streak.is_outage |= (
                is_circuit_open or len(streak.new_failed_rows) >= self._rows_for_an_outage
            )
            streak.is_confirmed |= not self.has_failed  # other calls have opened the circuit
            self.is_waited_for = not has_fallback
            if has_fallback:
                patience = self._patience_for(streak, has_fallback=True)
                streak.is_passed_over |= is_circuit_open or streak.waited >= patience
            if streak.is_given_up or (has_fallback and streak.is_passed_over):
                self._limiter.stop_backing_off(and_end_pause=True)
                streak.schedule_probe(started, now, has_fallback)
            elif self.is_failing or (self.is_in_bad_block and streak.is_outage):
                self._limiter.back_off(error, now)

    def note_bad_row(self) -> None:
        """A row has failed for good while the provider answers other rows."""
        with self._lock:
            self._recent_bad_rows = min(self._recent_bad_rows + 1, _MOST_BAD_ROWS_REMEMBERED)
            if self.is_in_bad_block:
                self._limiter.forget_limits()

    def confirm_outage(self) -> None:
        with self._lock:
            if (streak := self.streak) is not None:
                streak.is_outage = streak.is_confirmed = True

    def give_up(self, streak: FailureStreak, now: float) -> None:
        with self._lock:
            streak.is_given_up = True
            streak.schedule_probe(now, now, has_fallback=False)
            self._limiter.stop_backing_off(and_end_pause=True)

    def _patience_for(self, streak: FailureStreak, *, has_fallback: bool) -> float:
        if streak.fault.blame == "rate_limit":
            return self._patience * _RATE_LIMIT_PATIENCE
        if not streak.is_outage:
            return float("inf")
        if has_fallback:
            return min(self._patience, _PATIENCE_WITH_A_FALLBACK)
        return (
            self._patience
            if self._has_responded
            else min(self._patience, _PATIENCE_IF_NEVER_ANSWERED)
        )
