"""Clocks, memory readings and tables that the benchmarks share."""

import asyncio
import gc
import multiprocessing
import time
import tracemalloc
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

T = TypeVar("T")
K = TypeVar("K")
Call = Callable[[], Any]


@dataclass(frozen=True)
class Effort:
    """How long to measure for."""

    rounds: int
    seconds: float  # for each contender in each round
    scale: float  # of the long runs' sizes

    def of(self, count: int) -> int:
        return max(10, int(count * self.scale))


FULL = Effort(rounds=15, seconds=0.3, scale=1.0)
QUICK = Effort(rounds=1, seconds=0.01, scale=0.001)


@dataclass(frozen=True)
class Timing:
    cpu: float  # microseconds per call, all threads, user and system
    rate: float  # calls per second
    p99: float  # microseconds


class _Stopwatch:
    def __init__(self) -> None:
        gc.collect()  # nobody pays for the last contender's garbage
        self.latencies: list[float] = []
        self.cpu, self.started = time.process_time(), time.perf_counter()

    def stop(self) -> Timing:
        cpu, wall = time.process_time() - self.cpu, time.perf_counter() - self.started
        calls = len(self.latencies)
        p99 = sorted(self.latencies)[int(calls * 0.99)]
        return Timing(cpu / calls * 1e6, calls / wall, p99 * 1e6)


def time_blocking(call: Call, seconds: float) -> Timing:
    watch = _Stopwatch()
    before = watch.started
    while before < watch.started + seconds:
        call()
        now = time.perf_counter()
        watch.latencies.append(now - before)
        before = now
    return watch.stop()


async def time_concurrent(call: Callable[[], Awaitable[Any]], seconds: float, tasks: int) -> Timing:
    async def work() -> None:
        while True:
            before = time.perf_counter()
            await call()
            now = time.perf_counter()
            watch.latencies.append(now - before)
            if now >= watch.started + seconds:
                return

    watch = _Stopwatch()
    await asyncio.gather(*(work() for _ in range(tasks)))
    return watch.stop()


def interleave(timers: Mapping[K, Callable[[float], Timing]], effort: Effort) -> dict[K, Timing]:
    """Time each in turn, round after round, and give medians. A first round only warms up."""
    rounds = [
        {name: timer(effort.seconds) for name, timer in timers.items()}
        for _ in range(effort.rounds + 1)
    ][1:]
    return {
        name: Timing(
            median(timings[name].cpu for timings in rounds),
            median(timings[name].rate for timings in rounds),
            median(timings[name].p99 for timings in rounds),
        )
        for name in timers
    }


def cpu_of(calls: Mapping[K, Call], effort: Effort) -> dict[K, float]:
    timers = {name: lambda s, call=call: time_blocking(call, s) for name, call in calls.items()}
    return {name: timing.cpu for name, timing in interleave(timers, effort).items()}


def peak_bytes(call: Call) -> int:
    """The most that one call holds at once, as the median of calls after a warm-up."""
    for _ in range(100):
        call()
    peaks = [0] * 21
    gc.disable()
    tracemalloc.start()
    try:
        for index in range(len(peaks)):
            tracemalloc.clear_traces()
            call()
            peaks[index] = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()
    return int(median(peaks))


def resident_megabytes() -> float:
    """This process's memory, from Linux."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1000


def in_new_process(function: Callable[..., T], *args: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, ready for docs/performance.md."""
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    print(f"\n## {title}\n")
    for cells in lines:
        print("|", " | ".join(map(_cell, cells)), "|", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}" if value < 100 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
