"""Finds what a request would be by the time that it reached the provider, without sending it."""

from contextlib import suppress

from minos_core._answers.response import Outcome
from minos_core._chain.inner import Inner
from minos_core._chain.traits import Traits, needs_guard, traits_of
from minos_core._flow.effects import Flow
from minos_core._flow.request import DecisionRequest


class _Reached(Exception):
    """Stops the stages on their way in, so that none of them sees an outcome."""


class Preview:
    """Runs the stages of `inner` that may edit a request: the user's own that declare nothing."""

    def __init__(self, inner: Inner) -> None:
        self._inner = inner
        self.stages = [
            stage
            for stage in inner.stages
            if traits_of(stage) == Traits() and needs_guard(stage, "__call__")
        ]

    def of(self, request: DecisionRequest) -> Flow[DecisionRequest | None]:
        """The first request that those stages pass on, or None if they pass on none."""
        reached: list[DecisionRequest] = []

        def stop(edited: DecisionRequest, inner: Inner) -> Flow[Outcome]:
            reached.append(edited)
            raise _Reached

        with suppress(_Reached):
            chain = Inner([*self.stages, stop], self._inner.provider, self._inner.runtime)
            yield from chain(request)
        return reached[0] if reached else None
