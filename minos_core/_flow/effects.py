"""The effects that a flow yields to its driver, and the driver's replies."""

import threading
from collections.abc import Callable, Generator, Mapping
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct

from minos_core._support.credentials import redact
from minos_core._support.log import unexpected_exception
from minos_core._support.settings import DEFAULT_MAX_RESPONSE_BYTES

T = TypeVar("T")


def without_query(url: str) -> str:
    """The URL without its query, for display. Some gateways take their key in the query."""
    return url.partition("?")[0]


class Send(Struct, frozen=True, gc=False):
    """An effect: make one HTTP exchange, and follow no redirect.

    The driver answers with an `HttpResponse`, whatever its status, or with a `DecisionError`.

    Attributes:
        timeout: Seconds for the whole exchange.
        max_response_bytes: The largest body to accept, after decompression.
        context: The OpenTelemetry context to attach during the exchange, or None.
    """

    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes
    timeout: float
    max_response_bytes: int = DEFAULT_MAX_RESPONSE_BYTES
    context: Any = None

    def redact(self, text: str) -> str:
        """Remove this request's credentials from `text`. Some servers echo a rejected key.

        A credential is a header whose name ends in a word such as `authorization`, `api-key`,
        `token`, `secret` or `cookie`.
        """
        return redact(text, self.headers)

    def __repr__(self) -> str:
        url = without_query(self.url)
        return f"Send({self.method} {url}, {len(self.body)} bytes, timeout={self.timeout:g})"

    def __rich_repr__(self) -> list[tuple[str, str]]:
        # Struct's own version would put every field, the key included, in rich's tracebacks.
        return [("method", self.method), ("url", without_query(self.url))]


class HttpResponse(Struct, frozen=True, gc=False):
    """A whole reply, with its body decompressed. Header names may be in any case."""

    status: int
    headers: Mapping[str, str]
    body: bytes | bytearray | memoryview

    def header(self, name: str) -> str | None:
        """The value of a header, or None if it is absent. Give `name` in lower case."""
        value = self.headers.get(name)
        if value is None:
            for key in self.headers:
                if len(key) == len(name) and not key.islower() and key.lower() == name:
                    return self.headers[key]
        return value

    def __repr__(self) -> str:
        return f"HttpResponse({self.status}, {len(self.body)} bytes)"


class LowerCaseResponse(HttpResponse, frozen=True, gc=False):
    """A reply whose headers can be looked up in lower case, so a missing one needs no search."""

    def header(self, name: str) -> str | None:
        return self.headers.get(name)


class Sleep(Struct, frozen=True, gc=False):
    """An effect: wait for `seconds`.

    The driver answers with None, or with a `DecisionError` if the call must end.
    """

    seconds: float


class Signal:
    """A flag that is set once, from any thread, to wake the calls that wait for it.

    Attributes:
        is_set: Whether `set` has been called.
    """

    __slots__ = ("_callbacks", "_lock", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._callbacks: dict[Callable[[], object], None] = {}
        self._lock = threading.RLock()  # reentrant: garbage collection of a flow may call set()

    def set(self) -> None:
        """Set the flag, and call what has subscribed. Setting it again does nothing."""
        with self._lock:
            self.is_set = True
            callbacks, self._callbacks = self._callbacks, {}
        for callback in callbacks:
            callback()

    def subscribe(self, callback: Callable[[], object]) -> None:
        """Have `callback` called once: on the thread that sets the flag, or now if it is set."""
        with self._lock:
            if not self.is_set:
                self._callbacks[callback] = None
                return
        callback()

    def unsubscribe(self, callback: Callable[[], object]) -> None:
        """Forget `callback`, if it is still waiting."""
        with self._lock:
            self._callbacks.pop(callback, None)


class Wait(Struct, frozen=True):
    """An effect: wait until `signal` is set, or for `timeout` seconds if that is not None.

    The driver answers with None in both cases, or with a `DecisionError` if the call must end.
    """

    signal: Signal
    timeout: float | None = None


class Invoke(Struct, frozen=True):
    """An effect: call `function(*args)`, blocking or async, without stalling an event loop.

    The driver answers with the result, or throws the exception into the flow.

    Attributes:
        timeout: Seconds after which the call fails with `TimeoutError`, or None for no limit.
        on_done: If set, the driver answers None at once and makes the call in the background,
            still within `timeout`. It then calls `report`.
        context: The OpenTelemetry context to attach during the call, or None.
        at_exit: For background work that must not be lost. The driver calls it at the program's
            exit if the call is unfinished or has failed. In a process that ends without exit
            handlers, such as a pool's worker, the driver waits for the call before it answers.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    timeout: float | None = None
    on_done: Callable[[BaseException | None], None] | None = None
    context: Any = None
    at_exit: Callable[[], object] | None = None

    def report(self, error: BaseException | None) -> None:
        """For a driver: pass `on_done` the call's exception or None. What it raises is logged."""
        try:
            if self.on_done is not None:
                self.on_done(error)
        except Exception as failure:
            unexpected_exception("background", failure)

    def __repr__(self) -> str:
        return f"Invoke({getattr(self.function, '__qualname__', type(self.function).__name__)})"


class Spawn(Struct, frozen=True):
    """An effect: start `flow` concurrently. The driver answers at once with its `Task`.

    The child inherits the context variables, the span and the deadline. It ends before the call
    does: the driver cancels the children that are left, and waits for them.

    A `detached` child outlives the call and does not inherit its deadline. A driver may limit the
    number of detached children, and finishes the task of an extra one with an error. A client that
    closes waits briefly for them, then cancels them.
    """

    flow: "Flow[Any]"
    detached: bool = False


Effect: TypeAlias = Send | Sleep | Wait | Invoke | Spawn
Flow: TypeAlias = Generator[Effect, Any, T]


def finished(value: T) -> Flow[T]:
    """A flow that yields no effect and returns `value`."""
    return value
    yield


def relay(flow: Flow[T], perform: Callable[[Effect], Flow[Any]]) -> Flow[T]:
    """Run `flow`, passing each of its effects through `perform` on the way to the driver."""
    try:
        effect = next(flow)
        while True:
            try:
                reply = yield from perform(effect)
            except BaseException as error:
                effect = flow.throw(error)
            else:
                effect = flow.send(reply)
    except StopIteration as done:
        result: T = done.value
        return result
    finally:
        flow.close()
