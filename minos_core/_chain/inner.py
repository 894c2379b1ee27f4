"""One link of the chain: a stage, and a reference to the next link."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from minos_core._answers.response import Outcome
from minos_core._chain.attempts import reported
from minos_core._chain.guard import Step, guard_provider, guard_stage
from minos_core._chain.traits import needs_guard, traits_of
from minos_core._flow.call import PLAIN_CALL, Call
from minos_core._flow.effects import Flow
from minos_core._flow.request import DecisionRequest
from minos_core._flow.runtime import Runtime
from minos_core._providers.base import Provider


class ChainStep:
    """A step that the builder puts between stages. A plain call skips it."""

    def __init__(self, run: Step) -> None:
        self.run = run


class Inner:
    """The rest of the pipeline, as a stage sees it. Call it with a request to get a flow.

    Minos makes these, and passes one to each stage.

    Attributes:
        provider: The provider at the end of the chain.
        metadata: That provider's metadata.
        clock: The clock that deadlines are measured on.
        runtime: The client's timeout, limits and source of randomness.
    """

    __slots__ = (
        "_memo",
        "_next",
        "_plain_next",
        "_plain_step",
        "_stage",
        "_step",
        "clock",
        "metadata",
        "provider",
        "runtime",
    )
    _step: Step
    _plain_step: Step
    _next: Any
    _plain_next: Any

    def __init__(
        self,
        stages: Sequence["Stage | ChainStep"],
        provider: Provider,
        runtime: Runtime,
        end: Step | None = None,
    ) -> None:
        self.provider = provider
        self.metadata = provider.metadata
        self.clock = runtime.clock
        self.runtime = runtime
        self._memo: dict[str, Any] = {}
        self._stage = stage = stages[0] if stages else None
        if stage is None:
            self._plain_step = guard_provider(provider, end or provider.evaluate, runtime)
            self._step = partial(reported, self._plain_step, provider)
            self._next = self._plain_next = runtime
            return
        self._next = onward = Inner(stages[1:], provider, runtime, end)
        if isinstance(stage, ChainStep):
            self._step = stage.run
            self._plain_step, self._plain_next = onward._plain_step, onward._plain_next
            return
        # A bound method is called without the argument tuple that a callable object needs.
        step = stage if hasattr(stage, "__qualname__") else stage.__call__  # type: ignore[operator]
        if needs_guard(stage, "__call__"):
            self._next = _GuardedInner(onward, PLAIN_CALL)
            step = guard_stage(step, runtime, _GuardedInner)
        self._step = self._plain_step = step
        self._plain_next = self._next

    def __call__(self, request: DecisionRequest) -> Flow[Outcome]:
        if request.call is PLAIN_CALL:
            return self._plain_step(request, self._plain_next)
        return self._step(request, self._next)

    @property
    def stages(self) -> tuple["Stage", ...]:
        """The stages from here inwards."""
        return tuple(stage for stage, _ in stages_with_inners(self))

    @property
    def identity(self) -> bytes:
        """A digest of what can change an answer: the provider's and inner stages' `identity`."""
        identity: bytes | None = self._memo.get("identity")
        if identity is None:
            identity = self._memo["identity"] = identity_of(self.provider, self.stages)
        return identity

    @property
    def admission(self) -> tuple[int, ...]:
        """Identifies the limiters and budgets from here inwards.

        Two chains have equal values if their requests must pass the same ones.
        """
        if "admission" not in self._memo:
            gates = (each for t in map(traits_of, self.stages) for each in (t.limiter, t.budget))
            self._memo["admission"] = tuple(id(gate) for gate in gates if gate is not None)
        admission: tuple[int, ...] = self._memo["admission"]
        return admission

    def with_budget(self, budget: Any, request: DecisionRequest) -> Flow[Outcome]:
        """Like `inner(request)`, but the request's attempts also count towards `budget`.

        From then on, the calling stage is also added to each route that has no budget of its own.
        """
        self._memo["has_budget"] = True
        budgets = request.call.budgets
        return self(request if budget in budgets else request.with_call(budgets=(*budgets, budget)))

    def _in_this_call(self, request: DecisionRequest) -> DecisionRequest:
        return request


class _GuardedInner(Inner):
    """What a guarded stage is given as `inner`.

    If the stage builds a new request, this puts the call's record back on it. It also remembers the
    last flow that it returned, so the guard can tell when the stage returned that flow unchanged.
    """

    __slots__ = ("_call", "last_flow")

    def __init__(self, inner: Inner, call: Call) -> None:
        self.provider, self.metadata = inner.provider, inner.metadata
        self.clock, self.runtime = inner.clock, inner.runtime
        self._memo, self._stage = inner._memo, inner._stage
        self._step, self._next = inner._step, inner._next
        self._plain_step, self._plain_next = inner._plain_step, inner._plain_next
        self._call = call
        self.last_flow: object = None

    def __call__(self, request: DecisionRequest) -> Flow[Outcome]:
        flow = self.last_flow = Inner.__call__(self, self._in_this_call(request))
        return flow

    def _in_this_call(self, request: DecisionRequest) -> DecisionRequest:
        is_new = request.call is PLAIN_CALL and self._call is not PLAIN_CALL
        return request.replace(call=self._call) if is_new else request


def stages_with_inners(link: Inner) -> Iterator[tuple["Stage", Inner]]:
    """Each stage from `link` inwards, with the `inner` that it is given."""
    while link._stage is not None:
        if not isinstance(link._stage, ChainStep):
            yield link._stage, link._next
        link = link._next


def applies_a_budget(inner: Inner) -> bool:
    """Whether the stage that is given `inner` has called its `with_budget`."""
    return "has_budget" in inner._memo


def chains_to(route: object, beside: Inner) -> dict[int, Inner]:
    """Where to keep the chains to `route` that were built for the stage that is given `beside`."""
    if "routes" not in beside._memo:
        beside._memo["routes"] = WeakKeyDictionary()
    chains: dict[int, Inner] = beside._memo["routes"].setdefault(route, {})
    return chains


def call_for(request: DecisionRequest, inner: Inner) -> Call:
    """The record of the call in progress, even if a user's stage has built `request` anew."""
    return inner._in_this_call(request).call


def identity_of(provider: Provider, stages: Sequence[object]) -> bytes:
    digest = hashlib.sha256(provider.identity)
    for stage in stages:
        if identity := getattr(stage, "identity", None):
            digest.update(hashlib.sha256(identity).digest())
    return digest.digest()


Stage: TypeAlias = Callable[[DecisionRequest, Inner], Flow[Outcome]]
