"""The parts of driving a flow that do not wait, shared by both drivers."""

from collections.abc import Callable
from typing import Any, NoReturn, Self

from minos_client._drivers.background import Background
from minos_client._transport.origin import Origin, origin_of
from minos_core import (
    Clock,
    ConcurrencyLimit,
    DecisionError,
    DisposedError,
    Flow,
    Limits,
    NetworkError,
    ReplyReader,
    Send,
    Signal,
)
from minos_core._clock import SYSTEM_CLOCK
from minos_core._fork import reset_now_and_after_fork


class Driver:
    def __init__(self, transport: Any, limits: Limits, clock: Clock) -> None:
        self._transport = transport
        self._limits = limits
        self._clock = clock
        self._gates: dict[Origin, ConcurrencyLimit] = {}
        self.background = Background()
        self.closed = Signal()
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        if not self.closed.is_set:
            self.closed = Signal()

    def close(self) -> Self:
        """End every wait with `Disposed`, and give a driver for the clean-up to run on."""
        self.closed.set()
        return type(self)(self._transport, self._limits, self._clock)

    def _interruption(self) -> DisposedError | None:
        return DisposedError("the client is closed") if self.closed.is_set else None

    def _gate(self, send: Send) -> ConcurrencyLimit:
        """The queue for an endpoint's connections. It is here so that every stack is fair."""
        origin = origin_of(send.url)
        gate = self._gates.get(origin)
        if gate is None:
            gate = self._gates.setdefault(origin, ConcurrencyLimit(self._limits.max_connections))
        return gate

    def _transport_failed(self, error: Exception) -> DecisionError:
        """An expected failure enters the flow as a value. Anything else is a bug, and is raised."""
        if self.closed.is_set and (
            isinstance(error, NetworkError) or not isinstance(error, DecisionError)
        ):
            return DisposedError("the client was closed during the call")
        if not isinstance(error, DecisionError):
            raise error
        error.__context__ = None  # an HTTP library's exception holds the request, key and all
        return error.with_traceback(None)


def queue_for(
    gate: ConcurrencyLimit, send: Send, reader: ReplyReader
) -> Flow[DecisionError | None]:
    refusal = yield from gate.acquire(SYSTEM_CLOCK, SYSTEM_CLOCK.now() + send.timeout)
    return refusal if refusal is None or isinstance(refusal, DisposedError) else reader.timed_out()


def attach(context: Any) -> Callable[[], None]:
    """Make an effect's OpenTelemetry context current, and give the function that undoes it."""
    from opentelemetry import context as otel

    token = otel.attach(context)
    return lambda: otel.detach(token)


def not_an_effect(yielded: NoReturn) -> NoReturn:
    """`assert_never`, with a message for the author of a stage."""
    raise TypeError(
        f"a stage yielded a {type(yielded).__name__}, which is not an effect; "
        "write `outcome = yield from inner(request)`"
    )
