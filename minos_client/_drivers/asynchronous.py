"""Drives flows on asyncio, uvloop or trio."""

import math
from collections.abc import Awaitable
from contextlib import AbstractContextManager
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, TypeVar

import anyio

from minos_client._drivers.asyncio_waits import TimeLimit, current_task
from minos_client._drivers.background import OnDone
from minos_client._drivers.base import Driver, attach, not_an_effect, queue_for
from minos_client._drivers.event_loop import call_soon, running_loop, spawn, wait_until
from minos_client._drivers.workers import THREADS, Workers
from minos_core import DecisionError, Effect, Flow, Invoke, ReplyReader, Send, Sleep, Wait

T = TypeVar("T")
# Calls with a timeout use THREADS instead, so that abandoned ones cannot starve these.
_USER_THREADS = Workers(40)


class AsyncDriver(Driver):
    async def run(self, flow: Flow[T]) -> T | DecisionError:
        """Perform the flow's effects until it ends."""
        try:
            if self.closed.is_set and (disposed := self._interruption()):
                return disposed
            effect = next(flow)
            while True:
                try:
                    reply = await self._perform(effect)
                except BaseException as error:
                    effect = flow.throw(error)
                    if not isinstance(error, Exception):
                        raise
                else:
                    del effect
                    effect = flow.send(reply)
        except StopIteration as done:
            result: T = done.value
            return result
        finally:
            flow.close()

    def _perform(self, effect: Effect) -> Awaitable[object]:
        if isinstance(effect, Send):
            return self._send(effect)
        if isinstance(effect, Sleep):
            return self._wait([], self._clock.real_delay(effect.seconds))
        if isinstance(effect, Wait):
            return self._wait([effect.signal], effect.timeout)
        if isinstance(effect, Invoke):
            return self._invoke(effect)
        return not_an_effect(effect)

    async def _wait(self, signals: list[Any], timeout: float | None) -> object:
        await wait_until([self.closed, *signals], timeout)
        return self._interruption()

    async def _send(self, send: Send) -> object:
        reader, gate = ReplyReader(send), self._gate(send)
        if not gate.try_acquire() and (refusal := await self.run(queue_for(gate, send, reader))):
            return refusal
        detach = None if send.context is None else attach(send.context)
        try:
            if self.closed.is_set:
                return self._interruption()
            with self._time_limit(reader.time_left()):
                return await self._transport.asend(send, reader)
            return reader.timed_out()
        except Exception as error:
            return self._transport_failed(error)
        finally:
            gate.release()
            if detach is not None:
                detach()

    def _time_limit(self, seconds: float) -> AbstractContextManager[object]:
        # asyncio's own cancellation ignores the anyio shields that httpx cleans up behind.
        task = current_task() if getattr(self._transport, "_needs_no_shield", False) else None
        return anyio.move_on_after(seconds) if task is None else TimeLimit(task, seconds)

    async def _invoke(self, invoke: Invoke) -> object:
        detach = None if invoke.context is None else attach(invoke.context)
        try:
            if invoke.on_done is None:
                return await _call(invoke)
            self._start_in_background(invoke, self.background.track(invoke.on_done))
            return None
        finally:
            if detach is not None:
                detach()

    def _start_in_background(self, invoke: Invoke, done: OnDone) -> None:
        loop = running_loop()
        if iscoroutinefunction(invoke.function):
            spawn(loop, lambda: _report(done, invoke.function(*invoke.args)), done)
        else:
            self.background.workers.submit(_run_off_loop, invoke, loop, done)


async def _call(invoke: Invoke) -> object:
    if iscoroutinefunction(invoke.function):
        result = invoke.function(*invoke.args)
    else:
        workers = _USER_THREADS if invoke.timeout is None else THREADS
        job = workers.submit(invoke.function, *invoke.args)
        await wait_until([job.done], invoke.timeout)
        result = job.result()
    if not isinstance(result, Awaitable):
        return result
    with anyio.fail_after(math.inf if invoke.timeout is None else invoke.timeout):
        return await result


def _run_off_loop(invoke: Invoke, loop: object, done: OnDone) -> None:
    try:
        result = invoke.function(*invoke.args)
    except BaseException as error:
        done(error)
        return
    if not isinstance(result, Awaitable):
        done(None)
    elif not call_soon(loop, spawn, loop, partial(_report, done, result), done):
        done(RuntimeError("the event loop ended first"))


async def _report(done: OnDone, awaitable: Awaitable[object]) -> None:
    try:
        await awaitable
    except BaseException as error:
        done(error)
        if not isinstance(error, Exception):
            raise
    else:
        done(None)
