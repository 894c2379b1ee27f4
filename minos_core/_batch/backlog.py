"""The rows that have been read and not handed over, and which of them should start next."""

import copy
from collections import deque
from enum import Enum

from minos_core._batch.row import Row

# In a seeming outage, each row that is tried is this many times further on than the last.
_STRIDE_GROWTH = 4
_MOST_STRIDES = 8  # after these, the rows that were skipped are no better than a test request
_GOLDEN_RATIO = 0.618034  # its multiples spread evenly, however many there are


class Read(Enum):
    """Says that the next row to start has yet to be read."""

    MORE = 1


class Backlog:
    """`search_limit` is how many rows may be held while looking past a block of bad ones."""

    def __init__(self, search_limit: int) -> None:
        self.rows: deque[Row] = deque()
        self.has_input = True
        self._search_limit = search_limit
        self._unstarted: deque[Row] = deque()
        self._read = self._started = 0
        self._furthest_started = -1
        self._strides = 0

    @property
    def is_all_started(self) -> bool:
        return not self.has_input and not self._unstarted

    @property
    def ahead(self) -> int:
        """How many rows stand before the next one to start in order."""
        return self._unstarted[0].place - self.rows[0].place if self._unstarted else len(self.rows)

    def add(self, state: object) -> Row:
        row = Row(self._read, state if type(state) is str else _as_it_is_now(state))
        self._read += 1
        self.rows.append(row)
        self._unstarted.append(row)
        return row

    def next_in_order(self) -> Row | Read | None:
        if self._unstarted:
            return self._unstarted[0]
        return Read.MORE if self.has_input else None

    def has_rows_further_on(self) -> bool:
        return self._may_read_on() or (bool(self._unstarted) and self._strides < _MOST_STRIDES)

    def further_on(self) -> Row | Read | None:
        """A row that is unlikely to share the fate of those that have been tried."""
        stride = _STRIDE_GROWTH ** min(self._strides, _MOST_STRIDES)
        if self._read <= self._furthest_started + stride and self._may_read_on():
            return Read.MORE
        if not self._unstarted:
            return None
        if self._unstarted[-1].place > self._furthest_started:
            return self._unstarted[-1]
        return self._unstarted[int(self._strides * _GOLDEN_RATIO % 1 * len(self._unstarted))]

    def note_start(self, row: Row, is_stride: bool) -> None:
        self._unstarted.remove(row)
        row.order, self._started = self._started, self._started + 1
        self._furthest_started = max(self._furthest_started, row.place)
        self._strides = self._strides + 1 if is_stride else 0

    def clear(self) -> None:
        self.rows.clear()
        self._unstarted.clear()

    def _may_read_on(self) -> bool:
        return self.has_input and len(self.rows) < self._search_limit


def _as_it_is_now(state: object) -> object:
    """A row is sent after later ones are read, and an input may reuse one object for them all."""
    if isinstance(state, Exception):
        return state
    try:
        return copy.deepcopy(state)
    except Exception:  # a view cannot be copied; what cannot be sent either is reported by the call
        return state
