"""Flows that run concurrently."""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from minos_core._errors import DecisionError, DisposedError
from minos_core._flow.effects import Flow, Signal, Spawn, Wait
from minos_core._support.log import unexpected_exception
from minos_core._support.settings import whole

T = TypeVar("T")


class Task(Generic[T]):
    """A running flow: the driver's answer to `Spawn`. Wait for it with `yield Wait(task.done)`.

    A driver makes one, ends the flow when `cancelled` is set, and calls `finish`.

    Args:
        detached: Whether the flow outlives its call. Nobody waits for it, so its exception is
            logged.

    Attributes:
        done: Set once the flow has ended.
        cancelled: Set by `cancel`.
        closing: For a detached task, the driver sets it when the client begins to close, so that
            a flow which is only waiting can end at once. For other tasks it is `cancelled`.
    """

    __slots__ = ("_error", "_is_detached", "_result", "cancelled", "closing", "done")

    def __init__(self, detached: bool = False) -> None:
        self.done = Signal()
        self.cancelled = Signal()
        self.closing = Signal() if detached else self.cancelled
        self._is_detached = detached
        self._result: Any = None
        self._error: BaseException | None = None

    def result(self) -> T | DecisionError:
        """What the flow returned, or a `DisposedError` if it was cancelled first.

        Raises what the flow raised, or `RuntimeError` if it has not ended.
        """
        if not self.done.is_set:
            raise RuntimeError("the task has not ended; yield Wait(task.done) first")
        if self._error is not None:
            raise self._error
        result: T = self._result
        return result

    def cancel(self) -> None:
        """Ask the flow to end, from any thread. `done` is set once it has cleaned up."""
        self.cancelled.set()

    def finish(self, result: object = None, error: BaseException | None = None) -> None:
        """For a driver: record the flow's `result` or `error`. Later calls are ignored."""
        if self.done.is_set:
            return
        if error is not None and self.cancelled.is_set and not isinstance(error, Exception):
            result, error = DisposedError("the task was cancelled"), None
        if error is not None and self._is_detached:
            unexpected_exception("background", error)
        self._result, self._error = result, error
        self.done.set()


def gather(flows: Iterable[Flow[T]], limit: int | None = None) -> Flow[list[T | DecisionError]]:
    """A flow that runs `flows` concurrently, at most `limit` at a time if that is given.

    A returned error stops no other flow. If a flow raises, the rest are cancelled and the exception
    propagates.

    Returns:
        What each flow returned, in order. If the client closes, the flows that have not ended get
        its `DisposedError`.
    """
    given = list(flows)
    if limit is not None and len(given) > whole("limit", limit):
        return (yield from _gather_with_limit(given, limit))
    if len(given) < 2:
        return [(yield from given[0])] if given else []
    tasks: list[Task[T]] = []
    ended: list[Task[T]] = []
    stop_waiting = Signal()

    def on_done(task: Task[T]) -> None:
        ended.append(task)
        if task._error is not None or len(ended) == len(given):
            stop_waiting.set()

    try:
        for flow in given:
            task = yield Spawn(flow)
            tasks.append(task)
            task.done.subscribe(partial(on_done, task))
        interruption = yield Wait(stop_waiting)
        for task in ended:
            task.result()  # raises the first exception
        return [task.result() if task.done.is_set else interruption for task in tasks]
    finally:
        cancel_newest_first(tasks)


def _gather_with_limit(flows: list[Flow[T]], limit: int) -> Flow[list[T | DecisionError]]:
    waiting = deque(enumerate(flows))
    results: dict[int, T] = {}

    def work() -> Flow[None]:
        while True:
            try:
                index, flow = waiting.popleft()
            except IndexError:
                return
            results[index] = yield from flow

    worker_results = yield from gather(work() for _ in range(limit))
    interruption: Any = next(filter(None, worker_results), None)
    return [results.get(index, interruption) for index in range(len(flows))]


def wait_for_any(tasks: Sequence[Task[T]], timeout: float | None) -> Flow[DecisionError | None]:
    """Wait until one of `tasks` ends, or for `timeout`. Returns an error if the client closes."""
    ended = Signal()
    try:
        for task in tasks:
            task.done.subscribe(ended.set)
        interruption: DecisionError | None = yield Wait(ended, timeout)
        return interruption
    finally:
        for task in tasks:
            task.done.unsubscribe(ended.set)


def cancel_newest_first(tasks: list[Task[T]]) -> None:
    """Cancel in reverse, or a queued task would take the connection that an older one frees."""
    for task in reversed(tasks):
        task.cancel()
