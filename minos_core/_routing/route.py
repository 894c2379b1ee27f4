"""Another provider, with stages of its own, as `Fallback` and `Escalate` reach it."""

from typing import cast
from weakref import WeakKeyDictionary

from msgspec import structs

from minos_core._answers.response import Outcome
from minos_core._chain import Inner, Stage, identity_of
from minos_core._effects import Flow
from minos_core._pipeline import Pipeline
from minos_core._providers.base import Provider
from minos_core._request import DecisionRequest
from minos_core._stages.assembly import OBSERVERS, Remembers, assemble_chain
from minos_core._stages.budget import Budget


class Route:
    """The way from a stage to another provider: a bare one, with default retries, or a `Pipeline`.

    A bare provider comes under the client's `Budget`.
    A stage lists its routes in a `routes` attribute, so that their stages are closed with the
    client, and makes their `identity` part of its own. Raises `ValueError` for any other target.
    """

    _is_paced = True  # in a batch

    def __init__(self, target: Provider | Pipeline) -> None:
        if not isinstance(target, Provider | Pipeline):
            raise ValueError(f"expected a provider or a Pipeline, not {type(target).__name__}")
        self._has_own_settings = isinstance(target, Pipeline)
        self._pipeline = target if isinstance(target, Pipeline) else Pipeline(target)
        self.stages = tuple(s for s in self._pipeline.stages if not isinstance(s, OBSERVERS))
        self.metadata = self._pipeline.metadata
        model = self.metadata.model or ""
        self.identity = identity_of(self._pipeline.provider, self.stages) + model.encode()

    def ask(self, request: DecisionRequest, beside: Inner) -> Flow[Outcome]:
        """Send `request` here, with this provider's own model. `beside` is the stage's `inner`."""
        routed = beside._routed = beside._routed or WeakKeyDictionary()
        chain = routed.get(self) or routed.setdefault(self, self._chain(beside))
        tenant = request._tenant + self._pipeline._tenant
        return chain(request.replace(model=self.metadata.model, attempt=0, _tenant=tenant))

    def _chain(self, beside: Inner) -> Inner:
        runtime, pipeline = beside.runtime, self._pipeline
        # Observed just as the first provider is, so that tokens are counted once.
        stages: list[Stage] = [stage for stage in beside._stages if isinstance(stage, OBSERVERS)]
        stages += self.stages
        if not self._is_paced:
            runtime = structs.replace(runtime, _pace=None)
        if self._has_own_settings:
            runtime = structs.replace(runtime, timeout=pipeline.timeout, limits=pipeline.limits)
        else:
            stages += [stage for stage in beside._stages if isinstance(stage, Budget)]
        return assemble_chain(stages, pipeline.provider, runtime, cast(Remembers, self))
