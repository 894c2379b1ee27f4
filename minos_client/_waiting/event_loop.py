"""The two things that anyio leaves out: a task with no task group, and a wake-up that never blocks.

A task group must be left in the task that entered it, and users close clients and abandon batches
from any task.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel

from minos_core import Signal

_Woken = asyncio.Future[None] | anyio.Event
_tasks: set[asyncio.Task[None]] = set()  # asyncio holds its tasks only weakly


def running_loop() -> Any:
    """The asyncio loop or the trio token of the current task."""
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    return anyio.lowlevel.current_token().native_token if task is None else task.get_loop()


def call_soon(loop: Any, callback: Callable[..., object], *args: Any) -> bool:
    """Schedule `callback` on `loop` from any thread. Returns False if the loop has ended."""
    with suppress(RuntimeError):
        if isinstance(loop, asyncio.AbstractEventLoop):
            loop.call_soon_threadsafe(callback, *args)
        else:
            loop.run_sync_soon(callback, *args)
        return True
    return False


def spawn(
    loop: Any,
    function: Callable[[], Coroutine[Any, Any, None]],
    on_cancel: Callable[[BaseException], None] | None = None,
) -> None:
    """Start a task from the loop's own thread. `function` must not raise an `Exception`."""
    if not isinstance(loop, asyncio.AbstractEventLoop):
        import trio

        trio.lowlevel.spawn_system_task(function, context=contextvars.copy_context())
        return

    def forget(task: asyncio.Task[None]) -> None:
        _tasks.discard(task)
        if task.cancelled() and on_cancel is not None:  # perhaps before it ever ran
            on_cancel(asyncio.CancelledError())

    task = loop.create_task(function())
    _tasks.add(task)
    task.add_done_callback(forget)


async def wait_until(signals: list[Signal], timeout: float | None) -> None:
    """Wait until one of `signals` is set, on any thread, or the time is up."""
    loop = running_loop()
    # A bare future, because an event gives the garbage collector more work for each queued call.
    woken = loop.create_future() if isinstance(loop, asyncio.AbstractEventLoop) else anyio.Event()
    wake, timer = partial(_wake, woken, loop, threading.get_ident()), None
    try:
        for signal in signals:
            signal.subscribe(wake)
        if isinstance(woken, anyio.Event):
            with anyio.move_on_after(timeout):
                await woken.wait()
        else:
            timer = None if timeout is None else loop.call_later(timeout, resolve, woken)
            await woken
    finally:
        if timer is not None:
            timer.cancel()
        for signal in signals:
            signal.unsubscribe(wake)


def _wake(woken: _Woken, loop: Any, thread: int) -> None:
    if threading.get_ident() != thread:
        call_soon(loop, resolve, woken)
    else:
        with suppress(RuntimeError):  # the loop was closed with this task still waiting
            resolve(woken)


def resolve(woken: _Woken) -> None:
    if isinstance(woken, anyio.Event):
        woken.set()
    elif not woken.done():
        woken.set_result(None)
