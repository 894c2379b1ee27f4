"""Providers that limit, queue or go down, as pure functions of time.

The same ones answer on real sockets in the benchmark, and in simulated time in the tests.
"""

import heapq
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

TOKENS = 306  # what the workload's reply says that a call used


@dataclass
class Verdict:
    status: int
    seconds: float  # until the reply
    headers: dict[str, str] = field(default_factory=dict)


class Unlimited:
    """Answers everything, in `latency` seconds or, for a `slow` share, in `slowly`."""

    def __init__(
        self,
        *,
        latency: tuple[float, float] = (0.1, 0.3),
        rejection_latency: float = 0.01,
        slow: float = 0.0,
        slowly: float = 4.0,
        down: tuple[float, float] = (0.0, 0.0),
        down_status: int = 503,
        seed: int = 1,
    ) -> None:
        self._latency, self._slow, self._random = latency, slow, random.Random(seed)
        self._rejection_latency, self._slowly = rejection_latency, slowly
        self._down, self._down_status = down, down_status

    def handle(self, now: float) -> Verdict:
        if self._down[0] <= now < self._down[1]:
            return self._reject(self._down_status)
        return self._admit(now)

    def _admit(self, now: float) -> Verdict:
        is_slow = self._random.random() < self._slow
        return Verdict(200, self._slowly if is_slow else self._random.uniform(*self._latency))

    def _reject(self, status: int, headers: dict[str, str] | None = None) -> Verdict:
        return Verdict(status, self._rejection_latency, headers or {})


class Bucket(Unlimited):
    """`rate` a second, or `rate(now)`, with `burst` seconds' worth saved up.

    `announce` is "requests" or "tokens", for headers like OpenAI's.
    """

    def __init__(
        self,
        rate: float | Callable[[float], float],
        burst: float = 1.0,
        retry_after: int | None = None,
        announce: str | None = None,
        **more: object,
    ) -> None:
        super().__init__(**more)
        self._rate = rate if callable(rate) else lambda now: rate
        self._burst, self._announce = burst, announce
        self._said = {"Retry-After": str(retry_after)} if retry_after else {}
        self._level, self._at = math.inf, 0.0

    def _admit(self, now: float) -> Verdict:
        rate = self._rate(now)
        size = max(1.0, rate * self._burst)
        self._level, self._at = min(size, self._level + (now - self._at) * rate), now
        verdict = super()._admit(now) if self._level >= 1 else self._reject(429, dict(self._said))
        self._level -= verdict.status == 200
        verdict.headers |= _headers(self._announce, size, self._level, (size - self._level) / rate)
        return verdict


class Windows(Unlimited):
    """`limit` in each `seconds`."""

    def __init__(
        self, limit: int, seconds: float, announce: str | None = None, **more: object
    ) -> None:
        super().__init__(**more)
        self._limit, self._seconds, self._announce = limit, seconds, announce
        self._window = self._used = 0

    def _admit(self, now: float) -> Verdict:
        if (window := int(now / self._seconds)) != self._window:
            self._window, self._used = window, 0
        verdict = super()._admit(now) if self._used < self._limit else self._reject(429)
        self._used += verdict.status == 200
        reset = (window + 1) * self._seconds - now
        verdict.headers |= _headers(self._announce, self._limit, self._limit - self._used, reset)
        return verdict


class Workers(Unlimited):
    """`workers` at a time and `queue` more waiting. The rest get 503."""

    def __init__(self, workers: int, queue: float, **more: object) -> None:
        super().__init__(**more)
        self._free_at, self._room = [0.0] * workers, workers + queue
        self._ends: list[float] = []

    def _admit(self, now: float) -> Verdict:
        while self._ends and self._ends[0] <= now:
            heapq.heappop(self._ends)
        if len(self._ends) >= self._room:
            return self._reject(503)
        end = max(now, self._free_at[0]) + super()._admit(now).seconds
        heapq.heapreplace(self._free_at, end)
        heapq.heappush(self._ends, end)
        return Verdict(200, end - now)


def _headers(unit: str | None, limit: float, remaining: float, reset: float) -> dict[str, str]:
    if unit is None:
        return {}
    each = TOKENS if unit == "tokens" else 1
    return {
        f"x-ratelimit-limit-{unit}": str(int(limit * each)),
        f"x-ratelimit-remaining-{unit}": str(int(remaining * each)),
        f"x-ratelimit-reset-{unit}": f"{math.ceil(reset * 1000)}ms",
    }


def least_time(server: Unlimited, rows: int, connections: int = 100, step: float = 0.001) -> float:
    """What a job takes with every connection busy, if it may ask again each `step` for free."""
    free_at, now, last = [0.0] * connections, 0.0, 0.0
    for _ in range(rows):
        now = max(now, free_at[0])
        while (verdict := server.handle(now)).status != 200:
            now += step
        heapq.heapreplace(free_at, now + verdict.seconds)
        last = max(last, now + verdict.seconds)
    return last


@dataclass(frozen=True)
class Job:
    """A server, the rows that keep it busy for about 25 s, and the goals on it."""

    server: Callable[..., Unlimited]
    rows: int
    pace: float
    throttled: float


def _changing(before: float, after: float) -> Callable[..., Bucket]:
    return lambda **more: Bucket(lambda now: before if now < 12 else after, **more)


JOBS = {
    "Silent bucket, 20/s": Job(lambda **more: Bucket(20, **more), 500, 0.90, 0.08),
    "Silent bucket, 100/s": Job(lambda **more: Bucket(100, **more), 2500, 0.90, 0.08),
    "5/s, with Retry-After": Job(lambda **more: Bucket(5, retry_after=1, **more), 125, 0.85, 0.2),
    "60/s halves": Job(_changing(60, 30), 1150, 0.88, 0.08),
    "30/s doubles": Job(_changing(30, 60), 1150, 0.88, 0.08),
    "Announced window": Job(lambda **more: Windows(200, 5, "requests", **more), 1150, 0.9, 0.03),
    "4 workers, then 503": Job(lambda **more: Workers(4, 4, **more), 500, 0.90, 0.08),
    "2 workers, endless queue": Job(lambda **more: Workers(2, math.inf, **more), 250, 0.90, 0),
    "No limit, 1% take 4 s": Job(lambda **more: Unlimited(slow=0.01, **more), 9000, 0.85, 0),
    "40/s, down for 10 s": Job(lambda **more: Bucket(40, down=(8, 18), **more), 650, 0.85, 0.15),
}
SERVERS = {name: job.server for name, job in JOBS.items()} | {
    "tail": lambda: Unlimited(latency=(0.03, 0.05), slow=0.02, slowly=1.2)
}
