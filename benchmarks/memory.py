"""Whether a process grows over a long run."""

from collections.abc import Callable
from itertools import repeat

from benchmarks.measuring import Effort, in_new_process, print_table, resident_megabytes
from benchmarks.nginx import nginx
from benchmarks.workload import KEY, REPLY, STATE, Ticket, drive, pipeline
from minos_client import Client
from minos_core import Cache, TypeSafe

_Step = Callable[[int], object]


def _one_client(url: str) -> _Step:
    client = Client(TypeSafe(api_key=KEY, base_url=url))
    return lambda _: client.evaluate(Ticket, STATE)


def _many_clients(url: str) -> _Step:
    return lambda number: _one_client(url)(number)


def _distinct_states(url: str) -> _Step:
    cached, replies = pipeline(cache=Cache()), repeat(REPLY)
    return lambda number: drive(cached.evaluate(Ticket, f"{number} {STATE}"), replies)


_RUNS = {
    "calls on one client": (_one_client, 1_000_000),
    "clients made, used and dropped unclosed": (_many_clients, 5_000),
    "distinct states through a cache": (_distinct_states, 1_000_000),
}


def run(effort: Effort) -> None:
    rows = []
    with nginx() as url:
        for name, (make, count) in _RUNS.items():
            readings = in_new_process(_readings, make, url, effort.of(count))
            rows.append([f"{effort.of(count):,} {name}", readings[0], readings[4], readings[9]])
    print_table("Resident MB", ["Run", "After a tenth", "After half", "At the end"], rows)


def _readings(make: Callable[[str], _Step], url: str, count: int) -> list[float]:
    step, readings = make(url), []
    for number in range(1, count + 1):
        step(number)
        if number % (count // 10) == 0:
            readings.append(resident_megabytes())
    return readings
