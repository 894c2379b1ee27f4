from collections import Counter

import pytest

from benchmarks.servers import Verdict
from minos_core import Adaptive, ConcurrencyLimit, SlidingWindow, TokenBucket
from tests.support.simulation import World
from tests.support.tickets import Ticket


def start(world, pipe, tenant, calls, **options):
    view = pipe.with_options(tenant=tenant)
    return [world.start(view.evaluate(Ticket, str(tenant), **options)) for _ in range(calls)]


@pytest.mark.parametrize(
    "limiter",
    [
        TokenBucket(10, 1),
        TokenBucket(100, 1),
        SlidingWindow(10, 1),
        ConcurrencyLimit(2),
        Adaptive(concurrency=2, max_concurrency=2),
    ],
)
def test_tenants_that_wait_get_equal_shares(limiter):
    world = World(lambda *sent: Verdict(200, 0.2))
    pipe = world.pipeline(limiter=limiter)
    for tenant, calls in (("flood", 900), ("some", 200), (None, 200)):
        start(world, pipe, tenant, calls)
    world.run()
    first = Counter(state for _, state, _ in world.sent[:450])
    assert (len(world.sent), max(first.values()) - min(first.values()) <= 15) == (1300, True)


@pytest.mark.parametrize(
    ("limiter", "deadline"), [(TokenBucket(10, 1, queue_limit=5), None), (TokenBucket(10, 1), 0.55)]
)
def test_a_flood_is_refused_at_once_and_a_quiet_tenant_is_not(limiter, deadline):
    world = World(lambda *sent: Verdict(200, 0.01))
    pipe = world.pipeline(limiter=limiter, retries=None)
    flood, [quiet] = (
        start(world, pipe, *each, deadline=deadline) for each in (("a", 50), ("b", 1))
    )
    world.run(until=0.001)
    assert sum(task.done.is_set and task.result().retry_after > 0 for task in flood) >= 43
    world.run()
    assert quiet.result().is_urgent
