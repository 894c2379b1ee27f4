"""Runs rows' flows with no task of their own, for as long as they only wait for a signal.

A task or a thread for each row would cost several times what the rest of a packed row does.
"""

import contextvars
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from minos_core._effects import Effect, Flow, Signal, Spawn, Wait
from minos_core._errors import DisposedError
from minos_core._tasks import Task

Ended = Callable[[Any, Any, BaseException | None], None]  # a token, and a result or an exception


class _Stepped:
    __slots__ = ("context", "flow", "token")

    flow: Flow[Any]

    def __init__(self, token: object) -> None:
        self.token = token
        self.context = contextvars.copy_context()  # as a task would have


class Stepper:
    """`start` runs a flow as a task. One task resumes all the flows that are parked.

    `ended` is told how each flow ends. `on_change` is called when a flow has given up its task.
    """

    def __init__(
        self, start: Callable[[Flow[None]], Task[None]], ended: Ended, on_change: Callable[[], None]
    ) -> None:
        self._start, self._ended, self._on_change = start, ended, on_change
        self._parked: dict[Signal, list[_Stepped]] = {}
        self._ready: deque[Signal] = deque()
        self._has_work = Signal()
        self._resumer: object = None
        self._lock = threading.RLock()
        #: The flows that have a task just now, because they need a driver.
        self.with_a_task: set[object] = set()

    def run(
        self, make_flow: Callable[..., Flow[Any]], args: tuple[Any, ...], token: object
    ) -> None:
        stepped = _Stepped(token)
        try:
            stepped.flow = stepped.context.run(make_flow, *args)
        except Exception as error:
            self._ended(token, None, error)
        else:
            self._step(stepped, None)

    def _step(self, stepped: _Stepped, reply: object) -> None:
        try:
            effect = stepped.context.run(stepped.flow.send, reply)
        except StopIteration as done:
            self._ended(stepped.token, done.value, None)
        except Exception as error:
            self._ended(stepped.token, None, error)
        else:
            if type(effect) is Wait and effect.timeout is None:
                self._park(stepped, effect.signal)
            else:
                self.with_a_task.add(stepped)
                task = stepped.context.run(self._start, self._with_a_driver(stepped, effect))
                task.done.subscribe(partial(self._task_ended, stepped, task))

    def _with_a_driver(self, stepped: _Stepped, effect: Effect) -> Flow[Any]:
        """Gives the signal to park on, or a tuple with the flow's result."""
        flow, step, has_children = stepped.flow, stepped.context.run, False
        try:
            while has_children or type(effect) is not Wait or effect.timeout is not None:
                has_children |= type(effect) is Spawn and not effect.detached
                try:
                    reply = yield effect
                except BaseException as error:
                    effect = step(flow.throw, error)
                else:
                    effect = step(flow.send, reply)
        except StopIteration as done:
            return (done.value,)
        return effect.signal

    def _task_ended(self, stepped: _Stepped, task: Task[Any]) -> None:
        self.with_a_task.discard(stepped)
        try:
            result = task.result()
        except BaseException as error:
            self._ended(stepped.token, None, error)
            return
        if isinstance(result, Signal):
            self._park(stepped, result)
            self._on_change()
        elif isinstance(result, tuple):
            self._ended(stepped.token, result[0], None)
        else:
            self._drop(stepped)

    def _park(self, stepped: _Stepped, signal: Signal) -> None:
        with self._lock:
            waiting = self._parked.get(signal)
            if waiting is not None:
                waiting.append(stepped)
                return
            self._parked[signal] = [stepped]
            ticket = None
            if self._resumer is None:
                ticket = self._resumer = object()
        signal.subscribe(partial(self._wake, signal))
        if ticket is not None:
            self._start(self._resume()).done.subscribe(partial(self._resumer_ended, ticket))

    def _wake(self, signal: Signal) -> None:
        """It only takes note, since the signal may be set on any thread, and under any lock."""
        self._ready.append(signal)
        self._has_work.set()

    def _resume(self) -> Flow[None]:
        while True:
            self._has_work = has_work = Signal()
            while self._ready:
                with self._lock:
                    waiting = self._parked.pop(self._ready.popleft(), [])
                for stepped in waiting:
                    self._step(stepped, None)
            with self._lock:
                if not self._parked:
                    self._resumer = None
                    return
            if (yield Wait(has_work)):
                return

    def _resumer_ended(self, ticket: object) -> None:
        """If it was cancelled, or the client closed, nothing would resume what is parked."""
        with self._lock:
            if self._resumer is not ticket:
                return
            self._resumer, parked, self._parked = None, self._parked, {}
        for waiting in parked.values():
            for stepped in waiting:
                self._drop(stepped)

    def _drop(self, stepped: _Stepped) -> None:
        try:
            stepped.context.run(stepped.flow.close)
        finally:
            self._ended(
                stepped.token, DisposedError("the client was closed, or the call cancelled"), None
            )
