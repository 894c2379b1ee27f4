import time
from concurrent.futures import ThreadPoolExecutor

import pytest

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


def test_three_processes_hold_one_rate(server, redis):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: python("-c", FLOOD, server.url, redis.url), range(3)))
    assert len(server.requests) == 210
    # 55, and a few that a busy machine delivered late. Three separate buckets would give 165.
    assert busiest_second(server.requests) <= 65


def test_a_near_deadline_is_refused_with_the_fleets_wait(server, redis):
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
