"""Joins a list of stages to its provider, with what the pipeline itself adds between them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from minos_core._answers.response import Outcome
from minos_core._chain import Inner, Stage
from minos_core._effects import Flow, Invoke
from minos_core._guard import guard
from minos_core._providers.base import Provider, Runtime
from minos_core._request import DecisionRequest
from minos_core._stages.cache.stage import Cache
from minos_core._stages.logging import Logging
from minos_core._stages.rate_limit import RateLimit
from minos_core._stages.retries import Retries
from minos_core._stages.telemetry import Telemetry

OBSERVERS = (Telemetry, Logging)


def assemble_chain(
    stages: Sequence[Stage], provider: Provider, runtime: Runtime, fallback: object = None
) -> Inner:
    """`fallback` is the `Fallback` outside these stages that has another provider to try."""
    joined, place = list(stages), _where_attempts_begin(stages)
    if runtime._pace is not None:
        rules = [getattr(s, "should_fall_back", None) for s in (*stages[:place], fallback)]
        falls_back = next(filter(None, rules), None)
        at = next((i for i in range(place, len(stages)) if _is_plain_retries(stages[i])), None)
        retries = None if at is None else joined.pop(at)
        joined.insert(place if at is None else at, runtime._pace(retries, falls_back))
    if type(provider).split is not Provider.split:
        split = guard(provider.split, runtime, answers=True)

        def splitting(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
            return split(request, inner)

        joined.insert(place, splitting)
    return Inner(joined, provider, runtime)


def _is_plain_retries(stage: Stage) -> bool:
    return type(stage).__call__ is Retries.__call__


def _where_attempts_begin(stages: Sequence[Stage]) -> int:
    """Inside every stage that is about a whole call, and outside those about an attempt."""
    place = len(stages)
    for index, stage in reversed(list(enumerate(stages))):
        if isinstance(stage, (Cache, *OBSERVERS)) or hasattr(stage, "routes"):
            break
        if isinstance(stage, Retries | RateLimit):
            place = index
    return place


def close_each(parts: Iterable[object]) -> Flow[None]:
    failure = None
    for part in {id(part): part for part in _with_routed(parts)}.values():
        close = getattr(part, "close", None) or getattr(part, "aclose", None)
        try:
            if close is not None:
                yield Invoke(close)
        except Exception as error:
            failure = failure or error
    if failure is not None:
        raise failure


def _with_routed(parts: Iterable[Any]) -> Iterator[object]:
    for part in parts:
        yield part
        routes = getattr(part, "routes", ())
        for route in routes if isinstance(routes, Sequence) else ():
            yield from _with_routed(getattr(route, "stages", ()))
