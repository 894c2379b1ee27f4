import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis

from minos_client import Client, RedisTokenBucket
from tests.support.clients import DRIVERS
from tests.support.programs import python
from tests.support.server import busiest_second
from tests.support.tickets import TEXT, Ticket

FLOOD = """
import sys
from minos_client import Client, RedisTokenBucket
from minos_core import TypeSafe
from tests.support.tickets import Ticket
limiter = RedisTokenBucket(sys.argv[2], rate=50, burst=5)
with Client(TypeSafe(api_key="key", base_url=sys.argv[1]), limiter=limiter) as client:
    assert all(ticket.is_urgent for ticket in client.evaluate_many(Ticket, ["text"] * 70))
"""


@pytest.mark.slow
def test_three_processes_hold_one_rate(server, redis):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: python("-c", FLOOD, server.url, redis.url), range(3)))
    assert len(server.requests) == 210
    # 55, and a few that a busy machine delivered late. Three separate buckets would give 165.
    assert busiest_second(server.requests) <= 65


def test_a_near_deadline_is_rejected_with_the_fleets_wait(server, redis):
    first, second, apart = (
        Client(server.provider(), limiter=RedisTokenBucket(redis.url, 0.01, 1, key=key))
        for key in ("shared", "shared", "apart")
    )
    first.evaluate(Ticket, TEXT)
    error = second.try_evaluate(Ticket, TEXT, deadline=10)
    assert (error.kind, error.status, len(server.requests)) == ("RateLimited", None, 1)
    assert 80 < error.retry_after <= 100
    assert apart.evaluate(Ticket, TEXT, deadline=10).is_urgent


@pytest.mark.stacks(DRIVERS)
def test_without_redis_it_limits_locally_and_says_so(make, server, redis, events):
    client = make(server.provider(), limiter=RedisTokenBucket(redis.url, rate=50, burst=1))
    started = time.monotonic()
    client.evaluate(Ticket, TEXT)
    redis.stop()
    assert all(ticket.is_urgent for ticket in client.many(Ticket, [TEXT] * 20))
    assert server.requests[-1].at - started >= 0.39
    [record] = events(1100)
    assert "limiting locally" in record.getMessage()


def test_a_distant_redis_is_asked_once_for_many_permits(server, redis):
    asked = []

    class Distant(RedisTokenBucket):
        def reserve(self, count, horizon):
            asked.append(count)
            time.sleep(0.025)
            return super().reserve(count, horizon)

    client = Client(server.provider(), limiter=Distant(redis.url, rate=500))
    assert len(list(client.evaluate_many(Ticket, [TEXT] * 400, 50))) == 400
    assert len(asked) < 100


def test_a_frozen_redis_leaves_time_for_the_call(server, redis):
    client = Client(server.provider(), limiter=RedisTokenBucket(redis.url, rate=500))
    client.evaluate(Ticket, TEXT)
    redis.process.send_signal(signal.SIGSTOP)
    assert client.evaluate(Ticket, TEXT, deadline=0.45).is_urgent


def test_a_clock_that_stepped_back_makes_nobody_wait(server, redis):
    with Redis.from_url(redis.url) as database:
        database.set("minos:rate:v1", f"{(time.time() + 3600) * 1e6:.1f}")
    client = Client(server.provider(), limiter=RedisTokenBucket(redis.url, rate=5))
    assert client.evaluate(Ticket, TEXT, deadline=20).is_urgent
