"""One provider in one batch: its limiter, its health, its probes and its test request.

A *probe* is a real row that is sent to a skipped provider, to see if it has recovered. A *test
request* asks a row's questions about a harmless text, to see if the rows cause the failures.
"""

import copy
import threading
from collections.abc import Callable

from minos_core._answers.response import Outcome
from minos_core._batch.health import SECONDS_BEFORE_SUSPECTING_ROWS, Health
from minos_core._batch.row import ProofWaiter, Row, rows_of
from minos_core._batch.streak import FailureStreak
from minos_core._chain.attempts import Attempt, last_reply
from minos_core._chain.inner import Inner
from minos_core._errors import DecisionError, DecisionTimeoutError
from minos_core._flow.effects import Flow, Signal, Sleep, Wait
from minos_core._flow.faults import NOT_SENT, fault_of
from minos_core._flow.request import DecisionRequest
from minos_core._limiters.adaptive.for_batches import BatchLimiter
from minos_core._limiters.concurrency import ConcurrencyLimit
from minos_core._questions.question_set import unchecked_set
from minos_core._support.log import unexpected_exception
from minos_core._usage import NO_USAGE

TEST_STATE = "This is a test."
# A row waits this long for the input to give another row, before a test request is sent instead.
_WAIT_FOR_ANOTHER_ROW = 2.0
# A cancelled attempt counts as slow if it ran for this many times the usual latency.
_SLOW_FACTOR = 2


class ProviderState:
    """Decides when each attempt at one provider is sent, and learns from its outcome.

    `on_change` tells the loop that it may have a row to start. `on_start` is called when an attempt
    gets its permit. `has_other_rows` says whether the loop has untried rows further on.
    """

    def __init__(
        self,
        limiter: BatchLimiter,
        patience: float,
        on_change: Callable[[], None],
        on_start: Callable[[], None],
        has_other_rows: Callable[[], bool],
    ) -> None:
        self.limiter = limiter
        self.health = Health(limiter, patience)
        self.has_retries = False  # without retries, every row is sent once, even in an outage
        self.has_answered = False
        self._on_change, self._on_start = on_change, on_start
        self._has_other_rows = has_other_rows
        self._one_at_a_time = ConcurrencyLimit(1)
        self._testing = threading.Lock()
        self._first_attempts: set[object] = set()  # waiting for a permit or in flight
        self._proof_waiters: set[ProofWaiter] = set()
        self._changed = Signal()
        self._mean_latency = 0.0  # a moving average of the latency of successes

    @property
    def needs_proof_of_life(self) -> bool:
        """Whether a row waits for proof of life, and no attempt under way could give it."""
        return bool(self._proof_waiters) and not self._first_attempts and not self._testing.locked()

    @property
    def needs_other_rows(self) -> bool:
        """Whether another row would help to show if the provider is up."""
        if self.health.streak is None and not self._proof_waiters:
            return False
        return self.needs_proof_of_life or self.health.needs_other_rows

    def attempt(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        """Make one attempt when the limiter and the provider's health allow it."""
        if self.health.streak is None and not rows_of(request)[0].proof_waiters:
            return self._send_with_permit(request, inner)
        return self._attempt_after_failures(request, inner)

    def is_skipped(self, request: DecisionRequest) -> bool:
        """Whether `request` should fail at once, unless it is the probe."""
        streak = self.health.streak
        if streak is None:
            return False
        if request.call.fallbacks:
            return streak.is_passed_over or streak.is_given_up
        return streak.is_given_up and self.has_retries

    def mark_as_left_or_given_up(self, request: DecisionRequest) -> None:
        """Mark the rows of a request that is failing because of its provider.

        A row that leaves early for a fallback gets a second pass if the fallback fails too. A row
        that is given up counts towards `stop_on_outage`.
        """
        streak = self.health.streak
        for row in rows_of(request):
            if streak is not None and streak.is_given_up:
                row.is_given_up = True
            elif request.call.fallbacks and self.has_retries:
                row.left_provider_early = True

    def require_proof_of_life(self, request: DecisionRequest, waiter: ProofWaiter) -> None:
        """Hold back the request's next attempt until `waiter` has its proof."""
        row = rows_of(request)[0]
        row.proof_waiters = {**(row.proof_waiters or {}), id(request.questions): waiter}

    def _attempt_after_failures(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        row = rows_of(request)[0]
        waiter = row.proof_waiters.pop(id(request.questions), None) if row.proof_waiters else None
        if waiter is not None and waiter.provider is self:
            interruption = yield from self._wait_for_proof_of_life(waiter, request, inner)
            if interruption is not None:
                return interruption
        if request.deadline is not None and not request.attempt:
            # With a deadline, there may be no time left for a test after the attempt.
            yield from self._test_if_due(request, inner)
        if not self.is_skipped(request) and not (request.attempt and self.health.is_down):
            return (yield from self._send_with_permit(request, inner))
        # Retries and probes go one at a time, so that they do not crowd out new rows.
        if not self._one_at_a_time.try_acquire():
            if request.call.fallbacks and (unsent := self._unsent_error(request, float("-inf"))):
                return unsent
            if limiter_error := (
                yield from self._one_at_a_time.acquire(inner.clock, request.deadline)
            ):
                return limiter_error
        try:
            if self.health.streak is not None:
                return (yield from self._send_with_permit(request, inner))
        finally:
            self._one_at_a_time.release()
        # The streak ended during the wait, so this attempt need not hold up the others.
        return (yield from self._send_with_permit(request, inner))

    def _send_with_permit(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        health, clock, ticket = self.health, inner.clock, object()
        if health.streak is not None and (unsent := self._unsent_error(request, clock.now())):
            return unsent
        try:
            if not request.attempt:
                self._first_attempts.add(ticket)
            if limiter_error := (yield from self.limiter.acquire(clock, request.deadline, ticket)):
                return limiter_error
            if health.streak is not None and (unsent := self._unsent_error(request, clock.now())):
                return unsent
            self._on_start()
            outcome = yield from self._send(request, inner)
        finally:
            self.limiter.release(ticket)
            self._first_attempts.discard(ticket)
            self._wake_proof_waiters()
        if health.streak is not None and isinstance(outcome, DecisionError):
            if request.deadline is None:
                yield from self._test_if_due(request, inner)
            if health.is_down or self.is_skipped(request):
                self.mark_as_left_or_given_up(request)
        return outcome

    def _send(self, request: DecisionRequest, inner: Inner, is_test: bool = False) -> Flow[Outcome]:
        health, call, clock = self.health, request.call, inner.clock
        number, started, attempts = health.start_attempt(), clock.now(), list[Attempt]()
        rows_of(request)[0].was_sent_in_outage = was_down = health.is_down
        report_to_limiter = self.limiter.watch(request, clock)
        watchers = (*call.watchers, attempts.append)
        ignores = call.ignores_circuit or is_test or self._should_bypass_circuit(request)
        try:
            outcome = yield from inner(
                request.with_call(watchers=watchers, ignores_circuit=ignores)
            )
        except BaseException as error:
            is_slow = clock.now() - started > self._mean_latency * _SLOW_FACTOR
            if call.fallbacks and is_slow and not isinstance(error, Exception):
                # It was cancelled because a fallback answered first. Count that as a timeout.
                too_slow = DecisionTimeoutError("another provider answered first")
                self._note_failure(number, too_slow, request, started, clock.now())
            raise
        if not isinstance(outcome, DecisionError):
            self.has_answered = True
            self._mean_latency += (clock.now() - started - self._mean_latency) / 2
            health.succeeded(number, was_sent_in_outage=was_down, is_test=is_test)
            if is_test:
                self.limiter.stop_backing_off()
            elif not health.is_failing:  # a late answer must not end an outage's backoff
                report_to_limiter(outcome, last_reply(attempts))
            return outcome
        fault = fault_of(outcome)
        if fault.blame == "setup" and outcome.status is not None:
            for row in rows_of(request):
                row.setup_errors_from += (self,)
        # A row that keeps failing while others succeed says little about the provider's limits.
        informative_attempts = 2 if fault.blame == "rate_limit" else 1
        is_informative = request.attempt < informative_attempts or health.is_down
        if is_informative and not is_test and not health.is_in_bad_block:
            report_to_limiter(outcome, last_reply(attempts))
        if fault.should_retry and fault.blame != "budget" and outcome.code != NOT_SENT:
            self._note_failure(number, outcome, request, started, clock.now())
            if is_test:
                health.confirm_outage()
            self._on_change()
        elif outcome.status is not None:
            health.succeeded(number, was_sent_in_outage=was_down, is_test=is_test)
            self.limiter.stop_backing_off()
        return outcome

    def _note_failure(
        self,
        number: int,
        error: DecisionError,
        request: DecisionRequest,
        started: float,
        now: float,
    ) -> None:
        self.health.failed(
            number,
            error,
            started,
            now,
            rows_of(request)[0],
            is_first_failure=not request.attempt,
            has_fallback=bool(request.call.fallbacks),
        )

    def _should_bypass_circuit(self, request: DecisionRequest) -> bool:
        """Bad rows can open a circuit breaker, so bypass it until an outage is confirmed."""
        streak = self.health.streak
        is_confirmed = streak is not None and streak.is_confirmed
        return self.health.has_failed and not is_confirmed and not request.call.fallbacks

    def _unsent_error(self, request: DecisionRequest, now: float) -> DecisionError | None:
        """A copy of the provider's last error if `request` is skipped, or None to send it."""
        streak = self.health.streak
        if streak is None or not self.is_skipped(request):
            return None
        if not request.attempt and now >= streak.probe_at:
            return None
        self.mark_as_left_or_given_up(request)
        error = copy.copy(streak.error)
        error.usage, error.request_id, error.answers = NO_USAGE, None, {}
        return error

    def _wait_for_proof_of_life(
        self, waiter: ProofWaiter, request: DecisionRequest, inner: Inner
    ) -> Flow[DecisionError | None]:
        """Wait until the provider has answered something since the row failed, or is down."""
        health, clock = self.health, inner.clock
        deadline = float("inf") if request.deadline is None else request.deadline
        has_waited = False
        try:
            self._proof_waiters.add(waiter)
            while True:
                changed = self._changed
                if waiter.has_proof_of_life() or health.is_down or clock.now() >= deadline:
                    return None
                if self.needs_proof_of_life and (has_waited or not self._has_other_rows()):
                    if health.is_test_useful:
                        yield from self._run_test(request, inner)
                    return None
                self._on_change()
                seconds = min(_WAIT_FOR_ANOTHER_ROW, deadline - clock.now())
                if isinstance(interruption := (yield Wait(changed, seconds)), DecisionError):
                    return interruption
                has_waited = not changed.is_set
        finally:
            self._proof_waiters.discard(waiter)

    def _wake_proof_waiters(self) -> None:
        if self._proof_waiters:
            changed, self._changed = self._changed, Signal()
            changed.set()

    def _test_if_due(self, request: DecisionRequest, inner: Inner) -> Flow[None]:
        health, streak = self.health, self.health.streak
        if streak is None or request.call.fallbacks or self._testing.locked():
            return
        if health.is_out_of_patience:
            # Rows are about to fail without being sent, so first confirm the outage.
            outcome = (yield from self._run_test(request, inner)) if self.has_retries else None
            is_unsent = isinstance(outcome, DecisionError) and (
                fault_of(outcome).blame in ("budget", "client")
            )
            if health.streak is streak and not is_unsent and not self._testing.locked():
                health.give_up(streak, inner.clock.now())
        elif (
            self.has_retries
            and health.needs_other_rows
            and health.is_test_useful
            and streak.waited >= SECONDS_BEFORE_SUSPECTING_ROWS
            and not self._has_other_rows()
        ):
            yield from self._run_test(request, inner)

    def _run_test(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome | None]:
        """Ask the row's questions about a harmless text, unless a test is already under way."""
        streak, outcome = self.health.streak, None
        if self._testing.acquire(blocking=False):  # pragma: no branch (only if threads race)
            try:
                outcome = yield from self._send_test(streak, request, inner)
            except Exception as error:  # a user's stage or provider may expect only real rows
                unexpected_exception(request.operation, error)
            finally:
                self._testing.release()
                self._wake_proof_waiters()
        return outcome

    def _send_test(
        self, streak: FailureStreak | None, request: DecisionRequest, inner: Inner
    ) -> Flow[Outcome | None]:
        if streak is not None:
            streak.was_tested = True
            # It does not queue behind rows for a permit, but it obeys `Retry-After`.
            if (left := streak.retry_at - inner.clock.now()) > 0:
                interruption = yield Sleep(left)
                if interruption or self.health.streak is not streak:
                    return None
        test = request.replace(state=TEST_STATE, images=(), attempt=0).with_call(rows=(Row(),))
        # it is a pack, so ask only the first row's questions
        if (rows := len(rows_of(request))) > 1:
            first = list(request.questions.items())[: len(request.questions) // rows]
            state = {next(iter(request.state)): TEST_STATE}
            test = test.replace(questions=unchecked_set(dict(first)), state=state)
        return (yield from self._send(test, inner, is_test=True))
