"""The bookkeeping of a batch, with no waiting: what to start, what to hand over, when to stop."""

import threading
from collections import deque
from typing import Any

from minos_client._batches.verdict import Verdict
from minos_core import DisposedError, Pipeline, Signal
from minos_core.authoring import Pacer

READ_AHEAD = 10_000
# Finished rows wait for a slow consumer up to this many times the concurrency.
_AHEAD_OF_THE_CONSUMER = 4
_TO_TELL_AN_OUTAGE = 64  # rows that may be read, whatever `read_ahead` is, while all of them fail


class Row:
    __slots__ = ("is_done", "outcome", "place")

    def __init__(self, place: int) -> None:
        self.place = place
        self.is_done = False
        self.outcome: Any = None


class Window:
    """The consumer calls every method but `finish` and `fail`, which any thread may call."""

    def __init__(
        self, pipeline: Pipeline, concurrency: int | None, patience: float, read_ahead: int | None
    ) -> None:
        self._changed = Signal()
        self.pacer = Pacer(pipeline, concurrency, patience, self._wake)
        if read_ahead is None:
            given = self.pacer.concurrency * _AHEAD_OF_THE_CONSUMER
            read_ahead = READ_AHEAD if concurrency is None else given
        elif type(read_ahead) is not int or read_ahead < 1:
            raise ValueError(f"read_ahead must be a whole number, 1 or more, not {read_ahead!r}")
        self._read_ahead = read_ahead
        self._verdict = Verdict(read_ahead)
        self._rows: deque[Row] = deque()
        self._added = 0
        self._lock = threading.RLock()
        self._has_input = True
        self._failure: BaseException | None = None
        self.running: set[Row] = set()
        self.stop = Signal()

    def _wake(self) -> None:
        self._changed.set()

    def watch(self) -> Signal:
        """A signal for the next change. Take it before looking, so that none is missed."""
        if self._changed.is_set:
            self._changed = Signal()
        return self._changed

    @property
    def wants_input(self) -> bool:
        held, pacer = len(self._rows), self.pacer
        return (
            self._has_input
            and not self.stop.is_set
            and (held < self._read_ahead or (held < _TO_TELL_AN_OUTAGE and pacer.needs_other_rows))
            and pacer.has_room(len(self.running))
            and not (self._is_ready() and held >= pacer.concurrency * _AHEAD_OF_THE_CONSUMER)
            and (not self._verdict.suspects or self._needs_another_witness())
        )

    def _is_ready(self) -> bool:
        rows = self._rows
        return bool(rows) and rows[0].is_done and rows[0].place not in self._verdict.suspects

    def _needs_another_witness(self) -> bool:
        with self._lock:
            verdict = self._verdict
            if not verdict.suspects:
                return True
            # Until one is answered, the rows before the suspect are witnesses too.
            first = min(verdict.suspects) if verdict.last_answered >= 0 else -1
            return sum(row.place > first for row in self.running) < verdict.lacking

    def add(self) -> Row:
        row = Row(self._added)
        self._added += 1
        self._rows.append(row)
        with self._lock:
            self.running.add(row)
        return row

    def end_input(self, failure: BaseException | None = None) -> None:
        """If the input failed, the rows that it gave are handed over before that is raised."""
        self._has_input = False
        self._failure = self._failure or failure
        self._changed.set()

    def finish(self, row: Row, outcome: object) -> None:
        if isinstance(outcome, DisposedError):
            self.fail(row, outcome)
            return
        with self._lock:
            self._verdict.note(row.place, outcome)
            row.outcome, row.is_done = outcome, True
            self.running.discard(row)
        self._changed.set()

    def fail(self, row: Row, error: BaseException) -> None:
        """A row ended in a way that ends the batch."""
        self._end_with(error)
        with self._lock:
            self.running.discard(row)
        self._changed.set()

    def _end_with(self, error: BaseException) -> None:
        if not self.stop.is_set:
            self._failure = error
            self.stop.set()

    def pop_ready(self) -> Row | None:
        if self._is_ready():
            return self._rows.popleft()
        if self.running or not self._verdict.suspects or self.stop.is_set:
            return None
        if error := self._verdict.error(is_input_over=not self._has_input):
            self._end_with(error)
        elif self._rows and not self.wants_input:
            return self._rows.popleft()  # no other row can be asked, so the error is this one's
        return None

    def is_over(self) -> bool:
        """Whether nothing more will be handed over. Raises, once, what ended the batch."""
        if not self.stop.is_set and (self._has_input or self._rows):
            return False
        failure, self._failure = self._failure, None
        self._rows.clear()
        if failure is not None:
            raise failure
        return True
