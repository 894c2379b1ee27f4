"""What each budget in the settings has spent."""

import calendar
import math
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from minos_client import Client
from minos_client.internal import MadeBudget, Parts
from minos_core import Budget
from minos_core.internal import span_at
from minos_core.testing import FakeProvider


def budgets_in(settings: Mapping[str, Any]) -> list[MadeBudget]:
    """The budgets with their real ledgers. No key or token is read, and nothing is created."""
    parts = Parts(opens_ledgers=True)
    Client.from_config(settings, fake=FakeProvider(), parts=parts)
    return parts.budgets


def has_ledger(budget: Budget) -> bool:
    return budget.store not in (None, "memory")


def spending(
    budgets: Iterable[MadeBudget], period: str | None = None
) -> list[tuple[Budget, dict[str, Any]]]:
    """Each total's line of the report. `spent` is None if its ledger is missing, or it has none.

    It blocks. `period` is a month or a day. A daily budget then adds up the month's days, and a
    budget that cannot give that period is left out.

    Raises:
        ValueError: `period` is neither, or a ledger cannot be read.
    """
    lines = []
    for budget, tenant, _ in {(each.total, each.tenant): each for each in budgets}.values():
        names = _periods(budget, period)
        if names:
            line = {"name": budget.name, "tenant": tenant, "period": period or names[0]}
            cap = None if budget.max_cost == math.inf else budget.max_cost
            lines.append((budget, {**line, "spent": _spent(budget, names), "max_cost": cap}))
    return lines


def _periods(budget: Budget, wanted: str | None) -> list[str]:
    if wanted is None:
        return [span_at(budget.period, time.time()).name]
    if not (found := re.fullmatch(r"(\d{4})-(0[1-9]|1[0-2])(-[0-3]\d)?", wanted)):
        raise ValueError(f"a period is a month or a day, such as 2026-11, and not {wanted!r}")
    if budget.period == ("day" if found[3] else "month"):
        return [wanted]
    days = calendar.monthrange(int(found[1]), int(found[2]))[1] if budget.period == "day" else 0
    return [f"{wanted}-{day:02}" for day in range(1, days + 1)]


def _spent(budget: Budget, periods: list[str]) -> float | None:
    read = getattr(budget.store, "spent", None)
    try:
        amounts = [read and read(budget.name, period) for period in periods]
    except Exception as error:  # only Minos's own messages are sure to hold no secret
        cause = str(error) if type(error) is ValueError else "it cannot be reached"
        raise ValueError(f"the ledger {budget.store} cannot be used: {cause}") from None
    return None if None in amounts else round(math.fsum(filter(None, amounts)), 9)
