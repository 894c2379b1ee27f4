"""Works out what each attempt cost, whether or not a budget applies.

An attempt that may have reached the provider costs what the provider reports. Failing that, it
costs its tokens times a price, and failing that, an estimate. A reply with an error status costs
only what it reports.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from minos_core._answers.response import DecisionResponse
from minos_core._errors import DecisionError
from minos_core._flow.effects import Flow
from minos_core._flow.estimates import Size
from minos_core._flow.request import LISTING, AnyRequest
from minos_core._flow.runtime import Metadata, Runtime
from minos_core._money.account import Payee, Reservation
from minos_core._money.prices import FREE, Price, Prices, cost_of
from minos_core._providers.registry import published_price
from minos_core._providers.replies import raw_origin
from minos_core._usage import NO_USAGE, Usage

# Errors with no status after which the provider may well have done the work.
_MAY_BE_BILLED = ("Timeout", "Network", "InvalidResponse", "Refused", "Disposed")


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
    return published_price(provider)


def error_if_spent(
    budgets: Sequence[Any], request: AnyRequest, metadata: Metadata
) -> DecisionError | None:
    """The error that one of `budgets` is already sure to give. It reserves nothing."""
    is_free = price_for(budgets, metadata.provider, request.model) == FREE
    for budget in budgets:
        error: DecisionError | None = budget._account.blocking_error(
            (metadata, request.model), is_free
        )
        if error:
            return error
    return None


def reserve(
    reservations: list[Reservation], request: AnyRequest, metadata: Metadata, runtime: Runtime
) -> Flow[DecisionError | None]:
    """Wait for room in each of the call's budgets. The caller releases all of `reservations`."""
    payee = metadata, request.model
    budgets: Sequence[Any] = request.call.budgets
    size = Size(request, runtime.limits.max_depth)
    price = price_for(budgets, metadata.provider, request.model)

    def estimate() -> tuple[float | None, bool]:
        known = _from_history(budgets, payee, size, runtime)
        return (_from_price(size, price), False) if known is None else (known, True)

    for budget in budgets:
        reservations.append(reservation := Reservation(budget._account, payee, estimate))
        if error := (yield from reservation.wait_for_room(request, runtime)):
            return error
    return None


def count_cost(attempt: Any, reservations: Sequence[Reservation], runtime: Runtime) -> None:
    """Work out `attempt.cost`, and book it to each budget."""
    request, outcome, metadata = attempt.request, attempt.outcome, attempt.metadata
    if not attempt.was_sent or request.operation == LISTING:
        return
    usage, model = _reported(outcome)
    if usage is None:
        return
    budgets, payee = request.call.budgets, (metadata, request.model)
    price = price_for(budgets, metadata.provider, model, request.model)
    size = Size(request, runtime.limits.max_depth)
    cost = cost_of(usage, price)
    if cost is not None:
        runtime._costs.add(payee, size, cost)
        for budget in budgets:
            budget._account.costs.add(payee, size, cost)
    elif (cost := _from_history(budgets, payee, size, runtime)) is None:
        cost = _from_price(size, price)
    attempt.cost, attempt.is_estimated = cost, usage.cost is None and cost != 0
    for reservation in reservations:
        reservation.book(cost, attempt.is_estimated, not isinstance(outcome, BaseException))
    if usage.cost is None and not isinstance(outcome, BaseException):
        for budget in budgets:
            _warn_if_no_price_matches(budget, payee, model)


def _reported(outcome: object) -> tuple[Usage | None, str | None]:
    """The reported usage, and the model that answered. The usage is None if nothing is owed."""
    if isinstance(outcome, DecisionResponse):
        return (None if outcome.is_cached else outcome.usage), outcome.model
    if isinstance(outcome, dict):
        origin, _ = raw_origin(outcome)
        return origin.usage, origin.model
    if not isinstance(outcome, DecisionError):
        return NO_USAGE, None  # it was cancelled
    is_unbilled = outcome.usage == NO_USAGE and (
        outcome.kind not in _MAY_BE_BILLED if outcome.status is None else outcome.status >= 300
    )
    return (None if is_unbilled else outcome.usage), outcome.model


def _from_history(
    budgets: Sequence[Any], payee: Payee, size: Size, runtime: Runtime
) -> float | None:
    for costs in (*(budget._account.costs for budget in budgets), runtime._costs):
        if (cost := costs.most_for(payee, size)) is not None:
            return float(cost)
    return None


def _from_price(size: Size, price: Price | None) -> float | None:
    return cost_of(Usage(round(size.tokens)), price)


def _warn_if_no_price_matches(budget: Any, payee: Payee, answered_by: str | None) -> None:
    (metadata, model), checked = payee, budget._account.prices_checked
    if not isinstance(budget.price, Mapping) or payee in checked:
        return
    checked.add(payee)
    names = dict.fromkeys(filter(None, [answered_by, model, metadata.provider]))
    needs_no_price = metadata.provider == "fake" or price_for((), metadata.provider) is FREE
    if not needs_no_price and given_price(budget.price, metadata.provider, names) is None:
        warnings.warn(
            f"the budget has prices for {', '.join(budget.price)}, but none matches this call; "
            f"name one of {', '.join(names)}",
            stacklevel=1,
        )
