"""A candidate that is asked beside the provider, for the record only."""

import threading

from minos_core._chain import Inner
from minos_core._fork import now_and_after_fork
from minos_core._pipeline import Pipeline
from minos_core._providers.base import Provider
from minos_core._routing.route import Route
from minos_core._settings import Frozen, positive, whole

_DAY = 86_400


class Shadow(Frozen, fixed="sample max_per_day timeout concurrency"):
    """For `Record`: asks `provider` too, in the background, about a `sample` of uncached successes.

    It gets the state as it was sent, not as it is recorded. Each process asks at most `max_per_day`
    times in a UTC day and `concurrency` times at once, for `timeout` seconds each; `skipped` counts
    the rest. A bare provider comes under the client's budget. A wrong setting raises `ValueError`.
    """

    def __init__(
        self,
        provider: Provider | Pipeline,
        sample: float = 1.0,
        *,
        max_per_day: int,
        timeout: float = 30.0,
        concurrency: int = 4,
    ) -> None:
        self.sample = positive("sample", sample, 1)
        self.max_per_day = whole("max_per_day", max_per_day)
        self.timeout = positive("timeout", timeout)
        self.concurrency = whole("concurrency", concurrency)
        self.skipped = 0
        self._route = Route(provider)
        self._route._is_paced = False  # or a slow candidate would hold back the real rows
        self._day = self._asked = 0
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._running = 0

    def _begin(self, inner: Inner) -> str | None:
        """Takes a place and gives None, or gives the reason why there is none."""
        with self._lock:
            if (day := int(inner.clock.wall() // _DAY)) != self._day:
                self._day, self._asked = day, 0
            if self._asked >= self.max_per_day or self._running >= self.concurrency:
                self.skipped += 1
                return "daily_cap" if self._asked >= self.max_per_day else "busy"
            self._asked, self._running = self._asked + 1, self._running + 1
            return None

    def _end(self) -> None:
        with self._lock:
            self._running -= 1
