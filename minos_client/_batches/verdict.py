"""Tells an error that every row would meet from one that only looks like it."""

import sys
from typing import Any

from minos_core import DecisionError, Questions
from minos_core.authoring import affects_every_call

# A firewall, a guardrail or a size limit can give these to one row. The rest are about the account.
_DOUBTFUL_STATUSES = (None, 301, 302, 307, 308, 402, 403, 404, 405)
_SPENT = ("budget_exceeded", "no_price")
_CERTAIN_CODES = (
    *_SPENT,
    "model_not_found",
    "model_required",
    "model_unavailable",
)
# How many rows must meet such an error, with no later row answered. It takes more if it is
# doubtful, and more again if the provider has answered this batch before.
_IF_DOUBTFUL = 4
_IF_ANSWERED = 8


class Verdict:
    def __init__(self, most_rows: int) -> None:
        self.suspects: dict[int, DecisionError] = {}  # by the row's place in the input
        self._most_rows = most_rows
        self.last_answered = -1
        self._has_any_answer = False  # from a cache too

    def note(self, place: int, outcome: Any) -> None:
        if isinstance(outcome, DecisionError):
            if outcome.code in _SPENT:  # which no later answer disproves
                self.suspects[sys.maxsize] = outcome
            if place > self.last_answered and affects_every_call(outcome):
                self.suspects[place] = outcome
            return
        self._has_any_answer = True
        if not (outcome.response if isinstance(outcome, Questions) else outcome).is_cached:
            self.last_answered = max(self.last_answered, place)
            if self.suspects:
                self.suspects = {at: error for at, error in self.suspects.items() if at > place}

    @property
    def lacking(self) -> int:
        """How many more rows would have to fail alike."""
        factor = _IF_ANSWERED if self.last_answered >= 0 and not self._is_certain() else 1
        return min(self._least() * factor, self._most_rows) - len(self.suspects)

    def error(self, is_input_over: bool) -> DecisionError | None:
        """What to raise, now that no row is running."""
        is_enough = not self._has_any_answer or len(self.suspects) > self._least()
        return self._first() if self.lacking <= 0 or (is_input_over and is_enough) else None

    def _first(self) -> DecisionError:
        return self.suspects[min(self.suspects)]

    def _is_certain(self) -> bool:
        return self._first().code in _CERTAIN_CODES

    def _least(self) -> int:
        is_doubtful = self._first().status in _DOUBTFUL_STATUSES and not self._is_certain()
        return _IF_DOUBTFUL if is_doubtful else 1
