"""The two things that anyio leaves out: a task with no task group, and a wake-up that never blocks.

A task group must be left in the task that entered it, and users close clients and abandon batches
from any task.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import anyio
import anyio.lowlevel

from minos_core import Signal

_tasks: set[asyncio.Task[None]] = set()  # asyncio holds its tasks only weakly


def running_loop() -> Any:
    """The asyncio loop or the trio token of the current task."""
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    return anyio.lowlevel.current_token().native_token if task is None else task.get_loop()


def call_soon(loop: Any, callback: Callable[..., object], *args: Any) -> bool:
    """Schedule `callback` on `loop` from any thread. Gives False if the loop has ended."""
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
    loop, thread = running_loop(), threading.get_ident()
    # anyio's own event would cost asyncio a second turn of the loop.
    woken = asyncio.Event() if isinstance(loop, asyncio.AbstractEventLoop) else anyio.Event()

    def wake() -> None:
        if threading.get_ident() != thread:
            call_soon(loop, woken.set)
        else:
            with suppress(RuntimeError):  # the loop was closed with this task still waiting
                woken.set()

    try:
        for signal in signals:
            signal.subscribe(wake)
        if timeout is None:
            await woken.wait()
        elif isinstance(woken, asyncio.Event):
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await woken.wait()
        else:
            with anyio.move_on_after(timeout):
                await woken.wait()
    finally:
        for signal in signals:
            signal.unsubscribe(wake)
