"""Decides when to stop a batch, rather than give every remaining row the same error."""

import copy
import sys
from collections.abc import Iterable

from minos_core._batch.row import Asked, Row
from minos_core._errors import DecisionError
from minos_core._flow.faults import MODEL_CODES, PROVIDER_DOWN, fault_of
from minos_core._flow.probe import is_new_answer

# A firewall, a guardrail or a size limit can give these statuses to a single row. Other setup
# errors, such as a 401, are about the whole account.
_AMBIGUOUS_STATUSES = (None, 301, 302, 307, 308, 402, 403, 404, 405)
# The batch stops once enough rows get a setup error and no later row is answered. That takes one
# row, or this many if the status is ambiguous.
_ROWS_IF_AMBIGUOUS = 4
# It takes this many times more rows if the provider has already answered in this batch.
_TIMES_IF_ANSWERED = 8
_MOST_GIVEN_UP = 50  # consecutive rows, before `stop_on_outage` stops the batch


def _never_answered(providers: tuple[Asked, ...]) -> bool:
    return bool(providers) and not any(each.has_answered for each in providers)


class SetupErrors:
    """Decides whether an error, such as a wrong key, would hit every row or only some.

    A row with such an error is a *suspect*, and is held back until a row that started later is
    answered. If only some rows reach the provider that gave the error, as with escalation, that
    provider must have answered too.
    """

    def __init__(self, most_rows: int) -> None:
        self.suspects: dict[int, DecisionError] = {}  # by the row's order
        self._providers: dict[int, tuple[Asked, ...]] = {}  # who gave each error
        self._most_rows = most_rows
        self._last_answered = -1
        self._has_any_answer = False  # cache hits count too

    def note(self, row: Row) -> None:
        outcome = row.outcome
        if isinstance(outcome, DecisionError):
            blame = fault_of(outcome).blame
            # A later answer does not disprove a spent budget, so this entry is never cleared.
            if blame == "budget":
                self.suspects[sys.maxsize] = outcome
            is_undecided = row.order > self._last_answered or _never_answered(row.setup_errors_from)
            if is_undecided and blame in ("budget", "setup"):
                self.suspects[row.order], self._providers[row.order] = (
                    outcome,
                    row.setup_errors_from,
                )
            return
        self._has_any_answer = True
        if is_new_answer(outcome):
            self._last_answered = max(self._last_answered, row.order)
            if self.suspects:
                self._clear_suspects_before(row.order)

    def _clear_suspects_before(self, order: int) -> None:
        sources = self._providers.items()
        self._providers = {at: by for at, by in sources if at > order or _never_answered(by)}
        self.suspects = {
            at: error for at, error in self.suspects.items() if at > order or at in self._providers
        }

    def needs_another_row(self, running: Iterable[Row]) -> bool:
        """Whether the suspects and the `running` rows are too few to decide."""
        # Until a row is answered, running rows from before the first suspect count too.
        first = min(self.suspects) if self._last_answered >= 0 else -1
        return sum(row.order > first for row in running) < self._suspects_still_needed()

    def error(self, is_input_over: bool) -> DecisionError | None:
        """The error to end the batch with, if any. Call it only when no row is running."""
        is_enough = not self._has_any_answer or len(self.suspects) > self._min_suspects()
        is_settled = self._suspects_still_needed() <= 0 or (is_input_over and is_enough)
        return self._first_error() if is_settled else None

    def _suspects_still_needed(self) -> int:
        factor = _TIMES_IF_ANSWERED if self._last_answered >= 0 and not self._is_certain() else 1
        return min(self._min_suspects() * factor, self._most_rows) - len(self.suspects)

    def _first_error(self) -> DecisionError:
        return self.suspects[min(self.suspects)]

    def _is_certain(self) -> bool:
        return (
            self._first_error().code in MODEL_CODES
            or fault_of(self._first_error()).blame == "budget"
        )

    def _min_suspects(self) -> int:
        is_ambiguous = self._first_error().status in _AMBIGUOUS_STATUSES and not self._is_certain()
        return _ROWS_IF_AMBIGUOUS if is_ambiguous else 1


class LastingOutage:
    """Counts the rows that fail because their provider has outlasted the batch's patience."""

    def __init__(self) -> None:
        self._given_up = 0

    def error_after(self, row: Row) -> DecisionError | None:
        """Call it with each row in order. Returns the error to stop with, if it is time."""
        if is_new_answer(row.outcome):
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
