"""Books attempts, tokens and cost to the provider and the model that used them."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Origin, Outcome
from minos_core._chain import Inner, Stage
from minos_core._effects import Flow
from minos_core._errors import DecisionError
from minos_core._prices import cost_of, price_for, prices_among
from minos_core._providers.replies import raw_origin
from minos_core._request import DecisionRequest
from minos_core._signals.attributes import (
    CallAttributes,
    call_attributes,
    exception_type,
)
from minos_core._signals.instruments import Instruments, current_instruments
from minos_core._usage import NO_USAGE, Usage


def metered(inner: Inner) -> Inner:
    """A twin of `inner` with a `Meter` at its end, and at the end of every route from it."""
    if inner.runtime._meter is not None:
        return inner
    if inner._metered is None:
        runtime = structs.replace(inner.runtime, _meter=Meter)
        stages: list[Stage] = [*inner._stages, Meter(inner._stages)]
        inner._metered = Inner(stages, inner._provider, runtime, inner._end)
    return inner._metered


class Meter:
    def __init__(self, stages: Sequence[object]) -> None:
        self._prices = prices_among(stages)

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        result: Any = None
        try:
            result = outcome = yield from inner(request)
            return outcome
        except BaseException as error:
            result = error
            raise
        finally:
            if instruments := current_instruments():
                self._book(instruments, request, inner, result)

    def _book(
        self, instruments: Instruments, request: DecisionRequest, inner: Inner, result: object
    ) -> None:
        known = call_attributes(inner.metadata, request.operation, request.model)
        attempt, usage, model = known.served, NO_USAGE, None
        if failure := error_type(result):
            attempt = {**attempt, "error.type": failure}
            usage = result.usage if isinstance(result, DecisionError) else usage
        elif (origin := origin_of(result)) and not origin.is_cached:
            usage, model = origin.usage, origin.model
        instruments.counters["attempts"].add(1, attempt)
        if usage != NO_USAGE:
            book_tokens(instruments, usage, model, known, request)
            price = price_for(self._prices, inner.metadata.provider, request.model)
            if (cost := cost_of(usage, price)) is not None:
                instruments.cost.add(cost, known.by_estimate[usage.cost is None])


def origin_of(result: object) -> Origin | None:
    if isinstance(result, DecisionResponse):
        return result._origin
    return raw_origin(result)[0] if isinstance(result, dict) else None


def error_type(result: object) -> str | None:
    if not isinstance(result, BaseException):
        return None
    return str(result.kind) if isinstance(result, DecisionError) else exception_type(result)


def book_tokens(
    instruments: Instruments,
    usage: Usage,
    model: str | None,
    known: CallAttributes,
    request: object,
) -> None:
    body = getattr(request, "body", None) or ()
    has_images = getattr(request, "images", ()) or "assets" in body
    sides = (
        (instruments.input_tokens, usage.input_tokens),
        (instruments.output_tokens, usage.output_tokens),
    )
    about = known.common if model is None else {**known.common, "gen_ai.response.model": model}
    for (histogram, _), tokens in sides:
        if tokens is not None:
            histogram.record(tokens, about)
    about = known.with_images if has_images else known.with_text
    for (_, counter), tokens in sides:
        if tokens is not None:
            counter.add(tokens, about)
