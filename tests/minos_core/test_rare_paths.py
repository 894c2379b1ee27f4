"""What seldom happens, in flows that are driven by hand."""

import pickle

import pytest

from minos_core import (
    Budget,
    Cache,
    Capabilities,
    CircuitBreaker,
    DecisionResponse,
    DecisionTimeoutError,
    DisposedError,
    Fallback,
    Image,
    Noul,
    OverloadedError,
    Price,
    Provider,
    Send,
    Spawn,
    Task,
    ValidationError,
    Wait,
)
from minos_core.authoring import DryRun, finished
from minos_core.testing import FakeProvider
from tests.support.driving import call, finish, pipeline
from tests.support.tickets import FAKE_ANSWERS, TEXT, Ticket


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


def test_a_budget_estimates_a_request_without_sending_it():
    budget, found = Budget(1, price=Price(2)), []

    def stage(request, inner):
        found.append(budget.estimate(request, inner.runtime, inner.metadata))
        return finished(ValidationError())

    call(pipeline(stages=[stage]))
    assert 300 < found[0].input_tokens < 500
    assert found[0].cost == pytest.approx(found[0].input_tokens * 2e-6)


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
