"""Another provider, with stages of its own, as a routing stage reaches it."""

from msgspec import structs

from minos_core._answers.response import Outcome
from minos_core._chain.builder import route_chain, without_observers
from minos_core._chain.inner import Inner, Stage, identity_of
from minos_core._effects import Flow
from minos_core._pipeline import Pipeline
from minos_core._providers.base import Provider
from minos_core._request import DecisionRequest


class Route:
    """The way from a stage to another provider: a bare one, with default retries, or a `Pipeline`.

    It comes under the client's `Budget`, unless the pipeline has one of its own. A stage lists its
    routes in a `routes` attribute, and makes their `identity` part of its own. Raises `ValueError`
    for any other target.
    """

    def __init__(self, target: Provider | Pipeline) -> None:
        if not isinstance(target, Provider | Pipeline):
            raise ValueError(f"expected a provider or a Pipeline, not {type(target).__name__}")
        self._has_own_settings = isinstance(target, Pipeline)
        self._pipeline = target if isinstance(target, Pipeline) else Pipeline(target)
        self.provider = self._pipeline.provider
        self.stages = without_observers(self._pipeline.stages)
        self.metadata = self._pipeline.metadata
        model = self.metadata.model or ""
        self.identity = identity_of(self._pipeline.provider, self.stages) + model.encode()

    def ask(
        self, request: DecisionRequest, beside: Inner, *, breaker: Stage | None = None
    ) -> Flow[Outcome]:
        """Send `request` here, with this provider's own model.

        `beside` is the stage's `inner`. `breaker` is this provider's `Call.breaker`.
        """
        pipeline, runtime = self._pipeline, beside.runtime
        if self._has_own_settings:
            runtime = structs.replace(runtime, timeout=pipeline.timeout, limits=pipeline.limits)
        chain = route_chain(self, self.stages, pipeline.provider, runtime, beside)
        call, own = beside._in_this_call(request).call, pipeline._call
        behind = call.fallbacks[call.fallbacks.index(self) + 1 :] if self in call.fallbacks else ()
        call = structs.replace(
            call,
            tenant=call.tenant + own.tenant,
            budgets=tuple(dict.fromkeys(call.budgets + own.budgets)),
            fallbacks=behind,
            breaker=breaker,
        )
        return chain(request.replace(model=self.metadata.model, attempt=0, call=call))
