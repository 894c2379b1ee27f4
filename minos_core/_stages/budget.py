"""Caps what calls may cost."""

import math
from collections.abc import Mapping
from types import MappingProxyType

from minos_core._answers.response import Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits
from minos_core._effects import Flow, finished
from minos_core._estimates import Size
from minos_core._money.account import Account
from minos_core._money.meter import refusal_if_spent
from minos_core._money.prices import FREE, Price, cost_of, price_for
from minos_core._providers.base import Metadata, Runtime
from minos_core._request import DecisionRequest
from minos_core._settings import Frozen, positive
from minos_core._usage import Usage


class Budget(Frozen, fixed="max_cost period price"):
    """Refuses attempts once `max_cost` US dollars are spent, in all or in each `period` seconds.

    A reported cost counts, or else tokens times `price`: one `Price`, or a mapping from a model's
    or a provider's name. Left out, it is the published one. The cap is passed by one call at most.
    `math.inf` only counts. Clients and routed providers may share one.

    A refusal is a `RateLimitedError` with the `code` `budget_exceeded`, or `no_price` once a call
    has shown that its cost cannot be known. A wrong setting raises `ValueError`.
    """

    needs_guard = False

    def __init__(
        self,
        max_cost: float,
        period: float | None = None,
        price: Price | Mapping[str, Price] | None = None,
    ) -> None:
        self.max_cost = positive("max_cost", max_cost, math.inf)
        self.period = None if period is None else positive("period", period)
        each = price.values() if isinstance(price, Mapping) else [price or FREE]
        if not all(isinstance(one, Price) for one in each):
            raise ValueError(f"price must be a Price(...), or a mapping to them, not {price!r}")
        self.price = MappingProxyType(dict(price)) if isinstance(price, Mapping) else price
        self._account = Account(self.max_cost, self.period)

    @property
    def traits(self) -> Traits:
        return Traits(scope="attempt", budget=self)

    @property
    def spent(self) -> float:
        """US dollars so far, in this period."""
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

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        # The provider's end of the chain does the counting. This only spares a wait for a permit.
        refusal = refusal_if_spent([self], request, inner.metadata)
        return inner.with_budget(self, request) if refusal is None else finished(refusal)
