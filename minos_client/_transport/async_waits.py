"""Waits for the built-in transport's sockets on an event loop."""

import anyio

from minos_client._drivers import asyncio_waits
from minos_client._drivers.event_loop import wait_until
from minos_client._transport.sockets import Ready
from minos_core import Signal


async def wait(step: Ready | Signal) -> bool:
    if isinstance(step, Signal):
        await wait_until([step], None)
        return True
    descriptor = step.sock.fileno()
    if step.for_writing:
        with anyio.move_on_after(step.patience) as scope:
            await anyio.wait_writable(descriptor)
        return not scope.cancelled_caught
    task = asyncio_waits.current_task()
    if task is None or not asyncio_waits.CAN_WATCH_SOCKETS:
        await anyio.wait_readable(descriptor)
    else:
        await asyncio_waits.wait_readable(task.get_loop(), descriptor)
    return True
