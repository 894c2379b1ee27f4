"""Stops calling a failing service, such as a store, for a while, without flooding the log."""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from minos_core._flow.clock import Clock
from minos_core._flow.effects import Flow, Invoke
from minos_core._support.fork import now_and_after_fork

_REPORT_EVERY = 60.0
_MIN_TIMEOUT_THAT_COUNTS = 0.02  # seconds; a shorter timeout is not the service's fault
# If a call with a short deadline times out, the service may only be slow. So it is paused just for
# calls that allow up to this many times as long.
_SIMILAR_TIME_FACTOR = 1.5


class ServicePause:
    """A small circuit breaker: a failure pauses the service for `pause` seconds.

    `allowed` is how many seconds a caller can give the service. A pause that a short timeout
    caused does not apply to callers with more time.
    """

    def __init__(self, pause: float) -> None:
        self._pause = pause
        self._retry_at: float | None = None
        self._max_allowed = math.inf  # calls that allow more seconds are not paused
        self._reported_at = -math.inf
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    def affects(self, allowed: float = 0.0) -> bool:
        """Whether the service's last call failed, and that applies to a caller with `allowed`."""
        return self._retry_at is not None and allowed <= self._max_allowed

    def is_paused(self, now: float, allowed: float = 0.0) -> bool:
        retry_at = self._retry_at
        return retry_at is not None and now < retry_at and allowed <= self._max_allowed

    def may_try(self, now: float, allowed: float = 0.0) -> bool:
        """Whether to call the service. When a pause ends, only one caller is let in, as a probe."""
        with self._lock:
            if self.is_paused(now, allowed):
                return False
            if self.affects(allowed):
                self._retry_at = now + self._pause
            return True

    def succeeded(self, allowed: float = 0.0) -> None:
        if self.affects(allowed):
            self._retry_at = None

    def failed(self, now: float, max_allowed: float = math.inf) -> bool:
        """Start a pause for callers that allow up to `max_allowed`. Returns whether to log it."""
        with self._lock:
            should_log = self._retry_at is None or now - self._reported_at >= _REPORT_EVERY
            self._retry_at, self._max_allowed = now + self._pause, max_allowed
            if should_log:
                self._reported_at = now
            return should_log


class TimedService:
    """Calls a service within a timeout and a call's deadline, and pauses it when it fails.

    Half of the time to a deadline is left for the provider. If that leaves the service less than
    its usual timeout, the call does not wait for a probe: the probe runs in the background.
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
        """The result of `invoke`, or None if the service is paused or fails.

        Args:
            invoke: The call. Its timeout is `allowed`, less any time spent in a queue.
            allowed: The seconds that `time_for` gave.
            clock: The source of time.
            report: Is given each error that should be logged.
            test: The background probe, if `invoke` has side effects and cannot serve as one.
        """
        left = invoke.timeout or 0.0
        if left <= 0 or not self._service_pause.may_try(clock.now(), allowed):
            return None
        record_result = partial(self._record_result, allowed, left, clock, report)
        if allowed < self._timeout and self._service_pause.affects(allowed):
            test = test or invoke
            yield Invoke(test.function, test.args, left, on_done=record_result)
            return None
        try:
            result = yield invoke
        except Exception as error:
            record_result(error)
            return None
        record_result(None)
        return result

    def _record_result(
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
        max_allowed = math.inf
        if isinstance(error, TimeoutError):
            was_queued = left < allowed * 0.9
            if was_queued or left < min(_MIN_TIMEOUT_THAT_COUNTS, self._timeout * 0.9):
                return
            if allowed < self._timeout:
                max_allowed = min(allowed * _SIMILAR_TIME_FACTOR, math.nextafter(self._timeout, 0))
        if self._service_pause.failed(clock.now(), max_allowed):
            report(error)
