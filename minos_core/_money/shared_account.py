"""One total for many processes, each of which spends from a lease.

A process's *share* in the ledger is what it has spent and reserved, plus a *lease* for the attempts
to come. It spends only within its share, so the shares of all processes never add up to more than
the cap. The share of a process that is killed stays in the total.
"""

import math
import os
from collections.abc import Awaitable
from functools import partial

from minos_core._errors import DecisionError, RateLimitedError
from minos_core._flow.effects import Flow, Invoke, Signal, Spawn, Wait
from minos_core._flow.faults import LEDGER_DAMAGED, LEDGER_UNREACHABLE
from minos_core._flow.service_pause import ServicePause
from minos_core._money.account import ROUNDING, Account, Admission
from minos_core._money.ledger import Claim, Ledger
from minos_core._money.periods import Period, span_at
from minos_core._support.log import emit

_LARGEST_LEASE = 0.02  # of the cap
# The first lease is small, so that a short program which never closes its client loses little.
_FIRST_LEASE, _LEASE_GROWTH = _LARGEST_LEASE / 16, 4
_LEASE_WITHOUT_A_CAP = 0.01  # US dollars
_LEDGER_TIMEOUT = 2.0
_ASK_AGAIN_AFTER = 1.0  # seconds, once the ledger has failed or has had too little to give
_IDLE_SECONDS = 5.0  # seconds without an attempt, after which the lease is given back
# Seconds for which the ledger keeps a day's or a month's total after the period ends.
_RETENTION = 400 * 86_400.0


class SharedAccount(Account):
    """An account whose total is kept in a ledger.

    With `is_exact` it counts whole things, such as requests, and never exceeds the cap.
    """

    def __init__(
        self, cap: float, period: Period, ledger: Ledger, name: str, *, is_exact: bool = False
    ) -> None:
        self._ledger, self._name, self._is_exact = ledger, name, is_exact
        self._service_pause = ServicePause(_ASK_AGAIN_AFTER)
        self._failure: Exception | None = None
        super().__init__(cap, period)

    def _reset(self) -> None:
        """A forked child is a new holder, with nothing spent and no lease."""
        super()._reset()
        self._holder, self._sequence = os.urandom(12).hex(), 0
        self._renews_at = None
        self._span = span_at(None, 0)
        self._share = 0.0
        self._lease_size = _FIRST_LEASE
        self._exhausted_until = -math.inf  # until then, assume that the ledger has no more to give
        self._pending_claim: object = None  # identifies the claim in flight, if there is one
        self._idle_watch: Signal | None = None

    def _now(self) -> float:
        return self.clock.wall()

    def _begin_period(self, now: float) -> float:
        self._span, self._share, self._exhausted_until = span_at(self._period, now), 0.0, -math.inf
        return self._span.ends_at

    def _has_limit(self) -> bool:
        return True

    def _is_spent(self) -> bool:
        return not self._has_share_left() and self.clock.now() < self._exhausted_until

    def _has_share_left(self) -> bool:
        return self._spent < self._share * ROUNDING

    def _check_room(self, needed: float) -> Admission:
        if needed * ROUNDING <= self._share and self._has_share_left():
            return None
        now = self.clock.now()
        is_failing = self._service_pause.affects()
        if self._pending_claim is not None and not is_failing:
            return self._changed
        if (
            self._pending_claim is None
            and now >= self._exhausted_until
            and not self._service_pause.is_paused(now)
        ):
            return partial(self._extend_lease, needed)
        if self._running and self._has_share_left():
            return self._changed
        if self._has_share_left() and not self._is_exact:
            return None
        return self._ledger_error() if is_failing else self._exceeded()

    def _description(self) -> str:
        return f"the budget {self._name!r} of ${self.cap:g}"

    def _ledger_error(self) -> DecisionError:
        if isinstance(self._failure, ValueError):
            problem = f"the budget's ledger {self._ledger} cannot be used: {self._failure}"
            return RateLimitedError(problem, code=LEDGER_DAMAGED)
        problem = f"the budget's ledger {self._ledger} cannot be reached, and its lease is spent"
        return RateLimitedError(problem, code=LEDGER_UNREACHABLE, retry_after=_ASK_AGAIN_AFTER)

    def _extend_lease(self, needed: float, seconds_left: float) -> Flow[DecisionError | None]:
        lease = _LEASE_WITHOUT_A_CAP if self.cap == math.inf else self.cap * self._lease_size
        self._lease_size = min(self._lease_size * _LEASE_GROWTH, _LARGEST_LEASE)
        lease = math.floor(lease) if self._is_exact else lease
        with self._lock:
            most = max(needed, self._spent + self._reserved() + lease)
        yield from self._send_claim(most, min(_LEDGER_TIMEOUT, seconds_left))
        return None

    def _send_claim(self, most: float, timeout: float) -> Flow[None]:
        ticket = object()
        try:
            with self._lock:
                if self._pending_claim is not None:
                    return
                self._pending_claim, claim = ticket, self._make_claim(most)
            try:
                share, others = yield Invoke(self._ledger.claim, (claim,), timeout)
            except Exception as error:
                was_cut_short = isinstance(error, TimeoutError) and timeout < _LEDGER_TIMEOUT
                if not was_cut_short:
                    self._note_failure(error)
            else:
                self._note_share(claim, share, others)
        finally:
            with self._lock:
                if self._pending_claim is ticket:
                    self._pending_claim = None
                    self._notify()

    def _make_claim(self, most: float) -> Claim:
        """Build a claim. The share shrinks to `most` now, since the reply may be lost."""
        least = self._spent + self._reserved()
        most = max(most, least)
        self._share, self._sequence = min(self._share, most), self._sequence + 1
        left = self._span.ends_at - self._now()
        return Claim(
            name=self._name,
            period=self._span.name,
            holder=self._holder,
            sequence=self._sequence,
            least=max(least, self._share),  # attempts go on using the share meanwhile
            most=most,
            cap=self.cap,
            keep_for=None if self._period is None else self._keep_for(left),
        )

    def _keep_for(self, left: float) -> float:
        period = self._period
        return left + (10 * period if isinstance(period, float) else _RETENTION)

    def _note_share(self, claim: Claim, share: float, others: float) -> None:
        self._service_pause.succeeded()
        with self._lock:
            if claim.sequence == self._sequence and claim.period == self._span.name:
                self._share, self._spent_by_others = share, others
                if share < claim.most * ROUNDING:
                    self._exhausted_until = self.clock.now() + _ASK_AGAIN_AFTER

    def _note_failure(self, error: Exception) -> None:
        self._failure = error
        if self._service_pause.failed(self.clock.now()):
            emit("LedgerFailed", error, budget=self._name)

    def after_admission(self) -> Flow[None]:
        with self._lock:
            if self._idle_watch is not None or not self._share:
                return
            self._idle_watch = closing = Signal()
        try:
            task = yield Spawn(self._give_back_when_idle(closing), detached=True)
        except BaseException:
            self._end_watch(closing)
            raise
        task.closing.subscribe(closing.set)
        task.done.subscribe(partial(self._end_watch, closing))

    def _end_watch(self, watch: Signal) -> None:
        if self._idle_watch is watch:
            self._idle_watch = None

    def _give_back_when_idle(self, closing: Signal) -> Flow[None]:
        while not closing.is_set:
            bookings = self._bookings
            yield Wait(closing, _IDLE_SECONDS)
            if bookings == self._bookings and not self._running:
                break
        self._end_watch(closing)
        self._lease_size = _FIRST_LEASE
        if not self._is_settled():
            yield from self._send_claim(0.0, _LEDGER_TIMEOUT)

    def _is_settled(self) -> bool:
        return self._is_period_over() or self._share == self._spent

    def close(self) -> object:
        with self._lock:
            if self._is_settled() or self._service_pause.is_paused(self.clock.now()):
                return None
            claim = self._make_claim(0.0)
        try:
            reply = self._ledger.claim(claim)
        except Exception as error:  # the lease then counts as spent, which keeps the cap
            self._note_failure(error)
            return None
        if isinstance(reply, Awaitable):
            return reply
        self._note_share(claim, *reply)
        return None
