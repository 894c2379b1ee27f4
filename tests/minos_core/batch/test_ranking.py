"""`rank`, in simulated time."""

import random
from types import SimpleNamespace

import pytest

from benchmarks.servers import Verdict
from minos_client import Client
from minos_core import (
    Cache,
    CircuitBreaker,
    Fallback,
    InvalidQuestionsError,
    Ranked,
    Retries,
    ServerError,
    Sleep,
    SystemOne,
    TypeSafe,
    choice,
    noul,
)
from minos_core.authoring import finished
from minos_core.testing import FakeProvider
from tests.support.packs import PackingWorld, number_in, rows_in
from tests.support.tickets import KEY

RELEVANT = noul("Is it relevant?")


def by_number(question, row, depth):
    return {"type": "noul", "noul": number_in(row) / 1000}


def rank(world, items, provider=None, stages=None, **options):
    pipe = world.pipeline(provider=provider or TypeSafe(api_key=KEY), stages=stages)
    task = world.start(pipe.rank("why?", items, **options))
    world.run()
    assert world.tasks == {}
    return task.result()


def test_thirty_passages_take_one_request_and_ties_keep_their_order():
    world = PackingWorld()
    ranked = rank(world, [f"passage {n}" for n in range(30)])
    assert [each.index for each in ranked] == sorted(range(30), key=lambda n: -(n % 4))
    assert (ranked[0], ranked[-1].score) == (Ranked(3, "passage 3", 1.0), 0)
    assert {each.score for each in ranked} == {0, 1 / 3, 2 / 3, 1}
    (sent,) = world.bodies
    assert sent["state"] == {
        "query": "why?",
        **{f"item_{n + 1}": f"passage {n}" for n in range(30)},
    }


def test_700_passages_of_mixed_length_take_few_requests_which_run_at_once():
    draw, world = random.Random(0), PackingWorld(answer=by_number)
    numbers = draw.sample(range(1000), 700)
    items = [f"{n} " + "word " * draw.choice([10, 50, 200, 2500]) for n in numbers]
    ranked = rank(world, iter(items), question=RELEVANT)
    assert [each.score for each in ranked] == [n / 1000 for n in sorted(numbers, reverse=True)]
    assert all(each.item is items[each.index] for each in ranked)
    assert 22 < len(world.sent) <= 40
    assert world.most_in_flight >= 22


def test_top_and_items_that_are_not_text():
    ranked = rank(PackingWorld(answer=by_number), [5, {"n": 9}, [7]], question=RELEVANT, top=2)
    assert [each.item for each in ranked] == [{"n": 9}, [7]]


def test_an_empty_list_sends_nothing():
    world = PackingWorld()
    assert (rank(world, []), world.sent) == ([], [])


@pytest.mark.parametrize("bad", ["7", {7j}])
def test_an_item_that_cannot_be_scored_is_named(bad):
    world = PackingWorld(lambda rows: 422 if "7" in rows else 200)
    error = rank(world, [bad if n == 7 else str(n) for n in range(100)])
    assert error.kind == "Validation"
    assert error.message.startswith("the item at index 7 could not be scored: ")


def test_a_missing_answer_is_an_error_that_carries_what_was_paid():
    world = PackingWorld(answer=lambda q, row, depth: None if row == "2" else by_number(q, row, 0))
    error = rank(world, list("0123"), question=RELEVANT)
    assert "index 2" in str(error)
    assert error.usage.cost == pytest.approx(0.01)


def test_one_deadline_covers_every_part():
    world = PackingWorld()
    world.answer = lambda state, now, url: Verdict(200, 9 if "99" in rows_in(state) else 0.1)
    error = rank(world, list(map(str, range(100))), deadline=2, context={"id": 1})
    assert error.kind == "Timeout"
    assert "index 96" in error.message


@pytest.mark.parametrize("how", ["provider", "argument"])
def test_without_packing_each_item_has_a_request_and_few_run_at_once(how):
    world = PackingWorld(answer=by_number)
    provider = SystemOne(base_url="http://a", capabilities={"packs": how != "provider"})
    options = {"pack": None} if how == "argument" else {}
    ranked = rank(world, list(map(str, range(50))), provider, question=RELEVANT, **options)
    assert [each.index for each in ranked] == list(range(49, -1, -1))
    assert (world.depths, world.most_in_flight) == ([1] * 50, 8)


def test_each_item_is_cached_for_its_query():
    world, stages = PackingWorld(), [Cache(), Retries()]
    rank(world, list("012"), stages=stages)
    rank(world, list("43210"), stages=stages)
    assert rows_in(world.sent[-1][1]) == ["4", "3"]


def test_a_fallback_with_a_deadline_still_fills_the_packs():
    world = PackingWorld()
    stages = [Fallback(SystemOne(base_url="http://spare")), Retries()]
    assert len(rank(world, list(map(str, range(320))), stages=stages, deadline=5)) == 320
    assert world.depths == [32] * 10


def test_a_stage_may_change_the_items_or_their_shape():
    def rewrite(request, inner):
        item = request.state["item_1"]
        state = item if item == "0" else {**request.state, "item_1": f"{item}0"}
        return inner(request.replace(state=state))

    world = PackingWorld(answer=by_number)
    ranked = rank(world, list("012"), stages=[rewrite], question=RELEVANT)
    assert ([each.score for each in ranked], sorted(world.depths)) == ([0.02, 0.01, 0], [1, 2])


def test_items_that_a_stage_gives_different_queries_do_not_share_a_pack():
    def rewrite(request, inner):
        query = "odd?" if int(request.state["item_1"]) % 2 else "even?"
        return inner(request.replace(state={**request.state, "query": query}))

    world = PackingWorld()
    rank(world, list("0123"), stages=[rewrite])
    sent = sorted((body["state"]["query"], rows_in(body["state"])) for body in world.bodies)
    assert sent == [("even?", ["0", "2"]), ("odd?", ["1", "3"])]


def test_a_long_query_leaves_less_room_for_items():
    def depths_for(query):
        world = PackingWorld()
        provider = SystemOne(base_url="http://a", capabilities={"max_state_tokens": 2000})
        items = [f"{n} " + "x" * 1000 for n in range(4)]
        world.start(world.pipeline(provider=provider).rank(query, items, question=RELEVANT))
        world.run()
        return world.depths

    assert (depths_for("why?"), depths_for("why? " * 700)) == ([4], [2, 2])


@pytest.mark.parametrize("is_about_packs", [False, True])
@pytest.mark.parametrize("fault", [KeyError, TypeError])
def test_a_faulty_stage_raises(fault, is_about_packs):
    def faulty(request, inner):
        yield Sleep(1)
        if fault is KeyError or is_about_packs:
            raise fault

    with pytest.raises(fault):
        rank(
            PackingWorld(), list("012"), stages=[Retries(), faulty] if is_about_packs else [faulty]
        )


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_call_that_is_dropped_leaves_nothing_behind(steps):
    world, cache = PackingWorld(), Cache()
    task = world.start(world.pipeline(cache=cache).rank("why?", list(map(str, range(70)))))
    for _ in range(steps):
        world.later(0, lambda: world.later(0, task.cancel if steps == 1 else bool))
    world.later(0.01 * (steps - 1), task.cancel)
    world.run()
    assert (task.result().kind, world.tasks, cache._flights) == ("Disposed", {}, {})


@pytest.mark.parametrize(
    ("options", "raised"),
    [
        ({"question": choice("Which?", ["a", "b"])}, ValueError),
        ({"question": "Is it relevant?"}, ValueError),
        ({"top": 0}, ValueError),
        ({"pack": "auto"}, ValueError),
        ({"items": "one text"}, TypeError),
    ],
)
def test_a_wrong_argument_raises(options, raised):
    with pytest.raises(raised, match=next(iter(options))):
        next(PackingWorld().pipeline().rank("why?", **{"items": ["a"], **options}))


def test_a_faulty_question_is_the_outcome():
    assert isinstance(rank(PackingWorld(), ["a"], question=noul()), InvalidQuestionsError)


@pytest.mark.parametrize("pack", [32, None])
@pytest.mark.parametrize(("probe_status", "state"), [(200, "closed"), (500, "open")])
def test_a_long_list_waits_for_the_probe_of_a_half_open_circuit(pack, probe_status, state):
    statuses, breaker = [500], CircuitBreaker(failures=1, cooldown=30)
    world, stages = PackingWorld(lambda rows: statuses[-1], by_number), [Retries(0), breaker]
    items = list(map(str, range(100)))
    assert rank(world, ["1"], stages=stages).kind == "Server"
    assert rank(world, items, stages=stages, pack=pack).code == "circuit_open"
    assert len(world.sent) == 1
    world.later(31, lambda: statuses.append(probe_status))
    world.run()
    ranked = rank(world, items, stages=stages, question=RELEVANT, pack=pack)
    assert breaker.state == state
    if state == "closed":
        assert [each.item for each in ranked] == items[::-1]
        assert sum(world.depths[1:]) == 100
    else:
        assert (ranked.kind, len(world.sent)) == ("Server", 2)


def test_an_item_that_reaches_the_packer_after_the_call_has_ended_is_not_sent():
    late = []

    def fail_and_go_on_later(request, inner):
        late.append(lambda: inner(request))
        return finished(ServerError())

    world = PackingWorld()
    assert rank(world, ["1"], stages=[fail_and_go_on_later, Retries(0)]).kind == "Server"
    task = world.start(late[0]())
    world.run()
    assert (task.result().kind, world.sent) == ("Disposed", [])


def test_a_frame_is_not_ranked_by_its_column_names():
    with pytest.raises(TypeError, match="pass a column"):
        Client(FakeProvider()).rank("query", SimpleNamespace(columns=["id", "text"]))
