"""Caps what calls may cost."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal

from minos_core._answers.response import Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._effects import Flow, finished
from minos_core._estimates import Size
from minos_core._money.account import Account
from minos_core._money.ledger import Ledger, check_ledger
from minos_core._money.meter import refusal_if_spent
from minos_core._money.periods import check_period
from minos_core._money.prices import FREE, Price, cost_of, price_for
from minos_core._money.shared_account import SharedAccount
from minos_core._providers.base import Metadata, Runtime
from minos_core._request import DecisionRequest
from minos_core._settings import Frozen, positive
from minos_core._usage import Usage


class Budget(Frozen, fixed="max_cost period price store name"):
    """Refuses attempts once `max_cost` US dollars are spent, in all or in each `period`.

    Args:
        max_cost: The cap. `math.inf` only counts.
        period: `"day"` or `"month"` of the UTC calendar, or a number of seconds.
        price: For a provider that reports no cost: one `Price`, or a mapping from a model's or a
            provider's name. Left out, it is the published one.
        store: A ledger, such as `minos_client.SqliteLedger`. Budgets with the same store, `name`
            and `period` share one total, across processes and restarts.

    A refusal is a `RateLimitedError`. Its `code` is `budget_exceeded`, `no_price` if the cost of
    calls cannot be known, `ledger_unreachable` or `ledger_damaged`. Clients, views and routed
    providers may share a budget. A wrong setting raises `ValueError`.
    """

    needs_guard = False

    def __init__(
        self,
        max_cost: float,
        period: float | Literal["day", "month"] | None = None,
        price: Price | Mapping[str, Price] | None = None,
        *,
        store: Ledger | None = None,
        name: str = "default",
    ) -> None:
        self.max_cost = positive("max_cost", max_cost, math.inf)
        self.period = check_period(period)
        each = price.values() if isinstance(price, Mapping) else [price or FREE]
        names = price if isinstance(price, Mapping) else ()
        if not all(isinstance(one, Price) for one in each) or not all(
            type(n) is str for n in names
        ):
            raise ValueError(f"price must be a Price(...), or a mapping to them, not {price!r}")
        self.price = MappingProxyType(dict(price)) if isinstance(price, Mapping) else price
        check_ledger(store, name)
        self.store, self.name = store, name
        self._account = (
            Account(self.max_cost, self.period)
            if store is None
            else SharedAccount(self.max_cost, self.period, store, name)
        )

    @property
    def traits(self) -> Traits:
        return Traits(scope="attempt", budget=self)

    @property
    def spent(self) -> float:
        """US dollars so far, in this period.

        With a store it includes other processes' shares, as they were at this one's last lease.
        """
        return self._account.spent

    @property
    def is_estimated(self) -> bool:
        """Whether any of `spent` was worked out, and not reported by the provider."""
        return self._account.is_estimated

    @property
    def unpriced(self) -> int:
        """How many attempts had no cost that could be known, and are missing from `spent`."""
        return self._account.unpriced

    def estimate(self, request: DecisionRequest, runtime: Runtime, provider: Metadata) -> Usage:
        """A rough guess at a request's tokens, and their cost if there is a price. Sends nothing.

        A stage has `runtime` as `inner.runtime`, and `provider` as `inner.metadata`.
        """
        tokens = round(Size(request, runtime.limits.max_depth).tokens)
        price = price_for([self], provider.provider, provider.model)
        return Usage(tokens, None, cost_of(Usage(tokens), price))

    def close(self) -> object:
        """Give back the unused lease. The client calls this, and the budget can still be used."""
        return self._account.close()

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        # The provider's end of the chain does the counting. This only spares a wait for a permit.
        refusal = refusal_if_spent([self], request, inner.metadata)
        return inner.with_budget(self, request) if refusal is None else finished(refusal)
