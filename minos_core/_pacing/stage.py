"""A row's attempts at one provider. In a batch this stands where `Retries` does."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import count

from minos_core._answers.response import Outcome
from minos_core._chain import Inner
from minos_core._effects import Flow, Sleep
from minos_core._errors import (
    DecisionError,
    RateLimitedError,
    is_refusal,
    is_transient,
)
from minos_core._pacing.lane import Lane
from minos_core._request import DecisionRequest, SplitContext, with_snapshot
from minos_core._signals import events
from minos_core._stages.rate_limit import with_reply
from minos_core._stages.retries import Retries, fits
from minos_core._usage import NO_USAGE

# A refused row waits this long, doubling, so that one which is always refused does no harm.
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 2.0
# A row's refusals are its own once chance would hardly have given it so many. Each is taken to be
# as likely as other rows find it, within these bounds.
_BEYOND_CHANCE = 1e-9
_LIKELIHOOD = 0.001, 0.4


class _Row:
    __slots__ = ("call", "chance", "error", "failures", "retries", "successes_seen")

    def __init__(self, request: DecisionRequest) -> None:
        # The parts of a split call are one row's, and so one witness.
        self.call = request.context if type(request.context) is SplitContext else request
        self.error: DecisionError | None = None
        self.failures = 0
        self.retries = 0  # of those that `Retries` allows
        self.chance = 1.0  # of the refusals that it has had
        self.successes_seen = 0


class Pace:
    """`falls_back` says which errors another provider would be asked after, if there is one."""

    def __init__(
        self,
        lane: Lane,
        retries: Retries | None,
        falls_back: Callable[[DecisionError], bool] | None,
        stand_aside: Callable[[], AbstractContextManager[None]],
        on_start: Callable[[], None],
    ) -> None:
        self._lane = lane
        self._retries = retries if retries and retries.max_retries else None
        self._falls_back = falls_back
        self._stand_aside = stand_aside
        self._on_start = on_start
        self._numbers = count(1)

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        if type(request.state) is not str:
            request = with_snapshot(request, inner.runtime.limits.max_depth)
        row = _Row(request)
        spell = self._lane.spell
        is_probe = self._retries is not None and spell is not None and spell.is_given_up
        outcome = yield from (self._probe if is_probe else self._attempt)(row, request, inner)
        if outcome is not row.error or self._retries is None:
            return outcome
        with self._stand_aside():
            return (yield from self._try_again(row, self._retries, request, inner))

    def _try_again(
        self, row: _Row, retries: Retries, request: DecisionRequest, inner: Inner
    ) -> Flow[Outcome]:
        lane = self._lane
        while (error := row.error) and self._has_hope(row, error, retries):
            if is_refusal(error):
                delay = min(_FIRST_WAIT * 2 ** min(row.failures - 1, 9), _LONGEST_WAIT)
                delay = min(delay, retries.max_delay)
            else:
                delay = retries._backoff(row.retries, inner)
            delay = max(delay, error.retry_after or 0.0)
            if not fits(delay, error, request.deadline, inner):
                break
            request = request.replace(attempt=request.attempt + 1)
            events.attempt_retrying(request, inner, error)
            if isinstance(interruption := (yield Sleep(delay)), DecisionError):
                return interruption
            # By now other rows have shown whose fault it was.
            if not is_refusal(error) and not (lane.is_down and is_transient(error)):
                row.retries += 1
            attempt = self._probe if lane.is_down else self._attempt
            outcome = yield from attempt(row, request, inner)
            if outcome is not row.error:
                return outcome
        assert row.error is not None
        return row.error

    def _has_hope(self, row: _Row, error: DecisionError, retries: Retries) -> bool:
        lane, spell = self._lane, self._lane.spell
        if not retries._applies_to(error) or (spell is not None and spell.is_given_up):
            return False
        if is_refusal(error):
            return row.chance > _BEYOND_CHANCE and lane.is_worth_repeating(error, row.failures)
        return row.retries < retries.max_retries or (lane.is_down and is_transient(error))

    def _probe(self, row: _Row, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        """While the provider is down, rows take turns, so that new ones get to be tried."""
        lane, spell = self._lane, self._lane.spell
        if not lane.probe.try_acquire():
            if spell is not None and spell.is_given_up and self._has_spare(spell.error):
                return _copied(spell.error)
            if refusal := (yield from lane.probe.acquire(inner.clock, request.deadline)):
                return refusal
        try:
            if lane.spell is not None:
                return (yield from self._attempt(row, request, inner))
        finally:
            lane.probe.release()
        return (yield from self._attempt(row, request, inner))

    def _attempt(self, row: _Row, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        """Sets `row.error` to the outcome if that is a failed attempt."""
        lane, limiter, clock = self._lane, self._lane.limiter, inner.clock
        if lane.spell is not None and (verdict := self._verdict(row, clock.now())):
            return verdict
        if refusal := (yield from limiter.acquire(clock, request.deadline)):
            return refusal
        try:
            if lane.spell is not None and (verdict := self._verdict(row, clock.now())):
                return verdict
            self._on_start()
            number, started = next(self._numbers), clock.now()
            report = limiter.watch(request, clock)
            outcome, reply = yield from with_reply(inner(request))
            if not isinstance(outcome, DecisionError):
                lane.succeeded(number)
                if not lane.is_broken:  # or an answer from before the outage would end the stall
                    report(outcome, reply)
                return outcome
            # A row that has failed before, while others succeed, says little of the provider.
            if row.failures == 0 or lane.is_down or isinstance(outcome, RateLimitedError):
                report(outcome, reply)
            self._note(row, number, outcome, (started, clock.now()))
            return outcome
        finally:
            limiter.release()

    def _note(
        self, row: _Row, number: int, error: DecisionError, span: tuple[float, float]
    ) -> None:
        lane = self._lane
        if is_transient(error):
            has_spare = self._has_spare(error)
            lane.failed(
                number, error, span, new_row=None if row.failures else row.call, has_spare=has_spare
            )
        elif error.status is not None:
            lane.succeeded(number)
            lane.limiter._schedule.end_stall()
        if is_refusal(error) and lane.successes > row.successes_seen:
            row.chance *= min(max(lane.refused_share, _LIKELIHOOD[0]), _LIKELIHOOD[1])
        row.error, row.successes_seen = error, lane.successes
        row.failures += 1

    def _verdict(self, row: _Row, now: float) -> DecisionError | None:
        """The error for a row that is not to be sent, because patience has run out."""
        spell = self._lane.spell
        if spell is None or not spell.is_given_up or self._retries is None:
            return None
        if row.error is None and not spell.passes_over(now):
            return None
        return _copied(row.error or spell.error)

    def _has_spare(self, error: DecisionError) -> bool:
        return self._falls_back is not None and self._falls_back(error)


def _copied(error: DecisionError) -> DecisionError:
    twin = copy.copy(error)
    twin.usage, twin.request_id = NO_USAGE, None
    return twin
