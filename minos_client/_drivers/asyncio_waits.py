"""The waits of every attempt, made directly on asyncio, where anyio's are too costly."""

import asyncio
import math
import sys
from typing import Any
from weakref import WeakValueDictionary

# Windows' default loop cannot watch a socket, which anyio makes up for with a thread.
CAN_WATCH_SOCKETS = sys.platform != "win32"


def current_task() -> asyncio.Task[Any] | None:
    """None under trio."""
    loop = asyncio._get_running_loop()
    return None if loop is None else asyncio.current_task(loop)


async def wait_readable(loop: asyncio.AbstractEventLoop, descriptor: int) -> None:
    future = loop.create_future()
    loop.add_reader(descriptor, _on_readable, loop, descriptor, future)
    try:
        await future
    except BaseException:
        loop.remove_reader(descriptor)
        raise


def _on_readable(
    loop: asyncio.AbstractEventLoop, descriptor: int, future: asyncio.Future[None]
) -> None:
    loop.remove_reader(descriptor)
    _resolve(future)


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Event:
    """As anyio's, for one waiter."""

    __slots__ = ("_future",)

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._future: asyncio.Future[None] = loop.create_future()

    def set(self) -> None:
        _resolve(self._future)

    async def wait(self, timeout: float | None) -> None:
        timer = None if timeout is None else self._future.get_loop().call_later(timeout, self.set)
        try:
            await self._future
        finally:
            if timer is not None:
                timer.cancel()


class TimeLimit:
    """Cancels the task after `seconds`, and ends the block quietly, as `move_on_after` does."""

    __slots__ = ("_alarm", "_cancels_before", "ends_at", "has_expired", "task")

    def __init__(self, task: asyncio.Task[Any], seconds: float) -> None:
        loop = task.get_loop()
        self.task = task
        self.ends_at = loop.time() + seconds
        self.has_expired = False
        self._cancels_before = task.cancelling()
        self._alarm = _alarms.get(loop) or _Alarm(loop)

    def __enter__(self) -> None:
        self._alarm.add(self)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        self._alarm.remove(self)
        if not self.has_expired:
            return False
        is_ours_alone = self.task.uncancel() <= self._cancels_before
        return is_ours_alone and kind is asyncio.CancelledError


class _Alarm:
    """One timer for all the limits on a loop. It exists only while there are some."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._limits: set[TimeLimit] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = math.inf
        _alarms[loop] = self

    def add(self, limit: TimeLimit) -> None:
        self._limits.add(limit)
        if limit.ends_at < self._rings_at:
            self._set(limit.ends_at)

    def remove(self, limit: TimeLimit) -> None:
        self._limits.remove(limit)
        if not self._limits:
            self._set(math.inf)
            _alarms.pop(self._loop, None)

    def _set(self, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._rings_at = when
        self._timer = None if when == math.inf else self._loop.call_at(when, self._ring)

    def _ring(self) -> None:
        now, soonest = max(self._loop.time(), self._rings_at), math.inf
        for limit in list(self._limits):
            if limit.ends_at > now:
                soonest = min(soonest, limit.ends_at)
            elif not limit.has_expired:
                limit.has_expired = True
                limit.task.cancel()
        self._set(soonest)


# Weak, so that the tasks of a loop that was closed under them can still be collected.
_alarms: WeakValueDictionary[asyncio.AbstractEventLoop, _Alarm] = WeakValueDictionary()
