"""The slowest calls, with and without `Hedge`, when 2% take 30 times as long."""

import asyncio
import time

from benchmarks.measuring import Effort, print_table
from benchmarks.paced_server import serving
from benchmarks.workload import KEY, STATE, Ticket
from minos_client import AsyncClient
from minos_core import Hedge, TypeSafe, standard_stages

_CALLERS = 16


def run(effort: Effort) -> None:
    calls, rows = effort.of(6000), []
    for name, hedge in (("No hedge", None), ("`Hedge()`", Hedge())):
        with serving("tail") as (url, stop):
            times = asyncio.run(_latencies(url, hedge, calls))
            requests = len(stop().answered)
        median, p99 = (1000 * times[int(calls * share)] for share in (0.5, 0.99))
        rows.append([name, median, p99, f"{requests / calls - 1:+.1%}"])
    print_table("Hedging", ["Client", "Median ms", "p99 ms", "More requests"], rows)


async def _latencies(url: str, hedge: Hedge | None, calls: int) -> list[float]:
    times, left = [], iter(range(calls))

    async def caller() -> None:
        for _ in left:
            started = time.perf_counter()
            await client.evaluate(Ticket, STATE)
            times.append(time.perf_counter() - started)

    provider = TypeSafe(api_key=KEY, base_url=url)
    async with AsyncClient(provider, stages=standard_stages(hedge=hedge)) as client:
        await asyncio.gather(*(caller() for _ in range(_CALLERS)))
    return sorted(times)
