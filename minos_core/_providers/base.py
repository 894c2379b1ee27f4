"""What the pipeline needs from a provider."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from datetime import date
from typing import Any, Self

from msgspec import Struct

from minos_core._answers.response import Outcome
from minos_core._errors import DecisionError, UnsupportedError
from minos_core._flow.effects import Flow, finished, without_query
from minos_core._flow.request import DecisionRequest, ServiceRequest
from minos_core._flow.runtime import Metadata, Runtime
from minos_core._support.settings import Frozen


class Model(Struct, frozen=True):
    """One entry of a provider's model listing. `name` is what to pass as `model`."""

    name: str
    description: str | None = None
    release_date: date | None = None


class Provider(Frozen, ABC, fixed="metadata"):
    """The base class of whatever answers questions. Set `metadata` and write `evaluate`.

    `evaluate`, `split`, `evaluate_raw` and `list_models` are flows: they do no IO, but yield
    effects. They return or raise a `DecisionError` for an expected failure, and may be called from
    many threads at once.

    A subclass may also set `capabilities` to a `Capabilities`, which has no default.
    """

    metadata: Metadata = Metadata()

    @property
    def identity(self) -> bytes:
        """Every setting that can change an answer, for the cache's key. Never a credential."""
        kind = type(self)
        return f"{kind.__module__}.{kind.__qualname__} {self.metadata.endpoint}".encode()

    @abstractmethod
    def evaluate(self, request: DecisionRequest, runtime: Runtime) -> Flow[Outcome]:
        """Make one attempt, and return a `DecisionResponse` or a `DecisionError`.

        Answers that do not fit the questions become an `InvalidResponseError`.
        """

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
        """Answer `request.body`, a System One request, with a System One reply as plain data.

        By default it returns `UnsupportedError`.
        """
        name = self.metadata.provider
        return finished(UnsupportedError(f"{name} does not take raw System One requests"))

    def list_models(
        self, request: ServiceRequest, runtime: Runtime
    ) -> Flow[list[Model] | DecisionError]:
        """Return the provider's models. By default it returns `UnsupportedError`."""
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
        metadata = self.metadata
        endpoint = metadata.endpoint and without_query(metadata.endpoint)
        return f"{type(self).__name__}(endpoint={endpoint!r}, model={metadata.model!r})"
