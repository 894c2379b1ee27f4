"""One budget's total, and the reservations that keep attempts in flight under its cap."""

import math
import threading
from collections import Counter
from collections.abc import Callable

from minos_core._clock import SYSTEM_CLOCK
from minos_core._effects import Flow, Signal, Wait
from minos_core._errors import DecisionError, DecisionTimeoutError, RateLimitedError
from minos_core._estimates import CostHistory
from minos_core._faults import BUDGET_EXCEEDED, NO_PRICE, NOT_SENT
from minos_core._fork import now_and_after_fork
from minos_core._log import emit
from minos_core._money.periods import Period, span_at
from minos_core._providers.base import Metadata, Runtime
from minos_core._request import AnyRequest

Payee = tuple[Metadata, str | None]  # a provider and a model
# The most that an attempt is likely to cost, and whether that rests on what others have cost.
Estimate = Callable[[], tuple[float | None, bool]]
# What an attempt must do before it may go: nothing, fail, wait for a signal, or run a flow that is
# given the seconds left to its deadline.
Verdict = DecisionError | Signal | Callable[[float], Flow[DecisionError | None]] | None
ROUNDING = 1 - 1e-9
_BACKGROUND_SHARE = 0.9  # of the cap, so that a shadow's reservations hold up no real call
# Until a model has shown what it charges, an estimate from its price may be this many times low.
_PRICE_MARGIN = 100
# With no price and no cost to go by, this many attempts may go unanswered. After that, one more is
# allowed after a pause, which doubles each time.
_MOST_UNPRICED_FAILURES, _FIRST_PAUSE = 3, 60.0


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
        self._others = 0.0  # what other processes have spent or set aside
        self._renews_at: float | None = None
        self._unpriced = Counter[Payee]()  # attempts that are missing from the total
        self._barred_until: dict[Payee, float] = {}  # because their cost cannot be known
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._running: set[Reservation] = set()
        self._changed = Signal()

    @property
    def spent(self) -> float:
        return 0.0 if self._is_period_over() else self._spent + self._others

    @property
    def is_estimated(self) -> bool:
        return self._has_estimates or self._others > 0  # their shares include unspent leases

    @property
    def unpriced(self) -> int:
        return self._unpriced.total()

    def _renew(self) -> None:
        now = self._now()
        if self._renews_at is None or now >= self._renews_at:
            self._spent = self._others = 0.0
            self._barred_until.clear()
            self._renews_at = self._begin_period(now)

    def _now(self) -> float:
        return self.clock.wall() if isinstance(self._period, str) else self.clock.now()

    def _begin_period(self, now: float) -> float:
        """Gives when it ends. One in seconds starts with its first call."""
        if isinstance(self._period, str):
            return span_at(self._period, now).ends_at
        return now + (self._period or math.inf)

    def _is_period_over(self) -> bool:
        return self._renews_at is None or self._now() >= self._renews_at

    def refusal(self, payee: Payee, is_free: bool) -> DecisionError | None:
        """The error for an attempt that no waiting would let through."""
        if self.cap == math.inf or self._is_period_over():
            return None
        if self.clock.now() < self._barred_until.get(payee, -math.inf):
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

    def admit(self, reservation: "Reservation", is_background: bool) -> Verdict:
        """Reserve for an attempt and give None, or say what stands in its way."""
        with self._lock:
            self._renew()
            cost = reservation.estimate_again() if self._has_limit() else 0
            if cost == 0:
                return None
            if refusal := self.refusal(reservation.payee, False):
                return refusal
            needed = self._spent + self._reserved() + reservation.amount
            if is_background and self._others + needed > self.cap * _BACKGROUND_SHARE:
                problem = "the rest of the budget is kept for real calls"
                return RateLimitedError(problem, code=BUDGET_EXCEEDED)
            if not reservation.is_known and not self._has_room_for_a_new_model(
                reservation.payee, cost
            ):
                return self._changed
            if (verdict := self._wait_or_refusal(needed)) is None:
                self._running.add(reservation)
            return verdict

    def _has_limit(self) -> bool:
        return self.cap < math.inf

    def _wait_or_refusal(self, needed: float) -> Verdict:
        """`needed` is all that this process would then have spent or reserved.

        An attempt that is alone may pass the cap, or its last cents could never be used.
        """
        return self._changed if self._running and needed * ROUNDING > self.cap else None

    def after_admission(self) -> Flow[None]:
        yield from ()

    def close(self) -> object:
        """Give back what this process has set aside."""
        return None

    def _reserved(self) -> float:
        for reservation in self._running:
            if not reservation.is_known:  # another attempt may have shown what the model charges
                reservation.estimate_again()
        return sum(reservation.amount for reservation in self._running)

    def _has_room_for_a_new_model(self, payee: Payee, cost: float | None) -> bool:
        """With no price, allow one request at a time until one reports its cost."""
        others = sum(reservation.payee == payee for reservation in self._running)
        if not others or cost is None:
            return not others
        return (others + 1) * cost * _PRICE_MARGIN <= self.cap - self.spent

    def book(self, payee: Payee, cost: float | None, is_estimated: bool, is_answer: bool) -> None:
        with self._lock:
            self._renew()
            if cost is None:
                self._note_unpriced(payee, is_answer)
                return
            # Earlier attempts of unknown cost are taken to have cost as much as this one.
            earlier = self._unpriced.pop(payee, 0)
            self._barred_until.pop(payee, None)
            self._spent += cost * (1 + earlier)
            self._bookings += 1
            self._has_estimates |= is_estimated or (earlier > 0 and cost > 0)

    def _note_unpriced(self, payee: Payee, is_answer: bool) -> None:
        self._unpriced[payee] += 1
        excess = self._unpriced[payee] - _MOST_UNPRICED_FAILURES
        if not is_answer and excess < 0:
            return
        if payee not in self._barred_until:
            emit("CostUnknown", provider=payee[0].provider)
        pause = math.inf if is_answer else _FIRST_PAUSE * 2 ** min(excess, 10)
        self._barred_until[payee] = self.clock.now() + pause

    def release(self, reservation: "Reservation") -> None:
        """Safe at any moment and any number of times, which a `KeyboardInterrupt` calls for."""
        with self._lock:
            if reservation in self._running:
                self._notify()
                self._running.remove(reservation)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = Signal()


class Reservation:
    """One attempt's claim on one account."""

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
        patient_until = clock.now() + runtime.timeout
        while True:
            verdict = account.admit(self, request.call.is_background)
            if verdict is None:
                yield from account.after_admission()
                return None
            if isinstance(verdict, DecisionError):
                return verdict
            # Behind a provider that hangs, each call would otherwise go alone in its turn.
            until = deadline if self.is_known else min(deadline, patient_until)
            if (left := until - clock.now()) <= 0:
                if until == deadline:
                    return RateLimitedError("waiting for the budget would pass the deadline")
                return DecisionTimeoutError("no call has shown its cost in time", code=NOT_SENT)
            if isinstance(verdict, Signal):
                interruption = yield Wait(verdict, None if left == math.inf else left)
            else:
                interruption = yield from verdict(left)
            if isinstance(interruption, DecisionError):
                return interruption

    def book(self, cost: float | None, is_estimated: bool, is_answer: bool) -> None:
        self._account.book(self.payee, cost, is_estimated, is_answer)

    def release(self) -> None:
        self._account.release(self)
