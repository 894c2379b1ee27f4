"""Near a budget's cap, holds back new rows so that the running ones can finish."""

import math
import threading
from collections.abc import Sequence

from minos_core._chain.attempts import Attempt
from minos_core._chain.inner import Stage
from minos_core._chain.traits import budgets_of, routes_of, traits_of
from minos_core._flow.call import Call, Cap
from minos_core._providers.base import Provider


class Spending:
    """Tracks what whole rows cost.

    A budget reserves for one attempt at a time. But a row may need several, such as when it is
    escalated, and a row that is left half done has wasted its cost.
    """

    def __init__(self, provider: Provider, stages: Sequence[Stage], call: Call) -> None:
        routed = [s for stage in stages for route in routes_of(stage) for s in route.stages]
        budgets: tuple[Cap, ...] = call.budgets + budgets_of([*stages, *routed])
        self.budgets = tuple(each for each in budgets if each.max_cost < math.inf)
        self._rows_take_several_requests = type(provider).split is not Provider.split or any(
            traits_of(stage).splits or (routes_of(stage) and not traits_of(stage).falls_back)
            for stage in stages
        )
        self._costs: dict[object, list[float]] = {}  # of each attempt so far, by running row
        self._highest_row_cost = 0.0  # among the rows that took several paid attempts
        self._finished_rows = 0  # rows that made an attempt and have ended
        self._paid_for_running_rows = 0.0
        self._lock = threading.Lock()

    def start_row(self, row: object) -> None:
        self._costs[row] = []

    def watch(self, attempt: Attempt) -> None:
        with self._lock:
            running = [self._costs[row] for row in attempt.request.call.rows if row in self._costs]
            for costs in running:
                costs.append((attempt.cost or 0.0) / len(running))
                self._paid_for_running_rows += costs[-1]

    def end_row(self, row: object) -> None:
        with self._lock:
            costs = self._costs.pop(row, [])
            self._paid_for_running_rows -= sum(costs)
            self._finished_rows += bool(costs)
            if sum(cost > 0 for cost in costs) > 1:
                self._highest_row_cost = max(self._highest_row_cost, sum(costs))

    def has_room(self, running: int, retrying: int, depth: int) -> bool:
        # A row's full cost is unknown at first, so allow one more running row for each that ends.
        if (
            self._rows_take_several_requests
            and running - retrying * depth >= self._finished_rows + depth
        ):
            return False
        needed = (running + 1) * self._highest_row_cost - self._paid_for_running_rows
        return not running or all(needed <= each.max_cost - each.spent for each in self.budgets)
