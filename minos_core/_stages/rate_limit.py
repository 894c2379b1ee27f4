"""Makes each attempt take a permit."""

from minos_core._answers.response import Outcome
from minos_core._chain import Inner
from minos_core._effects import Flow, HttpResponse, Spawn
from minos_core._errors import NOT_SENT, DecisionTimeoutError
from minos_core._guard import excuse_if_hurried, within_deadline
from minos_core._limiters.adaptive.limiter import Adaptive
from minos_core._limiters.concurrency import ConcurrencyLimit
from minos_core._limiters.queue import Limiter
from minos_core._request import DecisionRequest
from minos_core._settings import Frozen
from minos_core._signals import counts


class RateLimit(Frozen, fixed="limiter"):
    """Holds what passes through it to `limiter`, which stays the user's to share and close.

    Raises `ValueError` for anything but a `Limiter`.
    """

    def __init__(self, limiter: Limiter) -> None:
        if isinstance(limiter, type) or not isinstance(limiter, Limiter):
            raise ValueError(f"limiter must be one such as TokenBucket(rate=10), not {limiter!r}")
        self.limiter = limiter
        self._watch = getattr(limiter, "watch", None)

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        limiter, attempt = self.limiter, self._attempt(request, inner, inner.clock.now())
        if type(limiter) is ConcurrencyLimit or type(limiter) is Adaptive:
            return limiter.holding(attempt, inner.clock, request.deadline)
        return self._with_permit(attempt, request.deadline, inner)

    def _with_permit(
        self, attempt: Flow[Outcome], deadline: float | None, inner: Inner
    ) -> Flow[Outcome]:
        asking = self.limiter.acquire(inner.clock, deadline)
        if deadline is not None:
            asking = within_deadline(asking, deadline, inner.clock)
        refusal = yield from asking
        if isinstance(refusal, DecisionTimeoutError):
            refusal.code = NOT_SENT
        if refusal is not None:
            return refusal
        try:
            return (yield from attempt)
        finally:
            self.limiter.release()

    def _attempt(self, request: DecisionRequest, inner: Inner, asked_at: float) -> Flow[Outcome]:
        let_in_at = inner.clock.now()
        counts.waited(let_in_at - asked_at, request, inner)
        if self._watch is None:
            outcome = yield from inner(request)
        else:
            report = self._watch(request, inner.clock)
            outcome, reply = yield from with_reply(inner(request))
            report(outcome, reply)
        if request.deadline is not None:
            excuse_if_hurried(outcome, asked_at, let_in_at, request.deadline)
        return outcome


def with_reply(attempt: Flow[Outcome]) -> Flow[tuple[Outcome, HttpResponse | None]]:
    """The outcome, and the last HTTP reply on the way to it."""
    # Not `relay`, which would cost every row of a batch another generator.
    last: HttpResponse | None = None

    def of_a_child(flow: Flow[Outcome]) -> Flow[Outcome]:  # such as a hedge
        nonlocal last
        outcome, last = yield from with_reply(flow)
        return outcome

    try:
        effect = next(attempt)
        while True:
            if type(effect) is Spawn and not effect.detached:
                effect = Spawn(of_a_child(effect.flow))
            try:
                answer = yield effect
            except BaseException as error:
                effect = attempt.throw(error)
            else:
                last = answer if isinstance(answer, HttpResponse) else last
                effect = attempt.send(answer)
    except StopIteration as done:
        return done.value, last
    finally:
        attempt.close()
