"""A bounded queue of decisions, written in batches away from the calls."""

import math
import threading
from collections import Counter
from collections.abc import Callable

from minos_core._clock import Clock
from minos_core._fork import now_and_after_fork
from minos_core._recording.decision import Decision, Sink

_BATCH = 1000
_PAUSE = 1.0  # seconds after a failed write
_SLOW_FAILURE = 1.0  # seconds; a sink refuses a bad record at once, so this is an outage
_WAIT_FOR_WRITER = 10.0  # seconds that closing waits for a write that is under way


class Outbox:
    """`on_rejected` is told of a decision that the sink refuses while it takes others."""

    def __init__(self, sink: Sink, size: int, on_rejected: Callable[[Exception], None]) -> None:
        self._sink, self._size, self._on_rejected = sink, size, on_rejected
        self._paused_until = -math.inf
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._queue: list[Decision] = []  # what a parent had queued is the parent's to write
        self._queued = Counter[str | None]()  # by tenant
        self._counting, self._writing = threading.RLock(), threading.Lock()
        self._asked_at = -math.inf

    def put(self, decision: Decision) -> bool:
        """Gives False if the decision's tenant has no room left."""
        with self._counting:
            if has_room := self._queued[decision.tenant] < self._size:
                self._queued[decision.tenant] += 1
                self._queue.append(decision)
        return has_room

    def needs_writer(self, now: float) -> bool:
        """A writer that was asked for and has not finished in a while may never have started."""
        if now < self._paused_until or now < self._asked_at + _PAUSE or self._writing.locked():
            return False
        self._asked_at = now
        return True

    def write(self, clock: Clock, wait: float = 0.0) -> None:
        """Until the queue is empty. Raises the sink's error, and then the rest stays queued.

        If another writer is still at work after `wait` seconds, this leaves the queue to that one.
        """
        self._asked_at = -math.inf
        while self._queue and self._writing.acquire(timeout=wait):
            try:
                self._write_all(clock)
            except Exception:
                self._paused_until = clock.now() + _PAUSE
                raise
            finally:
                self._writing.release()

    def finish(self, clock: Clock) -> None:
        """A last `write`, which waits for one that is under way."""
        self.write(clock, _WAIT_FOR_WRITER)

    def discard(self) -> int:
        """Empty the queue, and give how many decisions it held."""
        with self._counting:
            lost, self._queue, self._queued = self._queue, [], Counter()
        return len(lost)

    def _write_all(self, clock: Clock) -> None:
        """A batch that fails is halved, to find a decision that would block all the others."""
        size = _BATCH
        while count := min(size, len(self._queue)):
            started = clock.now()
            if (error := self._try(0, count)) is None:
                size *= 2 if size < _BATCH else 1
            elif clock.now() - started >= _SLOW_FAILURE:
                raise error
            elif count > 1:
                size = count // 2
            else:
                self._get_past_the_first()

    def _get_past_the_first(self) -> None:
        """Drops it only if the sink takes a later one, and then refuses it again."""
        later = sorted({1, len(self._queue) - 1}) if len(self._queue) > 1 else []
        is_sink_working = any(self._try(place, 1) is None for place in later)
        if (error := self._try(0, 1)) is not None:
            if not is_sink_working:
                raise error
            self._remove(self._queue, 0, 1)
            self._on_rejected(error)

    def _try(self, start: int, count: int) -> Exception | None:
        queue = self._queue
        try:
            self._sink.write(queue[start : start + count])
        except Exception as error:
            return error
        self._remove(queue, start, count)
        return None

    def _remove(self, queue: list[Decision], start: int, count: int) -> None:
        """`queue` is the one that a write began with, which closing may have discarded since."""
        with self._counting:
            self._queued -= Counter(each.tenant for each in queue[start : start + count])
            del queue[start : start + count]
