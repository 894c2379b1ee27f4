"""Makes each attempt take a permit."""

from minos_core._answers.response import Outcome
from minos_core._chain.attempts import Attempt, last_reply
from minos_core._chain.guard import within_deadline
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._errors import DecisionError, DecisionTimeoutError
from minos_core._flow.call import Pacing
from minos_core._flow.effects import Flow
from minos_core._flow.faults import NOT_SENT
from minos_core._flow.request import DecisionRequest
from minos_core._limiters.adaptive.limiter import Adaptive
from minos_core._limiters.concurrency import ConcurrencyLimit
from minos_core._limiters.fair import FairQueue
from minos_core._limiters.queue import Limiter
from minos_core._support.settings import Frozen
from minos_core._telemetry import counts


class RateLimit(Frozen, fixed="limiter"):
    """A stage that makes each attempt wait for a permit from a limiter.

    While several tenants wait, each gets an equal share.

    Args:
        limiter: The limiter, such as `TokenBucket(rate=10)`. It may be shared, and this stage
            never closes it.

    Raises:
        ValueError: `limiter` is not a `Limiter`.
    """

    needs_guard = False

    def __init__(self, limiter: Limiter) -> None:
        if isinstance(limiter, type) or not isinstance(limiter, Limiter):
            raise ValueError(f"limiter must be one such as TokenBucket(rate=10), not {limiter!r}")
        self.limiter = limiter
        self.traits = Traits(scope="attempt", limiter=limiter)
        self._watch = getattr(limiter, "watch", None)
        self._fair: FairQueue | None = None  # from the first call for a tenant

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        if self._fair is None and request.call.tenant_name is not None:
            self._fair = FairQueue(self.limiter)
        if request.deadline is not None and request.call.batch and not request.attempt:
            return self._first_attempt_of_row(request.call.batch, request, inner)
        limiter, attempt = self.limiter, self._attempt(request, inner, inner.clock.now())
        if self._fair is None and (type(limiter) is ConcurrencyLimit or type(limiter) is Adaptive):
            return limiter.holding(attempt, inner.clock, request.deadline)
        return self._with_permit(attempt, request, inner)

    def _first_attempt_of_row(
        self, batch: Pacing, request: DecisionRequest, inner: Inner
    ) -> Flow[Outcome]:
        """A row's deadline starts when it can be sent, so this wait is not cut short."""
        asked_at, waiting = inner.clock.now(), self._acquire(request, inner, None)
        rejection: DecisionError | None = yield from batch.wait_for_permit(waiting, request, inner)
        if rejection is not None:
            return rejection
        try:
            return (yield from self._attempt(batch.with_time_waited(request), inner, asked_at))
        finally:
            self.limiter.release()

    def _with_permit(
        self, attempt: Flow[Outcome], request: DecisionRequest, inner: Inner
    ) -> Flow[Outcome]:
        deadline = request.deadline
        asking = self._acquire(request, inner, deadline)
        if deadline is not None:
            asking = within_deadline(asking, deadline, inner.clock)
        rejection = yield from asking
        if isinstance(rejection, DecisionTimeoutError):
            rejection.code = NOT_SENT
        if rejection is not None:
            return rejection
        try:
            return (yield from attempt)
        finally:
            self.limiter.release()

    def _acquire(
        self, request: DecisionRequest, inner: Inner, deadline: float | None
    ) -> Flow[DecisionError | None]:
        if self._fair is None:
            return self.limiter.acquire(inner.clock, deadline)
        return self._fair.acquire(request.call.tenant_name, inner.clock, deadline)

    def _attempt(self, request: DecisionRequest, inner: Inner, asked_at: float) -> Flow[Outcome]:
        counts.record_limiter_wait(inner.clock.now() - asked_at, request, inner.metadata)
        if self._watch is None:
            return (yield from inner(request))
        report, attempts = self._watch(request, inner.clock), list[Attempt]()
        outcome = yield from inner(request.watched_by(attempts.append))
        report(outcome, last_reply(attempts))
        return outcome
