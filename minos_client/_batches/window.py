"""The bookkeeping of a batch, with no waiting: what to start, what to hand over, when to stop."""

import threading
from collections import deque
from typing import Any

from minos_core import DecisionError, Signal
from minos_core.authoring import affects_every_call

MAX_CONCURRENCY = 10_000
# Finished rows wait in memory behind a slow one, up to this many times the concurrency.
_READ_AHEAD = 4


class Row:
    __slots__ = ("is_done", "outcome")

    def __init__(self) -> None:
        self.is_done = False
        self.outcome: Any = None


class Window:
    """The consumer calls every method but `finish` and `fail`, which any thread may call."""

    def __init__(self, concurrency: int, at_most: int) -> None:
        if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
            raise ValueError(f"concurrency must be a whole number, from 1 to {MAX_CONCURRENCY}")
        self._concurrency = min(concurrency, at_most)
        self._rows: deque[Row] = deque()
        self._lock = threading.Lock()
        self._changed = Signal()
        self._has_input = True
        self._failure: BaseException | None = None
        self.running = 0
        self.stop = Signal()

    def watch(self) -> Signal:
        """A signal for the next change. Take it before looking, so that none is missed."""
        if self._changed.is_set:
            self._changed = Signal()
        return self._changed

    @property
    def wants_input(self) -> bool:
        return (
            self._has_input
            and not self.stop.is_set
            and self.running < self._concurrency
            and len(self._rows) < self._concurrency * _READ_AHEAD
        )

    def add(self) -> Row:
        row = Row()
        self._rows.append(row)
        with self._lock:
            self.running += 1
        return row

    def end_input(self, failure: BaseException | None = None) -> None:
        """If the input failed, the rows that it gave are handed over before that is raised."""
        self._has_input = False
        self._failure = self._failure or failure
        self._changed.set()

    def finish(self, row: Row, outcome: object) -> None:
        if isinstance(outcome, DecisionError) and affects_every_call(outcome):
            self.fail(outcome)
            return
        row.outcome, row.is_done = outcome, True
        self._one_less()

    def fail(self, error: BaseException) -> None:
        """A row ended in a way that ends the batch."""
        if not self.stop.is_set:
            self._failure = error
            self.stop.set()
        self._one_less()

    def _one_less(self) -> None:
        with self._lock:
            self.running -= 1
        self._changed.set()

    def pop_ready(self) -> Row | None:
        return self._rows.popleft() if self._rows and self._rows[0].is_done else None

    def is_over(self) -> bool:
        """Whether nothing more will be handed over. Raises, once, what ended the batch."""
        if not self.stop.is_set and (self._has_input or self._rows):
            return False
        failure, self._failure = self._failure, None
        self._rows.clear()
        if failure is not None:
            raise failure
        return True
