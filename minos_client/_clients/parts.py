"""The parts of a client that hold state, so that one for newer settings can go on with them."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from minos_core import Budget
from minos_core.internal import continue_budget

T = TypeVar("T")


class MadeBudget(NamedTuple):
    budget: Budget
    tenant: str | None
    total: object  # equal for budgets that count the same total


class Parts:
    """Give it to `from_config` as `parts=`, and it is filled in.

    Args:
        earlier: Those of the client that is being replaced.
        opens_ledgers: Whether budgets get their real stores even if the providers are fakes.
        is_gateway: Whether the questions are other people's, so that a calibration skips any that
            it does not know.
    """

    def __init__(
        self,
        earlier: "Parts | None" = None,
        *,
        opens_ledgers: bool = False,
        is_gateway: bool = False,
    ) -> None:
        self.opens_ledgers, self.is_gateway = opens_ledgers, is_gateway
        self.budgets: list[MadeBudget] = []
        self._earlier = earlier
        self._kept: dict[object, Any] = {}

    def keep(self, place: str, section: object, make: Callable[[Any], T]) -> T:
        """The earlier client's part, if its settings are unchanged. Otherwise a new one."""
        key = place, repr(section)
        earlier = self._earlier._kept if self._earlier else {}
        part: T = earlier[key] if key in earlier else make(section)
        self._kept[key] = part
        return part

    def take_over(self) -> None:
        """Have each budget go on from the earlier one's total. Call it before the first call."""
        earlier = (
            {each.total: each.budget for each in self._earlier.budgets} if self._earlier else {}
        )
        for each in self.budgets:
            if each.total in earlier:
                continue_budget(each.budget, earlier.pop(each.total))
        self._earlier = None
