"""What seldom happens, in flows that are driven by hand."""

import pickle

import pytest

from minos_client import Client
from minos_core import (
    Cache,
    Capabilities,
    CircuitBreaker,
    DecisionResponse,
    DecisionTimeoutError,
    DisposedError,
    Fallback,
    Image,
    Invoke,
    Noul,
    OverloadedError,
    Provider,
    QuestionSet,
    Retries,
    Send,
    Spawn,
    Task,
    ValidationError,
    Wait,
    noul,
    standard_stages,
)
from minos_core.authoring import Batch, dump_response, finished, load_response
from minos_core.internal import DryRun
from minos_core.testing import FakeClock, FakeProvider
from tests.support.driving import call, drive, finish, pipeline
from tests.support.packs import PackingWorld, answer_packs
from tests.support.tickets import FAKE_ANSWERS, TEXT, Ticket, reply


def test_an_answer_that_a_release_pickled_loads():
    assert pickle.loads(b"cminos_core._answers.kinds\nNoul\n(F0.5\ntR.") == Noul(0.5)


def test_only_a_tasks_first_ending_counts():
    task = Task()
    task.finish(1)
    task.finish(2)
    assert task.result() == 1


def test_an_image_that_cannot_be_read_is_the_calls_error(tmp_path):
    error, _ = call(pipeline(), images=[Image(tmp_path / "gone.png")])
    assert error.code == "invalid_image"


def test_routes_that_are_not_a_list_are_ignored():
    def stage(request, inner):
        return inner(request)

    stage.routes = {"/health": print}
    assert call(pipeline(FakeProvider(FAKE_ANSWERS), stages=[stage]))[0].is_urgent


def test_a_dry_run_takes_an_error_that_a_provider_raises():
    class Raising(Provider):
        capabilities = Capabilities()

        def evaluate(self, request, runtime):
            raise ValidationError("no")

    dry_run = DryRun([])
    assert call(pipeline(Raising(), stages=dry_run.stages))[0].message == "no"
    assert dry_run.requests == 0


def test_a_breaker_takes_an_answer_that_needed_no_attempt():
    def canned(request, inner):
        return finished(DecisionResponse(request.questions, FAKE_ANSWERS))

    assert call(pipeline(stages=[CircuitBreaker(), canned]))[0].is_urgent


def test_a_waiting_call_does_not_inherit_the_closing_of_anothers_client():
    cache = Cache()
    first, second = (pipeline(stages=[cache]).evaluate(Ticket, TEXT) for _ in range(2))
    next(first)
    assert isinstance(next(second), Wait)
    finish(first, DisposedError())
    assert isinstance(second.send(None), Send)


def test_a_fallback_with_no_cooldown_probes_no_open_circuit():
    first, spare = (FakeProvider(OverloadedError(code="circuit_open")) for _ in range(2))
    stages = [Fallback(pipeline(spare, stages=[]), cooldown=None)]
    assert call(pipeline(first, stages=stages))[0].code == "circuit_open"
    assert (len(first.requests), len(spare.requests)) == (1, 1)


def test_a_fallback_that_wakes_after_the_deadline_starts_no_spare():
    pipe, first = pipeline(stages=[Fallback(FakeProvider(FAKE_ANSWERS))]), Task()
    flow = pipe.evaluate(Ticket, TEXT, deadline=2)
    assert isinstance(next(flow), Spawn)
    flow.send(first)
    pipe.clock.advance(3)
    assert isinstance(flow.send(None), Wait)
    first.finish(DecisionTimeoutError())
    assert finish(flow).kind == "Timeout"


def test_a_long_list_of_missing_answers_is_cut_short():
    questions = QuestionSet({f"q{n}": noul(f"Is it {n}?") for n in range(8)})
    flow = pipeline(stages=[]).evaluate(questions, TEXT)
    error, _ = drive(flow, reply({"answers": {"q0": {"type": "noul", "noul": 1}}}))
    assert (len(error.failures), error.message.endswith("; 2 more")) == (7, True)


def test_a_response_is_stored_and_loaded_by_a_stage_of_your_own():
    questions = QuestionSet.of(Ticket)
    response = DecisionResponse(questions, FAKE_ANSWERS)
    loaded = load_response(dump_response(response), questions)
    assert (dict(loaded), loaded.is_cached) == (dict(response), True)
    assert load_response(b"damaged", questions) is None


def test_a_cache_with_no_memory_only_merges_calls_in_flight():
    fake = FakeProvider(FAKE_ANSWERS)
    pipe = pipeline(fake, cache=Cache(max_entries=0))
    assert [call(pipe)[0].response.is_cached for _ in range(2)] == [False, False]


def test_a_full_cache_makes_room_for_a_new_tenant_at_the_expense_of_the_largest():
    fake, cache = FakeProvider(FAKE_ANSWERS), Cache(max_entries=4)
    client = Client(fake, cache=cache)
    busy, quiet = client.with_options(tenant="busy"), client.with_options(tenant="quiet")
    for text in "abcd":
        busy.evaluate(Ticket, text)
    quiet.evaluate(Ticket, "a")
    assert quiet.evaluate(Ticket, "a").response.is_cached
    assert [busy.evaluate(Ticket, text).response.is_cached for text in "da"] == [True, False]


def test_a_batch_retries_what_only_the_users_rule_wants_retried():
    fake = FakeProvider(ValidationError(), **FAKE_ANSWERS)
    client = Client(fake, retries=Retries(should_retry=lambda error: True), clock=FakeClock())
    assert [each.is_urgent.value for each in client.evaluate_many(Ticket, [TEXT])] == [True]
    assert len(fake.requests) == 2


def raises_after_an_effect(request, inner):
    yield Invoke(int)
    raise KeyError("a bug")


def returns_nothing(request, inner):
    yield from inner(request)


@pytest.mark.parametrize("pack", [None, 4])
@pytest.mark.parametrize(
    ("stage", "raised"), [(raises_after_an_effect, KeyError), (returns_nothing, TypeError)]
)
def test_a_faulty_stage_ends_a_batch_and_a_ranking(server, pack, stage, raised):
    server.default = answer_packs
    with Client(server.provider(), stages=[stage, *standard_stages()]) as client:
        with pytest.raises(raised):
            list(client.evaluate_many(Ticket, ["row 1", "row 2"], pack=pack))
        with pytest.raises(raised):
            client.rank("why?", ["row 1", "row 2"], pack=pack)


def test_a_pack_that_begins_after_its_batch_was_stopped_is_not_sent():
    def stop(request, inner):
        batch.stop()
        return inner(request)

    world = PackingWorld()
    pipe = world.pipeline(stages=[stop, *standard_stages()])
    batch = Batch(pipe, Ticket, iter(["1", "2"]), world.start, None, pack=4)
    batch.advance()
    world.run()
    assert (world.sent, world.tasks) == ([], {})
