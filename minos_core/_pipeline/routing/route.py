"""How a stage reaches another provider, which has stages of its own."""

from msgspec import structs

from minos_core._answers.response import Outcome
from minos_core._chain.inner import Inner, Stage, call_for, identity_of
from minos_core._flow.effects import Flow
from minos_core._flow.request import DecisionRequest
from minos_core._pipeline.builder import route_chain, without_observers
from minos_core._pipeline.pipeline import Pipeline, call_of
from minos_core._providers.base import Provider


class Route:
    """Lets a stage send a request to another provider.

    A stage must list its routes in a `routes` attribute, and include each route's `identity` in its
    own. Requests count towards the client's `Budget`, unless the target has one of its own.

    Args:
        target: A provider, which gets the default retries, or a `Pipeline`.

    Attributes:
        provider: The target's provider.
        stages: The target's stages, without those that only observe.
        metadata: The target's `Metadata`.
        identity: Bytes that identify the provider, its stages and its model in cache keys.

    Raises:
        ValueError: `target` is neither a provider nor a `Pipeline`.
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
        """Send `request` to this route's provider, using that provider's own model.

        Args:
            request: The request to send.
            beside: The calling stage's `inner`.
            breaker: A stage to run around each attempt at this provider. See `Call.breaker`.

        Returns:
            A flow whose result is the response or the error.
        """
        pipeline, runtime = self._pipeline, beside.runtime
        if self._has_own_settings:
            runtime = structs.replace(runtime, timeout=pipeline.timeout, limits=pipeline.limits)
        chain = route_chain(self, self.stages, pipeline.provider, runtime, beside)
        call, own = call_for(request, beside), call_of(pipeline)
        later_fallbacks = (
            call.fallbacks[call.fallbacks.index(self) + 1 :] if self in call.fallbacks else ()
        )
        call = structs.replace(
            call,
            tenant=call.tenant + own.tenant,
            budgets=tuple(dict.fromkeys(call.budgets + own.budgets)),
            fallbacks=later_fallbacks,
            breaker=breaker,
        )
        return chain(request.replace(model=self.metadata.model, attempt=0, call=call))
