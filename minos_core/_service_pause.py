"""Leaves a failing service, such as a store, alone for a while, without flooding the log."""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from minos_core._clock import Clock
from minos_core._effects import Flow, Invoke
from minos_core._fork import now_and_after_fork

_REPORT_EVERY = 60.0
_LEAST_FAIR_TIME = 0.02  # a timeout in fewer seconds than this is never held against a service
# A timeout under a short deadline pauses the service for calls with up to this many times as long.
_SIMILAR_TIME = 1.5


class ServicePause:
    def __init__(self, pause: float) -> None:
        self._pause = pause
        self._retry_at: float | None = None
        self._too_short = math.inf  # the pause is for calls that allow no more seconds than this
        self._reported_at = -math.inf
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    def affects(self, allowed: float = 0.0) -> bool:
        """Whether the service last failed, in a way that a call with `allowed` seconds would."""
        return self._retry_at is not None and allowed <= self._too_short

    def is_paused(self, now: float, allowed: float = 0.0) -> bool:
        retry_at = self._retry_at
        return retry_at is not None and now < retry_at and allowed <= self._too_short

    def may_try(self, now: float, allowed: float = 0.0) -> bool:
        """Whether to use the service. After a pause, only one caller is told to."""
        with self._lock:
            if self.is_paused(now, allowed):
                return False
            if self.affects(allowed):
                self._retry_at = now + self._pause
            return True

    def succeeded(self, allowed: float = 0.0) -> None:
        if self.affects(allowed):
            self._retry_at = None

    def failed(self, now: float, too_short: float = math.inf) -> bool:
        """Start a pause. Gives whether this failure should be logged."""
        with self._lock:
            is_news = self._retry_at is None or now - self._reported_at >= _REPORT_EVERY
            self._retry_at, self._too_short = now + self._pause, too_short
            if is_news:
                self._reported_at = now
            return is_news


class TimedService:
    """Calls a service within a timeout and a call's deadline, and pauses it when it fails.

    Half of the time to a deadline is left for the provider. A call that is that short of time
    never tests a paused service itself: the test is made in the background.
    """

    def __init__(self, timeout: float, pause: float) -> None:
        self._timeout = timeout
        self._service_pause = ServicePause(pause)

    def time_for(self, deadline: float | None, now: float) -> float:
        """The seconds that a call may give the service."""
        return self._timeout if deadline is None else min(self._timeout, (deadline - now) / 2)

    def is_paused(self, now: float, allowed: float) -> bool:
        return self._service_pause.is_paused(now, allowed)

    def call(
        self,
        invoke: Invoke,
        allowed: float,
        clock: Clock,
        report: Callable[[BaseException], None],
        *,
        test: Invoke | None = None,
    ) -> Flow[Any]:
        """The result of `invoke`, or None. Its timeout is what a queue has left of `allowed`.

        `report` is given an error that should be logged. `test` replaces `invoke` in the
        background, if that must not be repeated.
        """
        left = invoke.timeout or 0.0
        if left <= 0 or not self._service_pause.may_try(clock.now(), allowed):
            return None
        ended = partial(self._ended, allowed, left, clock, report)
        if allowed < self._timeout and self._service_pause.affects(allowed):
            test = test or invoke
            yield Invoke(test.function, test.args, left, on_done=ended)
            return None
        try:
            result = yield invoke
        except Exception as error:
            ended(error)
            return None
        ended(None)
        return result

    def _ended(
        self,
        allowed: float,
        left: float,
        clock: Clock,
        report: Callable[[BaseException], None],
        error: BaseException | None,
    ) -> None:
        if error is None:
            self._service_pause.succeeded(allowed)
            return
        too_short = math.inf
        if isinstance(error, TimeoutError):
            was_queued = left < allowed * 0.9
            if was_queued or left < min(_LEAST_FAIR_TIME, self._timeout * 0.9):
                return
            if allowed < self._timeout:
                too_short = min(allowed * _SIMILAR_TIME, math.nextafter(self._timeout, 0))
        if self._service_pause.failed(clock.now(), too_short):
            report(error)
