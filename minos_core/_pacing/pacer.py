"""The calls of one batch."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import structs

from minos_core._chain import Stage
from minos_core._errors import DecisionError
from minos_core._limiters.adaptive.limiter import Adaptive
from minos_core._pacing.lane import Lane
from minos_core._pacing.stage import Pace
from minos_core._pipeline import Pipeline
from minos_core._settings import positive, whole
from minos_core._stages.retries import Retries

_START = 16
_MAX_CONCURRENCY = 10_000
# Rows that wait to try again make way for new ones, but each may hold a thread.
_MOST_ASIDE = 256
# Few rows wait for the limiter, since their deadlines are running: this many, and enough for this
# many seconds at its rate.
_QUEUED, _QUEUED_SECONDS = 2, 0.05


class Pacer:
    """Paces a batch. Make each row's flow with `pacer.pipeline`, and start it when there is room.

    `concurrency` and `patience` are those of `evaluate_many`; a wrong one raises `ValueError`.
    `on_change` is called, on any thread, when there may be room although no row has ended.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        concurrency: int | None,
        patience: float,
        on_change: Callable[[], None],
    ) -> None:
        # More rows than connections would only use up their timeouts in the queue.
        self._most = pipeline.limits.max_connections
        if concurrency is not None:
            self._most = min(self._most, whole("concurrency", concurrency, most=_MAX_CONCURRENCY))
        self._start = min(concurrency or _START, self._most)
        self._patience = positive("patience", patience, float("inf"))
        self._on_change = on_change
        self._limiters: list[Adaptive] = []
        self._lanes: list[Lane] = []
        self._aside = 0
        self._is_held = False
        self._lock = threading.RLock()
        self.pipeline = pipeline._on(structs.replace(pipeline._runtime, _pace=self._pace))

    @property
    def concurrency(self) -> int:
        """How many rows are worth running at once just now."""
        total = 0
        for limiter in self._limiters:
            total += limiter._size
        return total if total < self._most else self._most

    @property
    def needs_other_rows(self) -> bool:
        """Whether a provider seems down, so that rows from further on would help to tell."""
        return any(lane.is_down for lane in self._lanes)

    def has_room(self, running: int) -> bool:
        """Whether to start another row beside the `running` that have not ended."""
        if running - min(self._aside, _MOST_ASIDE) >= self.concurrency:
            return False
        self._is_held = True  # before looking, so that no start is missed
        for limiter in self._limiters:
            queued = limiter._waiting
            if queued >= _QUEUED and queued >= _QUEUED + _soon_started(limiter):
                return False
        self._is_held = False
        return True

    def _pace(
        self, retries: Retries | None, falls_back: Callable[[DecisionError], bool] | None
    ) -> Stage:
        limiter = Adaptive(concurrency=self._start, max_concurrency=self._most)
        self._limiters.append(limiter)
        self._lanes.append(lane := Lane(limiter, self._patience))
        return Pace(lane, retries, falls_back, self._stand_aside, self._on_start)

    def _on_start(self) -> None:
        if self._is_held:
            self._on_change()

    @contextmanager
    def _stand_aside(self) -> Iterator[None]:
        with self._lock:
            self._aside += 1
        self._on_change()
        try:
            yield
        finally:
            with self._lock:
                self._aside -= 1


def _soon_started(limiter: Adaptive) -> float:
    rate = limiter._schedule.rate.rate
    return 0.0 if limiter._schedule.failures or rate == float("inf") else rate * _QUEUED_SECONDS
