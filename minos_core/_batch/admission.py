"""Keeps a row's deadline from running out while the row queues for the client's own limiter."""

from typing import Any

from minos_core._batch.row import Row, rows_of
from minos_core._flow.clock import Clock
from minos_core._flow.effects import Flow
from minos_core._flow.request import DecisionRequest

_SHORTEST_QUEUE = 2
_NO_WAIT = 0.01  # seconds


class Admission:
    """Starts few rows ahead of the limiter, and gives each one back the time that it waited.

    Both are needed: a stage outside the limiter, such as a fallback, knows only the first deadline.
    """

    def __init__(self) -> None:
        self._admitted: set[Row] = set()  # one row of each request that has had a permit
        self._queue_length = _SHORTEST_QUEUE

    def has_room(self, running: int) -> bool:
        return running - len(self._admitted) < self._queue_length

    def wait(self, waiting: Flow[Any], request: DecisionRequest, clock: Clock) -> Flow[Any]:
        started, rows = clock.now(), rows_of(request)
        for row in rows:
            row.requests_queued += 1
        try:
            rejection = yield from waiting
        finally:
            now = clock.now()
            for row in rows:
                row.requests_queued -= 1
                # A row's requests may queue at the same time, and that time counts once.
                row.seconds_queued += now - max(started, row.last_admitted_at)
                row.last_admitted_at = now
        self._admitted.add(rows[0])
        self._queue_length = _SHORTEST_QUEUE if now - started > _NO_WAIT else self._queue_length + 1
        return rejection

    def end_row(self, row: Row) -> None:
        if not row.seconds_queued and row not in self._admitted:  # such as a cache hit
            self._queue_length += 1
        self._admitted.discard(row)
