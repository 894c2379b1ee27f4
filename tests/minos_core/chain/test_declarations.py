"""A stage of the user's own, a subclass and a wrapper can each do what a built-in stage does."""

import ast

import pytest

from benchmarks.servers import Bucket, Unlimited, Verdict
from minos_core import (
    Budget,
    Cache,
    CircuitBreaker,
    DecisionError,
    DecisionRequest,
    Escalate,
    Fallback,
    Pipeline,
    RateLimit,
    Retries,
    Telemetry,
    TokenBucket,
    TypeSafe,
    Usage,
    gather,
    standard_stages,
)
from minos_core.authoring import Route, fault_of, merge_outcomes, wraps_stage
from minos_core.testing import FakeProvider
from tests.support.combinations import subclassed, wrapped
from tests.support.driving import call, drive, pipeline
from tests.support.programs import ROOT
from tests.support.simulation import World
from tests.support.tickets import BODY, FAKE_ANSWERS, TEXT, Ticket, reply

SPARE = TypeSafe(api_key="key", base_url="http://spare", env={})
DOWN = reply({}, 502)


def bare(stage):
    return lambda request, inner: stage(request, inner)


def run(world, rows, **options):
    batch = world.batch(rows, **options)
    world.run()
    return batch


def first_is_down(until=1e9, spare_status=200):
    server = Unlimited()

    def answer(state, now, url):
        status = spare_status if "spare" in url else 502 if 1 < now < until else 200
        return server.handle(now) if status == 200 else Verdict(status, 0.01)

    return World(answer)


class OwnFallback:
    def __init__(self, provider):
        self.routes = [Route(provider)]

    def __call__(self, request, inner):
        outcome = yield from inner(request)
        if isinstance(outcome, DecisionError):
            return (yield from self.routes[0].ask(request, inner))
        return outcome


def with_only_routes(stage):
    wrapper = bare(stage)
    wrapper.routes = stage.routes
    return wrapper


@pytest.mark.parametrize("disguise", [subclassed, wrapped, bare])
def test_retries_in_any_form_wait_out_a_hidden_limit(disguise):
    assert run(World.of(Bucket(20)), 600, stages=[disguise(Retries())]).lost == []


@pytest.mark.parametrize(
    "make",
    [
        OwnFallback,
        lambda spare: wrapped(Fallback(spare)),
        lambda spare: with_only_routes(Fallback(spare)),
    ],
)
def test_any_stage_with_routes_is_a_fallback_in_a_batch(make):
    built_in = run(first_is_down(), 2000, stages=standard_stages(routing=[Fallback(SPARE)]))
    own = run(first_is_down(), 2000, stages=standard_stages(routing=[make(SPARE)]))
    assert own.lost == []
    assert own.ended_at == built_in.ended_at < 8


@pytest.mark.parametrize("spare_status", [401, 502])
def test_a_broken_spare_does_not_cost_the_rows_that_waiting_would_save(spare_status):
    stages = standard_stages(routing=[Fallback(SPARE)])
    assert run(first_is_down(20, spare_status), 600, stages=stages).lost == []


def test_a_batch_waits_out_an_outage_if_the_routing_stage_never_falls_back():
    stages = standard_stages(routing=[with_only_routes(Escalate(SPARE, 0))])
    assert run(first_is_down(20), 600, stages=stages).lost == []


def test_a_stage_that_changes_the_context_does_not_hide_a_probe():
    def tag(request, inner):
        return inner(request.replace(context={**request.context, "seen": True}))

    pipe = pipeline(stages=[Fallback(pipeline(SPARE, retries=None)), tag, CircuitBreaker(1)])
    for _ in range(5):
        call(pipe, DOWN, DOWN)
    assert call(pipe, reply())[0].is_urgent


def test_a_request_that_a_stage_builds_anew_stays_in_its_call():
    def rebuild(request, inner):
        return inner(DecisionRequest(request.questions, request.state))

    budget = Budget(1)
    assert run(World.of(Bucket(20)), 200, stages=[budget, rebuild, Retries()]).lost == []
    assert budget.spent == pytest.approx(200 * 283 * 0.042e-6)


def test_a_wrapper_declares_what_its_stage_does():
    closed, limit = [], RateLimit(TokenBucket(1))
    limit.close = lambda: closed.append(limit)
    pipe = pipeline(stages=[wrapped(wrapped(limit)), limit])
    assert pipe.with_options(stages=pipe.stages[:1]).find(RateLimit) is limit
    assert pipe.with_options(limiter=None).stages == ()
    drive(pipe.close())
    assert closed == [limit]


def test_a_wrapped_observer_sees_the_routes_too(otel):
    call(pipeline(stages=[Fallback(SPARE), wrapped(Telemetry())]), DOWN, reply())
    assert len(otel.spans()) == 2


def test_a_wrapped_stage_keeps_its_place_in_the_key():
    cache, escalate = Cache(), Escalate(SPARE, 0.1)
    call(pipeline(stages=[cache, escalate]), reply())
    assert call(pipeline(stages=[cache, wraps_stage(escalate)(escalate)]))[0].response.is_cached


def test_a_stage_may_declare_that_it_needs_no_guard():
    seen = []

    def stage(request, inner):
        seen.append(request.state)
        return inner(request)

    state = {"text": TEXT}
    call(pipeline(stages=[stage]), reply(), state=state)
    stage.needs_guard = False
    call(pipeline(stages=[stage]), reply(), state=state)
    assert [each is state for each in seen] == [False, True]


def test_a_watcher_hears_of_each_attempt_once_on_any_route():
    attempts = []

    def watch(request, inner):
        return inner(request.watched_by(attempts.append))

    pipe = pipeline(stages=[watch, Fallback(SPARE), Retries(1)])
    call(pipe, DOWN, DOWN, reply({**BODY, "usage": {"cost": 0.5}}))
    call(pipe, state=None)
    assert [(each.reply and each.reply.status, each.was_sent, each.cost) for each in attempts] == [
        (502, True, 0),
        (502, True, 0),
        (200, True, 0.5),
        (None, False, 0),
    ]
    assert TEXT not in repr(attempts)


def test_gather_runs_a_bounded_number_at_once():
    world = World.of(Unlimited())
    pipe = world.pipeline()
    task = world.start(gather((pipe.evaluate(Ticket.__question_set__, "a") for _ in range(9)), 2))
    world.run()
    assert len([each for each in task.result() if each["is_urgent"]]) == 9
    assert world.most_in_flight == 2


def test_merging_needs_an_answer_or_a_failure_for_each_question():
    asked = Ticket.__question_set__
    whole = call(Pipeline(FakeProvider(**FAKE_ANSWERS)), questions=asked)[0]
    failure = DecisionError("no", usage=Usage(cost=1))
    assert merge_outcomes(asked, [failure, whole]).usage == Usage(cost=1)
    assert merge_outcomes(asked, [whole], failure=failure).answers == dict(whole)
    with pytest.raises(ValueError, match="do not answer every question"):
        merge_outcomes(asked, [])


@pytest.mark.parametrize(
    ("status", "headers", "meaning"),
    [
        (400, {}, ("request", False, False)),
        (401, {}, ("setup", False, False)),
        (404, {}, ("setup", False, False)),
        (408, {}, ("provider", True, False)),
        (429, {}, ("rate_limit", True, True)),
        (500, {}, ("provider", True, False)),
        (503, {}, ("provider", True, True)),
        (503, {"x-should-retry": "false"}, ("provider", False, False)),
        (401, {"x-should-retry": "true"}, ("request", True, False)),
    ],
)
def test_what_an_error_means(status, headers, meaning):
    fault = fault_of(call(pipeline(stages=[]), reply({}, status, headers))[0])
    assert (fault.blame, fault.should_retry, fault.should_slow_down) == meaning


def modules(*folders):
    paths = [path for name in folders for path in (ROOT / "minos_core" / name).rglob("*.py")]
    return {path: ast.parse(path.read_bytes()) for path in paths}


def test_no_stage_reads_what_is_private_to_a_request_or_another_stage():
    others = ("request", "inner", "stage", "shadow", "route", "error", "outcome", "call")
    found = [
        f"{path.name}: {ast.unparse(node)}"
        for path, tree in modules("_stages", "_routing", "_recording").items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and ast.unparse(node.value).rpartition(".")[2].lstrip("_") in others
    ]
    assert found == []


def test_a_provider_that_a_spare_always_overtakes_is_passed_over_in_a_batch():
    world = World(lambda state, now, url: Verdict(200, 0.1 if "spare" in url else 99))
    stages = standard_stages(routing=[Fallback(SPARE)])
    assert run(world, 500, concurrency=4, deadline=4, stages=stages).lost == []
    assert len(world.sent) < 550


def test_a_second_pass_does_not_ask_a_spare_that_has_rejected_the_row():
    asked = []

    def answer(state, now, url):
        if "spare" not in url:
            return Verdict(502 if now > 0.15 else 200, 0.1)
        asked.append(state)
        return Verdict(422 if state == "150" else 200, 0.1)

    batch = run(World(answer), 200, stages=standard_stages(routing=[Fallback(SPARE)]))
    assert batch.lost == [150]
    assert asked.count("150") == 1


def test_without_retries_a_row_gets_one_attempt_at_each_provider():
    world = World(lambda state, now, url: Verdict(502, 0.1))
    run(world, 30, stages=[Fallback(Pipeline(SPARE, retries=None))])
    assert max(world.attempts.values()) == 2
