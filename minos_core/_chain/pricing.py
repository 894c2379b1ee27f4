"""What a request may cost and is likely to cost, from its size and its model's price."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from minos_core._errors import DecisionError, RateLimitedError
from minos_core._flow.estimates import TOKENS_PER_REQUEST, Size
from minos_core._flow.faults import NO_PRICE
from minos_core._flow.request import AnyRequest, DecisionRequest
from minos_core._flow.runtime import Runtime
from minos_core._money.account import Bound
from minos_core._money.prices import FREE, Price, Prices, cost_of, cost_of_tokens, is_free
from minos_core._providers.base import Provider
from minos_core._providers.capabilities import capabilities_of
from minos_core._providers.chat.provider import Chat
from minos_core._providers.registry import published_price
from minos_core._usage import Usage

_TOKENS_PER_CHAT_REQUEST = 60  # its prompt adds far less than a decision model's does
_LIKELY_SHARE_OF_OUTPUT = 0.25  # of the limit on it
_MOST_MODELS = 1000  # a gateway's callers may make names up


def given_price(given: Prices, provider: str, models: Iterable[str | None]) -> Price | None:
    """The user's price for the first of `models` that has one, or else for the provider."""
    if not isinstance(given, Mapping):
        return None if published_price(provider) is FREE else given
    by_name = {name.casefold(): price for name, price in given.items()}
    found = (by_name.get(name.casefold()) for name in (*models, provider) if name)
    return next(filter(None, found), None)


def price_for(budgets: Sequence[Any], provider: str, *models: str | None) -> Price | None:
    """The price that the innermost of `budgets` gives, or else the published one."""
    for budget in reversed(budgets):
        if price := given_price(budget.price, provider, models):
            return price
    return published_price(provider, *models)


class Quote:
    """The costs of one attempt, before it is known what it used."""

    __slots__ = ("_is_chat", "_provider", "_rates", "_request", "_size", "payee", "price")

    def __init__(self, request: AnyRequest, provider: Provider, runtime: Runtime) -> None:
        budgets: Sequence[Any] = request.call.budgets
        self._request, self._provider = request, provider
        self.payee = provider.metadata, request.model
        self.price = price_for(budgets, provider.metadata.provider, request.model)
        self._rates = [runtime._rates, *[budget._account.rates for budget in budgets]]
        self._is_chat = isinstance(provider, Chat)
        self._size = size = Size(request, runtime.limits.max_depth)
        if self._is_chat:
            size.likely += _TOKENS_PER_CHAT_REQUEST - TOKENS_PER_REQUEST
        if (limits := capabilities_of(provider)) and limits.max_tokens:
            size.likely = min(size.likely, limits.max_tokens)
            size.most = min(size.most, limits.max_tokens)

    @property
    def likely_tokens(self) -> float:
        return self._size.likely

    def refusal(self) -> DecisionError | None:
        """The error to give under a cap, if the price would count output as free when it is not."""
        if (
            not self._is_chat
            or not self.price
            or self.price.output is not None
            or is_free(self.price)
        ):
            return None
        problem = "a chat model charges for its output too, and the price has no output part"
        return RateLimitedError(f"the budget cannot count: {problem}; give one", code=NO_PRICE)

    def bound(self) -> Bound:
        rate, output = self._rate(), self._most_output()
        amount = self._cost(rate, self._size.most, output or 0)
        is_unlimited = output is None and amount != 0
        return Bound(amount or 0.0, amount is not None, is_unlimited, rate is not None)

    def likely_cost(self, usage: Usage) -> float | None:
        """The cost of an attempt that reported none, and whose tokens or price are unknown."""
        if usage.input_tokens is not None:
            return self._cost(self._rate(), usage.input_tokens, self._billed_output(usage))
        output = (self._most_output() or 0) * _LIKELY_SHARE_OF_OUTPUT
        return self._cost(self._rate(), self._size.likely, output)

    def note_reply(self, usage: Usage, price: Price | None) -> float | None:
        """Remember that the model has replied. Returns its cost for a token, if that is news.

        `price` is that of the model that answered, which may not be the one that was asked for.
        """
        rate, cost = None, usage.cost if price is self.price else cost_of(usage, price)
        if cost is not None:
            rate = cost / ((usage.input_tokens or self._size.likely) + self._billed_output(usage))
        elif self.price is None:
            return None
        for rates in self._rates:
            if len(rates) >= _MOST_MODELS and self.payee not in rates:
                rates.clear()
            rates[self.payee] = max(rates.get(self.payee, 0.0), rate or 0.0)
        return rate

    def _rate(self) -> float | None:
        known = [rates[self.payee] for rates in self._rates if self.payee in rates]
        return max(known) if known else None

    def _billed_output(self, usage: Usage) -> int:
        return (usage.output_tokens or 0) if self._is_chat else 0

    def _most_output(self) -> int | None:
        if isinstance(self._provider, Chat) and isinstance(self._request, DecisionRequest):
            return self._provider.output_limit(self._request)
        # A decision model's output is far shorter than the request.
        return round(self._size.likely) if self.price and self.price.output else 0

    def _cost(self, rate: float | None, sent: float, received: float) -> float | None:
        """A provider may report more than its price, so take the higher of the two."""
        if self.price is None:
            return None if rate is None else rate * (sent + received)
        return max(cost_of_tokens(self.price, sent, received), (rate or 0.0) * (sent + received))
