"""Generated jobs: any mix of stages, on the real batch loop, in simulated time."""

import gc

import pytest

from minos_core import (
    Adaptive,
    Budget,
    Cache,
    CircuitBreaker,
    DecisionError,
    DecisionRequest,
    Record,
    standard_stages,
)
from tests.support.combinations import COST, QUESTIONS, Job, answer_to, subclassed, wrapped
from tests.support.packs import PackingWorld

SEEDS = [*range(60), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(60, 150))]


def summary(batch):
    return [getattr(outcome, "kind", None) or outcome["number"] for outcome in batch.outcomes]


def check_outcomes(job, batch):
    """Every row gets exactly one outcome, and it is its own."""
    if batch.raised is None:
        assert len(batch.outcomes) == len(job.rows)
    else:
        assert batch.raised.code in ("budget_exceeded", "no_price")
    for row, outcome in zip(job.rows, batch.outcomes, strict=False):
        if not isinstance(outcome, DecisionError):
            assert outcome["number"].probability == answer_to(row)
            assert "digit" not in outcome or outcome["digit"].value == str(row % 10)
            if "marks" in outcome:
                assert list(outcome["marks"].probabilities.values()) == [answer_to(row)] * 7


def check_nothing_is_lost(job, batch):
    """A row that some provider would answer gets an answer, unless a deadline or budget forbids."""
    if job.options["deadline"] is not None:
        return
    first, spare = job.hosts["first"], job.hosts["spare"]
    for row, outcome in zip(job.rows, batch.outcomes, strict=False):
        is_rejected = row in first.bad_rows and first.bad_status == 422  # so it does not fall back
        has_spare = "fallback" in job.stages and not is_rejected and spare.would_answer(row)
        if isinstance(outcome, DecisionError) and (first.would_answer(row) or has_spare):
            assert outcome.code in ("budget_exceeded", "no_price"), (row, outcome)


def check_nothing_is_left(job):
    assert job.world.tasks == {}
    assert list(job.limiter._queue) == []
    assert getattr(job.limiter, "_holders", []) == []
    if cache := job.stages.get("cache"):
        assert cache._flights == {}
    if budget := job.stages.get("budget"):
        assert budget._account._running == set()
    if breaker := job.stages.get("breaker"):
        assert breaker._circuit._probe is None
    if job.shadow is not None:
        assert job.shadow._running == set()


def check_money(job):
    """The count is the provider's bill, which passes the cap by one request at most."""
    if (budget := job.stages.get("budget")) is None:
        return
    if all(attempt.reply is not None for attempt in job.attempts if attempt.was_sent):
        assert budget.spent == pytest.approx(job.bill)
        assert not budget.is_estimated
    else:  # a request that got no reply may have been charged, or not
        guessed = [each.cost or 0 for each in job.attempts if each.was_sent and each.reply is None]
        assert budget.spent + sum(max(0, COST - each) for each in guessed) >= job.bill - 1e-9
    assert job.bill <= budget.max_cost + COST * (1 + budget.unpriced) + 1e-9


def plain_and_disguised(seed, is_packed):
    pack = (2, 8, 32)[seed % 3] if is_packed else None
    return Job(seed, pack), Job(seed, pack, (lambda stage: stage, subclassed, wrapped))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_packed", [False, True])
def test_any_mix_of_stages(seed, is_packed, extra=None):
    summaries = []
    for job in plain_and_disguised(seed, is_packed):
        batch = job.run(extra)
        assert batch.ended_at is not None
        check_outcomes(job, batch)
        check_nothing_is_lost(job, batch)
        check_nothing_is_left(job)
        check_money(job)
        summaries.append(summary(batch))
    assert summaries[1] == summaries[0]


@pytest.mark.parametrize("seed", [*SEEDS[:15], *SEEDS[60:80]])
@pytest.mark.parametrize("extra", ["rounds", "tags", "long"])
def test_any_mix_of_stages_with_calls_of_several_requests(seed, extra):
    test_any_mix_of_stages(seed, is_packed=seed % 2, extra=extra)


@pytest.mark.parametrize("seed", range(80))
def test_any_mix_of_stages_in_a_ranking(seed):
    results = []
    for job in plain_and_disguised(seed, is_packed=seed % 4):
        ranked = job.rank()
        if isinstance(ranked, DecisionError):
            assert ranked.message.startswith("the item at index ")
        else:
            scores = sorted((-answer_to(row), index) for index, row in enumerate(job.rows))
            assert [(-each.score, each.index) for each in ranked] == scores
        check_nothing_is_left(job)
        check_money(job)
        results.append(getattr(ranked, "kind", ranked))
    assert results[1] == results[0]


@pytest.mark.parametrize("pack", [None, 8])
def test_a_batch_holds_nothing_of_the_rows_that_it_has_handed_over(pack):
    """Without the collector, which would hide a cycle until its next pass."""

    class Sink:
        def write(self, decisions):
            pass

    def requests():
        return sum(type(each) is DecisionRequest for each in gc.get_objects())

    stages = standard_stages(
        record=Record(Sink()),
        cache=Cache(),
        breaker=CircuitBreaker(),
        budget=Budget(99),
        limiter=Adaptive(),
    )
    gc.disable()
    try:
        before = requests()
        assert PackingWorld().ask(400, QUESTIONS, pack=pack, stages=stages).lost == []
        assert requests() - before < 20
    finally:
        gc.enable()
