"""A bounded queue of decisions, written in batches away from the calls."""

import math
import threading
from collections import Counter
from collections.abc import Callable

from minos_core._flow.clock import Clock
from minos_core._flow.effects import Signal
from minos_core._pipeline.recording.decision import Decision, Sink
from minos_core._support.fork import now_and_after_fork

_BATCH_SIZE = 1000
_COOLDOWN = 1.0  # seconds after a failed write
_SLOW_FAILURE = 1.0  # seconds; a slower failure is an outage, as a bad record fails at once
_WAIT_FOR_WRITER = 10.0  # seconds that closing waits for a write that is under way


class Outbox:
    """Queues up to `size` decisions for each tenant, and writes them to `sink`.

    `on_rejected` is called when a decision is dropped because the sink rejects only that one.
    """

    def __init__(self, sink: Sink, size: int, on_rejected: Callable[[Exception], None]) -> None:
        self._sink, self._size, self._on_rejected = sink, size, on_rejected
        self._paused_until = -math.inf
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._queue: list[Decision] = []  # what a parent had queued is the parent's to write
        self._queued = Counter[str | None]()  # by tenant
        self._queue_lock, self._write_lock = threading.RLock(), threading.Lock()
        self._write_requested_at = -math.inf
        self._full_since: float | None = None
        self.written = Signal()  # set, and replaced, whenever some have left the queue

    def has_room(self, tenant: str | None) -> bool:
        return self._queued[tenant] < self._size

    def seconds_full(self, now: float) -> float:
        """For a caller that has found no room: how long it is since any left the queue."""
        since = self._full_since = now if self._full_since is None else self._full_since
        return now - since

    def put(self, decision: Decision) -> bool:
        """Queue a decision. Returns False if its tenant has no room left."""
        with self._queue_lock:
            if has_room := self._queued[decision.tenant] < self._size:
                self._queued[decision.tenant] += 1
                self._queue.append(decision)
        return has_room

    def needs_writer(self, now: float) -> bool:
        """Whether the caller should start a `write`.

        A write that was requested may never start, so another is requested after a while.
        """
        if (
            now < self._paused_until
            or now < self._write_requested_at + _COOLDOWN
            or self._write_lock.locked()
        ):
            return False
        self._write_requested_at = now
        return True

    def write(self, clock: Clock, wait: float = 0.0) -> None:
        """Write until the queue is empty. If the sink fails, raise and leave the rest queued.

        If another write is still running after `wait` seconds, leave the queue to that one.
        """
        self._write_requested_at = -math.inf
        while self._queue and self._write_lock.acquire(timeout=wait):
            try:
                self._write_all(clock)
            except Exception:
                self._paused_until = clock.now() + _COOLDOWN
                raise
            finally:
                self._write_lock.release()

    def finish(self, clock: Clock) -> None:
        """A last `write`, which waits for one that is under way."""
        self.write(clock, _WAIT_FOR_WRITER)

    def discard(self) -> int:
        """Empty the queue, and return how many decisions it held."""
        with self._queue_lock:
            lost, self._queue, self._queued = self._queue, [], Counter()
        return len(lost)

    def _write_all(self, clock: Clock) -> None:
        """A batch that fails is halved, to find a decision that would block all the others."""
        size = _BATCH_SIZE
        while count := min(size, len(self._queue)):
            started = clock.now()
            if (error := self._try_write(0, count)) is None:
                size *= 2 if size < _BATCH_SIZE else 1
            elif clock.now() - started >= _SLOW_FAILURE:
                raise error
            elif count > 1:
                size = count // 2
            else:
                self._retry_or_drop_first()

    def _retry_or_drop_first(self) -> None:
        """Drop the first decision only if the sink takes a later one but rejects it again."""
        later = sorted({1, len(self._queue) - 1}) if len(self._queue) > 1 else []
        is_sink_working = any(self._try_write(place, 1) is None for place in later)
        if (error := self._try_write(0, 1)) is not None:
            if not is_sink_working:
                raise error
            self._remove(self._queue, 0, 1)
            self._on_rejected(error)

    def _try_write(self, start: int, count: int) -> Exception | None:
        queue = self._queue
        try:
            self._sink.write(queue[start : start + count])
        except Exception as error:
            return error
        self._remove(queue, start, count)
        return None

    def _remove(self, queue: list[Decision], start: int, count: int) -> None:
        """`queue` is the list that the write began with. `discard` may have replaced it since."""
        with self._queue_lock:
            self._queued -= Counter(each.tenant for each in queue[start : start + count])
            del queue[start : start + count]
            written, self.written, self._full_since = self.written, Signal(), None
        written.set()
