"""One budget's total, and the reservations that keep attempts in flight under its cap."""

import math
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

from minos_core._errors import DecisionError, DecisionTimeoutError, RateLimitedError
from minos_core._flow.clock import SYSTEM_CLOCK
from minos_core._flow.effects import Flow, Signal, Wait
from minos_core._flow.faults import BUDGET_EXCEEDED, NO_STORE, NOT_SENT
from minos_core._flow.request import AnyRequest
from minos_core._flow.runtime import Metadata, Runtime
from minos_core._money.periods import Period, span_at
from minos_core._money.unpriced import Unpriced
from minos_core._support.fork import now_and_after_fork

Payee = tuple[Metadata, str | None]  # a provider and a model
# The result of `Account.admit`: an error to fail with, a signal to wait for, a function that takes
# the seconds left and returns a flow to run first, or None to go ahead.
Admission = DecisionError | Signal | Callable[[float], Flow[DecisionError | None]] | None
# Multiply by this before comparing sums of money, to allow for floating-point error.
ROUNDING = 1 - 1e-9
_BACKGROUND_SHARE = 0.9  # of the cap; the rest is kept from shadows for real calls
# Until a model has replied, allow for its reporting this many times the cost that its price gives.
_PRICE_MARGIN = 25


class Bound(NamedTuple):
    """The most that an attempt can cost."""

    amount: float
    has_price: bool = True  # given, published or reported; if not, `amount` is 0
    is_unlimited: bool = False  # its output has no limit, so `amount` covers only its input
    has_replied: bool = True  # its model has, so the price has been put to the test


class Account:
    """The total of one process. `SharedAccount` extends it to many.

    Unless it `may_be_copied`, it refuses to spend in a forked child, where it would start again.
    """

    def __init__(self, cap: float, period: Period, name: str, may_be_copied: bool) -> None:
        self.cap, self.name = cap, name
        self._has_estimates = False
        self._bookings = 0
        self.rates: dict[object, float] = {}  # the highest cost of a token, by payee
        self.prices_checked: set[Payee] = set()
        self.clock = SYSTEM_CLOCK
        self.unpriced = Unpriced()
        self._period = period
        self._spent = 0.0
        self._spent_by_others = 0.0  # what other processes have spent or set aside
        self._renews_at: float | None = None
        self._owner = None if may_be_copied or cap == math.inf else os.getpid()
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._running: set[Reservation] = set()
        self._changed = Signal()
        self._is_a_copy = self._owner not in (None, os.getpid())

    @property
    def spent(self) -> float:
        return 0.0 if self._is_period_over() else self._spent + self._spent_by_others

    @property
    def is_estimated(self) -> bool:
        # other processes' shares include unspent leases
        return self._has_estimates or self._spent_by_others > 0

    def change_cap(self, cap: float) -> None:
        with self._lock:
            self.cap = cap
            self._notify()

    def _renew(self) -> None:
        now = self._now()
        if self._renews_at is None or now >= self._renews_at:
            self._spent = self._spent_by_others = 0.0
            self.unpriced.allow_all()
            self._renews_at = self._begin_period(now)

    def _now(self) -> float:
        return self.clock.wall() if isinstance(self._period, str) else self.clock.now()

    def _begin_period(self, now: float) -> float:
        """Returns when the period ends. A period in seconds starts at its first call."""
        if isinstance(self._period, str):
            return span_at(self._period, now).ends_at
        return now + (self._period or math.inf)

    def _is_period_over(self) -> bool:
        return self._renews_at is None or self._now() >= self._renews_at

    def blocking_error(self) -> DecisionError | None:
        """The error for any attempt that costs money, however long it waits, or None."""
        if self._is_a_copy:
            return RateLimitedError(
                f"{self._description()} has no store, and this process got a copy of it from a "
                "fork, so it would start again; give it a store, or make it in the worker",
                code=NO_STORE,
            )
        if self.cap == math.inf or self._is_period_over() or not self._is_spent():
            return None
        return self._exceeded()

    def _is_spent(self) -> bool:
        return self._spent >= self.cap * ROUNDING

    def _description(self) -> str:
        return f"the budget of ${self.cap:g}"

    def _exceeded(self) -> DecisionError:
        left = None if self._period is None else (self._renews_at or 0.0) - self._now()
        problem, whose = f"{self._description()} is spent", {"budget": self.name}
        return RateLimitedError(problem, code=BUDGET_EXCEEDED, retry_after=left, detail=whose)

    def admit(self, reservation: "Reservation", is_background: bool) -> Admission:
        """Reserve the attempt's cost and return None, or return what it must do first."""
        with self._lock:
            self._renew()
            if not self._has_limit():
                return None
            bound = reservation.estimate_again()
            if bound.has_price and not bound.amount:
                return None
            if error := self.blocking_error():
                return error
            needed = self._spent + self._reserved() + bound.amount
            if is_background and self._spent_by_others + needed > self.cap * _BACKGROUND_SHARE:
                problem = "the rest of the budget is kept for real calls"
                return RateLimitedError(problem, code=BUDGET_EXCEEDED)
            admission = None
            if not reservation.is_certain and self.cap < math.inf:
                admission = self._check_uncertain(reservation)
            if (admission := admission or self._check_room(needed)) is None:
                self._running.add(reservation)
            return admission

    def _has_limit(self) -> bool:
        return self.cap < math.inf

    def _check_uncertain(self, reservation: "Reservation") -> Admission:
        """Limit the attempts in flight whose cost may be above what they reserve."""
        bound, provider = reservation.bound, reservation.payee[0]
        if not bound.has_price and (error := self.unpriced.refusal(provider, self.clock.now())):
            return error
        if not reservation.is_bounded:
            is_alone = all(each.is_bounded for each in self._running)
            return self._check_ledger_for_price(reservation) if is_alone else self._changed
        untested = sum(each.amount for each in self._running if not each.is_certain)
        has_room = (untested + bound.amount) * _PRICE_MARGIN <= self.cap - self.spent
        return None if has_room or not untested else self._changed

    def _check_room(self, needed: float) -> Admission:
        """Check `needed`, this process's spending and reservations with the new attempt included.

        If nothing else is in flight, the attempt may exceed the cap. Otherwise the last of the
        budget could never be used.
        """
        return self._changed if self._running and needed * ROUNDING > self.cap else None

    def _reserved(self) -> float:
        total = 0.0
        for reservation in self._running:
            if not reservation.is_certain:  # its model may have replied since
                reservation.estimate_again()
            total += reservation.amount
        return total

    def book(self, provider: Metadata, cost: float, is_estimated: bool, rate: float | None) -> None:
        """Add an attempt's cost. `rate` prices the provider's earlier attempts of unknown cost."""
        with self._lock:
            self._renew()
            earlier = 0.0 if rate is None else rate * self.unpriced.take_tokens(provider)
            self._spent += cost + earlier
            self._bookings += 1
            self._has_estimates |= is_estimated or earlier > 0

    def book_unknown(self, provider: Metadata, tokens: float, has_replied: bool) -> None:
        with self._lock:
            self._renew()
            self.unpriced.add(provider, tokens, has_replied, self.clock.now())

    def release(self, reservation: "Reservation", was_cancelled: bool = False) -> None:
        """Drop a reservation. It is idempotent, so that cleanup after an interrupt is safe."""
        with self._lock:
            if reservation in self._running:
                self._notify()
                self._running.remove(reservation)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = Signal()

    # The rest are hooks for `SharedAccount`.

    def _check_ledger_for_price(self, reservation: "Reservation") -> Admission:
        return None

    def after_admission(self) -> Flow[None]:
        yield from ()

    def should_settle(self, ended: "Reservation") -> bool:
        """Whether to run `settle` before an attempt that has ended returns."""
        return False

    def settle(self, deadline: float | None) -> Flow[None]:
        raise NotImplementedError  # pragma: no cover (`should_settle` is false)

    def close(self) -> object:
        """Give back what this process has set aside."""
        return None


class Reservation:
    """The money that one attempt has set aside in one account."""

    __slots__ = ("_estimate", "account", "amount", "bound", "has_asked_ledger", "payee")

    def __init__(self, account: Account, payee: Payee, estimate: Callable[[], Bound]) -> None:
        self.account, self.payee, self._estimate = account, payee, estimate
        self.bound, self.amount = _NOTHING, 0.0
        self.has_asked_ledger = False

    @property
    def is_bounded(self) -> bool:
        return self.bound.has_price and not self.bound.is_unlimited

    @property
    def is_certain(self) -> bool:
        return self.bound.has_replied and not self.bound.is_unlimited

    def estimate_again(self) -> Bound:
        self.bound = self._estimate()
        self.amount = self.bound.amount
        return self.bound

    def wait_for_room(self, request: AnyRequest, runtime: Runtime) -> Flow[DecisionError | None]:
        account, clock = self.account, runtime.clock
        account.clock = clock
        deadline = math.inf if request.deadline is None else request.deadline
        timeout_at = clock.now() + runtime.timeout
        while True:
            admission = account.admit(self, request.call.is_background)
            if admission is None:
                yield from account.after_admission()
                return None
            if isinstance(admission, DecisionError):
                return admission
            # Calls to a model that has yet to reply may go one at a time. Limit their wait, or a
            # provider that hangs would make each call wait for the timeouts of all before it.
            until = deadline if self.bound.has_replied else min(deadline, timeout_at)
            if (left := until - clock.now()) <= 0:
                if until == deadline:
                    return RateLimitedError("waiting for the budget would pass the deadline")
                return DecisionTimeoutError("no call has shown its cost in time", code=NOT_SENT)
            if isinstance(admission, Signal):
                interruption = yield Wait(admission, None if left == math.inf else left)
            else:
                interruption = yield from admission(left)
            if isinstance(interruption, DecisionError):
                return interruption

    def book(self, cost: float, is_estimated: bool, rate: float | None) -> None:
        self.account.book(self.payee[0], cost, is_estimated, rate)

    def book_unknown(self, tokens: float, has_replied: bool) -> None:
        self.account.book_unknown(self.payee[0], tokens, has_replied)


_NOTHING = Bound(0.0)
