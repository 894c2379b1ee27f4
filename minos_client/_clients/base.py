"""Everything about a client that does not wait."""

import copy
import random as system_random
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, Generic, NoReturn, Self, TypedDict, TypeVar

from minos_client._batches.window import Window
from minos_client._drivers.base import Driver
from minos_client._transport.builtin import HttpTransport
from minos_client._transport.protocols import AsyncTransport, Transport
from minos_client._transport.proxies import Proxies
from minos_core import (
    Cache,
    Clock,
    DecisionError,
    Flow,
    Image,
    Limiter,
    Limits,
    Metadata,
    Pipeline,
    Provider,
    QuestionSet,
    Retries,
    Stage,
    UnsupportedError,
)
from minos_core._clock import SYSTEM_CLOCK
from minos_core._pipeline import DEFAULT_LIMITS, close_each
from minos_core._settings import Frozen
from minos_core._stages.standard import DEFAULT_RETRIES

T = TypeVar("T")
D = TypeVar("D", bound=Driver)


class ClientOptions(TypedDict, total=False):
    """The keywords of every client, for an adapter to pass on."""

    timeout: float
    retries: Retries | None
    cache: Cache | None
    limiter: Limiter | None
    stages: Iterable[Stage] | None
    transport: Transport | AsyncTransport | None
    limits: Limits
    clock: Clock
    random: Callable[[], float]


class CallOptions(TypedDict, total=False):
    """The keywords of one call. `deadline` is in seconds, and covers all its waits."""

    model: str | None
    images: Iterable[Image] | None
    deadline: float | None


class BaseClient(Frozen, Generic[D]):
    _send_method: ClassVar[str]
    _driver_class: type[D]
    _http: Any = None  # the session that an adapter was lent

    def __init__(
        self,
        provider: Provider | None = None,
        *,
        timeout: float = 60.0,
        retries: Retries | None = DEFAULT_RETRIES,
        cache: Cache | None = None,
        limiter: Limiter | None = None,
        stages: Iterable[Stage] | None = None,
        transport: Transport | AsyncTransport | None = None,
        limits: Limits = DEFAULT_LIMITS,
        clock: Clock = SYSTEM_CLOCK,
        random: Callable[[], float] = system_random.random,
    ) -> None:
        """`provider` defaults to TypeSafe. A wrong setting raises `ValueError`."""
        self._pipeline = pipeline = Pipeline(
            provider,
            timeout=timeout,
            retries=retries,
            cache=cache,
            limiter=limiter,
            stages=stages,
            limits=limits,
            clock=clock,
            random=random,
        )
        self.metadata: Metadata = pipeline.metadata
        self.stages = pipeline.stages
        self.timeout = pipeline.timeout
        self.limits = limits
        self._owned: list[object] = []
        if transport is None:
            if self._http is None and self.metadata.endpoint:
                _check_proxy(self.metadata.endpoint)
            transport = self._make_transport()
            self._owned.append(transport)
        elif self._http is not None:
            raise ValueError("give http= or transport=, not both")
        elif not callable(getattr(transport, self._send_method, None)):
            name = type(self).__name__
            raise ValueError(f"the transport of a {name} needs a {self._send_method} method")
        self._driver = self._driver_class(transport, limits, clock)

    def _make_transport(self) -> Transport | AsyncTransport:
        return HttpTransport()

    @classmethod
    def from_config(cls, settings: Mapping[str, Any], /, **overrides: Any) -> Self:
        """Build a client from plain data, such as a TOML section. Keywords beat the data."""
        from minos_client._clients.config import build_client

        return build_client(cls, settings, overrides)

    @classmethod
    def named_from_config(
        cls, sections: Mapping[str, Mapping[str, Any]], /, **overrides: Any
    ) -> dict[str, Self]:
        """Build one client for each named section."""
        clients = {}
        for name, settings in sections.items():
            try:
                clients[name] = cls.from_config(settings, **overrides)
            except ValueError as error:
                raise ValueError(f"client {name!r}: {error}") from None
        return clients

    def find(self, kind: type[T]) -> T | None:
        """The outermost stage of a type, if there is one."""
        return self._pipeline.find(kind)

    def require(self, kind: type[T]) -> T:
        """The outermost stage of a type. Raises `LookupError` if there is none."""
        return self._pipeline.require(kind)

    def _asker(
        self, questions: Any, states: object, options: CallOptions
    ) -> Callable[[object], Flow[Any]]:
        """The function that makes each flow of a batch, once the arguments are checked."""
        QuestionSet.of(questions)
        if isinstance(states, str | bytes | Mapping) or hasattr(states, "columns"):
            raise TypeError(
                f"states must be a collection of states, not one {type(states).__name__}"
            )
        options["images"] = tuple(options.get("images") or ())
        evaluate = partial(self._pipeline.evaluate, questions, **options)
        return lambda state: evaluate(_as_it_is_now(state))

    def _window(self, concurrency: int) -> Window:
        # More rows than connections would only use up their timeouts in the queue.
        return Window(concurrency, at_most=self.limits.max_connections)

    def _close_parts(self) -> Flow[None]:
        return close_each([*self.stages, *self._owned])

    def __reduce__(self) -> NoReturn:
        raise TypeError("a client cannot be pickled; send its settings, and use from_config")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._pipeline.provider!r})"


def _as_it_is_now(state: object) -> object:
    """A row is sent after later ones are read, and an input may reuse one object for them all."""
    if type(state) is str:
        return state
    try:
        return copy.deepcopy(state)
    except Exception:  # a view cannot be copied; what cannot be sent either is reported by the call
        return state


def _check_proxy(endpoint: str) -> None:
    try:
        Proxies().for_url(endpoint)
    except UnsupportedError as error:
        raise ValueError(error.message) from None


def unwrap(outcome: T | DecisionError) -> T:
    if isinstance(outcome, DecisionError):
        raise outcome
    return outcome
