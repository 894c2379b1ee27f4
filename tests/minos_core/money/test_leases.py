"""Budgets that share a ledger, in simulated time. Each `Budget` object stands for a process."""

import math
import random

import pytest

from benchmarks.servers import Verdict
from minos_client import SqliteLedger
from minos_core import (
    Budget,
    DecisionError,
    Invoke,
    Price,
    Record,
    Shadow,
    Spawn,
    SystemOne,
    standard_stages,
)
from minos_core.authoring import Claim
from tests.support.driving import drive
from tests.support.simulation import World
from tests.support.tickets import BODY, TEXT, Ticket, as_bytes

COST = 0.0005
DAY = 86_400


class Ledger(SqliteLedger):
    """A real one, which counts its claims and can be made to fail."""

    failure, claims, last_claim = None, 0, None

    def claim(self, claim):
        self.claims += 1
        self.last_claim = claim
        if self.failure is not None:
            raise self.failure
        return super().claim(claim)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "spend.db")


@pytest.fixture
def world():
    body = as_bytes({**BODY, "usage": {"cost": COST}})
    return World(lambda *sent: Verdict(200, 0.1), lambda *sent: body)


def ask(world, budget, calls=1, **options):
    """Calls one after another. Gives the last one's outcome."""
    pipe = world.pipeline(stages=[budget])
    for _ in range(calls):
        task = world.start(pipe.evaluate(Ticket, TEXT, **options))
        while not task.done.is_set:
            world.run(until=world.time + 0.1)
    return task.result()


def total(world, ledger, **options):
    """As a new process finds it."""
    budget = Budget(math.inf, store=ledger, **options)
    ask(world, budget)
    drive(world.pipeline(stages=[budget]).close())
    return budget.spent - COST


def test_batches_share_one_cap_and_seldom_ask_the_ledger(world, ledger):
    latency = random.Random(1).uniform
    world.answer = lambda *sent: Verdict(200, latency(0.05, 0.15))
    budgets = [Budget(0.5, store=ledger) for _ in range(3)]
    batches = [world.batch(2000, stages=standard_stages(budget=each)) for each in budgets]
    world.run()
    assert {batch.raised.code for batch in batches} == {"budget_exceeded"}
    assert 0.5 * 0.95 <= len(world.sent) * COST <= 0.5 + 3 * COST
    assert ledger.claims < len(world.sent) / 5
    assert "'default' of $0.2 is spent" in ask(world, Budget(0.2, store=ledger)).message


def test_a_lease_is_at_most_a_fiftieth_of_the_cap_and_stays_if_its_process_dies(world, ledger):
    ask(world, Budget(2, store=ledger), 30)
    assert 30 * COST < total(world, ledger) <= 30 * COST + 0.04


@pytest.mark.parametrize("how", ["idle", "closed"])
def test_what_is_unused_is_given_back(world, ledger, how):
    ask(world, budget := Budget(2, store=ledger), 30)
    world.run() if how == "idle" else drive(world.pipeline(stages=[budget]).close())
    assert total(world, ledger) == pytest.approx(30 * COST)
    assert not budget.is_estimated


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_call_waits_a_while_for_money_that_another_process_has_not_spent(
    world, ledger, is_killed
):
    share = {"name": "default", "period": "all", "holder": "other", "cap": 1, "keep_for": None}
    ledger.claim(Claim(sequence=1, least=1, most=1, **share))
    if not is_killed:
        world.later(5, lambda: ledger.claim(Claim(sequence=2, least=0, most=0, **share)))
    outcome = ask(world, budget := Budget(1, store=ledger))
    assert (getattr(outcome, "code", None), round(world.time)) == (
        ("budget_exceeded", 10) if is_killed else (None, 5)
    )
    ask(world, budget)
    assert round(world.time) == (10 if is_killed else 5)


@pytest.mark.parametrize("period", ["day", 60])
def test_each_name_and_period_has_its_own_total(world, ledger, period):
    ask(world, budget := Budget(2 * COST, period, store=ledger), 2)
    assert ask(world, budget).code == "budget_exceeded"
    assert ask(world, Budget(COST, period, store=ledger, name="other")).is_urgent
    world.run(until=world.time + 86_400)
    assert ask(world, budget).is_urgent
    assert budget.spent == COST


# Every release that shares a ledger must use the same names. It is 08:00 on 15 January 2027.
@pytest.mark.parametrize(
    ("period", "name", "keep_for"),
    [
        (None, "all", None),
        ("day", "2027-01-15", 16 * 3600 + 400 * DAY),
        ("month", "2027-01", 16 * 3600 + (16 + 400) * DAY),
        (60, "60s-30000000", 60 + 10 * 60),
    ],
)
def test_a_claim_names_its_period_and_says_how_long_to_keep_the_total(
    world, ledger, period, name, keep_for
):
    ask(world, Budget(2, period, store=ledger))
    assert ledger.last_claim.period == name
    assert ledger.last_claim.keep_for == pytest.approx(keep_for, abs=1)


def test_a_total_that_includes_anothers_lease_is_estimated(world, ledger):
    ask(world, Budget(2, store=ledger), 30)
    ask(world, budget := Budget(2, store=ledger))
    assert (budget.spent > 31 * COST, budget.is_estimated) == (True, True)


def test_a_process_that_asks_for_more_keeps_the_share_that_it_has(world, ledger):
    # Its other calls go on spending from that share until the ledger replies.
    ask(world, budget := Budget(1, store=ledger), 30)
    granted = ledger.last_claim.most
    long_call = world.pipeline(stages=[budget]).evaluate(Ticket, "long " * 20_000)
    [claim] = next(long_call).args
    assert claim.most > claim.least >= granted > COST


@pytest.mark.parametrize(("others_calls", "is_shadowed"), [(10, True), (95, False)])
def test_a_shadow_leaves_the_end_of_a_shared_budget_to_real_calls(
    world, ledger, others_calls, is_shadowed
):
    ask(world, Budget(100 * COST, store=ledger), others_calls)
    world.run()
    asked, sink = [], type("Void", (), {"write": lambda *a: None})()
    world.answer = lambda state, now, url: asked.append(url) or Verdict(200, 0.1)
    record = Record(sink, shadow=Shadow(SystemOne(base_url="http://shadow"), max_per_day=9))
    stages = standard_stages(record=record, budget=Budget(100 * COST, store=ledger))
    batch = world.batch(1, stages=stages)
    world.run()
    assert (len(batch.outcomes), batch.lost) == (1, [])
    assert any("shadow" in url for url in asked) is is_shadowed


def test_calls_fail_once_the_lease_is_spent_and_resume_when_the_ledger_is_back(
    world, ledger, events
):
    ask(world, budget := Budget(2, store=ledger), 10)
    ledger.failure = ConnectionError()
    error = ask(world, budget, 40)
    assert error.code == "ledger_unreachable"
    assert str(ledger) in error.message
    assert len(world.sent) <= 10 + 21
    assert len(events(1109)) == 1
    budget.close()
    world.run(until=world.time + 1)
    budget.close()
    ledger.failure = None
    world.run(until=world.time + 1)
    assert ask(world, budget).is_urgent


@pytest.mark.parametrize(("back_at", "answered"), [(20, 300), (999, None)])
def test_a_batch_waits_for_the_ledger_within_its_patience(world, ledger, back_at, answered):
    world.later(0.3, lambda: setattr(ledger, "failure", ConnectionError()))
    world.later(back_at, lambda: setattr(ledger, "failure", None))
    batch = world.batch(300, stages=standard_stages(budget=Budget(1, store=ledger)))
    world.run()
    if answered:
        assert (len(batch.outcomes), batch.lost) == (answered, [])
    else:
        assert batch.raised.code == "ledger_unreachable"


def test_a_damaged_ledger_is_not_treated_as_empty(world, ledger, tmp_path):
    (tmp_path / "spend.db").write_text("not a database, whatever it once was")
    error = ask(world, Budget(2, store=ledger))
    assert (error.code, world.sent) == ("ledger_damaged", [])
    assert "spend.db" in error.message


def test_a_callers_short_deadline_is_not_held_against_the_ledger(world, ledger):
    budget = Budget(2, store=ledger)
    flow = world.pipeline(stages=[budget]).evaluate(Ticket, TEXT, deadline=0.001)
    next(flow)
    world.time += 0.001
    with pytest.raises(StopIteration) as done:
        flow.throw(TimeoutError())
    assert "deadline" in done.value.value.message
    assert ask(world, budget).is_urgent


@pytest.mark.parametrize("effect", [Invoke, Spawn])
def test_a_cancelled_call_leaves_the_budget_usable(world, ledger, effect):
    budget = Budget(2, store=ledger)
    flow = world.pipeline(stages=[budget]).evaluate(Ticket, TEXT)
    step = next(flow)
    if effect is Spawn:
        step = flow.send(step.function(*step.args))
    assert isinstance(step, effect)
    flow.close()
    assert ask(world, budget).is_urgent
    world.run()
    assert total(world, ledger) == pytest.approx(COST)


def test_closing_hands_an_async_ledgers_claim_to_the_driver(world, ledger):
    ask(world, budget := Budget(2, store=ledger), 30)

    async def claim(claim):
        return 0, 0

    ledger.claim = claim
    closing = budget.close()
    assert closing.__name__ == "claim"
    closing.close()


def test_shadows_share_their_daily_count(world, ledger):
    asked, sink = [], type("Void", (), {"write": lambda *a: None})()
    world.answer = lambda state, now, url: asked.append(url) or Verdict(200, 0.1)
    for _ in range(3):
        shadow = Shadow(SystemOne(base_url="http://shadow"), max_per_day=7, store=ledger)
        world.batch(5, 1, stages=[Record(sink, shadow=shadow)])
        world.run()
    assert sum("shadow" in url for url in asked) == 7
    assert shadow.skipped == 5


def test_a_batch_waits_for_a_ledger_that_cannot_be_reached(world, ledger):
    ledger.failure = ConnectionError()
    world.later(20, lambda: setattr(ledger, "failure", None))
    batch = world.batch(5, stages=standard_stages(budget=Budget(2, store=ledger)))
    world.run()
    assert (len(batch.outcomes), batch.lost) == (5, [])


def test_a_lease_that_arrives_after_its_period_has_ended_is_not_used(world, ledger):
    pipe = world.pipeline(stages=[Budget(2, 10, store=ledger)])
    early, late = (pipe.evaluate(Ticket, TEXT) for _ in range(2))
    asking = next(early)
    world.time += 10
    next(late)
    again = early.send(asking.function(*asking.args))
    assert again.args[0].period != asking.args[0].period


def test_an_idle_process_gives_nothing_back_while_a_call_asks_for_more(world, ledger):
    ask(world, budget := Budget(0.7, store=ledger), 30)
    waiting = world.pipeline(stages=[budget]).evaluate(Ticket, "long " * 9000)
    assert isinstance(next(waiting), Invoke)
    claims = ledger.claims
    world.run()
    assert ledger.claims == claims


def held(ledger):
    """The spending and the leases of all processes."""
    asking = {"holder": "viewer", "sequence": 1, "least": 0, "most": 0, "keep_for": None}
    return SqliteLedger.claim(ledger, Claim(name="default", period="all", cap=9, **asking))[1]


@pytest.mark.parametrize(("calls", "is_task_worker"), [(1, False), (24, False), (100, True)])
def test_a_process_that_may_end_abruptly_holds_no_lease(
    world, ledger, monkeypatch, calls, is_task_worker
):
    if is_task_worker:
        monkeypatch.setenv("RQ_JOB_ID", "1")
    ask(world, Budget(2, store=ledger), calls)
    assert held(ledger) == ledger.spent("default", "all") == pytest.approx(calls * COST)


def test_a_long_lived_process_seldom_asks_the_ledger_and_keeps_it_up_to_date(world, ledger):
    world.answer = lambda *sent: Verdict(200, 0.3)
    world.batch(20_000, 16, stages=standard_stages(budget=Budget(100, store=ledger)))
    world.run(until=200)
    assert len(world.sent) - 4 * 16 / 0.3 < ledger.spent("default", "all") / COST < len(world.sent)
    world.run()
    assert (ledger.claims < 20_000 / 50, world.most_in_flight) == (True, 16)


@pytest.mark.parametrize("ending", [200, 400, "cancelled"])
def test_a_long_request_takes_its_lease_for_itself_alone(world, ledger, ending):
    ask(world, budget := Budget(0.1, store=ledger), 30)
    world.answer = lambda *sent: Verdict(400 if ending == 400 else 200, 0.2)
    task = world.start(world.pipeline(stages=[budget]).evaluate(Ticket, "long " * 5000))
    world.run(until=world.time + 0.1)
    assert held(ledger) > budget.spent + 0.01
    if ending == "cancelled":
        task.cancel()
    world.run(until=world.time + 0.2)
    assert held(ledger) <= budget.spent + 0.002


def test_every_process_knows_of_a_provider_that_reports_no_cost(world, ledger):
    world.body_for = lambda *sent: as_bytes(BODY)

    def outcome(model, address="http://own"):
        budget = Budget(2, price={"priced": Price(1), "other": Price(1)}, store=ledger)
        pipe = world.pipeline(provider=SystemOne(base_url=address), stages=[budget])
        task = world.start(pipe.evaluate(Ticket, TEXT, model=model))
        world.run()
        return getattr(task.result(), "code", "answered")

    with pytest.warns(UserWarning, match="none matches"):
        found = [outcome(model) for model in ("a", "a", "b", "priced")]
        assert outcome("a", "http://another") == "answered"
    assert found == ["answered", "no_price", "no_price", "answered"]
    ledger.failure = ConnectionError()
    assert outcome("a", "http://third") == "ledger_unreachable"


def test_an_answer_that_comes_at_its_deadline_is_not_held_up_by_the_ledger(world, ledger):
    assert ask(world, Budget(2, store=ledger), deadline=0.1).is_urgent
    world.run()
    assert held(ledger) == pytest.approx(COST)


def test_settling_waits_for_a_claim_that_is_under_way(world, ledger):
    pipe = world.pipeline(stages=[Budget(2, store=ledger)])
    task = world.start(pipe.evaluate(Ticket, TEXT))
    world.run(until=0.05)
    other = pipe.evaluate(Ticket, "long " * 50_000)
    assert isinstance(next(other), Invoke)
    world.later(0.5, other.close)
    world.run(until=0.6)
    assert (task.done.is_set, held(ledger)) == (True, pytest.approx(COST))


def test_the_lease_goes_back_when_the_wait_for_the_next_report_is_interrupted(world, ledger):
    ask(world, Budget(2, store=ledger), 30)
    assert held(ledger) > 31 * COST
    world.interruption = DecisionError("closed")
    world.run()
    assert held(ledger) == pytest.approx(30 * COST)
