"""`Fallback` and `Escalate` on the fake clock."""

import json
import math

import pytest

from benchmarks.servers import Verdict
from minos_core import (
    Cache,
    DisposedError,
    Escalate,
    Failure,
    Fallback,
    OpenRouter,
    Pipeline,
    Send,
    ServerError,
    Source,
    SystemOne,
    Task,
    TokenBucket,
    UnsupportedError,
    Usage,
    ValidationError,
    standard_stages,
)
from minos_core.testing import FakeProvider
from tests.support.driving import call, finish, pipeline
from tests.support.simulation import World
from tests.support.tickets import FAKE_ANSWERS, KEY, TEXT, Mood, Team, Ticket, body_with, reply

SECOND = OpenRouter(api_key="second-key", model="strong")
THIRD = SystemOne(base_url="http://third.test")
STRONG = {
    "model": "strong-1",
    "answers": {"mood": {"type": "score", "score": 2, "probabilities": {"2": 1}}},
    "usage": {"input_tokens": 100, "output_tokens": 1, "cost": 0.5},
}


def routed(*routing, retries=None, **options):
    return pipeline(stages=standard_stages(routing=routing, retries=retries, **options))


def sends(effects):
    return [effect for effect in effects if isinstance(effect, Send)]


def test_each_provider_gets_its_own_key_model_and_retries(otel):
    pipe, busy = routed(Fallback(SECOND, THIRD)), reply({}, 503)
    ticket, effects = call(pipe, reply({}, 401), busy, busy, busy, reply(), model="first-only")
    asked = [
        (s.headers.get("Authorization"), json.loads(s.body).get("model")) for s in sends(effects)
    ]
    assert asked == [
        (f"Bearer {KEY}", "first-only"),
        *[("Bearer second-key", "strong")] * 3,
        (None, None),
    ]
    assert ticket.response.sources["team"] == Source(
        "custom", "jev-1.14.0", "fallback", "Overloaded"
    )
    [span] = otel.spans()
    assert span.attributes["minos.fallback.steps"] == 2
    assert span.attributes["minos.fallback.answered_by"] == "custom"


def test_the_last_failure_stands():
    pipe = routed(Fallback(Pipeline(SECOND, retries=None)))
    assert call(pipe, reply({}, 500), reply({}, 429))[0].kind == "RateLimited"


@pytest.mark.parametrize("failure", [reply({}, 422), reply(body_with("mood", type="refusal"))])
def test_a_fault_of_the_request_falls_back_only_if_asked(failure):
    assert len(call(routed(Fallback(SECOND)), failure)[1]) == 1
    eager = routed(Fallback(SECOND, should_fall_back=lambda error: True))
    assert call(eager, failure, reply())[0].is_urgent


def test_closing_and_cancelling_never_fall_back():
    eager = routed(Fallback(SECOND, should_fall_back=lambda error: True))
    assert call(eager, DisposedError())[0].kind == "Disposed"
    flow = eager.evaluate(Ticket, TEXT)
    next(flow)
    with pytest.raises(KeyboardInterrupt):
        flow.throw(KeyboardInterrupt())


def racing(*verdicts, deadline, calls=1, **options):
    """Calls, one after another, on three providers that each always give their own verdict."""
    by_host = dict(zip(("typesafe", "openrouter", "third"), verdicts, strict=False))
    world = World(lambda state, now, url: next(v for host, v in by_host.items() if host in url))
    routes = [Pipeline(each, retries=None) for each in (SECOND, THIRD)[: len(verdicts) - 1]]
    pipe, ends = world.pipeline(stages=[Fallback(*routes, **options)]), []
    for _ in range(calls):
        started, task = world.time, world.start(pipe.evaluate(Ticket, TEXT, deadline=deadline))
        while not task.done.is_set:
            world.run(until=world.time + 0.01)
        ends.append((task.result(), round(world.time - started, 1)))
    assert world.tasks == {}
    return ends


def answered_by(outcome):
    return outcome.response.sources["team"].provider


HANGS = Verdict(200, math.inf)


def test_a_provider_that_hangs_leaves_time_for_the_next():
    [(ticket, seconds)] = racing(HANGS, HANGS, Verdict(200, 1), deadline=9)
    assert ticket.response.sources["team"] == Source("custom", "jev-1.14.0", "fallback", "Timeout")
    assert seconds == 7


def test_the_first_keeps_running_when_its_share_of_the_time_ends():
    ends = racing(Verdict(200, 0.18), Verdict(200, 0.18), deadline=0.3, calls=20)
    assert [answered_by(ticket) for ticket, _ in ends] == ["typesafe"] * 20


def test_a_provider_that_is_always_overtaken_is_passed_over():
    ends = racing(HANGS, Verdict(200, 0.1), deadline=2, calls=7)
    assert [seconds for _, seconds in ends] == [1.1] * 5 + [0.1] * 2


@pytest.mark.parametrize(
    ("verdicts", "kind", "seconds"),
    [
        ([Verdict(500, 1), Verdict(200, 1)], None, 2),
        ([Verdict(200, 8), Verdict(422, 1), Verdict(200, 0.1)], None, 8),
        ([Verdict(422, 6), Verdict(200, 4)], "Validation", 6),
        ([Verdict(500, 7), Verdict(503, 1)], "Overloaded", 7),
        ([HANGS, HANGS], "Timeout", 10),
    ],
)
def test_how_overlapping_providers_end(verdicts, kind, seconds):
    [(outcome, taken)] = racing(*verdicts, deadline=10)
    assert getattr(outcome, "kind", None) == kind
    assert taken == seconds


def test_no_spare_is_started_after_the_deadline():
    [(outcome, _)] = racing(HANGS, Verdict(200, 1), deadline=0)
    assert outcome.code == "not_sent"


def test_closing_ends_the_overlap():
    flow = routed(Fallback(SECOND)).evaluate(Ticket, TEXT, deadline=9)
    next(flow)
    flow.send(task := Task())
    assert finish(flow, DisposedError()).kind == "Disposed"
    assert task.cancelled.is_set


@pytest.mark.parametrize("cache_is_outside", [False, True])
def test_the_cache_never_serves_a_fallback_as_the_first_providers(cache_is_outside):
    stages = [Fallback(SECOND), Cache()]
    pipe = pipeline(stages=stages[::-1] if cache_is_outside else stages)
    call(pipe, reply({}, 500), reply())
    response = call(pipe, reply())[0].response
    assert response.is_cached is False
    assert response.sources["team"].provider == "typesafe"


def test_a_second_provider_has_its_own_limiter_and_may_share_the_cache():
    cache = Cache()
    second = Pipeline(SECOND, cache=cache, limiter=TokenBucket(rate=0.1, burst=1))
    pipe = routed(Fallback(second), cache=cache)
    call(pipe, reply({}, 500), reply(), state="a")
    hit = call(pipe, reply({}, 500), state="a")[0].response
    assert hit.is_cached is True
    assert hit.sources["team"].provider == "openrouter"
    assert pipe.clock.now() == 0
    call(pipe, reply({}, 500), reply(), state="b")
    assert pipe.clock.now() == 10


@pytest.mark.parametrize("threshold", [0.79, {"mood": 0.9, "is_urgent": 0.95}])
def test_only_unsure_questions_are_escalated(threshold, otel):
    ticket, [_, second] = call(routed(Escalate(SECOND, threshold)), reply(), reply(STRONG))
    assert list(json.loads(second.body)["questions"]) == ["mood"]
    assert second.headers["Authorization"] == "Bearer second-key"
    assert (ticket.team.value, ticket.mood.value) == (Team.BILLING, Mood.PLEASED)
    assert ticket.response.usage == Usage(383, 24, 0.5)
    assert ticket.response.sources["team"] == Source("typesafe", "jev-1.14.0", "first")
    assert ticket.response.sources["mood"] == Source("openrouter", "strong-1", "escalated")
    attributes = otel.spans()[0].attributes
    assert attributes["minos.escalation.escalated"] == 1
    assert attributes["minos.escalation.skipped"] == 0
    assert otel.points("minos.escalations")[0].value == 1


def test_sure_answers_cost_one_request():
    assert len(call(routed(Escalate(SECOND, 0.7)), reply())[1]) == 1


def test_the_first_answers_stand_if_the_second_provider_fails(otel, events):
    ticket, _ = call(routed(Escalate(SECOND, 0.75)), reply(), reply({}, 401))
    source = Source("typesafe", "jev-1.14.0", "not_escalated", "Unauthorized")
    assert (ticket.mood.value, ticket.response.sources["mood"]) == (Mood.ANNOYED, source)
    assert otel.spans()[0].attributes["minos.escalation.skipped"] == 1
    assert events(1102)[0].provider == "openrouter"


def test_the_first_answers_stand_if_no_time_is_left():
    pipe = routed(Escalate(SECOND, 0.75))
    flow = pipe.evaluate(Ticket, TEXT, deadline=1)
    next(flow)
    pipe.clock.advance(1)
    assert finish(flow, reply()).response.sources["mood"].cause == "Timeout"


def test_a_cached_first_half_is_not_paid_for_again():
    pipe = routed(Escalate(SECOND, 0.75), cache=Cache())
    call(pipe, reply(), reply(STRONG))
    response = call(pipe, reply(STRONG))[0].response
    assert response.is_cached is False
    assert response.usage == Usage(100, 1, 0.5)


def test_a_cache_outside_keeps_the_sources_and_tells_thresholds_apart():
    cache = Cache()
    pipe = pipeline(stages=[cache, Escalate(SECOND, 0.75)])
    first = call(pipe, reply(), reply(STRONG))[0].response
    assert call(pipe)[0].response.sources == first.sources
    for stages in ([cache], [cache, Escalate(SECOND, 0.1)]):
        assert call(pipeline(stages=stages), reply())[0].mood.value is Mood.ANNOYED


def test_wrong_settings():
    for build in (Fallback, lambda: Fallback("openai"), lambda: Escalate(SECOND, 95)):
        with pytest.raises(ValueError, match=r"provider|threshold"):
            build()


def test_a_broken_spare_does_not_hide_the_first_failure():
    outcome, _ = call(routed(Fallback(SECOND)), reply({}, 503), reply({}, 402))
    assert outcome.kind == "Overloaded"


def test_a_client_with_no_fallback_does_not_wait_for_one_that_has():
    cache = Cache()
    leader = pipeline(stages=[cache, Fallback(SECOND)]).evaluate(Ticket, TEXT)
    next(leader)
    assert isinstance(next(pipeline(stages=[cache]).evaluate(Ticket, TEXT)), Send)


def test_an_answer_from_the_stronger_providers_fallback_is_not_cached():
    strong = Pipeline(SECOND, stages=[Fallback(THIRD)])
    pipe = pipeline(stages=[Cache(), Escalate(strong, {"mood": 0.9})])
    for _ in range(2):
        ticket, _ = call(pipe, reply(), reply({}, 503), reply(STRONG))
        assert ticket.mood.value == list(Mood)[2]
        assert ticket.response.is_cached is False


def test_thresholds_that_name_no_question_are_pointed_out():
    with pytest.warns(UserWarning, match="teem, but none"):
        call(routed(Escalate(SECOND, {"teem": 0.99})), reply())
    with pytest.raises(ValueError, match=r"question.* name"):
        Escalate(SECOND, {Ticket.team: 0.7})


def test_a_threshold_under_a_half_is_refused_only_for_a_noul():
    ticket, _ = call(routed(Escalate(SECOND, {"team": 0.3})), reply())
    assert ticket.team.certainty == 0.79
    with pytest.raises(ValueError, match=r"is_urgent: .* never under 0\.5"):
        call(routed(Escalate(SECOND, {"is_urgent": 0.3})), reply())


def in_tiers(first, second, threshold, **options):
    stage = Escalate(pipeline(second, retries=None), threshold, **options)
    return call(pipeline(first, stages=[stage]))[0]


def test_the_rest_is_sent_on_and_only_what_fits_is_asked_first():
    unfit = UnsupportedError(failures=[Failure("untaught", "mood", "it has changed")])
    first, second = FakeProvider(unfit, team=Team.SALES), FakeProvider(**FAKE_ANSWERS)
    ticket = in_tiers(first, second, {"team": 0.5, "mood": 0.5}, send_on_rest=True)
    assert [list(r.questions) for r in first.requests] == [["team", "mood"], ["team"]]
    assert [source.reason for source in ticket.response.sources.values()] == [
        "escalated",
        "first",
        "escalated",
    ]
    assert (ticket.team.value, ticket.mood.value) == (Team.SALES, FAKE_ANSWERS["mood"])


@pytest.mark.parametrize(
    ("error", "goes_on"),
    [
        (UnsupportedError("no images"), True),
        (ValidationError("too long", code="max_tokens_exceeded"), True),
        (ValidationError("wrong"), False),
        (UnsupportedError("cannot load", code="model_unavailable"), False),
    ],
)
def test_a_request_that_the_first_provider_cannot_take_is_escalated(error, goes_on):
    outcome = in_tiers(FakeProvider(error), FakeProvider(**FAKE_ANSWERS), 0.5, send_on_rest=True)
    assert isinstance(outcome, Ticket) is goes_on
    failed = in_tiers(FakeProvider(error), FakeProvider(ServerError()), 0.5, send_on_rest=True)
    assert (failed.kind == "Server", failed.answers) == (goes_on, {})


def test_require_sure_fails_if_the_stronger_provider_does():
    error = in_tiers(
        FakeProvider(**FAKE_ANSWERS), FakeProvider(ServerError()), 0.95, require_sure=True
    )
    assert (error.kind, list(error.answers)) == ("Server", ["team", "mood"])
