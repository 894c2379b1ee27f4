"""Decides whether and when a row of a batch is retried.

Throttling and outages use none of a row's retries. A row's last retry waits for *proof of life*: a
success of some attempt that started after the row last failed. So an outage that only one row meets
is not mistaken for a bad row.
"""

from collections.abc import Callable

from minos_core._batch.health import SECONDS_BEFORE_SUSPECTING_ROWS
from minos_core._batch.provider import ProviderState
from minos_core._batch.row import Row, rows_of
from minos_core._chain.inner import Inner
from minos_core._errors import DecisionError
from minos_core._flow.faults import fault_of
from minos_core._flow.request import DecisionRequest
from minos_core._stages.retries import Retries, RetryPolicy

# A throttled row's backoff in seconds. It doubles, so a row that is always throttled sends little.
_FIRST_BACKOFF, _MAX_BACKOFF = 0.1, 2.0
# If one row keeps being throttled while others succeed, stop retrying it once the probability of
# that happening by chance falls to this.
_TOO_UNLIKELY = 1e-9
# The probability of one throttling is the share of rows that are throttled, within these bounds.
_MIN_PROBABILITY, _MAX_PROBABILITY = 0.001, 0.4
# A row that is throttled this many times asks for proof of life. If only a test request succeeds,
# the row gets the same number of further attempts.
_THROTTLINGS_BEFORE_PROOF = _ATTEMPTS_AFTER_A_TEST = 3


class BatchRetryPolicy(RetryPolicy):
    def __init__(
        self,
        settings: Retries,
        request: DecisionRequest,
        inner: Inner,
        provider: ProviderState,
        patience: float,
        on_retry: Callable[[Row], None],
    ) -> None:
        super().__init__(settings, inner)
        self.provider = provider
        self._request = request
        self._row = rows_of(request)[0]
        self._patience = patience
        self._on_retry = on_retry
        self._first_failed_at = inner.clock.now()
        # How many attempts the provider had started when this request first and last failed.
        self._first_failure = self._last_failure = provider.health.attempts
        self._throttlings = self._throttlings_since_test = 0
        self._chance = 1.0  # the probability of being throttled this often by chance
        self._successes_seen = 0
        provider.has_retries |= settings.max_retries > 0

    def has_proof_of_life(self) -> bool:
        health = self.provider.health
        if health.last_success > self._last_failure:
            return True
        # One test request serves all the attempts that follow it.
        return self._is_test_the_latest_success() or (
            not self._throttlings and health.last_test > self._first_failure
        )

    def _is_test_the_latest_success(self) -> bool:
        health = self.provider.health
        return self._first_failure < health.last_test == health.last_success

    def next_delay(self, error: DecisionError) -> float | None:
        delay = self._delay_after(error)
        if delay is not None:
            self._on_retry(self._row)
        return delay

    def _delay_after(self, error: DecisionError) -> float | None:
        if not self._settings.max_retries or not self._is_retryable(error):
            return None
        if self.provider.is_skipped(self._request):
            self.provider.mark_as_left_or_given_up(self._request)
            return None
        fault, had_proof = fault_of(error), self.has_proof_of_life()
        self._last_failure = self.provider.health.attempts
        if not fault.should_retry:  # only the user's `should_retry` wants it retried
            return self._use_a_retry(error)
        if fault.blame == "budget":  # the budget's ledger cannot be reached
            return self._backoff(error) if self._seconds_failing() < self._patience else None
        if fault.should_slow_down:
            delay = self._delay_after_throttling(error, had_proof)
        else:
            delay = self._delay_after_failure(error)
        if delay is None and len(rows_of(self._request)) == 1:
            if had_proof:
                self.provider.health.note_bad_row()
            else:
                self.provider.mark_as_left_or_given_up(self._request)
        return delay

    def _delay_after_failure(self, error: DecisionError) -> float | None:
        is_outage = self.provider.health.is_down or self._row.was_sent_in_outage
        if not is_outage and self._should_halve_pack():
            return None
        delay = self._backoff(error) if is_outage else self._use_a_retry(error)
        if delay is not None and self._retries_used == self._settings.max_retries:
            self._ask_for_proof_of_life()
        return delay

    def _should_halve_pack(self) -> bool:
        """A pack is retried only once. After that, halving it finds a bad row sooner."""
        is_pack = len(rows_of(self._request)) > 1
        return is_pack and (self._retries_used > 0 or self._request.attempt > 0)

    def _delay_after_throttling(self, error: DecisionError, had_proof: bool) -> float | None:
        health = self.provider.health
        self._throttlings += 1
        if health.successes > self._successes_seen:
            self._chance *= min(max(health.throttled_share, _MIN_PROBABILITY), _MAX_PROBABILITY)
        self._successes_seen = health.successes
        if self._is_test_the_latest_success():
            self._throttlings_since_test += 1
        if self._chance <= _TOO_UNLIKELY or self._throttlings_since_test >= _ATTEMPTS_AFTER_A_TEST:
            return None
        delay = min(_FIRST_BACKOFF * 2.0 ** min(self._throttlings - 1, 9), _MAX_BACKOFF)
        delay = max(min(delay, self._settings.max_delay), error.retry_after or 0.0)
        is_long = self._seconds_failing() + delay >= SECONDS_BEFORE_SUSPECTING_ROWS
        if self._throttlings >= _THROTTLINGS_BEFORE_PROOF and is_long and not had_proof:
            if self._request.call.fallbacks and fault_of(error).blame != "rate_limit":
                return None
            self._ask_for_proof_of_life(even_with_a_fallback=True)
        return delay

    def _ask_for_proof_of_life(self, even_with_a_fallback: bool = False) -> None:
        if even_with_a_fallback or not self._request.call.fallbacks:
            self.provider.require_proof_of_life(self._request, self)

    def _seconds_failing(self) -> float:
        return self._inner.clock.now() - self._first_failed_at
