"""Records attempts, tokens and cost under the provider and the model that used them."""

from msgspec import structs

from minos_core._answers.response import DecisionResponse, Origin
from minos_core._chain.attempts import Attempt
from minos_core._errors import DecisionError
from minos_core._flow.call import PLAIN_CALL, Call
from minos_core._flow.request import DecisionRequest
from minos_core._providers.replies import raw_origin
from minos_core._telemetry.attributes import CallAttributes, error_type
from minos_core._telemetry.instruments import Instruments, current_instruments
from minos_core._usage import NO_USAGE, Usage


def metered(request: DecisionRequest) -> DecisionRequest:
    """`request`, with a watcher that records each of its attempts once, on any route."""
    if request.call is PLAIN_CALL:
        return structs.replace(request, call=_METERED_CALL)
    return (
        request if _record_attempt in request.call.watchers else request.watched_by(_record_attempt)
    )


def _record_attempt(attempt: Attempt) -> None:
    if (instruments := current_instruments()) is None:  # pragma: no cover (reset mid-call)
        return
    request, result = attempt.request, attempt.outcome
    known = instruments.attributes_for(request, attempt.metadata)
    attributes, usage, model = known.with_server, NO_USAGE, None
    if failure := error_type(result):
        attributes = {**attributes, "error.type": failure}
        usage = result.usage if isinstance(result, DecisionError) else usage
    elif (origin := origin_of(result)) and not origin.is_cached:
        usage, model = origin.usage, origin.model
    instruments.counters["attempts"].add(1, attributes)
    if usage != NO_USAGE:
        record_tokens(instruments, usage, model, known, request)
    if attempt.cost is not None and (attempt.cost or usage != NO_USAGE):
        instruments.cost.add(attempt.cost, known.by_estimate[attempt.is_estimated])


_METERED_CALL = Call(watchers=(_record_attempt,))


def origin_of(result: object) -> Origin | None:
    if isinstance(result, DecisionResponse):
        return result._origin
    return raw_origin(result)[0] if isinstance(result, dict) else None


def record_tokens(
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
    attributes = instruments.with_model(known.common, model)
    for (histogram, _), tokens in sides:
        if tokens is not None:
            histogram.record(tokens, attributes)
    attributes = known.with_images if has_images else known.with_text
    for (_, counter), tokens in sides:
        if tokens is not None:
            counter.add(tokens, attributes)
