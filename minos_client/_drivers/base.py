"""The parts of driving a flow that do not wait, shared by both drivers."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Generic, NoReturn, Self, TypeVar
from weakref import WeakValueDictionary

from minos_client._drivers.background import Background
from minos_client._transport.origin import Origin, origin_of
from minos_core import (
    Clock,
    ConcurrencyLimit,
    DecisionError,
    DecisionTimeoutError,
    DisposedError,
    Flow,
    Limits,
    NetworkError,
    OverloadedError,
    ReplyReader,
    Send,
    Signal,
    Spawn,
    Task,
)
from minos_core.internal import now_and_after_fork

T = TypeVar("T")
Transport_ = TypeVar("Transport_")
Children = dict[Task[Any], None]
_SYSTEM_CLOCK = Clock()


class Driver(ABC, Generic[Transport_]):
    def __init__(self, transport: Transport_, limits: Limits, clock: Clock) -> None:
        self._transport = transport
        self._keeps_time = getattr(transport, "keeps_time", False)
        self._limits = limits
        self._clock = clock
        self._connection_limits: dict[Origin, ConcurrencyLimit] = {}
        self.background = Background()
        self.closed = Signal()
        self._by_tenant: WeakValueDictionary[str, Self] = WeakValueDictionary()
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        if not self.closed.is_set:
            self.closed = Signal()
            for clone in list(self._by_tenant.values()):
                clone.closed = self.closed

    def for_tenant(self, name: str) -> Self:
        """A copy with its own connection queues, so that no tenant waits behind another."""
        clone = copy.copy(self)
        clone._connection_limits = {}
        vars(clone).pop("unclosed", None)
        return self._by_tenant.setdefault(name, clone)

    @cached_property
    def unclosed(self) -> Self:
        """A copy that still works after the client closes, for detached flows and clean-up."""
        clone = type(self)(self._transport, self._limits, self._clock)
        clone._connection_limits, clone.background = self._connection_limits, self.background
        return clone

    @abstractmethod
    def start(self, flow: Flow[T], task: Task[T]) -> None:
        """Run `flow` beside the caller, until it ends or `task` is cancelled."""

    def _spawn(self, spawn: Spawn, children: Children) -> Task[Any]:
        task = Task[Any](spawn.detached)
        if not spawn.detached:
            children[task] = None
            task.done.subscribe(partial(children.pop, task, None))
            self.start(spawn.flow, task)
        elif self.closed.is_set or not self.background.has_room:
            spawn.flow.close()
            task.finish(self._interruption() or OverloadedError("too many flows are detached"))
        else:
            self.background.adopt(task)
            self.unclosed.start(spawn.flow, task)
        return task

    def _interruption(self) -> DisposedError | None:
        return DisposedError("the client is closed") if self.closed.is_set else None

    def _new_connection_limit(self, send: Send) -> ConcurrencyLimit:
        """The queue for an origin's connections. The driver owns it, so every transport is fair."""
        limit = ConcurrencyLimit(self._limits.max_connections)
        return self._connection_limits.setdefault(origin_of(send.url), limit)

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


def wait_for_connection(
    limit: ConcurrencyLimit, send: Send, reader: ReplyReader
) -> Flow[DecisionError | None]:
    rejection = yield from limit.acquire(_SYSTEM_CLOCK, _SYSTEM_CLOCK.now() + send.timeout, reader)
    if rejection is None or isinstance(rejection, DisposedError):
        return rejection
    return DecisionTimeoutError(f"no free connection within {send.timeout:.3g} s", code="not_sent")


def cancel_all(children: Children) -> list[Task[Any]]:
    left = list(children)[::-1]  # newest first, or a queued one takes a freed connection
    for task in left:
        task.cancel()
    return left


def attach(context: Any) -> Callable[[], None]:
    """Make an effect's OpenTelemetry context current, and return a function that undoes it."""
    from opentelemetry import context as otel

    token = otel.attach(context)
    return lambda: otel.detach(token)


def not_an_effect(yielded: NoReturn) -> NoReturn:
    """`assert_never`, with a message for the author of a stage."""
    raise TypeError(
        f"a stage yielded a {type(yielded).__name__}, which is not an effect; "
        "write `outcome = yield from inner(request)`, also if another branch returns an outcome"
    )
