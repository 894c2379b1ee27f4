"""A candidate that is asked beside the provider, for the record only."""

import threading
from collections.abc import Callable
from functools import partial

from minos_core._answers.response import Outcome
from minos_core._chain.attempts import Attempt
from minos_core._chain.inner import Inner
from minos_core._effects import Flow, Spawn
from minos_core._fork import now_and_after_fork
from minos_core._money.account import Reservation
from minos_core._money.ledger import Ledger, check_ledger
from minos_core._money.shared_account import SharedAccount
from minos_core._pipeline import Pipeline
from minos_core._providers.base import Provider
from minos_core._request import DecisionRequest
from minos_core._routing.route import Route
from minos_core._settings import Frozen, positive, whole
from minos_core._signals import counts

_DAY = 86_400


class Shadow(Frozen, fixed="sample max_per_day timeout concurrency"):
    """For `Record`: asks `provider` too, in the background, about a `sample` of uncached successes.

    It gets the state as it was sent, not as it is recorded. Each process asks at most `max_per_day`
    times in a UTC day and `concurrency` times at once, for `timeout` seconds each; `skipped` counts
    the rest. Given a ledger as `store`, all shadows of one `name` share `max_per_day`. It comes
    under the client's budget, as a `Route` does. A wrong setting raises `ValueError`.
    """

    def __init__(
        self,
        provider: Provider | Pipeline,
        sample: float = 1.0,
        *,
        max_per_day: int,
        timeout: float = 30.0,
        concurrency: int = 4,
        store: Ledger | None = None,
        name: str = "default",
    ) -> None:
        self.sample = positive("sample", sample, 1)
        self.max_per_day = whole("max_per_day", max_per_day)
        self.timeout = positive("timeout", timeout)
        self.concurrency = whole("concurrency", concurrency)
        self.skipped = 0
        self.route = Route(provider)
        self._day = self._asked = 0
        check_ledger(store, name)
        # It counts requests as a budget counts dollars.
        self._shared_count = store and SharedAccount(
            max_per_day, "day", store, f"shadow:{name}", is_exact=True
        )
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._running: set[object] = set()

    def start(
        self,
        request: DecisionRequest,
        inner: Inner,
        then: Callable[[Outcome, float, list[Attempt]], Flow[None]],
    ) -> Flow[None]:
        """For a stage: ask in the background, if `request` is sampled and there is room.

        The flow that `then` makes is run afterwards. It is given the outcome, the seconds that it
        took, and its attempts.
        """
        if inner.runtime.random() >= self.sample:
            return
        place = object()
        try:
            if reason := self._take(place, inner):
                counts.add("shadow.skipped", 1, request, inner, {"minos.reason": reason})
                return
            task = yield Spawn(self._ask(request, inner, then), detached=True)
            task.done.subscribe(partial(self._running.discard, place))
        except BaseException:  # the call was cancelled before the task started
            self._running.discard(place)
            raise

    def _take(self, place: object, inner: Inner) -> str | None:
        """Takes a place and gives None, or gives the reason why there is none."""
        with self._lock:
            if (day := int(inner.clock.wall() // _DAY)) != self._day:
                self._day, self._asked = day, 0
            if self._asked >= self.max_per_day or len(self._running) >= self.concurrency:
                self.skipped += 1
                return "daily_cap" if self._asked >= self.max_per_day else "busy"
            self._asked += 1
            self._running.add(place)
            return None

    def _count_one(
        self, count: SharedAccount, request: DecisionRequest, inner: Inner
    ) -> Flow[bool]:
        reservation = Reservation(count, (self.route.metadata, None), lambda: (1.0, True))
        try:
            refusal = yield from reservation.wait_for_room(
                request.replace(deadline=None), inner.runtime
            )
            if refusal is None:
                reservation.book(1.0, is_estimated=False, is_answer=True)
            return refusal is None
        finally:
            reservation.release()

    def _ask(
        self,
        request: DecisionRequest,
        inner: Inner,
        then: Callable[[Outcome, float, list[Attempt]], Flow[None]],
    ) -> Flow[None]:
        if self._shared_count and not (
            yield from self._count_one(self._shared_count, request, inner)
        ):
            self.skipped += 1
            counts.add("shadow.skipped", 1, request, inner, {"minos.reason": "daily_cap"})
            return
        started, attempts = inner.clock.now(), list[Attempt]()
        # Outside the batch, or a slow candidate would hold back the real rows.
        request = request.with_call(batch=None, rows=(), fallbacks=(), is_background=True)
        request = request.with_call(packer=None, depth=1, min_depth=1, limit=None)
        request = request.replace(deadline=started + self.timeout).watched_by(attempts.append)
        outcome = yield from self.route.ask(request, inner)
        yield from then(outcome, inner.clock.now() - started, attempts)
