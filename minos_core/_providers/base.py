"""What the pipeline needs from a provider."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import date
from typing import Any

from msgspec import Struct

from minos_core._answers.response import Origin, Outcome
from minos_core._clock import Clock
from minos_core._effects import Flow, finished, without_query
from minos_core._errors import DecisionError, UnsupportedError
from minos_core._request import DecisionRequest, ServiceRequest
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


class RawReply(Struct, frozen=True):
    """A raw call's data, with what the signals report about it."""

    data: dict[str, Any]
    origin: Origin
    confidences: tuple[float, ...]


class Provider(Frozen, ABC):
    """The end of a pipeline. Subclass it to answer by some other means than the built-in ones."""

    metadata: Metadata = Metadata()

    @property
    def identity(self) -> bytes:
        """Every setting that can change an answer, for the cache's key. Never a credential."""
        kind = type(self)
        return f"{kind.__module__}.{kind.__qualname__} {self.metadata.endpoint}".encode()

    @abstractmethod
    def evaluate(self, request: DecisionRequest, runtime: Runtime) -> Flow[Outcome]:
        """Make one attempt."""

    def _evaluate_raw(
        self, request: ServiceRequest, runtime: Runtime
    ) -> Flow[RawReply | DecisionError]:
        name = self.metadata.provider
        return finished(UnsupportedError(f"{name} does not take raw System One requests"))

    def _list_models(
        self, request: ServiceRequest, runtime: Runtime
    ) -> Flow[list[Model] | DecisionError]:
        return finished(UnsupportedError(f"{self.metadata.provider} has no model listing"))

    def __repr__(self) -> str:
        about = self.metadata
        endpoint = about.endpoint and without_query(about.endpoint)
        return f"{type(self).__name__}(endpoint={endpoint!r}, model={about.model!r})"
