"""What the pipeline needs from a provider."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from datetime import date
from typing import Any, Self

from msgspec import Struct, field

from minos_core._answers.response import Outcome
from minos_core._clock import Clock
from minos_core._effects import Flow, finished, without_query
from minos_core._errors import DecisionError, UnsupportedError, ValidationError
from minos_core._estimates import CostHistory
from minos_core._request import DecisionRequest, ServiceRequest, state_json
from minos_core._settings import Frozen, Limits


class Metadata(Struct, frozen=True):
    """Who answers: the provider's name, the URL that decisions go to, and the default model."""

    provider: str = "unknown"
    endpoint: str | None = None
    model: str | None = None


class Model(Struct, frozen=True):
    """One entry of a provider's listing."""

    name: str
    description: str | None = None
    release_date: date | None = None


class Runtime(Struct, frozen=True):
    """The settings of the pipeline that a provider is called from."""

    timeout: float
    limits: Limits
    clock: Clock
    random: Callable[[], float]
    _costs: CostHistory = field(default_factory=CostHistory)  # shared by a client's views

    def state_json(self, request: DecisionRequest) -> bytes | ValidationError:
        """The state as JSON (a string, an object or an array), or the error to return for it."""
        return state_json(request, self.limits.max_depth)


class Provider(Frozen, ABC, fixed="metadata"):
    """The end of a pipeline. Subclass it, set `metadata` and write `evaluate`.

    Each method is a flow: it does no IO, but yields effects. It returns or raises a
    `DecisionError` for an expected failure, and may be called from many threads at once.
    """

    metadata: Metadata = Metadata()

    @property
    def identity(self) -> bytes:
        """Every setting that can change an answer, for the cache's key. Never a credential."""
        kind = type(self)
        return f"{kind.__module__}.{kind.__qualname__} {self.metadata.endpoint}".encode()

    @abstractmethod
    def evaluate(self, request: DecisionRequest, runtime: Runtime) -> Flow[Outcome]:
        """Make one attempt. Answers that do not fit the questions become `InvalidResponse`."""

    def split(
        self, request: DecisionRequest, ask: Callable[[DecisionRequest], Flow[Outcome]]
    ) -> Flow[Outcome]:
        """Override this if one call takes several requests: `ask` each part, and combine them.

        It runs inside the cache and outside `Retries`. So the call is cached whole, and each part
        has its own retries and permit on its way to `evaluate`.
        """
        return ask(request)

    def evaluate_raw(
        self, request: ServiceRequest, runtime: Runtime
    ) -> Flow[dict[str, Any] | DecisionError]:
        """Answer `request.body`, a System One request, with a System One reply as plain data."""
        name = self.metadata.provider
        return finished(UnsupportedError(f"{name} does not take raw System One requests"))

    def list_models(
        self, request: ServiceRequest, runtime: Runtime
    ) -> Flow[list[Model] | DecisionError]:
        """Give the models that this provider has."""
        return finished(UnsupportedError(f"{self.metadata.provider} has no model listing"))

    def with_options(
        self,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> Self:
        """A copy for a client's view, with another key and more headers and body fields.

        Raises `ValueError` for a wrong value, or if the provider has no such settings.
        """
        raise ValueError(f"{type(self).__name__} takes no api_key, headers or extra_body")

    def __repr__(self) -> str:
        about = self.metadata
        endpoint = about.endpoint and without_query(about.endpoint)
        return f"{type(self).__name__}(endpoint={endpoint!r}, model={about.model!r})"
