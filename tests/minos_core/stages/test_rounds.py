"""`Rounds`, against a model that gives each option a weight and shares them out in a question."""

import json
import warnings

import pytest

from benchmarks.servers import Verdict
from minos_core import (
    Cache,
    CircuitBreaker,
    Fallback,
    QuestionSet,
    Retries,
    Rounds,
    SystemOne,
    choice,
    noul,
)
from minos_core.internal import DryRun
from tests.support.packs import PackingWorld, answer_for
from tests.support.tickets import Team, Ticket


def among(count, **more):
    with warnings.catch_warnings(action="ignore"):
        return QuestionSet({"tool": choice("Which?", [f"o{n}" for n in range(count)]), **more})


def weighing(weights, has_probabilities=True):
    def answer(question, row, depth):
        if question["type"] != "choice":
            return answer_for(question, row)
        own = {key: weights.get(key, 1) for key in question["criteria"]}
        spread = {key: weight / sum(own.values()) for key, weight in own.items()}
        pick = max(spread, key=spread.get)
        found = {"type": "choice", "choice": pick, "confidence": spread[pick]}
        return found | {"probabilities": spread} if has_probabilities else found

    return PackingWorld(answer=answer)


def ask(world, questions, most=255, stages=None):
    provider = SystemOne(base_url="http://first", capabilities={"max_options": most})
    pipe = world.pipeline(provider=provider, stages=stages or [Rounds(), Retries(0)])
    task = world.start(pipe.evaluate(questions, "1"))
    world.run()
    return task.result()


def sizes(world):
    return [
        len(each.get("criteria", ()))
        for sent in world.bodies
        for each in sent["questions"].values()
    ]


def test_a_choice_among_900_takes_five_requests_and_has_the_usual_answer():
    world = weighing({"o700": 500})
    response = ask(world, among(900, odd=noul("Odd?")))
    answer = response["tool"]
    assert answer.value == "o700"
    assert response["odd"].value is True
    assert sizes(world) == [225] * 4 + [20, 0]
    assert (len(answer.probabilities), answer.probabilities["o100"]) == (900, 0)
    assert answer.certainty == answer.probabilities["o700"] == 500 / 519
    assert response.usage.cost == pytest.approx(0.05)


def test_it_finds_the_right_option_where_raw_probabilities_pick_a_wrong_one():
    # The right option has close rivals in its group. A poor one stands out in the other.
    weights = {"o0": 9000, "o1": 8000, "o2": 7000, "o15": 300}
    raw = {"o0": 9000 / 24_007, "o15": 300 / 309}
    world = weighing(weights)
    assert ask(world, among(20), most=10)["tool"].value == "o0" != max(raw, key=raw.get)
    firsts = [json.loads(world.body_for(sent, ""))["answers"]["tool"] for sent in world.bodies[:2]]
    assert {each["choice"]: each["confidence"] for each in firsts} == raw


@pytest.mark.parametrize("has_probabilities", [True, False])
@pytest.mark.parametrize(("count", "most"), [(150, 26), (1000, 26), (7, 2), (10_000, 255)])
def test_rounds_are_added_until_the_finalists_fit(count, most, has_probabilities):
    world = weighing({f"o{count - 2}": 50}, has_probabilities)
    assert ask(world, among(count), most)["tool"].value == f"o{count - 2}"
    assert 2 <= min(sizes(world)) <= max(sizes(world)) <= most
    assert world.most_in_flight <= 8


def test_an_enum_keeps_its_members_and_a_cache_keeps_the_whole_answer():
    world, stages = weighing({"sales": 9}), [Cache(), Rounds()]
    first, again = (ask(world, Ticket, 2, stages) for _ in range(2))
    assert (first.team.value, list(first.team.probabilities)) == (Team.SALES, list(Team))
    assert again.team == first.team
    assert again.response.is_cached is True


def test_a_choice_that_fits_goes_as_it_is():
    world = weighing({})
    ask(world, among(255))
    ask(world, QuestionSet({"odd": noul("Odd?")}))
    assert sizes(world) == [255, 0]


def test_too_many_options_give_an_error_that_names_the_limit_or_rounds():
    world = weighing({})
    assert "at most 10,000" in ask(world, among(10_001)).message
    assert "the Rounds stage" in ask(world, among(256), stages=[Retries()]).message
    assert world.sent == []


@pytest.mark.parametrize("failing", [1, 3])
def test_a_failure_has_the_usage_of_all_and_no_groups_winner(failing):
    world = weighing({})
    world.answer = lambda *_: Verdict(422 if len(world.sent) + 1 == failing else 200, 0.1)
    error = ask(world, among(20), 10)
    assert (error.status, error.answers) == (422, {})
    assert error.usage.cost == pytest.approx(0.01 * (len(world.sent) - 1))


def test_before_a_fallback_the_groups_fit_the_spare_too():
    world = weighing({"o7": 9})
    world.answer = lambda state, now, url: Verdict(200 if "spare" in url else 500, 0.1)
    spare = SystemOne(base_url="http://spare", capabilities={"max_options": 10})
    response = ask(world, among(20), stages=[Rounds(), Fallback(spare)])
    assert (response["tool"].value, response.sources["tool"].reason) == ("o7", "fallback")


def test_a_dry_run_counts_its_requests():
    world, dry_run = weighing({}), DryRun([Rounds(), Retries()])
    ask(world, among(900), stages=dry_run.stages)
    assert (dry_run.rows, dry_run.requests, world.sent) == (1, 5, [])


def test_the_groups_wait_for_the_probe_of_a_half_open_circuit():
    statuses, breaker = [500], CircuitBreaker(failures=1, cooldown=30)
    world, stages = PackingWorld(lambda rows: statuses[-1]), [Rounds(), Retries(0), breaker]
    assert ask(world, among(2), stages=stages).kind == "Server"
    world.later(31, lambda: statuses.append(200))
    world.run()
    assert ask(world, among(900), stages=stages)["tool"].value.startswith("o")
    assert (breaker.state, len(world.sent)) == ("closed", 1 + 5)
