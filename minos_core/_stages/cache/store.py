"""The second level of the cache. A store's failures and delays never fail a call."""

from collections.abc import Awaitable
from functools import partial
from typing import Protocol, runtime_checkable

from minos_core._chain.inner import Inner
from minos_core._flow.effects import Flow, Invoke
from minos_core._flow.service_pause import ServicePause, TimedService
from minos_core._limiters.concurrency import ConcurrencyLimit
from minos_core._support.fork import now_and_after_fork
from minos_core._support.log import emit

MAX_PENDING_WRITES = 1024
# Further reads queue here, so that a burst of calls is not mistaken for a slow store.
_MAX_CONCURRENT_READS = 32


@runtime_checkable
class Store(Protocol):
    """Shared storage for cache entries. Give it to `Cache` as `store`.

    Its methods may be blocking and thread-safe, or async. If one raises, the cache logs the error
    and skips the store for a while. The call does not fail.
    """

    def get(self, key: str, /) -> bytes | Awaitable[bytes | None] | None:
        """The bytes last set for `key`, or None."""

    def set(self, key: str, value: bytes, ttl: float, /) -> object:
        """Keep `value` for `ttl` seconds."""


class GuardedStore:
    def __init__(self, store: Store, timeout: float, pause: float) -> None:
        self._store = store
        self._timeout = timeout
        # Paused separately, because a store that is full or read-only can still be read.
        self._reading = TimedService(timeout, pause)
        self._writing = ServicePause(pause)
        self._read_slots = ConcurrencyLimit(_MAX_CONCURRENT_READS)
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._pending: set[object] = set()

    def read(self, key: str, inner: Inner, deadline: float | None) -> Flow[object]:
        """The stored bytes. A miss, a failure or a timeout gives something that is not bytes."""
        now = inner.clock.now()
        allowed = self._reading.time_for(deadline, now)
        if self._reading.is_paused(now, allowed):
            return None
        asking = self._ask(key, inner, allowed, now + allowed)
        return (yield from self._read_slots.holding(asking, inner.clock, now + allowed))

    def _ask(self, key: str, inner: Inner, allowed: float, until: float) -> Flow[object]:
        read = Invoke(self._store.get, (key,), until - inner.clock.now())
        report = partial(emit, "CacheReadFailed", provider=inner.metadata.provider)
        return (yield from self._reading.call(read, allowed, inner.clock, report))

    def write(self, key: str, data: bytes, ttl: float, inner: Inner) -> Flow[None]:
        if not self._writing.may_try(inner.clock.now()):
            return
        ticket = object()
        done = partial(self._written, ticket, inner)
        if len(self._pending) < MAX_PENDING_WRITES:
            self._pending.add(ticket)
            try:
                yield Invoke(self._store.set, (key, data, ttl), on_done=done)
            except BaseException:  # cancelled, so `done` may never be called
                self._pending.discard(ticket)
                raise
            return
        # The store has fallen behind. Waiting briefly slows the callers to its pace.
        try:
            yield Invoke(self._store.set, (key, data, ttl), self._timeout)
        except Exception as error:
            done(error)
        else:
            done(None)

    def _written(self, ticket: object, inner: Inner, error: BaseException | None) -> None:
        self._pending.discard(ticket)
        if error is None:
            self._writing.succeeded()
        elif self._writing.failed(inner.clock.now()):
            emit("CacheWriteFailed", error, provider=inner.metadata.provider)
