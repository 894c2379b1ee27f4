"""Makes each attempt take a permit."""

from minos_core._answers.response import Outcome
from minos_core._chain import Inner
from minos_core._effects import Flow
from minos_core._guard import within_deadline
from minos_core._limiters.queue import Limiter
from minos_core._request import DecisionRequest
from minos_core._settings import Frozen


class RateLimit(Frozen, fixed="limiter"):
    """Holds what passes through it to `limiter`, which stays the user's to share and close."""

    def __init__(self, limiter: Limiter) -> None:
        if isinstance(limiter, type) or not isinstance(limiter, Limiter):
            raise ValueError(f"limiter must be one such as TokenBucket(rate=10), not {limiter!r}")
        self.limiter = limiter

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        asking = self.limiter.acquire(inner.clock, request.deadline)
        if request.deadline is not None:
            asking = within_deadline(asking, request.deadline, inner.clock)
        refusal = yield from asking
        if refusal is not None:
            return refusal
        try:
            return (yield from inner(request))
        finally:
            self.limiter.release()
