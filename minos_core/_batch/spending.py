"""Near a budget's cap, holds back new rows so that the running ones can finish."""

import math
import threading
from typing import Any

from minos_core._batch.row import Row
from minos_core._chain.attempts import Attempt
from minos_core._chain.builder import budgets_of
from minos_core._chain.traits import routes_of, traits_of
from minos_core._pipeline import Pipeline
from minos_core._providers.base import Provider


class Spending:
    """Tracks what whole rows cost.

    A budget reserves for one attempt at a time. But a row may need several, such as when it is
    escalated, and a row that is left half done has wasted its cost.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        routed = [s for stage in pipeline.stages for r in routes_of(stage) for s in r.stages]
        budgets = pipeline._call.budgets + budgets_of([*pipeline.stages, *routed])
        self.budgets: tuple[Any, ...] = tuple(each for each in budgets if each.max_cost < math.inf)
        self._rows_take_several_requests = type(
            pipeline.provider
        ).split is not Provider.split or any(
            routes_of(stage) and not traits_of(stage).falls_back for stage in pipeline.stages
        )
        self._highest_row_cost = 0.0  # among the rows that took several paid attempts
        self._finished_rows = 0  # rows that made an attempt and have ended
        self._paid_for_running_rows = 0.0
        self._lock = threading.Lock()

    def watch(self, attempt: Attempt) -> None:
        rows = [row for row in attempt.request.call.rows if row.order >= 0]
        for row in rows:
            row.was_asked = True
        if attempt.cost and rows:
            with self._lock:
                self._paid_for_running_rows += attempt.cost
                for row in rows:
                    row.cost += attempt.cost / len(rows)
                    row.paid_attempts += 1

    def end_row(self, row: Row) -> None:
        with self._lock:
            self._paid_for_running_rows -= row.cost
            self._finished_rows += row.was_asked
            if row.paid_attempts > 1:
                self._highest_row_cost = max(self._highest_row_cost, row.cost)

    def has_room(self, running: int, retrying: int, depth: int) -> bool:
        # A row's full cost is unknown at first, so allow one more running row for each that ends.
        if (
            self._rows_take_several_requests
            and running - retrying * depth >= self._finished_rows + depth
        ):
            return False
        needed = (running + 1) * self._highest_row_cost - self._paid_for_running_rows
        return not running or all(needed <= each.max_cost - each.spent for each in self.budgets)
