"""Does the work of the calls that are waiting together, since an encoder is quicker that way."""

import copy
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from minos_core import Flow, Signal, Wait
from minos_core.internal import now_and_after_fork

_MOST_AT_ONCE = 256


class _Call:
    def __init__(self, item: Any) -> None:
        self.item, self.done = item, Signal()
        self.result: Any = None
        self.is_wanted = True


class Gatherer:
    """`work` gives a result or an exception for each item. No call waits for others to come."""

    def __init__(self, work: Callable[[list[Any]], list[Any]]) -> None:
        self._work = work
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._waiting, self._lock, self._is_working = deque[_Call](), threading.Lock(), False

    def do(self, item: Any) -> Flow[Any]:
        call = _Call(item)
        with self._lock:
            if not self._is_working:
                threading.Thread(target=self._work_through, name="minos-learned").start()
            self._waiting.append(call)
            self._is_working = True
        try:
            interruption = yield Wait(call.done)
        finally:
            call.is_wanted = False
        if isinstance(result := interruption or call.result, Exception):
            raise result
        return result

    def _work_through(self) -> None:
        while calls := self._next_calls():
            try:
                results = self._work([call.item for call in calls])
            except Exception as error:
                results = [copy.copy(error).with_traceback(error.__traceback__) for _ in calls]
            for call, result in zip(calls, results, strict=True):
                call.result = result
                call.done.set()

    def _next_calls(self) -> list[_Call]:
        with self._lock:
            calls: list[_Call] = []
            while self._waiting and len(calls) < _MOST_AT_ONCE:
                if (call := self._waiting.popleft()).is_wanted:
                    calls.append(call)
            self._is_working = bool(calls)
            return calls
