"""Waits for the built-in transport's sockets on an event loop, within the attempt's time."""

import asyncio
import sys

import anyio

from minos_client._transport.sockets import Ready
from minos_client._waiting.event_loop import resolve, running_loop, wait_until
from minos_core import ReplyReader, Signal

# Windows' default loop cannot watch a socket. There, anyio does it with a thread.
_CAN_WATCH_SOCKETS = sys.platform != "win32"


async def wait(step: Ready | Signal, reader: ReplyReader) -> bool:
    if isinstance(step, Signal):
        while not step.is_set:
            await wait_until([step], reader.time_left())
        return True
    loop, descriptor = running_loop(), step.sock.fileno()
    if not step.for_writing and _CAN_WATCH_SOCKETS and isinstance(loop, asyncio.AbstractEventLoop):
        # Every call waits here, and going through anyio would add a third to a call's cost.
        woken = loop.create_future()
        timer = loop.call_later(reader.time_left(), resolve, woken)
        loop.add_reader(descriptor, resolve, woken)
        try:
            await woken
        finally:
            timer.cancel()
            loop.remove_reader(descriptor)
        return True  # after a timeout too, because the next wait raises the error
    while True:
        with anyio.move_on_after(min(reader.time_left(), step.timeout or sys.maxsize)):
            await (anyio.wait_writable if step.for_writing else anyio.wait_readable)(descriptor)
            return True
        if step.timeout is not None:
            return False
