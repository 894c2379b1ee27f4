"""Work that outlives its call (a cache write, a detached flow) and the flush that waits for it."""

import atexit
import os
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from minos_client._waiting.workers import Workers, block_until
from minos_core import Flow, Invoke, Signal, Task, Wait
from minos_core.internal import is_task_worker, now_and_after_fork

OnDone = Callable[[BaseException | None], None]
MAX_DETACHED = 256
# A flush gives up after this long without one success, so a dead store cannot hang it.
_FLUSH_TIMEOUT = 5.0
_GRACE_FOR_DETACHED = 2.0  # seconds that a flush lets detached flows run before it cancels them
# Seconds that a call in a task worker waits for its background work.
_WORKER_GRACE = 0.5
_WORKER_GRACE_IF_ESSENTIAL = 30.0  # for work that has an `at_exit`
_FIRST_CALLS = 48
_IMPORTED_BY = os.getpid()
_FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags
_THREADS = 4


class Background:
    def __init__(self) -> None:
        self.workers = Workers(_THREADS)
        self._successes = 0
        now_and_after_fork(self._reset)
        _ALL.add(self)

    def _reset(self) -> None:
        self._pending: dict[object, Invoke] = {}
        self._detached: set[Task[Any]] = set()
        self._drained = Signal()
        self._essential_calls = 0

    @property
    def has_room(self) -> bool:
        return len(self._detached) < MAX_DETACHED

    def grace(self, invoke: Invoke) -> float:
        """Seconds that a call waits for this background work.

        It is 0, except where the process may end without a flush. A task worker may do so at any
        time, and any forked process may be such a worker until it has made a few dozen calls.
        """
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing and multiprocessing.parent_process():
            _flush_at_worker_exit(os.getpid())
        if invoke.at_exit is None:
            return _WORKER_GRACE if is_task_worker() else 0.0
        self._essential_calls += 1
        is_new_child = self._essential_calls <= _FIRST_CALLS and _is_forked(os.getpid())
        return _WORKER_GRACE_IF_ESSENTIAL if is_new_child or is_task_worker() else 0.0

    def adopt(self, task: Task[Any]) -> None:
        self._detached.add(task)
        task.done.subscribe(partial(self._detached.discard, task))

    def track(self, invoke: Invoke) -> OnDone:
        """Count `invoke` as pending until the returned function is called."""
        ticket = object()
        self._pending[ticket] = invoke
        return partial(self._finish, ticket, invoke)

    def _finish(self, ticket: object, invoke: Invoke, error: BaseException | None) -> None:
        if ticket in self._pending:
            invoke.report(error)
            if invoke.at_exit is not None and error is not None:
                _RETRY_AT_EXIT.add(invoke.at_exit)
            else:
                _RETRY_AT_EXIT.discard(invoke.at_exit)
            self._pending.pop(ticket, None)
            if error is None:
                self._successes += 1
        if not self._pending:
            self._drained.set()

    def flush(self) -> Flow[None]:
        for task in list(self._detached):
            task.closing.set()
        yield from self._wait_for_detached(_GRACE_FOR_DETACHED)
        for task in list(self._detached):
            task.cancel()
        yield from self._wait_for_detached(_FLUSH_TIMEOUT)
        successes = None
        while successes != self._successes:
            successes, self._drained = self._successes, Signal()
            if self._pending:
                yield Wait(self._drained, _FLUSH_TIMEOUT)

    def unfinished(self) -> list[Invoke]:
        return list(self._pending.values())

    def _wait_for_detached(self, seconds: float) -> Flow[None]:
        give_up_at = time.monotonic() + seconds
        for task in list(self._detached):
            yield Wait(task.done, max(0.0, give_up_at - time.monotonic()))


_ALL: "weakref.WeakSet[Background]" = weakref.WeakSet()
# The `at_exit` of each piece of work whose last try failed. It outlives a client that was dropped.
_RETRY_AT_EXIT: set[Callable[[], object] | None] = set()


@atexit.register
def _flush_unclosed_clients() -> None:
    last_calls = set[Callable[[], object] | None]()
    for background in list(_ALL):
        for wait in background.flush():
            if isinstance(wait, Wait):
                block_until([wait.signal], wait.timeout)
        last_calls.update(invoke.at_exit for invoke in background.unfinished())
    for call in filter(None, last_calls | _RETRY_AT_EXIT):
        call()  # on this thread, because Python cannot start threads while it exits


@cache
def _flush_at_worker_exit(process_id: int) -> None:
    """Register the flush, once per process. A forked worker ends without running `atexit`."""
    from multiprocessing.util import Finalize

    Finalize(None, _flush_unclosed_clients, exitpriority=0)


@cache
def _is_forked(process_id: int) -> bool:
    """Linux can tell even if Minos was imported only after the fork."""
    with suppress(OSError), open("/proc/self/stat", "rb") as status:
        return bool(int(status.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    return process_id != _IMPORTED_BY
