"""Waits for the built-in transport's sockets on an event loop."""

import anyio

from minos_client._drivers.event_loop import wait_until
from minos_client._transport.sockets import Ready
from minos_core import Signal


async def wait(step: Ready | Signal) -> bool:
    if isinstance(step, Signal):
        await wait_until([step], None)
    elif not step.for_writing:
        await anyio.wait_readable(step.sock.fileno())
    else:
        with anyio.move_on_after(step.patience) as scope:
            await anyio.wait_writable(step.sock.fileno())
        return not scope.cancelled_caught
    return True
