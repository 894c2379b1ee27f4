"""A candidate provider whose answers are recorded but never returned to the caller."""

import threading
from collections.abc import Callable
from functools import partial

from minos_core._answers.response import Outcome
from minos_core._chain.attempts import Attempt
from minos_core._chain.inner import Inner
from minos_core._flow.effects import Flow, Spawn
from minos_core._flow.request import DecisionRequest
from minos_core._money.account import Bound, Reservation
from minos_core._money.ledger import Ledger, check_ledger
from minos_core._money.shared_account import SharedAccount
from minos_core._pipeline.pipeline import Pipeline
from minos_core._pipeline.routing.route import Route
from minos_core._providers.base import Provider
from minos_core._support.fork import now_and_after_fork
from minos_core._support.settings import Frozen, positive, whole
from minos_core._telemetry import counts

_DAY = 86_400


class Shadow(Frozen, fixed="sample max_per_day timeout concurrency"):
    """A second provider that `Record` asks in the background, to record its answers for comparison.

    It is asked only about calls that succeeded and were not cached. It gets the state as it was
    sent, without redaction. Its cost counts towards the client's budget, as a `Route`'s does.

    Args:
        provider: The provider to ask, or a `Pipeline` that has its own stages.
        sample: The share of those calls to ask about: above 0, and at most 1.
        max_per_day: The most calls in a UTC day, for each process unless `store` is given.
        timeout: The seconds allowed for each call.
        concurrency: The most calls at once in each process.
        store: A ledger through which all shadows of the same `name` share `max_per_day`.
        name: The name of the shared count in `store`.

    Attributes:
        skipped: How many sampled calls were left out because of those limits.
        route: The `Route` to `provider`.

    Raises:
        ValueError: A setting is invalid.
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
        self._day = self._asked_today = 0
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
        """Ask about `request` in the background, if it is sampled and the limits allow.

        Args:
            request: The request that the primary provider answered.
            inner: The calling stage's `inner`.
            then: Called with the shadow's outcome, its latency in seconds and its attempts. The
                flow that it returns is run in the background too.
        """
        if inner.runtime.random() >= self.sample:
            return
        slot = object()
        try:
            if reason := self._take_slot(slot, inner):
                counts.add("shadow.skipped", 1, request, inner.metadata, {"minos.reason": reason})
                return
            task = yield Spawn(self._ask(request, inner, then), detached=True)
            task.done.subscribe(partial(self._running.discard, slot))
        except BaseException:  # the call was cancelled before the task started
            self._running.discard(slot)
            raise

    def _take_slot(self, slot: object, inner: Inner) -> str | None:
        """Take a slot and return None, or return the reason why none is free."""
        with self._lock:
            if (day := int(inner.clock.wall() // _DAY)) != self._day:
                self._day, self._asked_today = day, 0
            if self._asked_today >= self.max_per_day or len(self._running) >= self.concurrency:
                self.skipped += 1
                return "daily_cap" if self._asked_today >= self.max_per_day else "busy"
            self._asked_today += 1
            self._running.add(slot)
            return None

    def _take_from_shared_count(
        self, count: SharedAccount, request: DecisionRequest, inner: Inner
    ) -> Flow[bool]:
        reservation = Reservation(count, (self.route.metadata, None), lambda: Bound(1.0))
        try:
            error = yield from reservation.wait_for_room(
                request.replace(deadline=None), inner.runtime
            )
            if error is None:
                reservation.book(1.0, is_estimated=False, rate=None)
            return error is None
        finally:
            count.release(reservation)

    def _ask(
        self,
        request: DecisionRequest,
        inner: Inner,
        then: Callable[[Outcome, float, list[Attempt]], Flow[None]],
    ) -> Flow[None]:
        if self._shared_count and not (
            yield from self._take_from_shared_count(self._shared_count, request, inner)
        ):
            self.skipped += 1
            counts.add("shadow.skipped", 1, request, inner.metadata, {"minos.reason": "daily_cap"})
            return
        started, attempts = inner.clock.now(), list[Attempt]()
        # Detach the request from its batch, or a slow candidate would hold back the real rows.
        request = request.with_call(batch=None, rows=(), fallbacks=(), is_background=True)
        request = request.with_call(packer=None, depth=1, min_depth=1, limit=None, saver=None)
        request = request.replace(deadline=started + self.timeout).watched_by(attempts.append)
        outcome = yield from self.route.ask(request, inner)
        yield from then(outcome, inner.clock.now() - started, attempts)
