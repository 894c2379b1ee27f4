"""When a batch should stop, and not give every remaining row the same error."""

import copy
import sys
from collections.abc import Iterable

from minos_core._answers.response import DecisionResponse
from minos_core._batch.provider import ProviderState
from minos_core._batch.row import Row
from minos_core._errors import DecisionError
from minos_core._faults import MODEL_CODES, PROVIDER_DOWN, fault_of

# A firewall, a guardrail or a size limit can give these to one row. The rest are about the account.
_DOUBTFUL_STATUSES = (None, 301, 302, 307, 308, 402, 403, 404, 405)
# How many rows must meet such an error, with no later row answered. It takes more if the error is
# doubtful, and more again if the provider has answered this batch before.
_ROWS_IF_DOUBTFUL = 4
_TIMES_IF_ANSWERED = 8
_MOST_GIVEN_UP = 50  # rows in a row, for a batch that is to stop in an outage


def is_fresh_answer(outcome: object) -> bool:
    return isinstance(outcome, DecisionResponse) and not outcome.is_cached


def _never_answered(providers: tuple[ProviderState, ...]) -> bool:
    return bool(providers) and not any(each.has_answered for each in providers)


class SetupErrors:
    """Tells an error that every row would meet, such as a wrong key, from one that only seems to.

    A row with such an error is a suspect until a row that started later is answered. If only
    some rows reach its provider, as with escalation, that provider must have answered too.
    """

    def __init__(self, most_rows: int) -> None:
        self.suspects: dict[int, DecisionError] = {}  # by the row's order
        self._refusers: dict[int, tuple[ProviderState, ...]] = {}  # likewise
        self._most_rows = most_rows
        self._last_answered = -1
        self._has_any_answer = False  # from a cache too

    def note(self, row: Row) -> None:
        outcome = row.outcome
        if isinstance(outcome, DecisionError):
            blame = fault_of(outcome).blame
            if blame == "budget":  # which no later answer disproves
                self.suspects[sys.maxsize] = outcome
            is_open = row.order > self._last_answered or _never_answered(row.refused_by)
            if is_open and blame in ("budget", "setup"):
                self.suspects[row.order], self._refusers[row.order] = outcome, row.refused_by
            return
        self._has_any_answer = True
        if is_fresh_answer(outcome):
            self._last_answered = max(self._last_answered, row.order)
            if self.suspects:
                self._clear_suspects_before(row.order)

    def _clear_suspects_before(self, order: int) -> None:
        refusers = self._refusers.items()
        self._refusers = {at: by for at, by in refusers if at > order or _never_answered(by)}
        self.suspects = {
            at: error for at, error in self.suspects.items() if at > order or at in self._refusers
        }

    def needs_another_row(self, running: Iterable[Row]) -> bool:
        """Whether the suspects and the `running` rows are too few to settle it."""
        # Until one is answered, the rows before the first suspect count too.
        first = min(self.suspects) if self._last_answered >= 0 else -1
        return sum(row.order > first for row in running) < self._rows_lacking()

    def error(self, is_input_over: bool) -> DecisionError | None:
        """What to raise, now that no row is running."""
        is_enough = not self._has_any_answer or len(self.suspects) > self._least_rows()
        is_settled = self._rows_lacking() <= 0 or (is_input_over and is_enough)
        return self._first() if is_settled else None

    def _rows_lacking(self) -> int:
        factor = _TIMES_IF_ANSWERED if self._last_answered >= 0 and not self._is_certain() else 1
        return min(self._least_rows() * factor, self._most_rows) - len(self.suspects)

    def _first(self) -> DecisionError:
        return self.suspects[min(self.suspects)]

    def _is_certain(self) -> bool:
        return self._first().code in MODEL_CODES or fault_of(self._first()).blame == "budget"

    def _least_rows(self) -> int:
        is_doubtful = self._first().status in _DOUBTFUL_STATUSES and not self._is_certain()
        return _ROWS_IF_DOUBTFUL if is_doubtful else 1


class LastingOutage:
    """Counts the rows that fail because their provider has outlasted the batch's patience."""

    def __init__(self) -> None:
        self._given_up = 0

    def error_after(self, row: Row) -> DecisionError | None:
        """Given each row in order. Gives the error to stop with, once there are too many."""
        if is_fresh_answer(row.outcome):
            self._given_up = 0
        if not row.is_given_up or not isinstance(row.outcome, DecisionError):
            return None
        self._given_up += 1
        if self._given_up < _MOST_GIVEN_UP:
            return None
        error = copy.copy(row.outcome)
        error.code = PROVIDER_DOWN
        error.message = (
            f"the provider is not answering, for {_MOST_GIVEN_UP} rows in a row: "
            f"{error.kind}: {error.message}"
        )
        error.args = (error.message,)
        return error
