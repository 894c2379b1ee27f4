"""Leaves a failing service alone for a while, without flooding the log."""

import math
import threading

from minos_core._fork import now_and_after_fork

_REPORT_EVERY = 60.0


class Outage:
    def __init__(self, pause: float) -> None:
        self._pause = pause
        self._retry_at: float | None = None
        self._reported_at = -math.inf
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    def is_paused(self, now: float) -> bool:
        retry_at = self._retry_at
        return retry_at is not None and now < retry_at

    def may_try(self, now: float) -> bool:
        """Whether to use the service. After a pause, only one caller is told to."""
        with self._lock:
            if self.is_paused(now):
                return False
            if self._retry_at is not None:
                self._retry_at = now + self._pause
            return True

    def succeeded(self) -> None:
        self._retry_at = None

    def failed(self, now: float) -> bool:
        """Start a pause. Gives whether this failure should be logged."""
        with self._lock:
            is_news = self._retry_at is None or now - self._reported_at >= _REPORT_EVERY
            self._retry_at = now + self._pause
            if is_news:
                self._reported_at = now
            return is_news
