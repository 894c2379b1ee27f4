"""Caps what calls may cost."""

import math
import threading
from collections.abc import Mapping
from types import MappingProxyType

from minos_core._answers.response import Outcome
from minos_core._chain import Inner
from minos_core._clock import SYSTEM_CLOCK
from minos_core._effects import Effect, Flow, Send, Signal, Wait, relay
from minos_core._errors import NOT_SENT, DecisionError, DecisionTimeoutError, RateLimitedError
from minos_core._fork import now_and_after_fork
from minos_core._guard import excuse_if_hurried
from minos_core._log import emit
from minos_core._prices import FREE, Price, Priced, cost_of, price_for
from minos_core._providers.base import Metadata, Runtime
from minos_core._request import DecisionRequest, ShadowContext
from minos_core._settings import Frozen, positive
from minos_core._stages.estimates import Costs, Size
from minos_core._usage import NO_USAGE, Usage

_ROUNDING = 1 - 1e-9
_OPEN_TO_A_SHADOW = 0.9  # of the cap, so that its reservations hold up no real call
_Payee = tuple[Metadata, str | None]  # a provider and a model


class _Attempt:
    __slots__ = ("is_in_flight", "payee", "price", "reserved", "size")

    def __init__(self, payee: _Payee, price: Price | None, size: Size | None) -> None:
        self.payee, self.price, self.size = payee, price, size
        self.reserved = 0.0
        self.is_in_flight = False

    @property
    def guess(self) -> float | None:
        return None if self.size is None else cost_of(Usage(self.size.tokens), self.price)


class Budget(Frozen, Priced, fixed="max_cost period price"):
    """Refuses attempts once `max_cost` US dollars are spent, in all or in each `period` seconds.

    A reported cost counts, or else tokens times `price`: one `Price`, or a mapping from a model's
    or a provider's name. Left out, it is the published one. The cap is passed by one call at most.
    `math.inf` only counts. Clients and routed providers may share one.

    A refusal is a `RateLimitedError` with the `code` `budget_exceeded`, or `no_price` once a call
    has shown that its cost cannot be known. A wrong setting raises `ValueError`.
    """

    def __init__(
        self,
        max_cost: float,
        period: float | None = None,
        price: Price | Mapping[str, Price] | None = None,
    ) -> None:
        self.max_cost = positive("max_cost", max_cost, math.inf)
        self.period = None if period is None else positive("period", period)
        each = price.values() if isinstance(price, Mapping) else [price or FREE]
        if not all(isinstance(one, Price) for one in each):
            raise ValueError(f"price must be a Price(...), or a mapping to them, not {price!r}")
        self.price = MappingProxyType(dict(price)) if isinstance(price, Mapping) else price
        #: Whether any of `spent` was worked out from a price, and not reported.
        self.is_estimated = False
        #: How many answers had no cost that could be known, and are missing from `spent`.
        self.unpriced = 0
        self._spent = 0.0
        self._renews_at = math.inf
        self._clock = SYSTEM_CLOCK
        self._costs: dict[_Payee, Costs] = {}
        self._priceless: set[_Payee] = set()
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._running: set[_Attempt] = set()
        self._changed = Signal()

    @property
    def spent(self) -> float:
        """US dollars so far, in this period."""
        return 0.0 if self._clock.now() >= self._renews_at else self._spent

    def estimate(self, request: DecisionRequest, runtime: Runtime, provider: Metadata) -> Usage:
        """A rough guess at a request's tokens, and their cost if there is a price. Sends nothing.

        A stage has `runtime` as `inner.runtime`, and `provider` as `inner.metadata`.
        """
        tokens = Size(request, runtime).tokens
        price = price_for(self.price, provider.provider, provider.model)
        return Usage(tokens, None, cost_of(Usage(tokens), price))

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        payee, self._clock = (inner.metadata, request.model), inner.clock
        price = price_for(self.price, inner.metadata.provider, request.model)
        if self.max_cost == math.inf:
            return self._counted(_Attempt(payee, price, None), request, inner)
        return self._capped(_Attempt(payee, price, Size(request, inner.runtime)), request, inner)

    def _counted(self, attempt: _Attempt, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        outcome = yield from inner(request)
        self._book(attempt, outcome)
        return outcome

    def _capped(self, attempt: _Attempt, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        def watch(effect: Effect) -> Flow[object]:
            if not isinstance(effect, Send):
                return (yield effect)
            attempt.is_in_flight = True
            reply = yield effect
            attempt.is_in_flight = isinstance(reply, DecisionTimeoutError) and reply.code is None
            return reply

        try:
            try:
                asked_at = inner.clock.now()
                if refusal := (yield from self._wait_for_room(attempt, request, inner)):
                    return refusal
                let_in_at = inner.clock.now()
                outcome = yield from relay(inner(request), watch)
                self._book(attempt, outcome)
                if request.deadline is not None:
                    excuse_if_hurried(outcome, asked_at, let_in_at, request.deadline)
                return outcome
            finally:
                self._end(attempt)
        except KeyboardInterrupt:  # it may have come while the reservation was being ended
            self._end(attempt)
            raise

    def _wait_for_room(
        self, attempt: _Attempt, request: DecisionRequest, inner: Inner
    ) -> Flow[DecisionError | None]:
        cap = self.max_cost * _OPEN_TO_A_SHADOW if type(request.context) is ShadowContext else None
        deadline = math.inf if request.deadline is None else request.deadline
        patient_until = inner.clock.now() + inner.runtime.timeout
        while isinstance(verdict := self._admit(attempt, cap), Signal):
            # Behind a provider that hangs, each call would otherwise go alone in its turn.
            until = deadline if attempt.payee in self._costs else min(deadline, patient_until)
            if (left := until - inner.clock.now()) <= 0:
                if until == deadline:
                    return RateLimitedError("waiting for the budget would pass the deadline")
                return DecisionTimeoutError("no call has shown its cost in time", code=NOT_SENT)
            interruption = yield Wait(verdict, None if left == math.inf else left)
            if isinstance(interruption, DecisionError):
                return interruption
        return verdict

    def _renew(self) -> None:
        now = self._clock.now()
        if self.period is not None and (now >= self._renews_at or self._renews_at == math.inf):
            self._spent, self._renews_at = 0.0, now + self.period
            self._priceless.clear()

    def _admit(self, attempt: _Attempt, shadow_cap: float | None) -> DecisionError | Signal | None:
        """None to go on, or a signal to wait for if only reservations stand in the way."""
        with self._lock:
            self._renew()
            costs = self._costs.get(attempt.payee)
            if attempt.payee in self._priceless:
                problem = f"{attempt.payee[0].provider} reports no cost and has no price; give one"
                return RateLimitedError(f"the budget cannot count: {problem}", code="no_price")
            if attempt.price == FREE and not (costs and costs.per_token):
                return None
            if self._spent >= self.max_cost * _ROUNDING:
                left = None if self.period is None else self._renews_at - self._clock.now()
                problem = f"the budget of ${self.max_cost:g} is spent"
                return RateLimitedError(problem, code="budget_exceeded", retry_after=left)
            if costs is None or attempt.size is None:  # so one goes alone
                attempt.reserved = attempt.guess or 0.0
                is_held = any(other.payee == attempt.payee for other in self._running)
            else:
                attempt.reserved, is_held = costs.most_for(attempt.size), False
            reserved = sum(other.reserved for other in self._running) + attempt.reserved
            if shadow_cap is not None and self._spent + reserved > shadow_cap:
                problem = "the rest of the budget is kept for real calls"
                return RateLimitedError(problem, code="budget_exceeded")
            if is_held or (self._running and (self._spent + reserved) * _ROUNDING > self.max_cost):
                return self._changed
            self._running.add(attempt)
            return None

    def _book(self, attempt: _Attempt, outcome: Outcome) -> None:
        usage = outcome.usage
        is_answer = not isinstance(outcome, DecisionError)
        if outcome.is_cached if not isinstance(outcome, DecisionError) else usage == NO_USAGE:
            return
        cost = cost_of(usage, attempt.price)
        cost = attempt.guess if cost is None else cost
        with self._lock:
            self._renew()
            if cost is None and is_answer and attempt.reserved:  # as much as others like it
                self._spent, self.is_estimated = self._spent + attempt.reserved, True
            elif cost is not None:
                self._spent += cost
                self.is_estimated |= usage.cost is None and cost > 0
                if size := attempt.size:
                    self._costs.setdefault(attempt.payee, Costs(size, cost)).add(size, cost)
            elif is_answer:
                self.unpriced += 1
                if attempt.payee not in self._priceless:
                    self._priceless.add(attempt.payee)
                    emit("CostUnknown", provider=attempt.payee[0].provider)

    def _end(self, attempt: _Attempt) -> None:
        with self._lock:
            # A request that was given up on may still be charged for.
            if attempt.is_in_flight and attempt.reserved:
                attempt.is_in_flight, self.is_estimated = False, True
                self._spent += attempt.reserved
            if attempt in self._running:
                self._changed.set()
                self._changed = Signal()
                self._running.remove(attempt)
