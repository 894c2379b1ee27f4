"""What a flow may ask of its driver, and what it gets back."""

import threading
from collections.abc import Callable, Generator, Mapping
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct

from minos_core._credentials import redact
from minos_core._log import unexpected_exception
from minos_core._settings import DEFAULT_MAX_RESPONSE_BYTES

T = TypeVar("T")


def without_query(url: str) -> str:
    """A URL that is fit to show: some gateways take their key in the query."""
    return url.partition("?")[0]


class Send(Struct, frozen=True, gc=False):
    """Make one HTTP exchange. Answer with an `HttpResponse` or a `DecisionError`.

    Follow no redirect. `context`, if set, is the OpenTelemetry context to attach meanwhile.
    """

    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes
    timeout: float
    max_response_bytes: int = DEFAULT_MAX_RESPONSE_BYTES
    context: Any = None

    def redact(self, text: str) -> str:
        """`text` without this request's credentials: some servers echo the key that they reject."""
        return redact(text, self.headers)

    def __repr__(self) -> str:
        url = without_query(self.url)
        return f"Send({self.method} {url}, {len(self.body)} bytes, timeout={self.timeout:g})"

    def __rich_repr__(self) -> list[tuple[str, str]]:
        # Struct's own version would show rich's tracebacks every field.
        return [("method", self.method), ("url", without_query(self.url))]


class HttpResponse(Struct, frozen=True, gc=False):
    """A whole reply, with its body decompressed. Header names may be in any case."""

    status: int
    headers: Mapping[str, str]
    body: bytes | bytearray | memoryview

    def header(self, name: str) -> str | None:
        """The value of the header whose lower-case name is `name`."""
        value = self.headers.get(name)
        if value is None:
            for key in self.headers:
                if len(key) == len(name) and not key.islower() and key.lower() == name:
                    return self.headers[key]
        return value

    def __repr__(self) -> str:
        return f"HttpResponse({self.status}, {len(self.body)} bytes)"


class LowerCaseResponse(HttpResponse, frozen=True, gc=False):
    """Its headers are known to answer to lower-case names, so an absent one needs no search."""

    def header(self, name: str) -> str | None:
        return self.headers.get(name)


class Sleep(Struct, frozen=True, gc=False):
    """Let time pass. Answer with None, or with a `DecisionError` to end the call."""

    seconds: float


class Signal:
    """A flag that is set once, from any thread, to wake the calls that wait for it."""

    __slots__ = ("_callbacks", "_lock", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._callbacks: dict[Callable[[], object], None] = {}
        self._lock = threading.RLock()  # the collector may set it, by closing a dropped flow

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
    """Wait until another call sets `signal`, or for `timeout` seconds. Answer as for `Sleep`."""

    signal: Signal
    timeout: float | None = None


class Invoke(Struct, frozen=True):
    """Call `function(*args)`, blocking or async, without stalling an event loop.

    Answer with its result, or throw its exception into the flow: `TimeoutError` once `timeout`
    seconds have passed. If `on_done` is set, answer None at once, make the call in the
    background, within `timeout` likewise, and then call `report`.

    `at_exit` is for background work that must not be lost. If the program ends while the call is
    unfinished or has failed, call it then. In a process that is killed with no such warning, as a
    pool's worker is, wait for the call before you answer.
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
    """Start `flow` beside this one. Answer with its `Task`, at once.

    The child inherits the context variables, the span and the deadline. It ends before the call
    does: the driver cancels the children that are left, and waits for them.

    A `detached` child outlives the call and has no deadline but its own. A driver may bound their
    number, and then finishes the task with an error. Closing waits briefly, then cancels them.
    """

    flow: "Flow[Any]"
    detached: bool = False


Effect: TypeAlias = Send | Sleep | Wait | Invoke | Spawn
Flow: TypeAlias = Generator[Effect, Any, T]


def finished(value: T) -> Flow[T]:
    """A flow that needs no effect to give its result."""
    return value
    yield


def relay(flow: Flow[T], perform: Callable[[Effect], Flow[Any]]) -> Flow[T]:
    """Run `flow`, with `perform` standing between each of its effects and the driver."""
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
