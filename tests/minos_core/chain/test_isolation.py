"""One view's settings, or a frozen store, do not harm other calls or count against the provider."""

import pytest

from benchmarks.servers import Unlimited, Verdict
from minos_core import (
    Adaptive,
    Cache,
    CircuitBreaker,
    DecisionError,
    Fallback,
    Invoke,
    Pipeline,
    Record,
    Shadow,
    Signal,
    Spawn,
    TokenBucket,
    TypeSafe,
    Wait,
    standard_stages,
)
from minos_core.testing import FakeProvider
from tests.support.driving import pipeline
from tests.support.simulation import World
from tests.support.tickets import FAKE_ANSWERS, TEXT, Ticket, reply

SPARE = TypeSafe(api_key="key", base_url="http://spare", env={})


def ask(world, pipe, state=TEXT, **options):
    task = world.start(pipe.evaluate(Ticket, state, **options))
    world.run()
    return task.result()


def test_a_views_short_timeout_is_not_held_against_the_provider():
    world, breaker = World.of(Unlimited(latency=(0.2, 0.2))), CircuitBreaker()
    pipe = world.pipeline(stages=standard_stages(routing=[Fallback(SPARE)], breaker=breaker))
    ask(world, pipe)
    for _ in range(5):
        ask(world, pipe.with_options(timeout=0.01))
    assert ask(world, pipe).response.sources["team"].reason == "first"
    assert breaker.state == "closed"


def test_a_timeout_that_was_long_enough_counts_against_the_provider():
    world, breaker = (
        World(lambda state, now, url: Verdict(200, 9 if now else 0.2)),
        CircuitBreaker(),
    )
    pipe = world.pipeline(stages=standard_stages(breaker=breaker), timeout=1)
    for _ in range(3):
        ask(world, pipe)
    assert breaker.state == "open"


def test_a_views_short_timeout_does_not_shrink_a_shared_adaptive_limit():
    world = World.of(Unlimited(latency=(0.2, 0.2)))
    pipe = world.pipeline(limiter=Adaptive())
    for view in [pipe] * 5 + [pipe.with_options(timeout=0.01)] * 3:
        ask(world, view)
    for _ in range(16):
        world.start(pipe.evaluate(Ticket, TEXT))
    world.run()
    assert world.most_in_flight == 16


@pytest.mark.parametrize("queue_limit", [None, 0])
def test_a_view_over_its_limit_does_not_hold_up_the_same_text_from_another(queue_limit):
    world = World.of(Unlimited(latency=(0.2, 0.2)))
    pipe = world.pipeline(cache=Cache())
    slow = pipe.with_options(limiter=TokenBucket(0.01, 1, queue_limit=queue_limit))
    ask(world, slow, "uses up its permit")
    world.start(slow.evaluate(Ticket, TEXT))
    other = world.start(pipe.with_options(limiter=TokenBucket(10)).evaluate(Ticket, TEXT))
    world.run(until=world.time + 0.3)
    assert other.result().is_urgent


def test_views_under_one_limiter_still_share_a_request():
    world, limiter = World.of(Unlimited()), TokenBucket(10)
    pipe = world.pipeline(cache=Cache())
    for _ in range(3):
        world.start(pipe.with_options(limiter=limiter).evaluate(Ticket, TEXT))
    world.run()
    assert len(world.sent) == 1


def test_a_waiting_call_does_not_take_a_failure_that_came_from_the_leaders_settings():
    world, limit = World.of(Unlimited(latency=(0.2, 0.2))), TokenBucket(0.01, 1, queue_limit=0)
    pipe = world.pipeline(cache=Cache(), retries=None)
    limited = world.pipeline(limiter=limit, retries=None).stages[-1]
    hidden = pipe.with_options(
        stages=[*standard_stages(cache=pipe.find(Cache)), lambda *a: limited(*a)]
    )
    ask(world, hidden, "uses up its permit")
    for number, leader in enumerate([pipe.with_options(timeout=0.01), hidden]):
        first, second = (world.start(each.evaluate(Ticket, str(number))) for each in (leader, pipe))
        world.run()
        assert isinstance(first.result(), DecisionError)
        assert second.result().is_urgent


def test_a_batch_does_not_take_a_plain_calls_failure():
    world = World.of(Unlimited(down=(0, 3)))
    pipe = world.pipeline(cache=Cache())
    plain = world.start(pipe.evaluate(Ticket, "0"))
    batch = world.batch(1, pipeline=pipe)
    world.run()
    assert isinstance(plain.result(), DecisionError)
    assert batch.lost == []


def cancelled_at(flow, kind):
    """Cancel a call just as it asks for an effect of this kind, as leaving a batch can."""
    effect = next(flow)
    while not isinstance(effect, kind):
        effect = flow.send(reply())
    flow.close()


def test_a_cancelled_call_gives_back_its_place_in_the_shadow():
    shadow = Shadow(FakeProvider(**FAKE_ANSWERS), max_per_day=99, concurrency=1)
    pipe = pipeline(stages=[Record(type("Void", (), {"write": print})(), shadow=shadow)])
    for _ in range(3):
        cancelled_at(pipe.evaluate(Ticket, TEXT), Spawn)
    assert shadow.skipped == 0


def test_a_cancelled_call_gives_back_its_place_among_the_pending_writes():
    cache = Cache(store=type("Void", (), {"get": print, "set": print})())
    flow = Pipeline(FakeProvider(**FAKE_ANSWERS), stages=[cache]).evaluate(Ticket, TEXT)
    next(flow)
    cancelled_at(flow, Invoke)
    assert cache._store._pending == set()


def test_a_stage_that_waits_for_ever_ends_at_the_deadline():
    def stuck(request, inner):
        return (yield Wait(Signal()))

    world = World.of(Unlimited())
    task = world.start(world.pipeline(stages=[stuck]).evaluate(Ticket, TEXT, deadline=5))
    world.run()
    assert (task.result().kind, world.time) == ("Timeout", pytest.approx(5, abs=1))
