"""How stages are joined to each other and to a provider."""

import hashlib
from collections.abc import Callable, Sequence
from typing import TypeAlias
from weakref import WeakKeyDictionary

from minos_core._answers.response import Outcome
from minos_core._effects import Flow
from minos_core._guard import Step, guard
from minos_core._providers.base import Provider, Runtime
from minos_core._request import DecisionRequest


class Inner:
    """The rest of the pipeline, as a stage sees it. Call it with a request to get a flow.

    `metadata` is the provider's, `clock` the one that deadlines are on, and `runtime` has the
    client's timeout, limits and source of randomness.
    """

    __slots__ = (
        "_end",
        "_identity",
        "_metered",
        "_next",
        "_provider",
        "_routed",
        "_stages",
        "_step",
        "clock",
        "metadata",
        "runtime",
    )

    def __init__(
        self,
        stages: Sequence["Stage"],
        provider: Provider,
        runtime: Runtime,
        end: Step | None = None,
    ) -> None:
        self.metadata = provider.metadata
        self.clock = runtime.clock
        self.runtime = runtime
        self._stages = tuple(stages)
        self._provider = provider
        self._end = end
        self._metered: Inner | None = None
        self._identity: bytes | None = None
        self._routed: WeakKeyDictionary[object, Inner] | None = None  # by the route to each
        self._next: Inner | Runtime = runtime
        if stages:
            # A bound method is called without the argument tuple that a callable object needs.
            stage = stages[0]
            self._step = guard(stage if hasattr(stage, "__qualname__") else stage.__call__, runtime)  # type: ignore[operator]
            self._next = Inner(stages[1:], provider, runtime, end)
        else:
            self._step = guard(end or provider.evaluate, runtime, answers=end is None)

    def __call__(self, request: DecisionRequest) -> Flow[Outcome]:
        return self._step(request, self._next)

    @property
    def identity(self) -> bytes:
        """A digest of what can change an answer from here inwards."""
        if self._identity is None:
            self._identity = identity_of(self._provider, self._stages)
        return self._identity


def identity_of(provider: Provider, stages: Sequence[object]) -> bytes:
    digest = hashlib.sha256(provider.identity)
    for stage in stages:
        if identity := getattr(stage, "identity", None):
            digest.update(hashlib.sha256(identity).digest())
    return digest.digest()


Stage: TypeAlias = Callable[[DecisionRequest, Inner], Flow[Outcome]]
