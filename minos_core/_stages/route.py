"""Another provider, with stages of its own, as `Fallback` and `Escalate` reach it."""

from msgspec import structs

from minos_core._answers.response import Outcome
from minos_core._chain import Inner, identity_of
from minos_core._effects import Flow
from minos_core._pipeline import Pipeline
from minos_core._providers.base import Provider
from minos_core._request import DecisionRequest
from minos_core._stages.logging import Logging
from minos_core._stages.telemetry import Telemetry

_OBSERVERS = (Telemetry, Logging)


class Route:
    def __init__(self, target: Provider | Pipeline) -> None:
        if not isinstance(target, Provider | Pipeline):
            raise ValueError(f"expected a provider or a Pipeline, not {type(target).__name__}")
        self._has_own_settings = isinstance(target, Pipeline)
        self._pipeline = target if isinstance(target, Pipeline) else Pipeline(target)
        self._stages = [s for s in self._pipeline.stages if not isinstance(s, _OBSERVERS)]
        self.metadata = self._pipeline.metadata
        model = self.metadata.model or ""
        self.identity = identity_of(self._pipeline.provider, self._stages) + model.encode()

    def ask(self, request: DecisionRequest, beside: Inner) -> Flow[Outcome]:
        """Send `request` here instead of to `beside`, with this provider's own model."""
        runtime, pipeline = beside._runtime, self._pipeline
        if self._has_own_settings:
            runtime = structs.replace(runtime, timeout=pipeline.timeout, limits=pipeline.limits)
        # Observed just as the first provider is, so that tokens are counted once.
        observers = [stage for stage in beside._stages if isinstance(stage, _OBSERVERS)]
        chain = Inner([*observers, *self._stages], pipeline.provider, runtime)
        return chain(request.replace(model=self.metadata.model, attempt=0))
