"""One call against nginx: Minos, the official SDK, plain HTTP libraries and a bare socket."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from typing import Any

from benchmarks import contenders
from benchmarks.measuring import (
    Effort,
    Timing,
    interleave,
    print_table,
    time_blocking,
    time_concurrent,
)
from benchmarks.nginx import nginx
from benchmarks.workload import URGENCY

AT_ONCE = 64


def run(effort: Effort) -> dict[str, dict[str, Timing]]:
    with nginx() as url:
        results = {
            "Blocking": _blocking(url, effort),
            f"{AT_ONCE} at once on asyncio": _concurrent(url, effort),
        }
    header = ["Client", "CPU µs", "Calls/s", "p99 µs", "Less CPU than the SDK", "Of plain `post`"]
    for title, timings in results.items():
        print_table(title, header, [_row(name, timings) for name in timings])
    return results


def _blocking(url: str, effort: Effort) -> dict[str, Timing]:
    with ExitStack() as stack:
        calls = contenders.blocking(url, stack)
        _check({name: call() for name, call in calls.items()})
        return interleave({name: partial(time_blocking, c) for name, c in calls.items()}, effort)


def _concurrent(url: str, effort: Effort) -> dict[str, Timing]:
    with asyncio.Runner() as loop:
        stack = AsyncExitStack()
        calls = loop.run(contenders.concurrent(url, stack))
        _check({name: loop.run(call()) for name, call in calls.items()})
        timings = interleave({n: timer_on(loop, c, AT_ONCE) for n, c in calls.items()}, effort)
        loop.run(stack.aclose())
    return timings


def timer_on(
    loop: asyncio.Runner, call: Callable[[], Awaitable[Any]], tasks: int
) -> Callable[[float], Timing]:
    # Longer turns, so that starting and draining the tasks is a small part of each.
    return lambda seconds: loop.run(time_concurrent(call, 2 * seconds, tasks))


def _check(urgencies: Mapping[str, float]) -> None:
    if wrong := {name: found for name, found in urgencies.items() if found != URGENCY}:
        raise SystemExit(f"these read the reply wrongly: {wrong}")


def _row(name: str, timings: Mapping[str, Timing]) -> list[object]:
    own = timings[name]
    plain = timings.get(name.replace("minos_", "plain ")) if "minos_" in name else None
    saving = timings[contenders.SDK].cpu / own.cpu
    of_plain = "" if plain is None else f"{own.cpu / plain.cpu:.2f}"
    return [name, own.cpu, own.rate, own.p99, f"{saving:.1f}x", of_plain]
