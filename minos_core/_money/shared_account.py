"""One total for many processes, each of which spends from a lease.

A process's *share* in the ledger is what it has spent and reserved, plus a *lease* for the attempts
to come. It spends only within its share, so the shares of all processes never add up to more than
the cap. The share of a process that is killed stays in the total.
"""

import math
import os
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from hashlib import sha256

from minos_core._errors import DecisionError, RateLimitedError
from minos_core._flow.effects import Flow, Invoke, Signal, Sleep, Spawn, Wait
from minos_core._flow.faults import LEDGER_DAMAGED, LEDGER_UNREACHABLE
from minos_core._flow.runtime import Metadata
from minos_core._flow.service_pause import ServicePause
from minos_core._money.account import ROUNDING, Account, Admission, Reservation
from minos_core._money.ledger import Claim, Ledger
from minos_core._money.periods import Period, span_at
from minos_core._money.unpriced import host_of
from minos_core._support.fork import is_task_worker
from minos_core._support.log import emit

_MOST_UNUSED = 0.02  # of the cap; a process that holds more than this unused gives it back
_LARGEST_LEASE = 0.018  # a little less, so that the end of one attempt seldom takes it past that
_FIRST_LEASE, _LEASE_GROWTH = _LARGEST_LEASE / 16, 4
# Any process may be a worker that is about to end without closing, so it settles its first calls.
_CALLS_SETTLED_AT_ONCE = 24
_LEASE_WITHOUT_A_CAP = 0.01  # US dollars
_LEDGER_TIMEOUT = 2.0
_ASK_AGAIN_AFTER = 1.0  # seconds, once the ledger has failed or has had too little to give
# Seconds for which to wait for unspent shares that do not change, as a killed process's never will.
_WAIT_FOR_OTHERS, _POLL = 10.0, 0.2
_REPORT_SECONDS = 3.0  # how often the ledger is told what was spent, or gets an idle lease back
# Seconds for which the ledger keeps a day's or a month's total after the period ends.
_RETENTION = 400 * 86_400.0


def _sleep(seconds: float, seconds_left: float) -> Flow[DecisionError | None]:
    interruption: DecisionError | None = yield Sleep(min(seconds, seconds_left))
    return interruption


class _Watch:
    """Lets the flow that reports to the ledger be woken early, or ended."""

    def __init__(self) -> None:
        self.wake, self.is_closed = Signal(), False

    def close(self) -> None:
        self.is_closed = True
        self.wake.set()


class SharedAccount(Account):
    """An account whose total is kept in a ledger.

    With `is_exact` it counts whole things, such as requests, and never exceeds the cap.
    """

    def __init__(
        self, cap: float, period: Period, ledger: Ledger, name: str, *, is_exact: bool = False
    ) -> None:
        self._ledger, self._is_exact = ledger, is_exact
        self._service_pause = ServicePause(_ASK_AGAIN_AFTER)
        self._failure: Exception | None = None
        super().__init__(cap, period, name, may_be_copied=True)

    def _reset(self) -> None:
        """A forked child is a new holder, with nothing spent and no lease."""
        super()._reset()
        self._holder, self._sequence, self._notes = os.urandom(12).hex(), 0, 0
        self._renews_at = None
        self._span = span_at(None, 0)
        self._share = self._share_in_ledger = self._spent_in_ledger = 0.0
        self._bookings = 0
        self._silent: list[Metadata] = []  # providers that the ledger is yet to be told about
        self._lease_size = _FIRST_LEASE
        self._exhausted_until = -math.inf  # until then, assume that the ledger has no more to give
        self._was_refused = False  # the last claim left nothing to spend
        self._ask_again_at = -math.inf
        self._others_seen = 0.0, 0.0  # the others' shares, and since when they have been that
        self._pending_claim: object = None  # identifies the claim in flight, if there is one
        self._watch: _Watch | None = None

    def change_cap(self, cap: float) -> None:
        with self._lock:
            if cap != self.cap:  # the lease was granted under the old cap
                self._share = min(self._share, self._spent + self._reserved())
                self._exhausted_until = -math.inf
            super().change_cap(cap)

    def _now(self) -> float:
        return self.clock.wall()

    def _begin_period(self, now: float) -> float:
        self._span, self._share, self._exhausted_until = span_at(self._period, now), 0.0, -math.inf
        self._share_in_ledger = self._spent_in_ledger = 0.0
        return self._span.ends_at

    def _has_limit(self) -> bool:
        return True

    def _is_spent(self) -> bool:
        is_dry = self._was_refused and self._pending_claim is None and not self._has_share_left()
        return is_dry and self._is_exhausted()

    def _is_exhausted(self) -> bool:
        return self.clock.now() < self._exhausted_until

    def _has_share_left(self) -> bool:
        return self._spent < self._share * ROUNDING

    def _check_room(self, needed: float) -> Admission:
        if needed * ROUNDING <= self._share and self._has_share_left():
            return None
        now = self.clock.now()
        is_failing = self._service_pause.affects()
        if self._pending_claim is not None and not is_failing:
            return self._changed
        if (seconds := self._ask_again_at - now) > 1e-6:
            return partial(_sleep, seconds)
        if (
            self._pending_claim is None
            and not (self._is_exhausted() and (self._has_share_left() or self._was_refused))
            and not self._service_pause.is_paused(now)
        ):
            return partial(self._extend_lease, needed)
        if self._running and self._has_share_left():
            return self._changed
        if self._has_share_left() and not self._is_exact:
            return None
        return self._ledger_error() if is_failing else self._exceeded()

    def _description(self) -> str:
        return f"the budget {self.name!r} of ${self.cap:g}"

    def _ledger_error(self) -> DecisionError:
        if isinstance(self._failure, ValueError):
            problem = f"the budget's ledger {self._ledger} cannot be used: {self._failure}"
            return RateLimitedError(problem, code=LEDGER_DAMAGED)
        problem = f"the budget's ledger {self._ledger} cannot be reached, and its lease is spent"
        return RateLimitedError(problem, code=LEDGER_UNREACHABLE, retry_after=_ASK_AGAIN_AFTER)

    def _extend_lease(self, needed: float, seconds_left: float) -> Flow[DecisionError | None]:
        with self._lock:
            most = max(needed, self._share_with_lease())
            self._lease_size = min(self._lease_size * _LEASE_GROWTH, _LARGEST_LEASE)
        yield from self._send_claim(most, min(_LEDGER_TIMEOUT, seconds_left))
        return None

    def _share_with_lease(self) -> float:
        lease = _LEASE_WITHOUT_A_CAP if self.cap == math.inf else self.cap * self._lease_size
        return self._spent + self._reserved() + (math.floor(lease) if self._is_exact else lease)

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
                if self._was_refused and not self._is_exact:
                    yield from self._wait_if_others_may_give_back(timeout)
        finally:
            with self._lock:
                if self._pending_claim is ticket:
                    self._pending_claim = None
                    self._notify()

    def _wait_if_others_may_give_back(self, timeout: float) -> Flow[None]:
        """Most of a reservation comes back, so another's does not mean that the cap is spent."""
        others, now = self._spent_by_others, self.clock.now()
        if others != self._others_seen[0]:
            self._others_seen = others, now
        read = getattr(self._ledger, "spent", None)
        if read is None or now >= self._others_seen[1] + _WAIT_FOR_OTHERS:
            return
        with suppress(Exception):
            spent = yield Invoke(read, (self.name, self._span.name), timeout)
            if self.cap - spent > self.cap * _MOST_UNUSED:
                self._exhausted_until, self._ask_again_at = -math.inf, self.clock.now() + _POLL

    def _make_claim(self, most: float) -> Claim:
        """Build a claim. The share shrinks to `most` now, since the reply may be lost."""
        # The last attempt may reserve more than the share. That must not become money to spend.
        least = max(self._spent, min(self._spent + self._reserved(), self._share))
        most = max(most, least)
        if most < self._share:
            self._exhausted_until = -math.inf  # what is given back can be claimed again
        self._share, self._sequence = min(self._share, most), self._sequence + 1
        self._share_in_ledger = math.nan  # unknown until the reply comes
        left = self._span.ends_at - self._now()
        return Claim(
            name=self.name,
            period=self._span.name,
            holder=self._holder,
            sequence=self._sequence,
            least=max(least, self._share),  # attempts go on using the share meanwhile
            most=most,
            cap=self.cap,
            spent=self._spent,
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
                self._share_in_ledger, self._spent_in_ledger = share, claim.spent
                self._was_refused = share < claim.most and not self._has_share_left()
                if share < claim.most * ROUNDING:
                    self._exhausted_until = self.clock.now() + _ASK_AGAIN_AFTER

    def _note_failure(self, error: Exception) -> None:
        self._failure = error
        if self._service_pause.failed(self.clock.now()):
            emit("LedgerFailed", error, budget=self.name)

    def _note_about(self, provider: Metadata, amount: float) -> Claim:
        """A claim under a name of the provider's own. Any share there means that it is silent."""
        digest = sha256(repr(host_of(provider)).encode()).hexdigest()[:16]
        left = self._span.ends_at - self._now()
        self._notes += 1
        return Claim(
            name=f"{self.name}:no-price:{digest}",
            period=self._span.name,
            holder=self._holder,
            sequence=self._notes,
            least=amount,
            most=amount,
            cap=1.0,
            keep_for=None if self._period is None else self._keep_for(left),
        )

    def _check_ledger_for_price(self, reservation: Reservation) -> Admission:
        if reservation.bound.has_price or reservation.has_asked_ledger:
            return None
        return partial(self._ask_if_silent, reservation)

    def _ask_if_silent(self, reservation: Reservation, left: float) -> Flow[DecisionError | None]:
        """Learn whether another process has found that the provider reports no cost."""
        provider = reservation.payee[0]
        with self._lock:
            asking = self._note_about(provider, 0.0)
        try:
            _, others = yield Invoke(self._ledger.claim, (asking,), min(_LEDGER_TIMEOUT, left))
        except Exception as error:
            self._failure = error
            return self._ledger_error()
        reservation.has_asked_ledger = True
        if others:
            self.unpriced.refuse(provider)
        return None

    def book_unknown(self, provider: Metadata, tokens: float, has_replied: bool) -> None:
        super().book_unknown(provider, tokens, has_replied)
        if has_replied and self.cap < math.inf:
            self._silent.append(provider)

    def _holds_too_much(self) -> bool:
        unused = self._share - self._spent
        most = max(self.cap * _MOST_UNUSED, 1.0 if self._is_exact else 0.0)
        return unused > most and unused - self._reserved() > most

    def _may_end_now(self) -> bool:
        return not self._running and (self._bookings <= _CALLS_SETTLED_AT_ONCE or is_task_worker())

    def should_settle(self, ended: Reservation) -> bool:
        with self._lock:
            # While other attempts run, the next one reuses the room that an ordinary one leaves.
            is_lease_free = ended.amount > self.cap * _MOST_UNUSED or not self._running
            is_due = (
                bool(self._silent)
                or (is_lease_free and self._holds_too_much())
                or (self._may_end_now() and not self._is_settled())
            )
        return is_due and not self._service_pause.is_paused(self.clock.now())

    def settle(self, deadline: float | None) -> Flow[None]:
        timeout = min(_LEDGER_TIMEOUT, (deadline or math.inf) - self.clock.now())
        if timeout <= 0:
            return  # the watch does it later
        with self._lock:
            notes = [self._note_about(provider, 1.0) for provider in self._silent]
            self._silent, claim_ended = [], self._changed if self._pending_claim else None
        for note in notes:
            with suppress(Exception):  # another process then finds it out for itself
                yield Invoke(self._ledger.claim, (note,), timeout)
        if claim_ended is not None:
            yield Wait(claim_ended, timeout)
        with self._lock:
            if self._may_end_now():
                self._lease_size = _FIRST_LEASE
            most = 0.0 if self._may_end_now() else min(self._share, self._share_with_lease())
        yield from self._send_claim(most, timeout)

    def release(self, reservation: Reservation, was_cancelled: bool = False) -> None:
        super().release(reservation)
        if was_cancelled and (watch := self._watch) is not None and self.should_settle(reservation):
            watch.wake.set()  # a cancelled attempt cannot wait for the ledger itself

    def after_admission(self) -> Flow[None]:
        with self._lock:
            if self._watch is not None or not self._share:
                return
            self._watch = watch = _Watch()
        try:
            task = yield Spawn(self._report_until_idle(watch), detached=True)
        except BaseException:
            self._end_watch(watch)
            raise
        task.closing.subscribe(watch.close)
        task.done.subscribe(partial(self._end_watch, watch))

    def _end_watch(self, watch: _Watch) -> None:
        if self._watch is watch:
            self._watch = None

    def _report_until_idle(self, watch: _Watch) -> Flow[None]:
        while True:
            bookings, watch.wake = self._bookings, Signal()
            if watch.is_closed or (yield Wait(watch.wake, _REPORT_SECONDS)):
                break
            with self._lock:
                if watch.is_closed or (bookings == self._bookings and not self._running):
                    break
                is_due = self._spent != self._spent_in_ledger or self._holds_too_much()
            if is_due and not self._is_period_over():
                yield from self.settle(None)
        self._end_watch(watch)
        self._lease_size = _FIRST_LEASE
        if not self._is_settled():
            yield from self._send_claim(0.0, _LEDGER_TIMEOUT)

    def _is_settled(self) -> bool:
        return (
            self._is_period_over() or self._share_in_ledger == self._spent == self._spent_in_ledger
        )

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
