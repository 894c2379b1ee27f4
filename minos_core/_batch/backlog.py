"""The rows that have been read but not yet handed over, and which of them to start next."""

import copy
from collections import deque
from enum import Enum

from minos_core._batch.row import Answered, Row

# When looking past a block of failing rows, each skip is this many times longer than the last.
_STRIDE_GROWTH = 4
_MOST_STRIDES = 8  # after this many skips, send a test request instead of trying more rows
GOLDEN_RATIO = 0.618034  # the fractional parts of its multiples spread evenly from 0 to 1


class Read(Enum):
    """Says that the next row to start has yet to be read."""

    MORE = 1


class Backlog:
    """The rows of one loop, in input order.

    `search_limit` is the most rows to hold in memory while looking past a block of bad rows.
    """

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
        """How many rows are held in front of the first one that has not started."""
        return self._unstarted[0].place - self.rows[0].place if self._unstarted else len(self.rows)

    def add(self, state: object) -> Row:
        row = Row(self._read, state if type(state) is str else _snapshot(state))
        self._read += 1
        self.rows.append(row)
        self._unstarted.append(row)
        return row

    def next_in_order(self) -> Row | Read | None:
        if self._unstarted:
            return self._unstarted[0]
        return Read.MORE if self.has_input else None

    def has_rows_further_on(self) -> bool:
        return self._can_read_more() or (bool(self._unstarted) and self._strides < _MOST_STRIDES)

    def further_on(self) -> Row | Read | None:
        """A row far from those that have failed, so that it is unlikely to be bad too."""
        stride = _STRIDE_GROWTH ** min(self._strides, _MOST_STRIDES)
        if self._read <= self._furthest_started + stride and self._can_read_more():
            return Read.MORE
        if not self._unstarted:
            return None
        if self._unstarted[-1].place > self._furthest_started:
            return self._unstarted[-1]
        # Nothing is left beyond the furthest row tried, so pick among those that were skipped.
        return self._unstarted[int(self._strides * GOLDEN_RATIO % 1 * len(self._unstarted))]

    def start(self, row: Row, is_stride: bool) -> object:
        """Note that `row` starts, and hand over its state, which the row no longer holds."""
        self._unstarted.remove(row)
        row.order, self._started = self._started, self._started + 1
        self._furthest_started = max(self._furthest_started, row.place)
        self._strides = self._strides + 1 if is_stride else 0
        state, row.state = row.state, None
        return state

    def clear(self) -> None:
        self.rows.clear()
        self._unstarted.clear()

    def _can_read_more(self) -> bool:
        return self.has_input and len(self.rows) < self._search_limit


def _snapshot(state: object) -> object:
    """Copy a state, since the input may change and reuse the object before the row is sent."""
    if isinstance(state, Exception | Answered):
        return state
    try:
        return copy.deepcopy(state)
    except Exception:  # such as a mapping proxy; if it is not JSON either, the call says so
        return state
