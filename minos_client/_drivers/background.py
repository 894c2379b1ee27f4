"""Work that outlives its call, such as a cache write, and the flush that waits for it."""

import atexit
import weakref
from collections.abc import Callable
from functools import partial

from minos_client._drivers.workers import Workers, block_until
from minos_core import Flow, Signal, Wait
from minos_core._fork import reset_now_and_after_fork

OnDone = Callable[[BaseException | None], None]
# A flush gives up after this long without one success, so a dead store cannot hang it.
_PATIENCE = 5.0
_THREADS = 4


class Background:
    def __init__(self) -> None:
        self.workers = Workers(_THREADS)
        self._successes = 0
        reset_now_and_after_fork(self)
        _ALL.add(self)

    def _reset(self) -> None:
        self._pending: dict[object, OnDone] = {}
        self._drained = Signal()

    def track(self, on_done: OnDone) -> OnDone:
        """Count one piece of work as pending until the function that this gives is called."""
        ticket = object()
        self._pending[ticket] = on_done
        return partial(self._finish, ticket)

    def _finish(self, ticket: object, error: BaseException | None) -> None:
        try:
            if on_done := self._pending.get(ticket):
                on_done(error)
        finally:
            self._pending.pop(ticket, None)
            self._successes += error is None
            if not self._pending:
                self._drained.set()

    def flush(self) -> Flow[None]:
        successes = None
        while successes != self._successes:
            successes, self._drained = self._successes, Signal()
            if self._pending:
                yield Wait(self._drained, _PATIENCE)


_ALL: "weakref.WeakSet[Background]" = weakref.WeakSet()


@atexit.register
def _flush_unclosed_clients() -> None:
    for background in list(_ALL):
        for wait in background.flush():
            if isinstance(wait, Wait):
                block_until([wait.signal], wait.timeout)
