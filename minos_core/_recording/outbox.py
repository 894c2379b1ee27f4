"""A bounded queue of decisions, written in batches away from the calls."""

import math
import threading
from collections import deque
from collections.abc import Callable

from minos_core._clock import Clock
from minos_core._fork import now_and_after_fork
from minos_core._recording.decision import Decision, Sink

_BATCH = 1000
_PAUSE = 1.0  # seconds after a failed write


class Outbox:
    def __init__(self, sink: Sink, size: int, on_failure: Callable[[Exception], None]) -> None:
        self._sink, self._size, self._on_failure = sink, size, on_failure
        self._paused_until = -math.inf
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._queue: deque[Decision] = deque()  # what a parent had queued is the parent's to write
        self._writing = threading.Lock()
        self._asked_at = -math.inf

    def put(self, decision: Decision) -> bool:
        """Gives False if it is full."""
        if len(self._queue) >= self._size:
            return False
        self._queue.append(decision)
        return True

    def needs_writer(self, now: float) -> bool:
        """A writer that was asked for and has not finished in a while may never have started."""
        if now < self._paused_until or now < self._asked_at + _PAUSE or self._writing.locked():
            return False
        self._asked_at = now
        return True

    def write(self, clock: Clock) -> None:
        """Until the queue is empty, or the sink fails. What was not written stays queued."""
        while self._queue:
            with self._writing:
                self._asked_at = -math.inf
                batch = [self._queue.popleft() for _ in range(min(_BATCH, len(self._queue)))]
                try:
                    self._sink.write(batch)
                except Exception as error:
                    self._queue.extendleft(reversed(batch))
                    self._paused_until = clock.now() + _PAUSE
                    self._on_failure(error)
                    return
        self._asked_at = -math.inf

    def flush(self, clock: Clock) -> int:
        """Gives how many could not be written."""
        self.write(clock)
        with self._writing:
            lost = len(self._queue)
            self._queue.clear()
        return lost
