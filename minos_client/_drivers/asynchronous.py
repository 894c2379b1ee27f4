"""Drives flows on asyncio, uvloop or trio."""

import math
from collections.abc import Awaitable
from functools import partial
from inspect import iscoroutinefunction
from typing import TypeVar

import anyio
import anyio.lowlevel

from minos_client._drivers.background import OnDone
from minos_client._drivers.base import (
    Children,
    Driver,
    attach,
    cancel_all,
    not_an_effect,
    wait_for_connection,
)
from minos_client._transport.origin import origin_of
from minos_client._transport.protocols import AsyncTransport
from minos_client._waiting.event_loop import call_soon, running_loop, spawn, wait_until
from minos_client._waiting.workers import THREADS, Job, Workers
from minos_core import (
    DecisionError,
    Flow,
    Invoke,
    ReplyReader,
    Send,
    Signal,
    Sleep,
    Spawn,
    Task,
    Wait,
)

T = TypeVar("T")
# For users' blocking code. A call with a timeout uses THREADS instead, because it may be abandoned
# while it still runs, and would then hold one of these.
_USER_THREADS = Workers(40)


class AsyncDriver(Driver[AsyncTransport]):
    async def run(self, flow: Flow[T], needs_checkpoint: bool = True) -> T | DecisionError:
        """Perform the flow's effects until it ends.

        With `needs_checkpoint`, it yields to the event loop at the end, unless a send is known to
        have done so. Otherwise a run of cache hits would block other tasks, and cancellation too.
        """
        children: Children = {}
        try:
            if self.closed.is_set and (disposed := self._interruption()):
                raise StopIteration(disposed)
            effect = next(flow)
            while True:
                try:
                    if isinstance(effect, Send):
                        needs_checkpoint = needs_checkpoint and not self._keeps_time
                        reply = await self._send(effect)
                    else:
                        reply = await self._perform(effect, children)
                except BaseException as error:
                    effect = flow.throw(error)
                    if not isinstance(error, Exception):
                        raise
                else:
                    del effect
                    effect = flow.send(reply)
        except StopIteration as done:
            result: T = done.value
        except GeneratorExit:  # this coroutine was dropped, so it cannot await its children
            cancel_all(children)
            children = {}
            raise
        finally:
            flow.close()
            if children:
                with anyio.CancelScope(shield=True):
                    for task in cancel_all(children):
                        await wait_until([task.done], None)
        if needs_checkpoint:
            await anyio.lowlevel.checkpoint()
        return result

    def start(self, flow: Flow[T], task: Task[T]) -> None:
        loop = running_loop()

        def cancelled(error: BaseException) -> None:
            flow.close()
            if not task.done.is_set:
                task.cancel()
                task.finish(error=error)

        async def work() -> None:
            with anyio.CancelScope() as scope:
                task.cancelled.subscribe(partial(call_soon, loop, scope.cancel))
                if task.cancelled.is_set:
                    return cancelled(GeneratorExit())
                try:
                    result = await self.run(flow, False)
                except Exception as error:
                    task.finish(error=error)
                except BaseException as error:
                    cancelled(error)
                    raise
                else:
                    task.finish(result)
            return None

        spawn(loop, work, cancelled)

    async def _perform(self, effect: Sleep | Wait | Invoke | Spawn, children: Children) -> object:
        if isinstance(effect, Sleep):
            return await self._wait([], self._clock.real_delay(effect.seconds))
        if isinstance(effect, Wait):
            return await self._wait([effect.signal], effect.timeout)
        if isinstance(effect, Invoke):
            return await self._invoke(effect)
        if isinstance(effect, Spawn):
            return self._spawn(effect, children)
        return not_an_effect(effect)

    async def _wait(self, signals: list[Signal], timeout: float | None) -> object:
        await wait_until([self.closed, *signals], timeout)
        return self._interruption()

    async def _send(self, send: Send) -> object:
        reader = ReplyReader(send)
        limit = self._connection_limits.get(origin_of(send.url)) or self._new_connection_limit(send)
        if not limit.try_acquire(reader) and (
            rejection := await self.run(wait_for_connection(limit, send, reader), False)
        ):
            return rejection
        detach = None if send.context is None else attach(send.context)
        try:
            if self.closed.is_set:
                return self._interruption()
            if self._keeps_time:
                return await self._transport.asend(send, reader)
            # Not asyncio's timeout, which ignores the anyio shields that httpx cleans up behind.
            with anyio.move_on_after(reader.time_left()):
                return await self._transport.asend(send, reader)
            return reader.timed_out()
        except Exception as error:
            return self._transport_failed(error)
        finally:
            limit.release(reader)
            if detach is not None:
                detach()

    async def _invoke(self, invoke: Invoke) -> object:
        detach = None if invoke.context is None else attach(invoke.context)
        try:
            if invoke.on_done is None:
                return await _call(invoke)
            job = self._start_in_background(invoke, self.background.track(invoke))
            if job is not None and (grace := self.background.grace(invoke)):
                await wait_until([job.done], grace)
            return None
        finally:
            if detach is not None:
                detach()

    def _start_in_background(self, invoke: Invoke, done: OnDone) -> Job | None:
        loop = running_loop()
        if iscoroutinefunction(invoke.function) or invoke.timeout is not None:
            spawn(loop, lambda: _report(done, _call(invoke)), done)
            return None
        return self.background.workers.submit(_run_off_loop, invoke, loop, done)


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
