"""Closes the stages of a chain, and those of its routes."""

from collections.abc import Iterable, Iterator

from minos_core._chain.traits import routes_of, unwrapped
from minos_core._flow.effects import Flow, Invoke


def close_each(parts: Iterable[object]) -> Flow[None]:
    """Close each part once. If any fails, close the rest and then raise the first error."""
    failure = None
    for part in {id(unwrapped(part)): part for part in _with_routed(parts)}.values():
        close = getattr(part, "close", None) or getattr(part, "aclose", None)
        try:
            if close is not None:
                yield Invoke(close)
        except Exception as error:
            failure = failure or error
    if failure is not None:
        raise failure


def _with_routed(parts: Iterable[object]) -> Iterator[object]:
    for part in parts:
        yield part
        for route in routes_of(part):
            yield from _with_routed(route.stages)
