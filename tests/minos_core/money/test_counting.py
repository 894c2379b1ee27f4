"""One count of what was spent, whichever way a request goes and however it ends."""

import math
from datetime import UTC, datetime

import pytest

from benchmarks.servers import Unlimited, Verdict
from minos_core import (
    Budget,
    Cache,
    Chat,
    DecisionTimeoutError,
    Escalate,
    Fallback,
    Hedge,
    NetworkError,
    OpenRouter,
    Pipeline,
    Price,
    QuestionSet,
    SystemOne,
    TokenBucket,
    TypeSafe,
    noul,
    standard_stages,
)
from tests.support.combinations import wrapped
from tests.support.driving import call, drive, pipeline
from tests.support.packs import PackingWorld
from tests.support.simulation import World
from tests.support.tickets import BODY, TEXT, Ticket, as_bytes, reply

SPARE = TypeSafe(api_key="key", base_url="http://spare", env={})
RAW = {"state": TEXT, "questions": {"q": {"type": "noul", "instructions": "?"}}}
DOWN = reply({}, 502)


def costing(cost, **more):
    return reply({**BODY, "usage": {"cost": cost, **more}})


def bare(stage):
    return lambda request, inner: stage(request, inner)


@pytest.mark.parametrize(("is_byok", "spent"), [(True, 0.0105), (False, 0.0005)])
@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"], ids=["fast", "forgiving"])
def test_the_cost_on_the_users_own_upstream_key_is_added(is_byok, spent, bom):
    answer = costing(0.0005, is_byok=is_byok, cost_details={"upstream_inference_cost": 0.01})
    pipe = pipeline(OpenRouter(api_key="key"), stages=[budget := Budget(1)])
    ticket, _ = call(pipe, reply(bom + answer.body))
    assert budget.spent == ticket.response.usage.cost == pytest.approx(spent)


def test_reasoning_that_shows_only_in_the_total_is_output():
    usage = {"prompt_tokens": 100, "completion_tokens": 12, "total_tokens": 512}
    body = {"choices": [{"message": {"content": '{"A": 1, "B": 0}'}}], "usage": usage}
    budget = Budget(1, price=Price(2, 8))
    pipe = pipeline(Chat(base_url="http://own/v1", mode="verbalized"), stages=[budget])
    call(pipe, reply(body), questions=QuestionSet({"q": noul("?")}))
    assert budget.spent == pytest.approx((100 * 2 + 412 * 8) / 1e6)


def test_a_price_that_matches_nothing_gets_one_warning():
    pipe = pipeline(stages=[Budget(1, price={"jev-lastest": Price(2)})])
    with pytest.warns(UserWarning, match="jev-lastest, but none.*jev-1.14.0, jev-latest") as caught:
        call(pipe, reply())
        call(pipe, reply())
    assert len(caught) == 1


@pytest.mark.parametrize("cap", [9, math.inf])
@pytest.mark.parametrize(
    ("ending", "cost"),
    [
        (reply(b"<html>"), 0.5),
        (NetworkError("closed after the request was sent"), 0.5),
        (DecisionTimeoutError(), 0.5),
        (NetworkError(code="connect_failed"), 0),
        (DecisionTimeoutError(code="not_sent"), 0),
        (reply({}, 429), 0),
        (reply({}, 500), 0),
        (reply({"usage": {"cost": 0.2}}, 500), 0.2),
    ],
    ids=repr,
)
def test_what_a_failed_attempt_costs(cap, ending, cost, otel):
    pipe = pipeline(
        OpenRouter(api_key="key"),
        stages=standard_stages(retries=None, budget=(budget := Budget(cap))),
    )
    call(pipe, costing(0.5))
    call(pipe, ending)
    assert budget.spent == pytest.approx(0.5 + cost)
    assert budget.is_estimated is (cost == 0.5)
    assert sum(point.value for point in otel.points("minos.usage.cost")) == budget.spent


def test_the_cost_metric_counts_losing_hedges_even_with_no_budget(otel):
    world = World(lambda state, now, url: Verdict(200, 0.1 if now else 9))
    world.start(world.pipeline(stages=standard_stages(hedge=Hedge(after=1))).evaluate(Ticket, TEXT))
    world.run()
    [point] = otel.points("minos.usage.cost")
    assert 1.5 < point.value / (283 * 0.042e-6) < 3  # the loser's cost is an estimate


def test_with_no_price_or_known_cost_only_a_few_attempts_may_go_unanswered():
    pipe = pipeline(OpenRouter(api_key="key"), stages=[budget := Budget(9)])
    for _ in range(3):
        call(pipe, DecisionTimeoutError())
    assert call(pipe)[0].code == "no_price"
    pipe.clock.advance(60)
    call(pipe, DecisionTimeoutError())
    pipe.clock.advance(60)
    assert call(pipe)[0].code == "no_price"
    pipe.clock.advance(60)
    call(pipe, costing(0.1))
    assert (budget.spent, budget.unpriced) == (pytest.approx(0.5), 0)


@pytest.mark.filterwarnings("ignore:.*none matches")
def test_a_model_with_a_price_does_not_reopen_a_host_that_reports_no_cost():
    budget = Budget(9, price={"priced": Price(1)})
    pipe = pipeline(SystemOne(base_url="http://own"), stages=[budget])
    call(pipe, reply())
    drive(pipe.evaluate(Ticket, TEXT, model="priced"), costing(0.1))
    assert budget.spent > 0
    assert call(pipe)[0].code == "no_price"


@pytest.mark.parametrize("form", [lambda stage: stage, wrapped, bare])
@pytest.mark.parametrize("is_outside", [False, True])
@pytest.mark.parametrize("spare", [SPARE, Pipeline(SPARE, timeout=3)], ids=["bare", "pipeline"])
def test_a_budget_in_any_form_counts_the_fallback(form, is_outside, spare):
    budget = Budget(9)
    stages = [Fallback(spare), form(budget)]
    pipe = pipeline(stages=stages[::-1] if is_outside else stages)
    for _ in range(5):
        call(pipe, DOWN, costing(1))
    call(pipe, costing(1))  # the first provider is passed over now
    assert budget.spent == 6


def test_a_function_that_picks_each_callers_budget_picks_it_on_a_route_too():
    budgets = {"a": Budget(9), "b": Budget(9)}
    pipe = pipeline(stages=[Fallback(SPARE), lambda r, inner: budgets[r.context["who"]](r, inner)])
    for who in "aab":
        call(pipe, DOWN, costing(1), context={"who": who})
    assert [each.spent for each in budgets.values()] == [2, 1]


def test_a_views_budget_covers_all_routes_and_a_clients_only_those_without_their_own():
    clients, routes, views = Budget(9), Budget(9), Budget(3)
    stronger = Pipeline(SPARE, stages=[routes])
    pipe = pipeline(stages=standard_stages(routing=[Escalate(stronger, 0.75)], budget=clients))
    view = pipe.with_options(budget=views).with_options(timeout=5, budget=None)
    call(view, costing(1), costing(2))
    assert (clients.spent, routes.spent, views.spent) == (1, 2, 3)
    assert call(view)[0].code == "budget_exceeded"
    assert call(pipe, costing(1), costing(2))[0].is_urgent


@pytest.mark.parametrize(("inner_price", "spent"), [(Price(2), 2), (None, 5)])
def test_the_innermost_budget_that_has_a_price_sets_it_for_all(inner_price, spent):
    clients, views = Budget(99, price=inner_price), Budget(99, price=Price(5))
    view = pipeline(stages=[clients]).with_options(budget=views)
    call(view, reply({**BODY, "usage": {"input_tokens": 10**6}}))
    assert (clients.spent, views.spent) == (spent, spent)


def test_a_view_with_a_spent_budget_gets_cache_hits_and_takes_no_permit():
    pipe = pipeline(cache=Cache(), limiter=TokenBucket(0.01, 2))
    view = pipe.with_options(budget=Budget(1))
    call(view, costing(1))
    assert call(view)[0].response.is_cached
    assert call(view, state="other")[0].code == "budget_exceeded"
    call(pipe, reply(), state="other")
    assert pipe.clock.now() == 0


def test_a_budget_applies_to_raw_calls_but_not_to_listings():
    pipe = pipeline(stages=[clients := Budget(1)]).with_options(budget=(views := Budget(9)))
    drive(pipe.evaluate_raw(RAW), costing(0.6))
    drive(pipe.evaluate_raw({**RAW, "assets": {"a": {}}}), reply({"answers": {}}))
    assert clients.spent == views.spent > 1
    assert drive(pipe.evaluate_raw(RAW))[0].code == "budget_exceeded"
    assert drive(pipe.list_models(), reply({"models": []}))[0] == []


@pytest.mark.parametrize(
    ("provider", "answered"), [(SPARE, 20), (SystemOne(base_url="http://own"), 1)]
)
def test_a_new_budget_holds_calls_back_only_if_the_price_is_unknown(provider, answered):
    world = World(lambda *sent: Verdict(200, 0.18), lambda *sent: costing(0.001).body)
    pipe = world.pipeline(provider=provider, stages=[Budget(20)])
    calls = [world.start(pipe.evaluate(Ticket, TEXT, deadline=0.3)) for _ in range(20)]
    world.run()
    assert sum(isinstance(each.result(), Ticket) for each in calls) == answered


def test_rows_that_were_begun_are_finished_first():
    world = World.of(Unlimited())
    world.body_for = lambda *sent: as_bytes({**BODY, "usage": {"cost": 0.01}})
    stages = standard_stages(routing=[Escalate(SPARE, 0.75)])
    batch = world.batch(200, pipeline=world.pipeline(stages=stages).with_options(budget=Budget(1)))
    world.run()
    assert batch.raised.code == "budget_exceeded"
    assert (len(batch.outcomes), batch.lost, len(world.sent)) == (50, [], 100)


@pytest.mark.parametrize("tight", ["view", "route"])
def test_no_row_is_begun_that_the_tightest_budget_cannot_finish(tight):
    world = World.of(Unlimited())
    world.body_for = lambda *sent: costing(0.01).body
    views, routes = (Budget(0.5 if tight == each else 99) for each in ("view", "route"))
    stages = standard_stages(routing=[Escalate(Pipeline(SPARE, stages=[routes]), 0.75)])
    batch = world.batch(200, pipeline=world.pipeline(stages=stages).with_options(budget=views))
    world.run()
    answered = len(batch.outcomes) - len(batch.lost)
    assert (batch.raised.code, answered) == ("budget_exceeded", 25 if tight == "view" else 50)
    assert len(world.sent) <= 2 * answered + 1  # one row must find that the budget is spent


def test_a_cheap_row_does_not_make_a_batch_forget_what_a_dear_one_costs():
    world = World(lambda *sent: Verdict(200, 0.1))
    # Rows 1 to 29 are nearly free, and the dear ones come back after them.
    world.body_for = lambda sent, url: costing(1e-6 if 0 < int(sent["state"]) < 30 else 0.01).body
    stages = standard_stages(routing=[Escalate(SPARE, 0.75)])
    view = world.pipeline(stages=stages).with_options(budget=Budget(0.1))
    batch = world.batch(200, pipeline=view)
    world.run()
    assert batch.raised.code == "budget_exceeded"
    assert list(world.attempts.values()).count(1) <= 1  # rows that were left half done


def test_a_budget_with_room_does_not_hold_back_packs_that_are_escalated():
    def seconds_under(cap):
        world = PackingWorld(answer=lambda *asked: {"type": "noul", "noul": 0.5})
        stages = standard_stages(routing=[Escalate(SPARE, 0.75)], budget=Budget(cap))
        batch = world.ask(640, QuestionSet({"q": noul("?")}), pack=32, stages=stages)
        assert (len(batch.outcomes), batch.lost) == (640, [])
        return batch.ended_at

    assert seconds_under(1) == seconds_under(1000)


@pytest.mark.parametrize(
    ("period", "now", "renews"),
    [
        ("day", "2027-01-31T23:00", "2027-02-01"),
        ("month", "2027-12-31T23:00", "2028-01-01"),
        ("month", "2028-02-01T00:00", "2028-03-01"),
    ],
)
def test_a_period_follows_the_utc_calendar(period, now, renews):
    start, end = (datetime.fromisoformat(t).replace(tzinfo=UTC).timestamp() for t in (now, renews))
    pipe = pipeline(stages=[budget := Budget(1, period, store="memory")])
    pipe.clock.advance(start - pipe.clock.wall())
    call(pipe, costing(1))
    pipe.clock.advance(end - start - 1)
    assert call(pipe)[0].retry_after == 1
    pipe.clock.advance(1)
    assert budget.spent == 0
    assert call(pipe, costing(1))[0].is_urgent


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (lambda: Budget(1, "week"), '"day", "month"'),
        (lambda: Budget(1, store="spend.db"), "SqliteLedger"),
        (lambda: Budget(1, "day"), 'needs a store.*store="memory"'),
        (lambda: Budget(1, name=""), "name"),
        (lambda: pipeline().with_options(budget=5), "Budget"),
    ],
)
def test_wrong_settings(wrong, words):
    with pytest.raises(ValueError, match=words):
        wrong()
