import math
import random

import pytest

from benchmarks.servers import Unlimited
from minos_core import (
    Budget,
    DecisionResponse,
    DecisionTimeoutError,
    DisposedError,
    Escalate,
    Fallback,
    Metadata,
    Pipeline,
    Price,
    Provider,
    RefusedError,
    Retries,
    Sleep,
    SystemOne,
    TypeSafe,
    Usage,
    standard_stages,
)
from minos_core.authoring import finished
from tests.support.driving import call, finish, pipeline
from tests.support.simulation import World
from tests.support.tickets import BODY, TEXT, Ticket, reply

ANSWERS = {"is_urgent": 0.9, "team": "billing", "mood": "annoyed"}
SPARE = TypeSafe(api_key="key", base_url="http://spare", env={})


def costing(**usage):
    return reply({**BODY, "usage": usage})


class ByLength(Provider):
    """Charges by the length of the text, and far more than the budget's own guess."""

    def __init__(self, seed):
        self.costs, self._draw = [], random.Random(seed).uniform

    def evaluate(self, request, runtime):
        self.costs.append(cost := 1e-4 * (200 + len(request.state)))
        yield Sleep(self._draw(0.1, 0.3))
        return DecisionResponse(request.questions, ANSWERS, usage=Usage(cost=cost))


@pytest.mark.parametrize("seed", range(10))
def test_64_at_once_pass_the_cap_by_one_call_at_most(seed):
    world, provider, budget = (
        World(None),
        ByLength(seed),
        Budget(random.Random(seed).uniform(1, 20)),
    )
    states = ("x" * random.Random(n + seed).randrange(10, 900) for n in range(5000))
    batch = world.batch(states, 64, provider=provider, stages=standard_stages(budget=budget))
    world.run()
    assert budget.max_cost * 0.9 <= sum(provider.costs) <= budget.max_cost + max(provider.costs)
    assert batch.raised.code == "budget_exceeded"
    assert budget.spent == pytest.approx(sum(provider.costs))
    assert len(batch.outcomes) - len(batch.lost) == len(provider.costs)


def test_under_a_small_cap_calls_wait_until_the_first_reports_its_cost():
    world = World.of(Unlimited(latency=(1, 1)))
    pipe = world.pipeline(stages=[budget := Budget(0.001)])
    calls = [world.start(pipe.evaluate(Ticket, TEXT, deadline=d)) for d in [None] * 9 + [0.5]]
    world.run()
    assert [at for at, _, _ in world.sent] == [0] + [1] * 8
    assert budget.spent == pytest.approx(9 * 283 * 0.042e-6)
    assert budget.is_estimated is True
    assert calls[-1].result().kind == "RateLimited"


def test_closing_ends_the_wait():
    pipe = pipeline(stages=[Budget(0.001)])
    first, second = pipe.evaluate(Ticket, TEXT), pipe.evaluate(Ticket, TEXT)
    next(first), next(second)
    assert finish(second, DisposedError()).kind == "Disposed"


@pytest.mark.parametrize(
    ("price", "usage", "spent", "is_estimated"),
    [
        (Price(9), {"input_tokens": 10**6, "cost": 0.5}, 0.5, False),
        (Price(2, 10), {"input_tokens": 10**6, "output_tokens": 10**5}, 3, True),
        (None, {"input_tokens": 10**6}, 0.042, True),
        ({"jev-latest": Price(1), "typesafe": Price(2)}, {"input_tokens": 10**6}, 1, True),
        ({"typesafe": Price(2)}, {"input_tokens": 10**6}, 2, True),
        ({"TypeSafe": Price(2)}, {"input_tokens": 10**6}, 2, True),
        ({"jev-1.14.0": Price(3), "jev-latest": Price(1)}, {"input_tokens": 10**6}, 3, True),
    ],
)
@pytest.mark.parametrize("cap", [100, math.inf])
def test_a_reported_cost_wins_and_then_a_price(cap, price, usage, spent, is_estimated):
    budget = Budget(cap, price=price)
    call(pipeline(stages=[budget]), costing(**usage))
    assert (budget.spent, budget.is_estimated) == (pytest.approx(spent), is_estimated)


@pytest.mark.parametrize("answer", [costing(), DecisionTimeoutError()], ids=["no usage", "timeout"])
def test_what_may_have_been_charged_is_guessed(answer):
    call(pipeline(stages=[budget := Budget(1, price=Price(1000))]), answer)
    assert 0.3 < budget.spent < 0.5


def test_a_models_price_is_found_whatever_the_case_of_its_name():
    budget = Budget(9, price={"jev-large": Price(3)})
    answer = reply({**BODY, "model": "Jev-Large", "usage": {"input_tokens": 10**6}})
    call(pipeline(stages=[budget]), answer)
    assert budget.spent == 3


def test_a_total_stays_estimated_when_a_reported_cost_is_added():
    pipe = pipeline(stages=[budget := Budget(9)])
    call(pipe, costing(input_tokens=100))
    call(pipe, costing(cost=1))
    assert budget.is_estimated is True


def test_a_total_is_estimated_once_it_includes_an_attempt_whose_cost_was_unknown():
    pipe = pipeline(SystemOne(base_url="http://own"), stages=[budget := Budget(9)])
    call(pipe, DecisionTimeoutError())
    call(pipe, costing(cost=1, input_tokens=300))
    assert (budget.spent > 1, budget.is_estimated) == (True, True)


def test_a_rounding_error_does_not_buy_another_call():
    pipe = pipeline(stages=[Budget(1)])
    for _ in range(10):  # as floats, these add up to just under 1
        assert call(pipe, costing(cost=0.1))[0].is_urgent
    assert call(pipe)[0].code == "budget_exceeded"


def test_an_answer_from_a_providers_own_cache_costs_nothing():
    class Remembers(Provider):
        def evaluate(self, request, runtime):
            response = DecisionResponse(request.questions, ANSWERS, usage=Usage(cost=1))
            return finished(response.replace(is_cached=True))

    ticket, _ = call(pipeline(Remembers(), stages=[budget := Budget(9)]))
    assert (ticket.is_urgent.value, budget.spent) == (True, 0)


def test_a_refusal_that_reports_no_usage_is_not_taken_to_be_free():
    class Declines(Provider):
        def evaluate(self, request, runtime):
            return finished(RefusedError("it declined"))

    error, _ = call(pipeline(Declines(), stages=[budget := Budget(9, price=Price(1))]))
    assert (error.kind, budget.spent > 0) == ("Refused", True)


def test_an_unknown_cost_is_never_zero(events):
    budget = Budget(1)
    pipe = pipeline(SystemOne(base_url="http://own"), stages=standard_stages(budget=budget))
    call(pipe, reply({}, 422))
    assert call(pipe, reply())[0].is_urgent
    error, effects = call(pipe)
    assert error.code == "no_price"
    assert "has no price" in error.message
    assert effects == []
    assert (budget.unpriced, len(events(1106))) == (1, 1)


def test_a_budget_that_only_counts_tells_of_an_unknown_cost_once(events):
    pipe = pipeline(SystemOne(base_url="http://own"), stages=[budget := Budget(math.inf)])
    assert all(call(pipe, reply())[0].is_urgent for _ in range(3))
    assert (budget.unpriced, len(events(1106))) == (3, 1)


def test_a_spent_budget_is_not_retried_nor_fallen_back_from_and_renews():
    budget, always = Budget(1, period=60), lambda error: True
    routing = [Fallback(pipeline(SPARE), should_fall_back=always)]
    retries = Retries(should_retry=always)
    pipe = pipeline(stages=standard_stages(routing=routing, budget=budget, retries=retries))
    call(pipe, costing(cost=1))
    pipe.clock.advance(20)
    error, effects = call(pipe)
    assert (error.code, error.retry_after, effects) == ("budget_exceeded", 40, [])
    pipe.clock.advance(40)
    assert budget.spent == 0
    assert call(pipe, costing(cost=0.1))[0].is_urgent.value is True


def test_a_budget_covers_a_routed_provider_but_never_stops_a_free_one():
    free = SystemOne(base_url="http://own")
    free.__dict__["metadata"] = Metadata("local", "http://own", None)
    budget = Budget(1, price=Price(5))
    pipe = pipeline(free, stages=standard_stages(routing=[Escalate(SPARE, 0.75)], budget=budget))
    call(pipe, reply(), costing(cost=1))
    error, _ = call(pipe, reply())
    assert (budget.spent, error.code) == (1, "budget_exceeded")
    assert list(error.answers) == ["is_urgent", "team"]


@pytest.mark.parametrize(
    "wrong", [lambda: Budget(0), lambda: Budget(1, price=3), lambda: Price(-1)]
)
def test_wrong_settings(wrong):
    with pytest.raises(ValueError, match="must be"):
        wrong()


def test_behind_a_provider_that_hangs_calls_wait_for_one_timeout():
    world = World.of(Unlimited(latency=(99, 99)))
    pipe = world.pipeline(stages=[Budget(0.001)], timeout=5)
    calls = [world.start(pipe.evaluate(Ticket, TEXT)) for _ in range(20)]
    world.run()
    assert {each.result().kind for each in calls} == {"Timeout"}
    assert world.time <= 10


def test_a_reply_with_no_usage_costs_what_others_did():
    pipe = pipeline(SystemOne(base_url="http://own"), stages=[budget := Budget(9)])
    call(pipe, costing(cost=1))
    call(pipe, costing())
    assert budget.spent == pytest.approx(2)
    assert budget.is_estimated is True
    assert budget.unpriced == 0


def test_one_server_with_no_price_bars_no_other_and_is_tried_in_the_next_period():
    stages = [Budget(9, period=60)]
    silent = pipeline(SystemOne(base_url="http://silent"), stages=stages)
    telling = pipeline(SystemOne(base_url="http://telling"), stages=stages, clock=silent.clock)
    call(silent, costing())
    assert call(silent)[0].code == "no_price"
    assert call(telling, costing(cost=1))[0]
    silent.clock.advance(60)
    assert call(silent, costing(cost=1))[0].is_urgent


def test_a_pipeline_takes_a_budget_as_it_takes_a_cache():
    budget = Budget(1)
    assert Pipeline(SystemOne(base_url="http://a"), budget=budget).find(Budget) is budget
    with pytest.raises(ValueError, match="stages"):
        Pipeline(SystemOne(base_url="http://a"), budget=budget, stages=[])
