"""Flows that run beside each other."""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from minos_core._effects import Flow, Signal, Spawn, Wait
from minos_core._errors import DecisionError, DisposedError
from minos_core._log import unexpected_exception
from minos_core._settings import whole

T = TypeVar("T")


class Task(Generic[T]):
    """A running flow: the answer to `Spawn`. Wait for it with `yield Wait(task.done)`.

    A driver makes one, ends the flow when `cancelled` is set, and calls `finish`. Nobody waits
    for a `detached` task, so its exception is logged. A driver sets such a task's `closing` when
    the client begins to close, so that a flow which only waits can wind up at once.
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
        """For a driver: the flow returned `result` or raised `error`. The first call counts."""
        if self.done.is_set:
            return
        if error is not None and self.cancelled.is_set and not isinstance(error, Exception):
            result, error = DisposedError("the task was cancelled"), None
        if error is not None and self._is_detached:
            unexpected_exception("background", error)
        self._result, self._error = result, error
        self.done.set()


def gather(flows: Iterable[Flow[T]], limit: int | None = None) -> Flow[list[T | DecisionError]]:
    """Run `flows` at once, or `limit` of them at a time, and give what each returned, in order.

    A failure is a value, so it stops no other flow. If one raises, the rest are cancelled and the
    exception goes on up. If the client closes, those that have not ended give its error.
    """
    given = list(flows)
    if limit is not None and len(given) > whole("limit", limit):
        return (yield from _gather_in_turns(given, limit))
    if len(given) < 2:
        return [(yield from given[0])] if given else []
    tasks: list[Task[T]] = []
    ended: list[Task[T]] = []
    over = Signal()

    def on_done(task: Task[T]) -> None:
        ended.append(task)
        if task._error is not None or len(ended) == len(given):
            over.set()

    try:
        for flow in given:
            task = yield Spawn(flow)
            tasks.append(task)
            task.done.subscribe(partial(on_done, task))
        interruption = yield Wait(over)
        for task in ended:
            task.result()  # raises the first exception
        return [task.result() if task.done.is_set else interruption for task in tasks]
    finally:
        cancel_newest_first(tasks)


def _gather_in_turns(flows: list[Flow[T]], limit: int) -> Flow[list[T | DecisionError]]:
    waiting = deque(enumerate(flows))
    results: dict[int, T] = {}

    def work() -> Flow[None]:
        while True:
            try:
                place, flow = waiting.popleft()
            except IndexError:
                return
            results[place] = yield from flow

    endings = yield from gather(work() for _ in range(limit))
    interruption: Any = next(filter(None, endings), None)
    return [results.get(place, interruption) for place in range(len(flows))]


def wait_for_any(tasks: Sequence[Task[T]], timeout: float | None) -> Flow[DecisionError | None]:
    """Wait until one of `tasks` has ended, or for `timeout`. Gives an error on closing."""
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
    for task in reversed(tasks):  # or a queued one would take an older one's connection
        task.cancel()
