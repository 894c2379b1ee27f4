"""What goes into a pack, and what each row gets out of it, in simulated time."""

import json
import math
import random

import pytest

from benchmarks.servers import Verdict
from minos_core import (
    Budget,
    Cache,
    Capabilities,
    DecisionError,
    DecisionResponse,
    DecisionTimeoutError,
    Escalate,
    Fallback,
    Image,
    Provider,
    QuestionSet,
    Record,
    Retries,
    Signal,
    Sleep,
    SystemOne,
    Usage,
    ValidationError,
    Wait,
    box,
    noul,
)
from minos_core._batch.packing.shares import divide_usage
from minos_core.authoring import Traits, finished
from tests.support.packs import PackingWorld, answer_for, number_in, rows_in
from tests.support.tickets import PNG, Mood, Team, Ticket

ODD = QuestionSet({"odd": noul("Is it odd?")})


def is_right(outcomes):
    return all(outcome["odd"].value == bool(n % 2) for n, outcome in enumerate(outcomes))


def test_the_request_has_a_member_for_each_row_and_each_question_names_one():
    world = PackingWorld()
    questions = QuestionSet({"a": noul("Is it odd?"), "b": noul({"ask": "Odd?"})})
    world.ask(['1 "quoted"', {"n": [2]}], questions, pack=8)
    (sent,) = world.bodies
    assert sent["state"] == {"item_1": '1 "quoted"', "item_2": {"n": [2]}}
    assert [each["instructions"] for each in sent["questions"].values()] == [
        "Is it odd?\nAnswer about item_1 only, and ignore the other items.",
        [{"ask": "Odd?"}, "Answer about item_1 only, and ignore the other items."],
        "Is it odd?\nAnswer about item_2 only, and ignore the other items.",
        [{"ask": "Odd?"}, "Answer about item_2 only, and ignore the other items."],
    ]


def test_a_question_with_only_criteria_gains_instructions():
    world = PackingWorld()
    wire = {"c": {"type": "choice", "criteria": {"even": "Even", "odd": "Odd"}}}
    batch = world.ask(2, QuestionSet.from_wire(wire, warn=False), pack=2)
    assert ([row["c"].value for row in batch.outcomes], world.depths) == (["even", "odd"], [2])


def test_every_kind_of_answer_reaches_its_own_row_with_a_share_of_the_usage():
    world = PackingWorld()
    rows = world.ask(70, Ticket, pack=32).outcomes
    assert world.depths == [32, 32, 6]
    for n, row in enumerate(rows):
        found = row.is_urgent.value, row.team.value, row.mood.value
        assert found == (bool(n % 2), list(Team)[n % 3], list(Mood)[n % 3])
        assert (row.response.depth, row.response.model) == (32, "m")
    assert sum(row.response.usage.input_tokens for row in rows) == 3 * 260 + 7 * 3 * 70
    assert sum(row.response.usage.cost for row in rows) == pytest.approx(0.03)


def test_a_longer_row_has_a_larger_share_of_the_usage():
    short, long = PackingWorld().ask(["0", "1 " + "x" * 5000], ODD, pack=2).outcomes
    assert long.usage.cost > 10 * short.usage.cost > 0
    assert long.usage.input_tokens > 10 * short.usage.input_tokens > 0


def test_the_parts_of_any_usage_add_up_exactly():
    draw = random.Random(1)
    for _ in range(300):
        usage = Usage(draw.randrange(9999), draw.choice([None, 0, 3]), draw.random())
        parts = divide_usage(usage, [draw.uniform(1, 900) for _ in range(draw.randrange(1, 70))])
        total = sum(parts[1:], parts[0])
        assert total.input_tokens == usage.input_tokens
        assert total.output_tokens == usage.output_tokens
        assert total.cost == pytest.approx(usage.cost, rel=1e-15)


@pytest.mark.parametrize(
    ("limits", "depths"),
    [
        ({"max_questions": 9}, [3, 3, 3, 1]),
        ({"max_tokens": 2400}, [4, 4, 2]),
        ({"max_state_tokens": 2000}, [5, 5]),
    ],
)
def test_a_pack_is_filled_only_up_to_the_providers_limits(limits, depths):
    world = PackingWorld()
    texts = [f"{n} " + "x" * 1000 for n in range(10)]
    world.ask(texts, Ticket, Capabilities(**limits), pack=32)
    assert world.depths == depths
    assert [row for _, state, _ in world.sent for row in rows_in(state)] == texts


QUOTED = json.dumps({"detail": {"error_type": "max_tokens_exceeded"}})


@pytest.mark.parametrize(
    "body",
    [
        json.loads(QUOTED),
        {"error": {"code": 400, "message": f"HTTP 400: {QUOTED}"}},
        {"message": QUOTED, "error_type": "invalid_request"},
        {"errors": [{"message": f"Bad input: {QUOTED}", "code": 5006}], "success": False},
    ],
)
def test_a_pack_that_is_too_large_is_split_and_later_ones_are_smaller(body):
    world = PackingWorld(lambda rows: 400 if len(rows) > 20 else 200)
    world.error_body = json.dumps(body).encode()
    batch = world.ask(1000, ODD, pack=64, concurrency=1)
    assert len(batch.outcomes) == 1000
    assert is_right(batch.outcomes)
    assert {status for _, _, status in world.sent[-20:]} == {200}
    assert min(world.depths[-10:-1]) >= 14


def test_a_row_that_is_too_large_alone_does_not_shrink_the_packs():
    world = PackingWorld(lambda rows: 400 if "3" in rows else 200)
    world.error_body = QUOTED.encode()
    assert world.ask(64, ODD, pack=8, concurrency=1).lost == [3]
    assert world.depths[-5:] == [8] * 5


@pytest.mark.parametrize("status", [400, 403, 422, 500])
def test_one_bad_row_fails_alone(status):
    world = PackingWorld(lambda rows: status if "41" in rows else 200)
    batch = world.ask(96, ODD, pack=32)
    assert (batch.lost, batch.outcomes[41].status) == ([41], status)
    assert len(world.sent) <= (13 if status < 500 else 40)


def test_a_wrong_key_ends_the_job_without_halving():
    world = PackingWorld(lambda rows: 401)
    assert world.ask(64, ODD, pack=32).raised.status == 401
    assert set(world.depths) == {32}


def test_a_rows_error_does_not_quote_the_other_rows_of_its_pack():
    seen = {}

    def watching(scope):
        def stage(request, inner):
            seen[scope] = yield from inner(request)
            return seen[scope]

        stage.traits = Traits(scope=scope)
        return stage

    world = PackingWorld(lambda rows: 401)
    world.error_body = json.dumps({"detail": {"input": ["private 0", "private 1"]}}).encode()
    stages = [watching("call"), watching("attempt")]
    world.ask(["private 0", "private 1"], ODD, pack=2, stages=stages)
    assert "private" in str(seen["attempt"].detail)
    assert (seen["call"].status, seen["call"].detail, world.depths) == (401, None, [2])


def test_a_missing_answer_fails_only_its_row_which_keeps_its_other_answers():
    def answer(question, row, depth):
        return None if (row, question["type"]) == ("5", "choice") else answer_for(question, row)

    world = PackingWorld(answer=answer)
    batch = world.ask(8, Ticket, pack=8)
    error = batch.outcomes[5]
    assert (batch.lost, world.depths) == ([5], [8])
    assert [failure.question for failure in error.failures] == ["team"]
    assert list(error.answers) == ["is_urgent", "mood"]
    usages = [getattr(row, "response", row).usage for row in batch.outcomes]
    assert sum(usage.cost for usage in usages) == pytest.approx(0.01)


def test_the_cost_of_a_failed_pack_is_added_to_its_rows_usage():
    def useless_for_row_1(request, inner):
        outcome = yield from inner(request)
        if "1" not in rows_in(request.state):
            return outcome
        return ValidationError("no", status=422, usage=outcome.usage)

    world = PackingWorld()
    batch = world.ask(4, ODD, pack=4, stages=[Retries(), useless_for_row_1])
    assert (batch.lost, sorted(world.depths)) == ([1], [1, 1, 2, 2, 4])
    assert sum(row.usage.cost for row in batch.outcomes) == pytest.approx(0.05)


def test_a_pack_that_fails_whole_is_counted_once_among_its_rows():
    def too_late(request, inner):
        outcome = yield from inner(request)
        yield Sleep(1)
        return DecisionTimeoutError(usage=outcome.usage)

    too_late.traits = Traits(scope="attempt")
    too_late.needs_guard = False
    world = PackingWorld()
    batch = world.ask(4, ODD, pack=4, stages=[too_late], deadline=1)
    assert (batch.lost, world.depths) == ([0, 1, 2, 3], [4])
    assert sum(row.usage.cost for row in batch.outcomes) == pytest.approx(0.01)


def test_the_halves_of_a_pack_count_as_retries():
    attempts = []

    def watch(request, inner):
        attempts.append((len(request.call.rows), request.attempt))
        return inner(request)

    watch.traits = Traits(scope="attempt")
    PackingWorld(lambda rows: 422 if "3" in rows else 200).ask(4, ODD, pack=4, stages=[watch])
    assert attempts == [(4, 0), (2, 1), (2, 1), (1, 2), (1, 2)]


def test_one_half_of_a_pack_does_not_wait_for_the_other():
    ended_at = {}

    def watch(request, inner):
        outcome = yield from inner(request)
        ended_at[request.state] = world.time
        return outcome

    world = PackingWorld()
    world.answer = lambda state, now, url: Verdict(
        422 if len(rows_in(state)) == 4 else 200, 5 if rows_in(state) == ["2", "3"] else 0.05
    )
    assert is_right(world.ask(4, ODD, pack=4, stages=[watch]).outcomes)
    assert ended_at["0"] < 1 < ended_at["2"]


def test_a_repeated_row_that_fails_keeps_the_answers_that_its_original_has():
    def answer(question, row, depth):
        return None if (row, question["type"]) == ("1", "choice") else answer_for(question, row)

    rows = PackingWorld(answer=answer).ask(["0", "1", "1"], Ticket, pack=8).outcomes
    assert [list(error.answers) for error in rows[1:]] == [["is_urgent", "mood"]] * 2


def test_a_question_that_the_provider_does_not_take_is_named_as_the_user_named_it():
    world = PackingWorld()
    error = world.ask(8, Ticket, Capabilities(kinds={"noul", "score"}), pack=8).raised
    assert ([failure.question for failure in error.failures], world.sent) == (["team"], [])


def test_cached_and_repeated_rows_are_not_sent():
    world, stages = PackingWorld(), [Cache(), Retries()]
    world.ask(["0", "1"], ODD, stages=stages)
    batch = world.ask(["0", "1", "2", "3", "2", "3"], ODD, pack=8, stages=stages)
    assert rows_in(world.sent[-1][1]) == ["2", "3"]
    assert [row.is_cached for row in batch.outcomes] == [True, True, False, False, True, True]


class Store(dict):
    def set(self, key, value, ttl):
        self[key] = value


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(("pack", "is_reused"), [(None, False), (4, False), (8, True), (64, True)])
def test_a_packed_answer_is_reused_only_by_a_job_that_allows_its_depth(pack, is_reused, is_stored):
    world, store = PackingWorld(), Store()
    caches = [Cache(store=store), Cache(store=store)] if is_stored else [Cache()] * 2
    world.ask(8, ODD, pack=8, stages=[caches[0]])
    rows = world.ask(8, ODD, pack=pack, stages=[caches[1]]).outcomes
    assert {(row.is_cached, row.depth) for row in rows} == {
        (True, 8) if is_reused else (False, pack or 1)
    }


def test_each_row_has_a_record_with_its_share_of_the_cost():
    class Kept(list):
        write = list.extend

    world, kept, budget = PackingWorld(), Kept(), Budget(5)
    world.ask(8, ODD, pack=8, stages=[Record(kept), Retries(), budget])
    assert sorted(record.state for record in kept) == list("01234567")
    assert [record.cost for record in kept] == pytest.approx([0.01 / 8] * 8)
    assert budget.spent == pytest.approx(0.01)


def test_a_stage_about_a_call_sees_rows_and_one_about_an_attempt_sees_packs():
    seen = {"call": [], "attempt": []}

    def watching(scope):
        def stage(request, inner):
            seen[scope].append(len(request.call.rows))
            return inner(request)

        stage.traits = Traits(scope=scope)
        return stage

    PackingWorld().ask(6, ODD, pack=4, stages=[watching("call"), watching("attempt")])
    assert seen == {"call": [1] * 6, "attempt": [4, 2]}


def test_a_route_that_cannot_pack_gets_single_rows():
    spare = SystemOne(base_url="http://spare", capabilities={"packs": False})
    world = PackingWorld()
    world.answer = lambda state, now, url: Verdict(200 if "spare" in url else 500, 0.05)
    batch = world.ask(40, ODD, pack=8, stages=[Fallback(spare), Retries()])
    assert len(batch.outcomes) == 40
    assert is_right(batch.outcomes)
    assert sorted(int(body["state"]) for body in world.bodies) == list(range(40))


def test_unsure_rows_are_escalated_in_packs_of_their_own():
    def answer(question, row, depth):
        is_unsure = depth == 32 and number_in(row) % 4 == 0
        return {"type": "noul", "noul": 0.5} if is_unsure else answer_for(question, row)

    world = PackingWorld(answer=answer)
    stages = [Escalate(SystemOne(base_url="http://strong"), 0.7), Retries()]
    assert is_right(world.ask(64, ODD, pack=32, stages=stages).outcomes)
    assert sum(world.depths) == 64 + 16
    assert len(world.depths) <= 4


def test_rows_with_images_or_that_are_not_json_stay_out_of_packs():
    world = PackingWorld()
    assert world.ask(["0", {1j}, "2"], ODD, pack=8).lost == [1]
    assert world.depths == [2]

    def attach(request, inner):
        return inner(request.replace(images=(Image(PNG),)))

    world = PackingWorld()
    world.ask(3, ODD, Capabilities(images=True), pack=8, stages=[attach])
    assert world.depths == [1, 1, 1]


def test_rows_with_a_box_question_stay_out_of_packs():
    states = []

    def refuse(request, inner):
        states.append(request.state)
        return finished(ValidationError("no"))

    refuse.traits = Traits(scope="attempt")
    PackingWorld().ask(2, QuestionSet({"at": box("Where?")}), pack=8, stages=[refuse])
    assert states == ["0", "1"]


def test_a_pack_has_the_earliest_deadline_of_its_rows():
    deadlines = []

    def set_deadline(request, inner):
        return inner(request.replace(deadline=[9, 4, None][int(request.state)]))

    def watch(request, inner):
        deadlines.append(request.deadline)
        return inner(request)

    watch.traits = Traits(scope="attempt")
    PackingWorld().ask(3, ODD, pack=8, stages=[set_deadline, watch])
    assert deadlines == [4]


def test_a_pack_is_cancelled_once_all_its_rows_have_given_up():
    ended_at = []

    def impatient(request, inner):
        next(flow := inner(request))
        yield Sleep(1)
        flow.close()
        yield Sleep(9)  # the batch goes on, so its end is not what cancels the pack
        return DecisionError("no time")

    def watch(request, inner):
        try:
            return (yield from inner(request))
        finally:
            ended_at.append(world.time)

    watch.traits = Traits(scope="attempt")
    world = PackingWorld()
    world.answer = lambda state, now, url: Verdict(200, 5)
    world.ask(2, ODD, pack=2, stages=[impatient, watch])
    assert (world.depths, ended_at) == ([2], [1])


def test_a_route_that_can_pack_gets_packs_though_the_first_provider_cannot():
    world = PackingWorld()
    world.answer = lambda state, now, url: Verdict(200 if "spare" in url else 500, 0.05)
    stages = [Fallback(SystemOne(base_url="http://spare")), Retries()]
    assert is_right(world.ask(40, ODD, Capabilities(packs=False), pack=8, stages=stages).outcomes)
    assert max(len(rows_in(body["state"])) for body in world.bodies) > 1


def test_rows_that_a_stage_gives_different_questions_do_not_share_a_pack():
    def reword(request, inner):
        questions = QuestionSet({"odd": noul(f"Is it odd, {request.state}?")})
        return inner(request.replace(questions=questions))

    world = PackingWorld()
    assert is_right(world.ask(300, ODD, pack=8, stages=[reword]).outcomes)
    assert set(world.depths) == {1}


def test_rows_that_a_stage_gives_different_models_do_not_share_a_pack():
    def pick_model(request, inner):
        return inner(request.replace(model="odd" if int(request.state) % 2 else "even"))

    world = PackingWorld()
    world.ask(6, ODD, pack=8, stages=[pick_model])
    sent = sorted((body["model"], rows_in(body["state"])) for body in world.bodies)
    assert sent == [("even", ["0", "2", "4"]), ("odd", ["1", "3", "5"])]


def test_rows_under_different_budgets_do_not_share_a_pack():
    budgets = [Budget(9), Budget(9)]

    def pick_budget(request, inner):
        return budgets[int(request.state) % 2](request, inner)

    world = PackingWorld()
    world.ask(6, ODD, pack=8, stages=[pick_budget])
    sent = sorted(rows_in(body["state"]) for body in world.bodies)
    assert sent == [["0", "2", "4"], ["1", "3", "5"]]
    assert [each.spent for each in budgets] == [0.01, 0.01]


@pytest.mark.parametrize(
    ("gap", "deadline", "depth"), [(0.5, None, 1), (0.07, None, 15), (0.07, 1, 1)]
)
def test_a_pack_that_cannot_fill_goes_after_a_short_wait(gap, deadline, depth):
    def slowly(request, inner):
        yield Sleep(int(request.state) * gap)
        return (yield from inner(request))

    world = PackingWorld()
    world.ask(16, ODD, pack=64, stages=[slowly], concurrency=99, deadline=deadline)
    assert world.depths[0] == depth


def test_a_waiting_row_holds_no_task_even_under_a_guard_with_a_deadline():
    most = []

    def own(request, inner):
        most.append(len(world.tasks))
        return (yield from inner(request))

    world = PackingWorld()
    assert is_right(world.ask(256, ODD, pack=64, stages=[own], deadline=9).outcomes)
    assert max(most) <= 8


def test_rows_that_wait_for_one_signal_each_time_out_when_they_asked_to():
    never, woken = Signal(), {}

    def waiting(request, inner):
        yield Wait(never, {"0": 3, "1": 1, "2": 2, "3": None}[request.state])
        woken[request.state] = world.time
        return (yield from inner(request))

    world = PackingWorld()
    world.later(5, never.set)
    world.ask(4, ODD, pack=8, stages=[waiting])
    assert woken == {"1": 1, "2": 2, "0": 3, "3": 5}


def test_the_deadline_fails_a_whole_pack_without_halving():
    world = PackingWorld()
    world.answer = lambda state, now, url: Verdict(200, math.inf)
    batch = world.ask(8, ODD, pack=8, deadline=1)
    assert ({row.kind for row in batch.outcomes}, world.depths) == ({"Timeout"}, [8])
    assert len(set(map(id, batch.outcomes))) == 8


def test_a_row_that_gives_up_before_its_pack_goes_is_left_out_of_it():
    def impatient(request, inner):
        flow = inner(request)
        if request.state != "0":
            yield Sleep(0.01)
            return (yield from flow)
        next(flow)
        flow.close()
        return DecisionError("no time")

    world = PackingWorld()
    assert world.ask(3, ODD, pack=8, stages=[impatient]).lost == [0]
    assert [rows_in(state) for _, state, _ in world.sent] == [["1", "2"]]


@pytest.mark.parametrize("when", ["at once", "in the flow", "after a sleep"])
def test_an_exception_in_a_stage_ends_the_job(when):
    def in_a_flow(request, inner):
        if when == "after a sleep":
            yield Sleep(1)
        raise KeyError("mine")

    def at_once(request, inner):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        PackingWorld().ask(3, ODD, pack=8, stages=[at_once if when == "at once" else in_a_flow])


@pytest.mark.parametrize("pack", [0, -1, 1001, 2.5, True, "Auto", "8"])
def test_a_wrong_depth_raises_before_anything_is_sent(pack):
    world = PackingWorld()
    with pytest.raises(ValueError, match="pack"):
        world.ask(3, ODD, pack=pack)
    assert world.sent == []


def test_with_a_provider_that_cannot_pack_the_job_runs_row_by_row_and_says_so_once():
    world = PackingWorld()
    with pytest.warns(UserWarning, match="cannot pack") as told:
        assert is_right(world.ask(5, ODD, Capabilities(packs=False), pack=8).outcomes)
    assert (len(told), world.depths) == (1, [1] * 5)


def test_identical_rows_share_one_outcome_even_with_no_cache():
    world = PackingWorld(lambda rows: 422 if "2" in rows else 200)
    batch = world.ask(list("012") * 20, ODD, pack=8)
    assert (world.depths[0], len(world.sent), batch.lost) == (3, 3, list(range(2, 60, 3)))
    assert [row.is_cached for row in batch.outcomes[::3]] == [False] + [True] * 19


def test_a_row_that_is_asked_again_is_sent_again():
    def twice(request, inner):
        if request.state == "0":
            next(abandoned := inner(request))
            abandoned.close()
        yield from inner(request)
        return (yield from inner(request))

    world = PackingWorld()
    assert is_right(world.ask(2, ODD, pack=8, stages=[twice]).outcomes)
    assert world.depths == [2, 2]


@pytest.mark.parametrize("effect", [Sleep(0.01), Wait(Signal(), 0.01)], ids=["at work", "queued"])
def test_rows_read_a_store_no_more_at_once_than_unpacked_ones(effect):
    reading = []

    def slow_store(request, inner):
        reading.append(world.time)
        yield effect
        return (yield from inner(request))

    world = PackingWorld()
    world.ask(256, ODD, pack=64, stages=[slow_store])
    assert (reading.count(0), world.depths) == (16, [64] * 4)


def test_a_provider_of_your_own_gets_packs_only_if_it_says_so():
    class Own(Provider):
        def __init__(self, capabilities):
            self.capabilities, self.states = capabilities, []

        def evaluate(self, request, runtime):
            self.states.append(request.state)
            answers = dict.fromkeys(request.questions, 0.9)
            return finished(DecisionResponse(request.questions, answers))

    silent, willing = Own(Capabilities(max_options=50)), Own(Capabilities(packs=True))
    with pytest.warns(UserWarning, match="cannot pack"):
        PackingWorld().ask(["a", "b"], ODD, provider=silent, pack=8)
    PackingWorld().ask(["a", "b"], ODD, provider=willing, pack=8)
    assert (silent.states, willing.states) == (["a", "b"], [{"item_1": "a", "item_2": "b"}])


def test_a_built_in_provider_still_packs_when_its_capabilities_are_replaced():
    world = PackingWorld()
    assert is_right(world.ask(5, ODD, Capabilities(max_options=50), pack=8).outcomes)
    assert world.depths == [5]


def test_a_repeated_row_reaches_the_fallback_as_its_original_does():
    world = PackingWorld()
    world.answer = lambda state, now, url: Verdict(500 if "first" in url else 200, 0.05)
    stages = [Fallback(SystemOne(base_url="http://spare")), Retries()]
    batch = world.ask(["1", "1", "2"], ODD, stages=stages, pack=8)
    assert [each["odd"].value for each in batch.outcomes] == [True, True, False]
    assert {each.sources["odd"].reason for each in batch.outcomes} == {"fallback"}


def test_a_pack_uses_no_name_that_a_row_mentions():
    rows = [{"item_1": "7", "note": "as item_1002"}, {"text": "8"}]
    world = PackingWorld()
    world.body_for = lambda sent, url: world.bodies.append(sent) or b"{}"
    world.ask(rows, ODD, pack=2)
    assert world.bodies[0]["state"] == {"item_2001": rows[0], "item_2002": rows[1]}
    assert "item_2002 only" in world.bodies[0]["questions"]["r2_odd"]["instructions"]
