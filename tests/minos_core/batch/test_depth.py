"""The check of `pack="auto"`, in simulated time."""

import logging
import random

import pytest

from benchmarks.servers import Verdict
from minos_core import (
    Budget,
    Cache,
    Fallback,
    QuestionSet,
    Record,
    Retries,
    Rounds,
    SystemOne,
    box,
    choice,
    noul,
)
from minos_core.authoring import PackCheck
from tests.support.packs import PackingWorld, answer_for, is_pack, number_in

ODD = QuestionSet({"odd": noul("Is it odd?")})


def wrong_past(safe, every=5):
    def answer(question, row, depth):
        number = number_in(row)
        return answer_for(question, number + (depth > safe and number % every == 0))

    return PackingWorld(answer=answer)


def wrong_rows(batch):
    return [n for n, row in enumerate(batch.outcomes) if row["odd"].value != bool(n % 2)]


@pytest.mark.parametrize(("safe", "chosen"), [(64, 64), (40, 32), (16, 16), (8, 8), (1, 1)])
def test_it_takes_the_greatest_depth_at_which_the_answers_hold(safe, chosen, caplog):
    world, check = wrong_past(safe), PackCheck()
    with caplog.at_level(logging.INFO, "minos"):
        batch = world.ask(640, ODD, pack=check)
    assert (check.depth, world.depths[-1], wrong_rows(batch)) == (chosen, chosen, [])
    assert check.agreement == (1.0 if chosen > 1 else 102 / 128)
    assert [each.depth for each in caplog.records if each.event_id == 1110] == [chosen]
    assert sum(row.usage.cost for row in batch.outcomes) == pytest.approx(len(world.sent) * 0.01)


@pytest.mark.parametrize("names", [("steady", "frail"), ("frail", "steady")])
def test_the_question_that_holds_least_decides_the_depth(names):
    def answer(question, row, depth):
        number, is_frail = number_in(row), "frail" in question["instructions"]
        # 8 of the 128 sampled rows, which would pass if the two questions were averaged
        return answer_for(question, number + (is_frail and depth > 16 and number % 16 == 0))

    questions = QuestionSet({name: noul(f"Is this {name} number odd?") for name in names})
    PackingWorld(answer=answer).ask(640, questions, pack=(check := PackCheck()))
    assert (check.depth, check.agreement) == (16, 1.0)


def test_sampled_rows_keep_the_answers_that_they_got_alone_and_have_one_record():
    class Kept(list):
        write = list.extend

    kept = Kept()
    world = wrong_past(1, every=125)
    batch = world.ask(500, ODD, pack="auto", stages=[Record(kept), Retries()])
    assert wrong_rows(batch) == [250, 375]
    assert sum(record.cost for record in kept) == pytest.approx(len(world.sent) * 0.01)
    assert [row.depth for row in batch.outcomes] == [1] * 128 + [64] * 372
    assert sorted(int(record.state) for record in kept) == list(range(500))


def test_a_short_input_is_neither_checked_nor_packed():
    world = wrong_past(64)
    assert len(world.ask(499, ODD, pack="auto").outcomes) == 499
    assert world.depths == [1] * 499


def test_the_check_reuses_only_answers_from_the_same_depth():
    world, stages = wrong_past(16), [Cache(), Retries()]
    world.ask(128, ODD, pack=8, stages=stages)
    for _ in range(2):
        world.ask(500, ODD, pack=(check := PackCheck()), stages=stages)
        assert check.depth == 16


def test_a_second_check_on_a_cache_costs_nothing():
    world, stages = wrong_past(64), [Cache(), Retries()]
    world.ask(500, ODD, pack="auto", stages=stages)
    world.sent.clear()
    rows = world.ask(500, ODD, pack="auto", stages=stages).outcomes
    assert (world.sent, {row.is_cached for row in rows}) == ([], {True})


def test_the_sample_covers_the_input_without_a_fixed_stride():
    places = PackCheck.places(128_000)
    assert [place // 1000 for place in places] == list(range(128))
    assert {place % 4 for place in places} == {0, 1, 2, 3}


@pytest.mark.parametrize("cap", [0.5, 1.285])
def test_a_budget_that_runs_out_during_the_check_keeps_what_was_paid_for(cap):
    world, told = wrong_past(16), []
    batch = world.ask(600, ODD, pack=PackCheck(on_result=told.append), stages=[Budget(cap)])
    assert len(batch.outcomes) - len(batch.lost) >= min(128, cap / 0.01)
    assert (told[0].depth, told[0].agreement) == (1, None)
    assert len(world.sent) * 0.01 <= cap + 0.01


def test_it_never_chooses_more_rows_than_its_own_packs_held():
    texts = [f"{n} " + "x" * (1000 if n < 128 else 1) for n in range(600)]
    world, check = wrong_past(16), PackCheck()
    batch = world.ask(texts, ODD, {"max_tokens": 4600}, pack=check)
    assert (check.depth, max(world.depths), wrong_rows(batch)) == (13, 13, [])


def test_a_depth_that_the_limits_rule_out_is_not_tried():
    world = wrong_past(8)
    world.ask(500, ODD, {"max_questions": 10}, pack=(check := PackCheck()))
    assert (check.depth, world.depths.count(10)) == (8, 12)


def test_a_row_that_fails_only_in_a_pack_counts_against_that_depth():
    def answer(question, row, depth):
        return None if depth > 16 and number_in(row) % 5 == 0 else answer_for(question, row)

    batch = PackingWorld(answer=answer).ask(640, ODD, pack=(check := PackCheck()))
    assert (check.depth, batch.lost) == (16, [])


def test_an_agreement_of_exactly_95_percent_is_enough():
    check = PackCheck({n: str(n) for n in range(100)})
    wrong_past(1, every=21).ask(100, ODD, pack=check)
    assert (check.depth, check.agreement) == (64, 0.95)


def test_a_sampled_row_that_came_from_the_cache_is_charged_only_for_its_trials():
    world, stages = wrong_past(64), [Cache(), Retries()]
    world.ask(128, ODD, stages=stages)
    world.sent.clear()
    rows = world.ask(500, ODD, pack="auto", stages=stages).outcomes
    paid = sum(row.usage.cost for row in rows if not row.is_cached)
    assert paid == pytest.approx(len(world.sent) * 0.01)


def test_a_row_that_the_fallback_answered_alone_is_not_compared():
    def answer(question, row, depth):
        number = number_in(row)
        return answer_for(question, number + (depth == 1 and number % 8 == 0))

    # The fallback gets every eighth row that is sent alone, and disagrees with the first provider.
    world, check = PackingWorld(answer=answer), PackCheck()
    world.answer = lambda state, now, url: Verdict(
        500 if "first" in url and not is_pack(state) and int(state) % 8 == 0 else 200, 0.05
    )
    world.ask(600, ODD, pack=check, stages=[Fallback(SystemOne(base_url="http://spare"))])
    assert (check.depth, check.agreement) == (64, 1.0)


def test_repeated_rows_are_no_evidence():
    world, check = wrong_past(16), PackCheck()
    world.ask([str(n % 8 if n < 128 else n) for n in range(600)], ODD, pack=check)
    assert (check.depth, check.agreement, set(world.depths)) == (1, None, {1})


@pytest.mark.parametrize("spare_packs", [False, True])
def test_a_fallbacks_answers_are_no_evidence(spare_packs):
    world, check = wrong_past(1), PackCheck()
    world.answer = lambda state, now, url: Verdict(
        500 if "first" in url and is_pack(state) else 200, 0.05
    )
    spare = SystemOne(base_url="http://spare", capabilities={"packs": spare_packs})
    batch = world.ask(600, ODD, pack=check, stages=[Fallback(spare)])
    assert (check.depth, check.agreement, wrong_rows(batch)) == (1, None, [])


def with_a_rare_class(seed, is_lost, noise=0.0, rows=3000):
    """2% of rows are yes. Gives the depth that was chosen."""
    draw = random.Random(seed)
    rare = set(draw.sample(range(rows), rows // 50))

    def answer(question, row, depth):
        is_yes = number_in(row) in rare and not (is_lost and depth > 1)
        return answer_for(question, int(is_yes != (draw.random() < noise)))

    world, states = PackingWorld(answer=answer), list(map(str, range(rows)))
    check = PackCheck.over(states, rows)
    # The rest of the rows add nothing to the verdict, so only the check is run.
    world.ask(states[:1], ODD, pack=check)
    assert world.depths.count(1) <= 400
    return check.depth


@pytest.mark.parametrize(
    ("is_lost", "noise", "is_right"),
    [
        (True, 0, lambda depth: depth == 1),
        (False, 0, lambda depth: depth == 64),
        (False, 0.02, lambda depth: depth > 1),
    ],
    ids=["lost in packs", "kept in packs", "noisy"],
)
def test_a_rare_class_decides_the_depth_and_noise_does_not(is_lost, noise, is_right):
    assert sum(is_right(with_a_rare_class(seed, is_lost, noise)) for seed in range(20)) >= 19


def test_many_options_that_are_each_too_rare_to_show_it_are_lost_together():
    def answer(question, row, depth):
        number = number_in(row)
        return answer_for(question, 1 + number // 25 if number % 25 == 0 and depth == 1 else 0)

    questions = QuestionSet({"topic": choice("About?", [f"t{n}" for n in range(40)])})
    PackingWorld(answer=answer).ask(600, questions, pack=(check := PackCheck()))
    assert check.depth == 1


def test_the_sample_grows_only_while_there_is_doubt():
    world = wrong_past(64)
    world.ask(600, ODD, pack="auto")
    assert world.depths.count(1) == 128


@pytest.mark.parametrize("question", [choice("Which?", list("abcdefgh")), box("Where?")])
def test_nothing_is_sent_twice_if_nothing_can_be_packed(question):
    def answer(question, row, depth):
        sides = {"top": 0, "bottom": 1, "left": 0, "right": 1}
        return (
            {"type": "box", "box": sides}
            if question["type"] == "box"
            else answer_for(question, row)
        )

    world, limits = PackingWorld(answer=answer), {"max_options": 5, "kinds": {"choice", "box"}}
    batch = world.ask(500, QuestionSet({"q": question}), limits, pack="auto", stages=[Rounds()])
    assert (batch.lost, len(world.sent)) == ([], 500 * (1 if question.kind == "box" else 3))
