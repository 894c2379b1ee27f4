"""Everything about a client that does not wait."""

import os
import random as system_random
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Generic, Literal, NoReturn, Self, TypedDict, TypeVar, Unpack

from minos_client._drivers.base import Driver
from minos_client._transport.builtin import HttpTransport
from minos_client._transport.protocols import AsyncTransport, Transport
from minos_client._transport.proxies import Proxies
from minos_core import (
    Budget,
    Cache,
    Clock,
    DecisionError,
    Flow,
    Image,
    Limiter,
    Limits,
    Metadata,
    Noul,
    Pipeline,
    Provider,
    Question,
    QuestionSet,
    Retries,
    Score,
    Stage,
    UnsupportedError,
)
from minos_core.authoring import Batch, PackCheck, TenantOptions, ViewOptions

T = TypeVar("T")
D = TypeVar("D", bound=Driver[Any])
DEFAULT_RETRIES, DEFAULT_LIMITS, SYSTEM_CLOCK = Retries(), Limits(), Clock()
ASYNC_INPUT = object()  # stands for states that the async client feeds to the batch itself


class ClientOptions(TypedDict, total=False):
    """The keyword arguments of every client, for an adapter to pass on. See `Client`."""

    timeout: float
    retries: Retries | None
    cache: Cache | None
    limiter: Limiter | None
    budget: Budget | None
    stages: Iterable[Stage] | None
    transport: Transport | AsyncTransport | None
    limits: Limits
    clock: Clock
    random: Callable[[], float]
    deadline: float | None
    tenants: Mapping[str, TenantOptions] | None


class CallOptions(TypedDict, total=False):
    """The keyword arguments of one call. See `Client.evaluate`."""

    model: str | None
    images: Iterable[Image] | None
    deadline: float | None
    context: Mapping[str, Any] | None


class RankOptions(TypedDict, total=False):
    """The keywords of `rank`."""

    question: Question[Noul] | Question[Score[Any]] | None
    top: int | None
    pack: int | None
    deadline: float | None
    context: Mapping[str, Any] | None


class BatchOptions(CallOptions, total=False):
    """The keywords of a batch: those of each of its calls, and its own."""

    pack: int | Literal["auto"] | PackCheck | None
    patience: float
    read_ahead: int | None
    stop_on_outage: bool


class BaseClient(Generic[D]):
    _send_method: ClassVar[str]
    _driver_class: type[D]

    def __init__(
        self,
        provider: Provider | None = None,
        *,
        timeout: float = 60.0,
        retries: Retries | None = DEFAULT_RETRIES,
        cache: Cache | None = None,
        limiter: Limiter | None = None,
        budget: Budget | None = None,
        stages: Iterable[Stage] | None = None,
        transport: Transport | AsyncTransport | None = None,
        limits: Limits = DEFAULT_LIMITS,
        clock: Clock = SYSTEM_CLOCK,
        random: Callable[[], float] = system_random.random,
        http: object = None,
        deadline: float | None = None,
        tenants: Mapping[str, TenantOptions] | None = None,
    ) -> None:
        """See `Client` for the arguments. An invalid setting raises `ValueError`."""
        policy: dict[str, Any] = {} if retries is DEFAULT_RETRIES else {"retries": retries}
        self._pipeline = Pipeline(
            provider,
            timeout=timeout,
            cache=cache,
            limiter=limiter,
            budget=budget,
            stages=stages,
            limits=limits,
            clock=clock,
            random=random,
            deadline=deadline,
            tenants=tenants,
            **policy,
        )
        self._is_view = False
        self._owned: list[object] = []
        if transport is None:
            if http is None and self.metadata.endpoint:
                _check_proxy(self.metadata.endpoint)
            transport = self.make_transport(http)
            self._owned.append(transport)
        elif http is not None:
            raise ValueError("give http= or transport=, not both")
        elif not callable(getattr(transport, self._send_method, None)):
            name = type(self).__name__
            raise ValueError(f"the transport of a {name} needs a {self._send_method} method")
        self._driver = self._driver_class(transport, limits, clock)

    def make_transport(self, http: Any) -> Transport | AsyncTransport:
        """Make the client's transport. An adapter overrides this.

        Args:
            http: The session that the app passed as `http=`, or None.

        Returns:
            A transport that the client owns. The client calls its `close` or `aclose`, if any.

        Raises:
            ValueError: This client cannot use `http`.
        """
        if http is not None:
            raise ValueError("http= is for an adapter's client, such as minos_httpx.Client")
        return HttpTransport()

    @property
    def provider(self) -> Provider:
        """The provider that is asked first."""
        return self._pipeline.provider

    @property
    def metadata(self) -> Metadata:
        """The provider's name, endpoint and default model."""
        return self._pipeline.metadata

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The stages, outermost first."""
        return self._pipeline.stages

    @property
    def timeout(self) -> float:
        """Seconds for one attempt."""
        return self._pipeline.timeout

    @property
    def limits(self) -> Limits:
        """The bounds on replies, states and connections."""
        return self._pipeline.limits

    def with_options(self, **options: Unpack[ViewOptions]) -> Self:
        """Make a cheap view of this client: the same connections and stages, other settings.

        Views share cache entries only if they have equal credentials. Closing a view does nothing,
        and closing the client closes its views too.

        Args:
            **options: `api_key`, `timeout`, `limiter` and `stages` replace the client's.
                `headers` and `extra_body` are added to the provider's.
                `budget` covers the view's requests on every route, in addition to the client's.
                `tenant` gives the view its own cache entries, circuits, connections and records,
                and that tenant's settings from the client's `tenants`.

        Raises:
            ValueError: A setting is invalid, or the client has `tenants` and `tenant` is not one.
            TypeError: An option is unknown.
        """
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__)
        view._pipeline, view._is_view = self._pipeline.with_options(**options), True
        if (tenant := options.get("tenant")) is not None:
            view._driver = self._driver.for_tenant(tenant)
        return view

    @classmethod
    def from_config(
        cls, settings: Mapping[str, Any] | str | os.PathLike[str], /, **overrides: Any
    ) -> Self:
        """Build a client from plain data, such as a TOML section.

        Args:
            settings: The data, or the path of a TOML or JSON file that holds it. A relative path in
                a file starts from that file. docs/configuration.md lists the keys.
            **overrides: Arguments of the client or of `standard_stages`, which override the data.
                `first` is a list of your own stages, which go outside all others.
                `fake=FakeProvider(...)` replaces every provider, for a test. No API key is read
                then, and every store, ledger and limiter is kept in memory.

        Raises:
            ValueError: A key is unknown or a value is invalid.
        """
        from minos_client._clients.config import read_settings  # its schemas take time to build

        options, owned = read_settings(settings, overrides)
        client = cls(**options)
        client._owned += owned
        return client

    @classmethod
    def named_from_config(
        cls, sections: Mapping[str, Mapping[str, Any]], /, **overrides: Any
    ) -> dict[str, Self]:
        """Build one client for each section with `from_config`, and return them by name.

        Raises:
            ValueError: A section is invalid. The message names it.
        """
        clients = {}
        for name, settings in sections.items():
            try:
                clients[name] = cls.from_config(settings, **overrides)
            except ValueError as error:
                raise ValueError(f"client {name!r}: {error}") from None
        return clients

    def find(self, kind: type[T]) -> T | None:
        """The outermost stage of type `kind`, or None."""
        return self._pipeline.find(kind)

    def require(self, kind: type[T]) -> T:
        """The outermost stage of type `kind`. Raises `LookupError` if there is none."""
        return self._pipeline.require(kind)

    def _batch(
        self, questions: Any, states: Any, concurrency: int | None, options: BatchOptions
    ) -> Batch:
        QuestionSet.of(questions)
        if isinstance(states, str | bytes | Mapping) or hasattr(states, "columns"):
            raise TypeError(
                f"states must be a collection of states, not one {type(states).__name__}"
            )
        source = None if states is ASYNC_INPUT else states
        return Batch(self._pipeline, questions, source, self._driver.start, concurrency, **options)

    def _begin_closing(self) -> bool:
        """End every wait with a `DisposedError`. Returns whether there is anything to clean up."""
        if self._is_view or self._driver.closed.is_set:
            return False
        self._driver.closed.set()
        return True

    def _close_parts(self) -> Flow[None]:
        return self._pipeline.close(*self._owned)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a client cannot be pickled; send its settings, and use from_config")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._pipeline.provider!r})"


def _check_proxy(endpoint: str) -> None:
    try:
        Proxies().for_url(endpoint)
    except UnsupportedError as error:
        raise ValueError(error.message) from None


def unwrap(outcome: T | DecisionError) -> T:
    if isinstance(outcome, DecisionError):
        raise outcome
    return outcome
