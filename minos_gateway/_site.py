"""One version of the settings, as a client and the rules for its callers."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from minos_client import AsyncClient
from minos_client.internal import Parts
from minos_core import (
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    Flow,
    Inner,
    Model,
    Outcome,
    UnsupportedError,
    Usage,
)
from minos_core.authoring import Attempt, Traits
from minos_gateway._access import Access
from minos_gateway._replies import HttpError, http_error_for

DEFAULT_MODEL = "jev-latest"  # what the official SDKs send when the user names no model
LONG_CONTEXT = "TypeSafe-Danger-Zone-Long-Context"
_LISTING_SECONDS = 60.0
_LOCAL = ("local", "learned")  # they load one model, whatever a caller names
_POLL_SECONDS = 0.1


class _WithCost:
    """A stage that puts what the call was charged in its usage, if the provider did not."""

    traits = Traits(scope="call")
    needs_guard = False

    def __call__(self, request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
        attempts: list[Attempt] = []
        outcome = yield from inner(request.watched_by(attempts.append))
        costs = [each.cost for each in attempts if each.cost is not None]
        if not isinstance(outcome, DecisionResponse) or len(costs) < len(attempts):
            return outcome
        if (usage := outcome.usage).cost == (cost := sum(costs)):
            return outcome
        return outcome.replace(usage=Usage(usage.input_tokens, usage.output_tokens, cost))


class Site:
    """Building one may block, and changes nothing in the `earlier` one. `access` may be given.

    Attributes:
        calls: How many calls are using it.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        overrides: Mapping[str, Any],
        earlier: "Site | None" = None,
        access: Access | None = None,
    ) -> None:
        self.parts: Parts = Parts(earlier.parts if earlier else None, is_gateway=True)
        self.client = AsyncClient.from_config(settings, **overrides, parts=self.parts)
        given = overrides.get("provider")
        is_free = overrides.get("fake") is not None or (
            given is not None and not settings and given.metadata.provider in (*_LOCAL, "fake")
        )
        self.access = access or Access(settings, is_free)
        self.calls = 0
        self._lists_models = settings.get("model") is None
        self._is_model_fixed = not self._lists_models or self.client.metadata.provider in _LOCAL
        self._costing = self.client.with_options(stages=[_WithCost(), *self.client.stages])
        self._views: dict[tuple[str | None, bool], AsyncClient] = {}
        self._listings: dict[str | None, tuple[float, list[Model]]] = {}  # with their expiry

    def load_model(self) -> None:
        """Load a local model now, since that may take a download."""
        if load := getattr(self.client.provider, "load", None):
            load()

    def view(self, tenant: str | None, has_long_context: bool = False) -> AsyncClient:
        if (view := self._views.get((tenant, has_long_context))) is None:
            view = self._costing.with_options(tenant=tenant)
            if has_long_context:
                with suppress(ValueError):  # a local model takes no headers
                    view = view.with_options(headers={LONG_CONTEXT: "true"})
            self._views[tenant, has_long_context] = view
        return view

    def model_for(self, tenant: str | None, asked: str | None) -> str | None:
        """The model to pass on, or None for the provider's own. Raises `HttpError` to deny it."""
        allowed = self.access.models[tenant]
        if allowed is not None and (asked or self.client.metadata.model) not in (*allowed, None):
            problem = f"the model must be one of {', '.join(allowed)}"
            raise HttpError(400, problem, "api_usage_error")
        return None if self._is_model_fixed or asked == DEFAULT_MODEL else asked

    async def models(self, tenant: str | None) -> list[Model]:
        if (allowed := self.access.models[tenant]) is not None:
            return list(map(Model, allowed))
        expires_at, models = self._listings.get(tenant, (0.0, []))
        if not models or expires_at <= time.monotonic():  # cached, since no limiter covers it
            models = await self._providers_models(self.view(tenant))
            self._listings[tenant] = time.monotonic() + _LISTING_SECONDS, models
        return models

    async def _providers_models(self, view: AsyncClient) -> list[Model]:
        default = [Model(view.metadata.model or DEFAULT_MODEL)]
        try:
            return await view.list_models() if self._lists_models else default
        except DecisionError as error:
            if isinstance(error, UnsupportedError) or error.status == 404:
                return default
            raise http_error_for(error) from None

    async def close_when_idle(self) -> None:
        """Closing flushes the records, and settles the budgets' leases."""
        while self.calls:
            await asyncio.sleep(_POLL_SECONDS)
        await self.client.aclose()
