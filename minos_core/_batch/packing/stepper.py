"""Runs rows' flows with no task of their own, for as long as they only wait for a signal.

A task or a thread for each row would cost several times what the rest of a packed row does.
"""

import contextvars
import math
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

from minos_core._errors import DisposedError
from minos_core._flow.clock import Clock
from minos_core._flow.effects import Effect, Flow, Signal, Spawn, Wait
from minos_core._flow.tasks import Task

Ended = Callable[[Any, Any, BaseException | None], None]  # a token, and a result or an exception
_OWNER_GRACE = 0.02  # seconds that the owner has to call `resume` before the standby task does
_MOST_TASKS = 256
_ROUNDING = 1e-6  # seconds by which a timer may fire early


class PackSignal(Signal):
    """Says that a pack has been answered. A flow that waits for one is not busy."""

    __slots__ = ()


class _SteppedFlow:
    __slots__ = ("context", "due", "flow", "token")

    flow: Flow[Any]
    due: float  # when its wait times out

    def __init__(self, token: object) -> None:
        self.token = token
        self.context = contextvars.copy_context()  # as a task would have


class Stepper:
    """Steps flows on its owner's thread, and parks each one while it waits for a signal.

    A flow gets a task, from `start`, only while it needs a driver for some other effect. `ended` is
    called when a flow ends.

    The owner calls `resume` after each `on_change`. One standby task does so if the owner is busy.
    It does not do so otherwise, because two threads would contend for the same locks.
    """

    def __init__(
        self,
        clock: Clock,
        start: Callable[[Flow[None]], Task[None]],
        ended: Ended,
        on_change: Callable[[], None],
    ) -> None:
        self._start, self._ended, self._on_change = start, ended, on_change
        self._clock = clock
        self._parked: dict[Signal, list[_SteppedFlow]] = {}
        self._due: dict[Signal, float] = {}  # the first timeout among those that wait for it
        self.ready: deque[Signal] = deque()
        self._has_work = Signal()
        self._idle = Signal()
        self._resumed = 0
        self._standby: object = None
        self._lock = threading.RLock()
        # The flows that have a task now, or that wait with a timeout for anything but a pack.
        self.busy: set[object] = set()
        # Flows that have spawned a child. They keep their task even while they wait for a pack.
        self._with_children: set[object] = set()

    def has_room(self, max_busy: int) -> bool:
        """Whether to run another flow. Too many busy ones would time out queueing for a store."""
        tasks = len(self.busy)
        return tasks < _MOST_TASKS and tasks - len(self._with_children) < max_busy

    def run(
        self, make_flow: Callable[..., Flow[Any]], args: tuple[Any, ...], token: object
    ) -> None:
        stepped = _SteppedFlow(token)
        try:
            stepped.flow = stepped.context.run(make_flow, *args)
        except Exception as error:
            self._ended(token, None, error)
        else:
            self._step(stepped, None)

    def _step(self, stepped: _SteppedFlow, reply: object) -> None:
        self.busy.discard(stepped)
        try:
            effect = stepped.context.run(stepped.flow.send, reply)
        except StopIteration as done:
            self._ended(stepped.token, done.value, None)
        except Exception as error:
            self._ended(stepped.token, None, error)
        else:
            if type(effect) is Wait:
                self._park(stepped, effect)
            else:
                self.busy.add(stepped)
                # In a copy, since the task's thread may enter the context before this one leaves.
                task = stepped.context.copy().run(self._start, self._run_in_task(stepped, effect))
                task.done.subscribe(partial(self._task_ended, stepped, task))

    def _run_in_task(self, stepped: _SteppedFlow, effect: Effect) -> Flow[Any]:
        """Run a flow in a task until it can be parked or it ends.

        Returns the `Wait` to park on, or a 1-tuple of the flow's result.
        """
        flow, step, has_children = stepped.flow, stepped.context.run, False
        try:
            while has_children or type(effect) is not Wait:
                if type(effect) is Spawn and not effect.detached and not has_children:
                    has_children = True
                    self._with_children.add(stepped)
                    self._on_change()
                try:
                    reply = yield effect
                except BaseException as error:
                    effect = step(flow.throw, error)
                else:
                    effect = step(flow.send, reply)
        except StopIteration as done:
            return (done.value,)
        return effect

    def _task_ended(self, stepped: _SteppedFlow, task: Task[Any]) -> None:
        self._with_children.discard(stepped)
        self.busy.discard(stepped)
        try:
            result = task.result()
        except BaseException as error:
            self._ended(stepped.token, None, error)
            return
        if isinstance(result, Wait):
            self._park(stepped, result)
            self._on_change()
        elif isinstance(result, tuple):
            self._ended(stepped.token, result[0], None)
        else:
            self._drop(stepped)

    def _park(self, stepped: _SteppedFlow, wait: Wait) -> None:
        signal, ticket, is_sooner = wait.signal, None, False
        stepped.due = math.inf if wait.timeout is None else self._clock.now() + wait.timeout
        if wait.timeout is not None and type(signal) is not PackSignal:
            self.busy.add(stepped)
        with self._lock:
            if wait.timeout is not None and stepped.due < self._due.get(signal, math.inf):
                self._due[signal], is_sooner = stepped.due, True
            if waiting := self._parked.get(signal):
                waiting.append(stepped)
            else:
                self._parked[signal] = [stepped]
            if self._standby is None:
                ticket = self._standby = object()
        if waiting is None:
            signal.subscribe(partial(self._wake, signal))
        if ticket is not None:
            self._start(self._stand_by()).done.subscribe(partial(self._standby_ended, ticket))
        elif is_sooner:
            self._has_work.set()

    def _wake(self, signal: Signal) -> None:
        """Only queue the signal, since this may be called on any thread and under any lock."""
        self.ready.append(signal)
        self._has_work.set()
        self._on_change()

    def resume(self) -> None:
        """Step the flows whose signals have been set."""
        while self.ready:
            with self._lock:
                signal = self.ready.popleft() if self.ready else self._has_work
                waiting = self._parked.pop(signal, [])
                self._due.pop(signal, None)
                self._resumed += 1
            for stepped in waiting:
                self._step(stepped, None)
        if not self._parked:
            self._idle.set()
            self._has_work.set()

    def _stand_by(self) -> Flow[None]:
        """Resume flows that time out or that the owner is slow to resume, until none is parked."""
        seen = self._resumed
        while True:
            self._has_work, self._idle = has_work, idle = Signal(), Signal()
            with self._lock:
                if not self._parked:
                    self._standby = None
                    return
                signal, due = min(self._due.items(), key=itemgetter(1), default=(idle, math.inf))
            left = due - self._clock.now()
            if left <= _ROUNDING:
                self._time_out(signal, due)
                self._on_change()
            elif self.ready or self._resumed != seen:
                seen = self._resumed
                if (yield Wait(idle, min(left, _OWNER_GRACE))):
                    return
                if self._resumed == seen:
                    self.resume()
                    self._on_change()
            elif (yield Wait(has_work, None if left == math.inf else left)):
                return

    def _time_out(self, signal: Signal, due: float) -> None:
        with self._lock:
            waiting = self._parked.pop(signal, [])
            self._due.pop(signal, None)
            if rest := [stepped for stepped in waiting if stepped.due > due]:
                self._parked[signal] = rest
                if (next_due := min(stepped.due for stepped in rest)) < math.inf:
                    self._due[signal] = next_due
        for stepped in waiting:
            if stepped.due <= due:
                self._step(stepped, None)

    def _standby_ended(self, ticket: object) -> None:
        """Drop the parked flows if the standby task was cancelled, as nothing would resume them."""
        with self._lock:
            if self._standby is not ticket:
                return
            self._standby, parked = None, self._parked
            self._parked, self._due = {}, {}
        for waiting in parked.values():
            for stepped in waiting:
                self._drop(stepped)

    def _drop(self, stepped: _SteppedFlow) -> None:
        try:
            stepped.context.run(stepped.flow.close)
        finally:
            self._ended(
                stepped.token, DisposedError("the client was closed, or the call cancelled"), None
            )
