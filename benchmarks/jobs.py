"""Whole jobs with default settings, on providers that limit without saying so, or go down."""

import asyncio
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import httpx2
import typesafe_sdk
from botocore.retries import adaptive, bucket, throttling

from benchmarks.contenders import SDK, SDK_QUESTIONS
from benchmarks.measuring import Effort, print_table
from benchmarks.paced_server import Log, serving
from benchmarks.servers import JOBS, least_time
from benchmarks.workload import KEY, Ticket
from minos_client import AsyncClient, Client
from minos_core import TypeSafe

_THREADS = 16
_AT_ONCE = 5  # jobs mostly wait, and each has a server to itself
Ask = Callable[[list[str]], int]  # gives the number of rows that were answered


@dataclass
class Result:
    pace: float
    lost: int
    paid_twice: int
    log: Log

    @property
    def throttled(self) -> float:
        return len(self.log.throttled) / (len(self.log.throttled) + len(self.log.answered))


def _blocking(url: str) -> Ask:
    client = Client(TypeSafe(api_key=KEY, base_url=url))
    return lambda states: sum(isinstance(t, Ticket) for t in client.evaluate_many(Ticket, states))


def _on_a_loop(url: str) -> Ask:
    client = AsyncClient(TypeSafe(api_key=KEY, base_url=url))

    async def ask(states: list[str]) -> int:
        async with client:
            return sum([isinstance(t, Ticket) async for t in client.evaluate_many(Ticket, states)])

    return lambda states: asyncio.run(ask(states))


def _sdk(url: str, **settings: object) -> Ask:
    client = typesafe_sdk.TypeSafeClient(api_key=KEY, base_url=url, **settings)

    def one(state: str) -> bool:
        try:
            return bool(client.system_one(state, SDK_QUESTIONS).answers)
        except typesafe_sdk.TypeSafeError:
            return False

    return lambda states: sum(ThreadPoolExecutor(_THREADS).map(one, states))


def _sdk_with_botocore(url: str) -> Ask:
    """botocore's own limiter, put together as its adaptive mode does, around each attempt."""
    clock = bucket.Clock()
    limiter = adaptive.ClientRateLimiter(
        rate_adjustor=throttling.CubicCalculator(0, clock.current_time()),
        rate_clocker=adaptive.RateClocker(clock),
        token_bucket=bucket.TokenBucket(max_rate=1, clock=clock),
        throttling_detector=SimpleNamespace(is_throttling_error=lambda status: status != 200),
        clock=clock,
    )
    hooks = {
        "request": [limiter.on_sending_request],
        "response": [lambda reply: limiter.on_receiving_response(status=reply.status_code)],
    }
    return _sdk(url, http_client=httpx2.Client(event_hooks=hooks, timeout=60))


CONTENDERS = {
    "Minos, blocking": _blocking,
    "Minos, async": _on_a_loop,
    SDK: _sdk,
    "with botocore": _sdk_with_botocore,
}


def _run_job(job: str, contender: str, rows: int) -> Result:
    with serving(job) as (url, stop):
        ask, started = CONTENDERS[contender](url), time.perf_counter()
        answered = ask([f"row {number}" for number in range(rows)])
        seconds, log = time.perf_counter() - started, stop()
    # A client that loses rows is measured on those that it did get.
    pace = least_time(JOBS[job].server(), answered) / seconds
    paid = [state for _, state in log.answered]
    return Result(pace, rows - answered, len(paid) - len(set(paid)), log)


def run(effort: Effort) -> dict[str, dict[str, Result]]:
    jobs = list(JOBS) if effort.scale == 1 else list(JOBS)[:1]
    with ProcessPoolExecutor(_AT_ONCE, multiprocessing.get_context("spawn")) as pool:
        running = {
            job: {c: pool.submit(_run_job, job, c, effort.of(JOBS[job].rows)) for c in CONTENDERS}
            for job in jobs
        }
        results = {job: {c: each[c].result() for c in each} for job, each in running.items()}
    rows = [
        [job, JOBS[job].rows, f"{JOBS[job].pace:.0%}, {JOBS[job].throttled:.0%}"]
        + [_shown(result) for result in each.values()]
        for job, each in results.items()
    ]
    print_table("Jobs: pace, and requests throttled", ["Server", "Rows", "Goal", *CONTENDERS], rows)
    for job, each in results.items():
        crowds = ", ".join(str(result.log.most_in_flight) for result in each.values())
        print(f"{job}: at most {crowds} in flight")
    return results


def _shown(result: Result) -> str:
    harm = {"lost": result.lost, "paid twice": result.paid_twice}
    said = "".join(f", **{count:,} {what}**" for what, count in harm.items() if count)
    return f"{result.pace:.0%}, {result.throttled:.0%}{said}"
