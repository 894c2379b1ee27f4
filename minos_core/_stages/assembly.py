"""Joins a list of stages to its provider, with what the pipeline itself adds between them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, cast

from msgspec import structs

from minos_core._answers.response import Outcome
from minos_core._chain import Inner, Stage
from minos_core._effects import Flow, Invoke
from minos_core._errors import DecisionError
from minos_core._guard import guard
from minos_core._providers.base import Metadata, Provider, Runtime
from minos_core._request import DecisionRequest, SplitContext
from minos_core._stages.breaker import CircuitBreaker
from minos_core._stages.budget import Budget
from minos_core._stages.cache.stage import Cache
from minos_core._stages.hedge import Hedge
from minos_core._stages.logging import Logging
from minos_core._stages.rate_limit import RateLimit
from minos_core._stages.retries import Retries
from minos_core._stages.telemetry import Telemetry

OBSERVERS = (Telemetry, Logging)


class Remembers(Protocol):
    """A `Fallback`, or one of its routes, as the chain to a provider needs it."""

    def _memory_of(self, provider: Metadata) -> CircuitBreaker | None: ...

    def _falls_back(self, error: DecisionError) -> bool: ...

    @property
    def _has_spare(self) -> bool: ...


def assemble_chain(
    stages: Sequence[Stage], provider: Provider, runtime: Runtime, route: Remembers | None = None
) -> Inner:
    """`route` is the way by which a `Fallback` outside these stages reaches the provider."""
    joined, place = list(stages), _where_attempts_begin(stages)
    fallbacks: list[Remembers] = [
        cast(Remembers, s) for s in (*stages[:place], route) if hasattr(s, "_memory_of")
    ]
    retries_at = next((i for i in range(place, len(stages)) if _is_plain_retries(stages[i])), None)
    memories = [
        memory
        for fallback in fallbacks
        # In a batch the last provider is waited for, which is the pacer's job.
        if (memory := fallback._memory_of(provider.metadata))
        and (fallback._has_spare or runtime._pace is None)
    ]
    at = place if retries_at is None else retries_at
    if runtime._pace is None:
        at += retries_at is not None
        joined[at:at] = memories
    else:  # a provider that is passed over must not set the pace
        retries = None if retries_at is None else joined.pop(at)
        falls_back = next((each._falls_back for each in fallbacks if each._has_spare), None)
        joined[at:at] = [*memories, runtime._pace(retries, falls_back)]
    if runtime._meter is not None:
        joined.append(runtime._meter(stages))
    if type(provider).split is not Provider.split:
        split = guard(provider.split, runtime, answers=True)

        def splitting(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
            if runtime._pace is not None:
                request = structs.replace(request, context=SplitContext(request.context))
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
        if isinstance(stage, Retries | CircuitBreaker | Hedge | Budget | RateLimit):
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
