"""How fast whole jobs go, and how much is throttled, in simulated time."""

import math
import random
from functools import partial

import pytest

from benchmarks.servers import JOBS, Bucket, Unlimited, Verdict, Windows, Workers, least_time
from benchmarks.workload import Ticket
from minos_client import Client
from minos_core import Adaptive, HttpResponse, RateLimitedError, Retries, TokenBucket
from minos_core._http.limit_headers import REQUESTS, Allowance, read_allowance
from minos_core.testing import FakeProvider
from tests.support.simulation import World


def job(make_server, rows, step=0.002):
    """The pace, and the world, of a job that lost no row and paid for none twice."""
    world = World.of(make_server())
    batch = world.batch(rows)
    world.run()
    assert (len(batch.outcomes), batch.lost) == (rows, [])
    assert sum(status == 200 for _, _, status in world.sent) == rows
    return least_time(make_server(), rows, step=step) / batch.ended_at, world


@pytest.mark.parametrize("name", JOBS)
def test_the_benchmarks_goals(name):
    goal = JOBS[name]
    pace, world = job(goal.server, goal.rows)
    assert pace >= goal.pace
    assert world.throttled <= goal.throttled


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_it_finds_the_rate_of_any_unannounced_token_bucket(seed):
    draw = random.Random(seed).uniform
    rate, burst, latency = draw(15, 150), draw(0.25, 2), draw(0.05, 0.4)
    options = {"latency": (latency / 2, latency * 1.5), "rejection_latency": draw(0, latency / 3)}
    pace, world = job(partial(Bucket, rate, burst, seed=seed, **options), int(rate * 25))
    assert pace >= 0.9
    assert world.throttled <= 0.08


@pytest.mark.parametrize("unit", ["requests", "tokens"])
@pytest.mark.parametrize(
    ("server", "rows"),
    [
        (partial(Windows, 40, 1), 1000),
        (partial(Windows, 500, 60), 1400),
        (partial(Bucket, 8, 60), 700),
    ],
    ids=["each second", "each minute", "refilling"],
)
def test_an_announced_limit_is_never_passed(server, rows, unit):
    pace, world = job(partial(server, announce=unit), rows, step=0.01)
    assert pace >= 0.95
    assert world.throttled == 0


@pytest.mark.parametrize(("limit", "rows"), [(300, 1400), (20, 95)])
def test_it_finds_an_unannounced_limit_per_minute(limit, rows):
    assert job(partial(Windows, limit, 60), rows, step=0.02)[0] >= 0.9


def test_an_unannounced_token_limit_is_followed_as_rows_grow():
    server = Bucket(lambda now: 18_000 / (300 if now < 10 else 900))
    world = World.of(server)
    batch = world.batch(60 * 11 + 20 * 15)
    world.run()
    assert batch.lost == []
    assert batch.ended_at < 25 / 0.9
    assert world.throttled < 0.08


def test_concurrency_stays_low_at_a_provider_that_queues_without_limit():
    assert job(partial(Workers, 2, math.inf), 250)[1].most_in_flight <= 32


def test_timeouts_in_a_queue_shrink_the_window():
    world = World.of(Workers(1, math.inf))
    batch = world.batch(200, timeout=2)
    world.run()
    assert batch.lost == []
    assert len(world.sent) < 260


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_four_jobs_share_one_limit_fairly(seed):
    world = World.of(Bucket(80, seed=seed))
    batches = [world.batch([f"{job} {row}" for row in range(1500)]) for job in "abcd"]
    world.run()
    shared = [state[0] for at, state, status in world.sent if status == 200 and at < 50]
    assert all(0.17 < shared.count(job) / len(shared) < 0.37 for job in "abcd")
    assert [batch.lost for batch in batches] == [[]] * 4
    assert max(batch.ended_at for batch in batches) < 74 / 0.9
    assert world.throttled < 0.08


def test_stray_429s_do_not_slow_a_job_much():
    server, chance = Unlimited(), random.Random(1).random
    world = World(
        lambda state, now, url: Verdict(429, 0.01) if chance() < 0.01 else server.handle(now)
    )
    batch = world.batch(4000)
    world.run()
    assert batch.lost == []
    assert batch.ended_at < 4000 / 150


def test_retry_after_holds_the_whole_job_in_full():
    server = Unlimited()

    def answer(state, now, url):
        is_due = state == "40" and not world.attempts[state]
        return Verdict(429, 0.0, {"Retry-After": "200"}) if is_due else server.handle(now)

    world = World(answer)
    batch = world.batch(300)
    world.run()
    [throttled_at] = [at for at, _, status in world.sent if status == 429]
    assert [at for at, _, _ in world.sent if throttled_at < at < throttled_at + 200] == []
    assert batch.lost == []


def test_a_batch_stays_under_the_clients_own_limiter():
    world = World.of(Unlimited())
    batch = world.batch(200, limiter=TokenBucket(10, 1))
    world.run()
    assert 19.9 < batch.ended_at < 21


def test_adaptive_works_outside_a_batch():
    world = World.of(Bucket(30))
    pipeline = world.pipeline(limiter=Adaptive(), retries=Retries(4))
    calls = [world.start(pipeline.evaluate(Ticket, str(number))) for number in range(750)]
    world.run()
    assert all(isinstance(call.result(), Ticket) for call in calls)
    assert world.time < 25 / 0.9
    assert world.throttled < 0.08


def test_a_full_window_honours_the_queue_limit_and_the_deadline():
    world = World.of(Unlimited(latency=(5, 5)))
    pipeline = world.pipeline(limiter=Adaptive(concurrency=1, queue_limit=1), retries=None)
    calls = [world.start(pipeline.evaluate(Ticket, "a", deadline=d)) for d in (None, 1, None)]
    world.run()
    assert [type(call.result()) for call in calls] == [Ticket, RateLimitedError, RateLimitedError]
    assert "deadline" in str(calls[1].result())
    assert "full" in str(calls[2].result())


def test_adaptive_can_be_built_from_config():
    settings = {"limiter": {"kind": "adaptive", "max_concurrency": "8"}}
    limiter = Client.from_config(settings, provider=FakeProvider()).stages[-1].limiter
    assert (type(limiter), limiter.concurrency, limiter.max_concurrency) == (Adaptive, 8, 8)


@pytest.mark.parametrize(
    ("reset", "seconds"),
    [
        ("1.5s", 1.5),
        ("6m0s", 360),
        ("1h2m3s", 3723),
        ("20ms", 0.02),
        ("7", 7),
        ("1800000009", 9),
        ("1800000009500", 9.5),
        ("1700000000000", 0),
        ("soon", None),
        ("nan", None),
        ("", None),
        ("1.2.3s", None),
    ],
)
def test_each_spelling_of_a_reset(reset, seconds):
    headers = {"X-RateLimit-Limit": "9", "X-RateLimit-Remaining": "3", "X-RateLimit-Reset": reset}
    found = read_allowance(HttpResponse(200, headers, b""), REQUESTS, 1_800_000_000)
    assert found == (None if seconds is None else Allowance(9, 3, seconds))


def test_short_deadlines_do_not_shrink_the_window():
    world = World.of(Unlimited(latency=(0.2, 0.2)))
    pipeline = world.pipeline(limiter=Adaptive())
    for deadline in [0.15] * 8:
        world.start(pipeline.evaluate(Ticket, "a", deadline=deadline))
        world.run()
    for _ in range(16):
        world.start(pipeline.evaluate(Ticket, "a"))
    world.run()
    assert world.most_in_flight == 16
