"""Threads for blocking work. They are daemons, so a hung store cannot hold up the exit."""

import contextvars
import math
import queue
import threading
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from minos_core import Signal
from minos_core.internal import now_and_after_fork

if TYPE_CHECKING:
    import asyncio

_IDLE_SECONDS = 5.0


class Job:
    """A call that runs on another thread, in a copy of the caller's context."""

    __slots__ = ("_call", "_context", "_result", "done", "error")

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._call = function, *args
        self._context = contextvars.copy_context()
        self._result: Any = None
        self.error: BaseException | None = None
        self.done = Signal()

    def run(self) -> None:
        try:
            self._result = self._context.run(*self._call)
        except BaseException as error:
            self.error = error
        self.done.set()

    def result(self) -> Any:
        if not self.done.is_set:
            raise TimeoutError("no result in time")
        if self.error is not None:
            raise self.error
        return self._result


class _ThreadPool:
    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self.lock = threading.Lock()
        self.threads = 0
        self.spare = 0  # idle threads minus queued jobs

    def work(self) -> None:
        while True:
            try:
                self.jobs.get(timeout=_IDLE_SECONDS).run()
            except queue.Empty:
                with self.lock:
                    if self.spare > 0:
                        self.spare -= 1
                        self.threads -= 1
                        return
            else:
                with self.lock:
                    self.spare += 1


class Workers:
    """Up to `limit` threads, started on demand and ended when idle."""

    def __init__(self, limit: float = math.inf) -> None:
        self._limit = limit
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        # Made on first use and keyed by `threading.Lock`, which gevent may patch after the import.
        self._pools: dict[object, _ThreadPool] = {}

    def submit(self, function: Callable[..., Any], *args: Any) -> Job:
        job, kind = Job(function, args), threading.Lock
        pool = self._pools.get(kind) or self._pools.setdefault(kind, _ThreadPool())
        with pool.lock:
            if pool.spare <= 0 and pool.threads < self._limit:
                threading.Thread(target=pool.work, name="minos-worker", daemon=True).start()
                pool.threads += 1
            else:
                pool.spare -= 1
            pool.jobs.put(job)
        return job


THREADS = Workers()


class _BackgroundLoop:
    """Runs users' async code for blocking clients. One loop, since such code may bind to it."""

    def __init__(self) -> None:
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self, awaitable: Awaitable[Any]) -> Any:
        import asyncio

        async def finish() -> Any:
            return await awaitable

        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="minos", daemon=True).start()
        return asyncio.run_coroutine_threadsafe(finish(), self._loop).result()


_BACKGROUND_LOOP = _BackgroundLoop()


def call_blocking(function: Callable[..., Any], *args: Any) -> Any:
    """Call a blocking or an async function, and block until it has its result."""
    result = function(*args)
    return _BACKGROUND_LOOP.run(result) if isinstance(result, Awaitable) else result


def block_until(signals: list[Signal], timeout: float | None) -> None:
    """Block until one of `signals` is set or the time is up."""
    woken = threading.Event()
    try:
        for signal in signals:
            signal.subscribe(woken.set)
        woken.wait(timeout and min(timeout, threading.TIMEOUT_MAX))
    finally:
        for signal in signals:
            signal.unsubscribe(woken.set)
