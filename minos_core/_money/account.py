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
from minos_core._providers.base import Metadata, Runtime
from minos_core._request import AnyRequest

Payee = tuple[Metadata, str | None]  # a provider and a model
# The most that an attempt is likely to cost, and whether that rests on what others have cost.
Estimate = Callable[[], tuple[float | None, bool]]
ROUNDING = 1 - 1e-9
_BACKGROUND_SHARE = 0.9  # of the cap, so that a shadow's reservations hold up no real call
# Until a model has shown what it charges, an estimate from its price may be this many times low.
_PRICE_MARGIN = 100
# With no price and no cost to go by, this many attempts may go unanswered. After that, one more is
# allowed after a pause, which doubles each time.
_MOST_UNPRICED_FAILURES, _FIRST_PAUSE = 3, 60.0


class Account:
    """The total of one process."""

    def __init__(self, cap: float, period: float | None) -> None:
        self.cap = cap
        self.is_estimated = False
        self.costs = CostHistory()
        self.prices_checked: set[Payee] = set()
        self.clock = SYSTEM_CLOCK
        self._period = period
        self._spent = 0.0
        self._renews_at = math.inf
        self._unpriced = Counter[Payee]()  # attempts that are missing from the total
        self._barred_until: dict[Payee, float] = {}  # because their cost cannot be known
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._running: set[Reservation] = set()
        self._changed = Signal()

    @property
    def spent(self) -> float:
        return 0.0 if self.clock.now() >= self._renews_at else self._spent

    @property
    def unpriced(self) -> int:
        return self._unpriced.total()

    def _renew(self) -> None:
        now = self.clock.now()
        if self._period is not None and (now >= self._renews_at or self._renews_at == math.inf):
            self._spent, self._renews_at = 0.0, now + self._period
            self._barred_until.clear()

    def refusal(self, payee: Payee, is_free: bool) -> DecisionError | None:
        """The error for an attempt that no waiting would let through."""
        if self.cap == math.inf or self.clock.now() >= self._renews_at:
            return None
        if self.clock.now() < self._barred_until.get(payee, -math.inf):
            problem = f"{payee[0].provider} reports no cost and has no price; give one"
            return RateLimitedError(f"the budget cannot count: {problem}", code=NO_PRICE)
        return self._exceeded() if self._is_spent() and not is_free else None

    def _is_spent(self) -> bool:
        return self._spent >= self.cap * ROUNDING

    def _exceeded(self) -> DecisionError:
        left = None if self._period is None else self._renews_at - self.clock.now()
        problem = f"the budget of ${self.cap:g} is spent"
        return RateLimitedError(problem, code=BUDGET_EXCEEDED, retry_after=left)

    def admit(
        self, reservation: "Reservation", is_background: bool
    ) -> DecisionError | Signal | None:
        """None to go on, or a signal to wait for if only other reservations stand in the way."""
        with self._lock:
            self._renew()
            cost = None if self.cap == math.inf else reservation.estimate_again()
            if self.cap == math.inf or cost == 0:
                return None
            if refusal := self.refusal(reservation.payee, False):
                return refusal
            needed = self._spent + self._reserved() + reservation.amount
            if is_background and needed > self.cap * _BACKGROUND_SHARE:
                problem = "the rest of the budget is kept for real calls"
                return RateLimitedError(problem, code=BUDGET_EXCEEDED)
            if not reservation.is_known and not self._has_room_for_a_new_model(
                reservation.payee, cost
            ):
                return self._changed
            if self._running and needed * ROUNDING > self.cap:
                return self._changed
            self._running.add(reservation)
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
        return (others + 1) * cost * _PRICE_MARGIN <= self.cap - self._spent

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
            self.is_estimated |= is_estimated or (earlier > 0 and cost > 0)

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
                self._changed.set()
                self._changed = Signal()
                self._running.remove(reservation)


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
            if not isinstance(verdict, Signal):
                return verdict
            # Behind a provider that hangs, each call would otherwise go alone in its turn.
            until = deadline if self.is_known else min(deadline, patient_until)
            if (left := until - clock.now()) <= 0:
                if until == deadline:
                    return RateLimitedError("waiting for the budget would pass the deadline")
                return DecisionTimeoutError("no call has shown its cost in time", code=NOT_SENT)
            interruption = yield Wait(verdict, None if left == math.inf else left)
            if isinstance(interruption, DecisionError):
                return interruption

    def book(self, cost: float | None, is_estimated: bool, is_answer: bool) -> None:
        self._account.book(self.payee, cost, is_estimated, is_answer)

    def release(self) -> None:
        self._account.release(self)
