"""A row's deadline starts when it can be sent."""

import pytest

from benchmarks.servers import Verdict
from minos_core import (
    Cache,
    DecisionResponse,
    Fallback,
    QuestionSet,
    SlidingWindow,
    SystemOne,
    TokenBucket,
    noul,
    standard_stages,
)
from minos_core.internal import Answered
from tests.support.combinations import tag
from tests.support.packs import PackingWorld
from tests.support.tickets import FAKE_ANSWERS, Ticket

ODD = QuestionSet({"odd": noul("Is it odd?")})


@pytest.mark.parametrize("pack", [None, 8])
@pytest.mark.parametrize("rate", [2, 0.1])
@pytest.mark.parametrize("own", [[], [tag]], ids=["plain", "a stage of the user's"])
def test_no_row_fails_for_queueing_at_the_limiter(pack, rate, own):
    world, stages = PackingWorld(), [*own, *standard_stages(limiter=TokenBucket(rate, 1))]
    batch = world.ask(300, ODD, pack=pack, deadline=5, stages=stages)
    assert (len(batch.outcomes), batch.lost) == (300, [])
    assert batch.ended_at < len(world.sent) / rate + 2


def test_a_healthy_provider_keeps_its_rows_from_the_fallback():
    routing = [Fallback(SystemOne(base_url="http://spare"))]
    stages = standard_stages(limiter=TokenBucket(2), routing=routing)
    batch = PackingWorld().ask(100, ODD, deadline=5, stages=stages)
    assert {row.sources["odd"].reason for row in batch.outcomes} == {"first"}


def test_a_row_that_queued_still_has_its_time_to_retry_and_no_more():
    world, failed = PackingWorld(), set()

    def answer(state, now, url):
        is_first = state == "2" and state not in failed
        failed.add(state)
        return Verdict(500 if is_first else 200, 60 if state == "2" and not is_first else 0.1)

    world.answer = answer
    batch = world.ask(
        3, ODD, deadline=5, stages=standard_stages(limiter=SlidingWindow(2, 20)), concurrency=1
    )
    assert (batch.lost, world.attempts["2"], batch.ended_at) == ([2], 2, pytest.approx(25, abs=0.2))


def test_cache_hits_do_not_hold_the_next_rows_back():
    world, stages = PackingWorld(), standard_stages(limiter=TokenBucket(1000), cache=Cache())
    world.ask(50, ODD, stages=stages)
    started = world.time
    assert world.ask(100, ODD, deadline=5, stages=stages).ended_at - started < 0.3


def test_a_full_queue_still_rejects_a_row():
    stages = standard_stages(retries=None, limiter=TokenBucket(1, queue_limit=0))
    assert PackingWorld().ask(2, ODD, deadline=5, stages=stages).outcomes[1].kind == "RateLimited"


def test_a_row_whose_response_is_known_is_not_sent():
    world, known = PackingWorld(), DecisionResponse(Ticket, FAKE_ANSWERS)
    batch = world.ask(["1", Answered(known)], Ticket)
    assert (batch.outcomes[1].response, len(world.sent)) == (known, 1)
