"""Works out what each attempt cost, whether or not a budget applies.

An attempt that may have reached the provider costs what the provider reports. Failing that, it
costs its tokens times a price, and failing that, an estimate. A reply with an error status costs
only what it reports.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from minos_core._answers.response import DecisionResponse
from minos_core._chain.pricing import Quote, given_price, price_for
from minos_core._errors import DecisionError
from minos_core._flow.effects import Flow
from minos_core._flow.request import LISTING, AnyRequest
from minos_core._flow.runtime import Metadata, Runtime
from minos_core._money.account import Payee, Reservation
from minos_core._money.prices import FREE, cost_of, is_free
from minos_core._providers.base import Provider
from minos_core._providers.replies import raw_origin
from minos_core._usage import NO_USAGE, Usage

# Errors with no status after which the provider may well have done the work.
_MAY_BE_BILLED = ("Timeout", "Network", "InvalidResponse", "Refused", "Disposed")
_MOST_WARNINGS = 100


def error_if_spent(
    budgets: Sequence[Any], request: AnyRequest, metadata: Metadata
) -> DecisionError | None:
    """The error that one of `budgets` is already sure to give. It reserves nothing."""
    for budget in budgets:
        error: DecisionError | None = budget._account.blocking_error()
        if error and not is_free(price_for(budgets, metadata.provider, request.model)):
            return error
    return None


def reserve(
    reservations: list[Reservation], quote: Quote, request: AnyRequest, runtime: Runtime
) -> Flow[DecisionError | None]:
    """Wait for room in each of the call's budgets. The caller releases all of `reservations`."""
    budgets: Sequence[Any] = request.call.budgets
    if (refusal := quote.refusal()) and any(budget.max_cost < math.inf for budget in budgets):
        return refusal
    for budget in budgets:
        reservations.append(reservation := Reservation(budget._account, quote.payee, quote.bound))
        if error := (yield from reservation.wait_for_room(request, runtime)):
            return error
    return None


def count_cost(
    attempt: Any,
    provider: Provider,
    quote: Quote | None,
    reservations: Sequence[Reservation],
    runtime: Runtime,
) -> None:
    """Work out `attempt.cost`, and book it to each budget."""
    request, outcome, metadata = attempt.request, attempt.outcome, attempt.metadata
    if not attempt.was_sent or request.operation == LISTING:
        return
    usage, model = _reported(outcome)
    if usage is None:
        return
    budgets, is_answer = request.call.budgets, not isinstance(outcome, BaseException)
    quote = quote or Quote(request, provider, runtime)
    price = price_for(budgets, metadata.provider, model, request.model)
    has_replied = is_answer or usage != NO_USAGE
    rate = quote.note_reply(usage, price) if has_replied else None
    cost = cost_of(usage, price)
    if cost is None:
        cost = quote.likely_cost(usage)
        if (
            cost
            and not is_answer
            and (reserved := max((r.amount for r in reservations), default=0))
        ):
            cost = min(cost, reserved)
    attempt.cost, attempt.is_estimated = cost, usage.cost is None and cost != 0
    for reservation in reservations:
        if cost is None:
            reservation.book_unknown(quote.likely_tokens, has_replied)
        else:
            reservation.book(cost, attempt.is_estimated, rate)
    if usage.cost is None and is_answer:
        for budget in budgets:
            _warn_if_no_price_matches(budget, quote.payee, model)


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


def _warn_if_no_price_matches(budget: Any, payee: Payee, answered_by: str | None) -> None:
    (metadata, model), checked = payee, budget._account.prices_checked
    if not isinstance(budget.price, Mapping) or payee in checked or len(checked) >= _MOST_WARNINGS:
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
