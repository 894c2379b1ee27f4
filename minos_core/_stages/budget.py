"""Caps what calls may cost."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal

from minos_core._answers.response import Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.meter import error_if_spent
from minos_core._chain.traits import Traits
from minos_core._flow.effects import Flow, finished
from minos_core._flow.request import DecisionRequest
from minos_core._money.account import Account
from minos_core._money.ledger import Ledger, check_ledger
from minos_core._money.periods import check_period
from minos_core._money.prices import FREE, Price
from minos_core._money.shared_account import SharedAccount
from minos_core._support.settings import Frozen, positive


class Budget(Frozen, fixed="max_cost period price store name"):
    """A stage that rejects attempts once `max_cost` US dollars are spent.

    A rejected attempt gets a `RateLimitedError`. Its `code` is `budget_exceeded`, `no_price` (the
    cost of calls cannot be known), `no_store` (it was copied by a fork), `ledger_unreachable` or
    `ledger_damaged`. Clients, views and routed providers may share a budget.

    Args:
        max_cost: The cap. With `math.inf`, the budget only counts.
        period: How often the cap renews: `"day"` or `"month"` of the UTC calendar, or a number of
            seconds. With None it never renews.
        price: For a provider that reports no cost: one `Price`, or a mapping from a model's or a
            provider's name to a `Price`. The default is the published price.
        store: A ledger, such as `minos_client.SqliteLedger`. Budgets with the same `store`, `name`
            and `period` share one total, across processes and restarts. A daily or monthly cap
            needs one. `"memory"` says that the total is for one process, and may be forgotten.
        name: The name of the total in `store`.

    Raises:
        ValueError: A setting is invalid.
    """

    needs_guard = False

    def __init__(
        self,
        max_cost: float,
        period: float | Literal["day", "month"] | None = None,
        price: Price | Mapping[str, Price] | None = None,
        *,
        store: Ledger | Literal["memory"] | None = None,
        name: str = "default",
    ) -> None:
        self.max_cost = positive("max_cost", max_cost, math.inf)
        self.period = check_period(period)
        prices = price if isinstance(price, Mapping) else {"": price or FREE}
        if not all(type(key) is str and isinstance(each, Price) for key, each in prices.items()):
            raise ValueError(f"price must be a Price(...), or a mapping to them, not {price!r}")
        self.price = MappingProxyType(dict(price)) if isinstance(price, Mapping) else price
        check_ledger(None if store == "memory" else store, name)
        if store is None and isinstance(self.period, str) and self.max_cost < math.inf:
            raise ValueError(
                f"a cap for each {self.period} needs a store, or every restart and every process "
                'would have all of it. Give a ledger, such as store = "spend.db" in settings, or '
                'store="memory" to keep it for this process only'
            )
        self.store, self.name = store, name
        self._account = (
            Account(self.max_cost, self.period, name, may_be_copied=store is not None)
            if store is None or isinstance(store, str)
            else SharedAccount(self.max_cost, self.period, store, name)
        )

    @property
    def traits(self) -> Traits:
        """Declares this budget to the chain. See `minos_core.authoring.Traits`."""
        return Traits(scope="attempt", budget=self)

    @property
    def spent(self) -> float:
        """US dollars spent so far in this period.

        With a store, it includes other processes' shares as of this process's last lease.
        """
        return self._account.spent

    @property
    def is_estimated(self) -> bool:
        """Whether Minos calculated part of `spent`, because the provider did not report a cost."""
        return self._account.is_estimated

    @property
    def unpriced(self) -> int:
        """How many attempts are missing from `spent`, because their cost is unknown."""
        return self._account.unpriced.count

    def close(self) -> object:
        """Return the unused lease to the store. The client calls this. The budget stays usable."""
        return self._account.close()

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        # Costs are counted at the provider's end of the chain. Checking here as well saves a
        # rejected attempt from waiting for a permit first.
        rejection = error_if_spent([self], request, inner.metadata)
        return inner.with_budget(self, request) if rejection is None else finished(rejection)


def continue_budget(new: Budget, old: Budget) -> None:
    """Give `new` the total and the attempts in flight of `old`, under its own cap."""
    old._account.change_cap(new.max_cost)
    new._account = old._account
