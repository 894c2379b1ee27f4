"""Answers a repeated request from memory or a store, and merges identical calls in flight."""

import copy
import threading
from collections import OrderedDict

from minos_core._answers.response import Outcome
from minos_core._chain import Inner
from minos_core._effects import Flow, Signal, Wait
from minos_core._errors import DecisionError, DecisionTimeoutError, DisposedError, RateLimitedError
from minos_core._fork import now_and_after_fork
from minos_core._request import DecisionRequest
from minos_core._settings import Frozen, positive, whole
from minos_core._stages.cache.entry import Entry, decode_entry, encode_entry, to_entry, to_response
from minos_core._stages.cache.key import cache_key
from minos_core._stages.cache.store import GuardedStore, Store
from minos_core._usage import NO_USAGE


class _Flight:
    """One call that others wait for. Ending with no result tells one of them to take over."""

    __slots__ = ("is_followed", "landed", "provider", "questions", "result")

    def __init__(self, provider: object, questions: object) -> None:
        self.questions = questions
        self.is_followed = False
        self.landed = Signal()
        self.provider = provider
        self.result: Entry | DecisionError | None = None


class Cache(Frozen, fixed="ttl local_ttl max_entries prefix store store_timeout store_pause"):
    """Keeps successes for `ttl` seconds: `max_entries` in this process, and all in `store`.

    `local_ttl` gives the copy in this process another life, and `prefix` starts the store's keys.
    A store gets `store_timeout` seconds to reply. After a failure it rests for `store_pause`, and
    no call fails for it. A wrong setting raises `ValueError`.
    """

    def __init__(
        self,
        ttl: float = 300.0,
        local_ttl: float | None = None,
        max_entries: int = 10_000,
        prefix: str = "minos:",
        store: Store | None = None,
        *,
        store_timeout: float = 0.5,
        store_pause: float = 2.0,
    ) -> None:
        self.ttl = positive("ttl", ttl)
        self.local_ttl = None if local_ttl is None else positive("local_ttl", local_ttl)
        self.max_entries = whole("max_entries", max_entries, 0)
        self.store_timeout = positive("store_timeout", store_timeout)
        self.store_pause = positive("store_pause", store_pause)
        if not isinstance(prefix, str):
            raise ValueError(f"prefix must be a string, not {prefix!r}")
        if store is not None and not isinstance(store, Store):
            raise ValueError("store must have get and set methods, as RedisStore(url) does")
        self.prefix = prefix
        self.store = store
        self._store = None if store is None else GuardedStore(store, store_timeout, store_pause)
        self._memory: OrderedDict[bytes, tuple[float, Entry]] = OrderedDict()
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._flights: dict[bytes, _Flight] = {}

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        key = cache_key(request, inner)
        if not isinstance(key, bytes):
            return (yield from inner(request))
        mine = None
        try:
            try:
                while True:
                    with self._lock:
                        entry = self._recall(key, inner.clock.now())
                        if entry is not None:
                            return to_response(entry, request.questions)
                        flight = self._flights.get(key)
                        if flight is None:
                            mine = self._flights[key] = _Flight(inner._provider, request.questions)
                            break
                        flight.is_followed = True
                    outcome = yield from _follow(flight, request, inner)
                    if outcome is not None:
                        return outcome
                return (yield from self._lead(key, mine, request, inner))
            finally:
                if mine is not None:
                    self._land(key, mine)
        except KeyboardInterrupt:  # it may have come during the landing
            if mine is not None:
                self._land(key, mine)
            raise

    def _land(self, key: bytes, flight: _Flight) -> None:
        with self._lock:
            if self._flights.get(key) is flight:
                del self._flights[key]
        flight.landed.set()

    def _lead(
        self, key: bytes, flight: _Flight, request: DecisionRequest, inner: Inner
    ) -> Flow[Outcome]:
        clock, store = inner.clock, self._store
        if store is not None:
            data = yield from store.read(self.prefix + key.hex(), inner, request.deadline)
            entry = decode_entry(data, request.questions)
            if entry is not None and (life := entry.expires_at - clock.wall()) > 0:
                flight.result = entry
                self._remember(key, entry, clock.now() + min(life, self.local_ttl or self.ttl))
                return to_response(entry, request.questions)
        outcome = yield from inner(request)
        if isinstance(outcome, DecisionError):
            if not _is_personal(outcome, request):
                flight.result = shared = copy.copy(outcome)
                shared.usage = NO_USAGE  # only the leader paid
            return outcome
        if store is None and not self.max_entries and self._lands_alone(key, flight):
            return outcome
        flight.result = entry = to_entry(outcome, clock.wall() + self.ttl)
        # A stand-in's answer is not kept: next time the provider that was meant may give its own.
        if all(source.cause is None for source in entry.origin.sources):
            self._remember(key, entry, clock.now() + (self.local_ttl or self.ttl))
            if store is not None:
                yield from store.write(
                    self.prefix + key.hex(), encode_entry(entry), self.ttl, inner
                )
        return outcome

    def _lands_alone(self, key: bytes, flight: _Flight) -> bool:
        with self._lock:
            return not flight.is_followed and self._flights.pop(key, None) is flight

    def _recall(self, key: bytes, now: float) -> Entry | None:
        found = self._memory.get(key)
        if found is None:
            return None
        if found[0] <= now:
            del self._memory[key]
            return None
        self._memory.move_to_end(key)
        return found[1]

    def _remember(self, key: bytes, entry: Entry, until: float) -> None:
        with self._lock:
            self._memory[key] = (until, entry)
            if len(self._memory) > self.max_entries:
                self._memory.popitem(last=False)


def _follow(flight: _Flight, request: DecisionRequest, inner: Inner) -> Flow[Outcome | None]:
    left = None if request.deadline is None else max(0.0, request.deadline - inner.clock.now())
    interruption = yield Wait(flight.landed, left)
    if isinstance(interruption, DecisionError):
        return interruption
    result = flight.result
    if isinstance(result, Entry):
        return to_response(result, request.questions)
    if left is not None and not flight.landed.is_set:
        return DecisionTimeoutError("the deadline passed while an identical call was in flight")
    retry_at = None if result is None else result._missed_retry_at
    if retry_at is not None and (request.deadline is None or retry_at < request.deadline):
        return None  # this call has the time that the leader lacked
    if result is not None and result.answers and flight.questions is not request.questions:
        return None  # the answers on the error are bound to another set's Enums
    # Another client's failure may be about its own key.
    return copy.copy(result) if request._tenant or flight.provider is inner._provider else None


def _is_personal(error: DecisionError, request: DecisionRequest) -> bool:
    """Whether the failure came from this caller's own deadline or closing."""
    is_own_limiter = isinstance(error, RateLimitedError) and error.status is None
    out_of_time = isinstance(error, DecisionTimeoutError) or (
        is_own_limiter and error._missed_retry_at is None
    )
    return isinstance(error, DisposedError) or (out_of_time and request.deadline is not None)
