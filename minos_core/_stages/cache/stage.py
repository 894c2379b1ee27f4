"""Answers a repeated request from memory or a store, and merges identical calls in flight."""

import copy
import math
import threading

from minos_core._answers.response import Outcome, depth_of
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._errors import DecisionError, DecisionTimeoutError, DisposedError, RateLimitedError
from minos_core._flow.call import Call
from minos_core._flow.effects import Flow, Signal, Wait
from minos_core._flow.faults import fault_of
from minos_core._flow.request import DecisionRequest
from minos_core._stages.cache.entry import Entry, decode_entry, encode_entry, to_entry, to_response
from minos_core._stages.cache.key import cache_key
from minos_core._stages.cache.memory import Memory
from minos_core._stages.cache.store import GuardedStore, Store
from minos_core._support.fork import now_and_after_fork
from minos_core._support.settings import Frozen, positive, whole
from minos_core._usage import NO_USAGE

# The cache key, the limiters and budgets that the call must pass, and the pack depths it accepts.
# Calls that differ in these are not merged, or one view's limit would delay another's calls.
_FlightKey = tuple[bytes, tuple[int, ...], tuple[object, ...], int, int]
# Added to the key of a packed answer, so that unpacked calls and older releases never read it.
_PACKED = b"packed"


class _Flight:
    """A call in flight (the leader) that identical calls (its followers) wait for.

    If it ends with no `result`, one of the followers becomes the leader.
    """

    __slots__ = ("done", "inner", "key", "request", "result")

    def __init__(self, key: _FlightKey, request: DecisionRequest, inner: Inner) -> None:
        self.key = key
        self.request = request
        self.inner = inner
        self.done: Signal | None = None  # created when the first follower arrives
        self.result: Entry | DecisionError | None = None


class Cache(Frozen, fixed="ttl local_ttl max_entries prefix store store_timeout store_pause"):
    """A stage that caches successful answers, and merges identical calls that are in flight.

    A store that fails or is slow never fails a call.

    Args:
        ttl: Seconds that an entry lives.
        local_ttl: Seconds that the in-process copy lives, if that should differ from `ttl`.
        max_entries: The most entries to keep in this process. With 0, none is kept.
        prefix: The start of each key in `store`.
        store: Shared storage for every entry, such as `minos_client.RedisStore`.
        store_timeout: Seconds that a call waits for `store`.
        store_pause: Seconds that `store` is skipped after it fails.

    Raises:
        ValueError: A setting is invalid.
    """

    traits = Traits(scope="call")
    needs_guard = False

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
        self._memory = Memory(self.max_entries)
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._flights: dict[_FlightKey, _Flight] = {}

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        key = cache_key(request, inner)
        if not isinstance(key, bytes):
            return (yield from inner(request))
        own_flight = None
        try:
            try:
                while True:
                    with self._lock:
                        entry = self._read_memory(request.call, key, inner.clock.now())
                        if entry is not None:
                            return to_response(entry, request.questions)
                        flight = self._flights.get(flight_key := _flight_key(key, request, inner))
                        if flight is None:
                            own_flight = self._flights[flight_key] = _Flight(
                                flight_key, request, inner
                            )
                            break
                        flight.done = done = flight.done or Signal()
                    outcome = yield from _follow(flight, done, request, inner)
                    if outcome is not None:
                        return outcome
                return (yield from self._lead(key, own_flight, request, inner))
            finally:
                if own_flight is not None:
                    self._end_flight(own_flight)
        except KeyboardInterrupt:  # it may have come during `_end_flight`
            if own_flight is not None:
                self._end_flight(own_flight)
            raise

    def _end_flight(self, flight: _Flight) -> None:
        with self._lock:
            if self._flights.get(flight.key) is flight:
                del self._flights[flight.key]
        if flight.done is not None:
            flight.done.set()

    def _lead(
        self, key: bytes, flight: _Flight, request: DecisionRequest, inner: Inner
    ) -> Flow[Outcome]:
        clock, store = inner.clock, self._store
        if store is not None and (
            entry := (yield from self._read_store(store, key, request, inner))
        ):
            flight.result = entry
            return to_response(entry, request.questions)
        outcome = yield from inner(request)
        if isinstance(outcome, DecisionError):
            if not _is_specific_to_caller(outcome, request):
                flight.result = shared = copy.copy(outcome)
                shared.usage = NO_USAGE  # only the leader paid
            return outcome
        if store is None and not self.max_entries and self._end_if_no_followers(flight):
            return outcome
        flight.result = entry = to_entry(outcome, clock.wall() + self.ttl)
        # A fallback's answer is not cached, because the intended provider may answer next time.
        if all(source.cause is None for source in entry.origin.sources):
            key += _PACKED if depth_of(entry.origin) > 1 else b""
            self._write_memory(request.call, key, entry, clock.now() + (self.local_ttl or self.ttl))
            if store is not None:
                yield from store.write(
                    self.prefix + key.hex(), encode_entry(entry), self.ttl, inner
                )
        return outcome

    def _read_store(
        self, store: GuardedStore, key: bytes, request: DecisionRequest, inner: Inner
    ) -> Flow[Entry | None]:
        call, clock = request.call, inner.clock
        alone = [key] if call.min_depth == 1 else []
        packed = [key + _PACKED] if call.depth > 1 else []
        for each in alone + packed:
            data = yield from store.read(self.prefix + each.hex(), inner, request.deadline)
            entry = decode_entry(data, request.questions)
            ttl_left = 0.0 if entry is None else entry.expires_at - clock.wall()
            if entry is not None and ttl_left > 0 and call.reuses(depth_of(entry.origin)):
                self._write_memory(
                    call, each, entry, clock.now() + min(ttl_left, self.local_ttl or self.ttl)
                )
                return entry
        return None

    def _end_if_no_followers(self, flight: _Flight) -> bool:
        with self._lock:
            return flight.done is None and self._flights.pop(flight.key, None) is flight

    def _read_memory(self, call: Call, key: bytes, now: float) -> Entry | None:
        entry = self._memory.get(call.tenant_name, key, now) if call.min_depth == 1 else None
        if entry is not None or call.depth == 1:
            return entry
        entry = self._memory.get(call.tenant_name, key + _PACKED, now)
        return entry if entry is not None and call.reuses(depth_of(entry.origin)) else None

    def _write_memory(self, call: Call, key: bytes, entry: Entry, until: float) -> None:
        with self._lock:
            self._memory.put(call.tenant_name, key, entry, until)


def _flight_key(key: bytes, request: DecisionRequest, inner: Inner) -> _FlightKey:
    call = request.call
    return key, inner.admission, call.budgets, call.depth, call.min_depth


def _follow(
    flight: _Flight, done: Signal, request: DecisionRequest, inner: Inner
) -> Flow[Outcome | None]:
    """Wait for the leader's outcome. None means that this call must try for itself."""
    left = None if request.deadline is None else max(0.0, request.deadline - inner.clock.now())
    interruption = yield Wait(done, left)
    if isinstance(interruption, DecisionError):
        return interruption
    result = flight.result
    if isinstance(result, Entry):
        return to_response(result, request.questions)
    if left is not None and not done.is_set:
        return DecisionTimeoutError("the deadline passed while an identical call was in flight")
    is_shared = result is not None and _should_share_error(result, flight, request, inner)
    return copy.copy(result) if is_shared else None


def _should_share_error(
    error: DecisionError, flight: _Flight, request: DecisionRequest, inner: Inner
) -> bool:
    """Whether a waiting call should take the leader's `error`, and not try for itself."""
    leader, call = flight.request, request.call
    if error.retry_at is not None and (request.deadline or math.inf) > error.retry_at:
        return False  # this call has time for the retry that the leader had to skip
    if isinstance(error, DecisionTimeoutError):
        if inner.runtime.timeout > flight.inner.runtime.timeout:
            return False
    elif _is_local_limit_error(error) and inner.stages != flight.inner.stages:
        return False
    if error.answers and leader.questions is not request.questions:
        return False  # the answers on the error are bound to another set's Enums
    if call.batch not in (None, leader.call.batch) and fault_of(error).should_retry:
        return False  # a batch keeps retrying after a plain call would give up
    # Another client's failure may be caused by its own API key.
    return bool(call.tenant) or flight.inner.provider is inner.provider


def _is_local_limit_error(error: DecisionError) -> bool:
    """Whether a limiter or a budget rejected the attempt, and not the provider."""
    return isinstance(error, RateLimitedError) and error.status is None


def _is_specific_to_caller(error: DecisionError, request: DecisionRequest) -> bool:
    """Whether the failure came from this caller's own deadline, fallback or closing."""
    if isinstance(error, DisposedError):
        return True
    if request.call.fallbacks and fault_of(error).should_retry:
        return True  # it gave up early, because it had a fallback
    is_out_of_time = isinstance(error, DecisionTimeoutError) or (
        _is_local_limit_error(error) and error.retry_at is None
    )
    return is_out_of_time and request.deadline is not None
