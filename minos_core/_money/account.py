"""One budget's total, and the reservations that keep attempts in flight under its cap."""

import math
import threading
from collections import Counter
from collections.abc import Callable

from minos_core._errors import DecisionError, DecisionTimeoutError, RateLimitedError
from minos_core._flow.clock import SYSTEM_CLOCK
from minos_core._flow.effects import Flow, Signal, Wait
from minos_core._flow.estimates import CostHistory
from minos_core._flow.faults import BUDGET_EXCEEDED, NO_PRICE, NOT_SENT
from minos_core._flow.request import AnyRequest
from minos_core._flow.runtime import Metadata, Runtime
from minos_core._money.periods import Period, span_at
from minos_core._support.fork import now_and_after_fork
from minos_core._support.log import emit

Payee = tuple[Metadata, str | None]  # a provider and a model
# Returns the most that an attempt is likely to cost, and whether that is based on real costs.
Estimate = Callable[[], tuple[float | None, bool]]
# The result of `Account.admit`: an error to fail with, a signal to wait for, a function that takes
# the seconds left and returns a flow to run first, or None to go ahead.
Admission = DecisionError | Signal | Callable[[float], Flow[DecisionError | None]] | None
# Multiply by this before comparing sums of money, to allow for floating-point error.
ROUNDING = 1 - 1e-9
_BACKGROUND_SHARE = 0.9  # of the cap; the rest is kept from shadows for real calls
# Until a model has reported a cost, assume that an estimate may be this many times too low.
_PRICE_MARGIN = 100
# With no price and no reported cost, this many attempts may fail before the model is blocked. One
# more is then allowed after a cooldown in seconds, which doubles each time.
_MOST_UNPRICED_FAILURES, _FIRST_COOLDOWN = 3, 60.0


class Account:
    """The total of one process. `SharedAccount` extends it to many."""

    def __init__(self, cap: float, period: Period) -> None:
        self.cap = cap
        self._has_estimates = False
        self._bookings = 0
        self.costs = CostHistory()
        self.prices_checked: set[Payee] = set()
        self.clock = SYSTEM_CLOCK
        self._period = period
        self._spent = 0.0
        self._spent_by_others = 0.0  # what other processes have spent or set aside
        self._renews_at: float | None = None
        self._unpriced = Counter[Payee]()  # attempts that are missing from the total
        self._blocked_until: dict[Payee, float] = {}  # models whose cost is unknown
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._running: set[Reservation] = set()
        self._changed = Signal()

    @property
    def spent(self) -> float:
        return 0.0 if self._is_period_over() else self._spent + self._spent_by_others

    @property
    def is_estimated(self) -> bool:
        # other processes' shares include unspent leases
        return self._has_estimates or self._spent_by_others > 0

    @property
    def unpriced(self) -> int:
        return self._unpriced.total()

    def _renew(self) -> None:
        now = self._now()
        if self._renews_at is None or now >= self._renews_at:
            self._spent = self._spent_by_others = 0.0
            self._blocked_until.clear()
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

    def blocking_error(self, payee: Payee, is_free: bool) -> DecisionError | None:
        """The error for an attempt that cannot be admitted however long it waits, or None."""
        if self.cap == math.inf or self._is_period_over():
            return None
        if self.clock.now() < self._blocked_until.get(payee, -math.inf):
            problem = f"{payee[0].provider} reports no cost and has no price; give one"
            return RateLimitedError(f"the budget cannot count: {problem}", code=NO_PRICE)
        return self._exceeded() if self._is_spent() and not is_free else None

    def _is_spent(self) -> bool:
        return self._spent >= self.cap * ROUNDING

    def _description(self) -> str:
        return f"the budget of ${self.cap:g}"

    def _exceeded(self) -> DecisionError:
        left = None if self._period is None else (self._renews_at or 0.0) - self._now()
        problem = f"{self._description()} is spent"
        return RateLimitedError(problem, code=BUDGET_EXCEEDED, retry_after=left)

    def admit(self, reservation: "Reservation", is_background: bool) -> Admission:
        """Reserve the attempt's cost and return None, or return what it must do first."""
        with self._lock:
            self._renew()
            cost = reservation.estimate_again() if self._has_limit() else 0
            if cost == 0:
                return None
            if error := self.blocking_error(reservation.payee, is_free=False):
                return error
            needed = self._spent + self._reserved() + reservation.amount
            if is_background and self._spent_by_others + needed > self.cap * _BACKGROUND_SHARE:
                problem = "the rest of the budget is kept for real calls"
                return RateLimitedError(problem, code=BUDGET_EXCEEDED)
            if not reservation.is_known and not self._has_room_for_a_new_model(
                reservation.payee, cost
            ):
                return self._changed
            if (admission := self._check_room(needed)) is None:
                self._running.add(reservation)
            return admission

    def _has_limit(self) -> bool:
        return self.cap < math.inf

    def _check_room(self, needed: float) -> Admission:
        """Check `needed`, this process's spending and reservations with the new attempt included.

        If nothing else is in flight, the attempt may exceed the cap. Otherwise the last of the
        budget could never be used.
        """
        return self._changed if self._running and needed * ROUNDING > self.cap else None

    def after_admission(self) -> Flow[None]:
        """A hook for `SharedAccount`, which is run after each attempt is admitted."""
        yield from ()

    def close(self) -> object:
        """Give back what this process has set aside."""
        return None

    def _reserved(self) -> float:
        for reservation in self._running:
            if not reservation.is_known:  # another attempt may have reported a cost since
                reservation.estimate_again()
        return sum(reservation.amount for reservation in self._running)

    def _has_room_for_a_new_model(self, payee: Payee, cost: float | None) -> bool:
        """Limit the attempts in flight at a model that has not yet reported a cost.

        With no price, allow one at a time. With a price, allow as many as fit with a wide margin.
        """
        others = sum(reservation.payee == payee for reservation in self._running)
        if not others or cost is None:
            return not others
        return (others + 1) * cost * _PRICE_MARGIN <= self.cap - self.spent

    def book(self, payee: Payee, cost: float | None, is_estimated: bool, is_answer: bool) -> None:
        """Add an attempt's cost to the total. A `cost` of None means that it is unknown."""
        with self._lock:
            self._renew()
            if cost is None:
                self._note_unpriced(payee, is_answer)
                return
            # Earlier attempts of unknown cost are taken to have cost as much as this one.
            earlier = self._unpriced.pop(payee, 0)
            self._blocked_until.pop(payee, None)
            self._spent += cost * (1 + earlier)
            self._bookings += 1
            self._has_estimates |= is_estimated or (earlier > 0 and cost > 0)

    def _note_unpriced(self, payee: Payee, is_answer: bool) -> None:
        self._unpriced[payee] += 1
        excess = self._unpriced[payee] - _MOST_UNPRICED_FAILURES
        if not is_answer and excess < 0:
            return
        if payee not in self._blocked_until:
            emit("CostUnknown", provider=payee[0].provider)
        cooldown = math.inf if is_answer else _FIRST_COOLDOWN * 2 ** min(excess, 10)
        self._blocked_until[payee] = self.clock.now() + cooldown

    def release(self, reservation: "Reservation") -> None:
        """Drop a reservation. It is idempotent, so that cleanup after an interrupt is safe."""
        with self._lock:
            if reservation in self._running:
                self._notify()
                self._running.remove(reservation)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = Signal()


class Reservation:
    """The money that one attempt has set aside in one account."""

    __slots__ = ("_account", "_estimate", "amount", "is_known", "payee")

    def __init__(self, account: Account, payee: Payee, estimate: Estimate) -> None:
        self._account = account
        self._estimate = estimate
        self.is_known = False
        self.payee = payee
        self.amount = 0.0

    def estimate_again(self) -> float | None:
        cost, self.is_known = self._estimate()
        self.amount = cost or 0.0
        return cost

    def wait_for_room(self, request: AnyRequest, runtime: Runtime) -> Flow[DecisionError | None]:
        account, clock = self._account, runtime.clock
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
            # Calls of unknown cost go one at a time. Limit their wait, or a provider that hangs
            # would make each call wait for the timeouts of all those before it.
            until = deadline if self.is_known else min(deadline, timeout_at)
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

    def book(self, cost: float | None, is_estimated: bool, is_answer: bool) -> None:
        self._account.book(self.payee, cost, is_estimated, is_answer)

    def release(self) -> None:
        self._account.release(self)
