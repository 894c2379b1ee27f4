import asyncio

import pytest

from minos_core import (
    Cache,
    DecisionResponse,
    Limits,
    Logging,
    Metadata,
    Pipeline,
    RateLimit,
    Retries,
    Telemetry,
    TokenBucket,
    standard_stages,
)
from minos_core.testing import FakeProvider
from tests.support.driving import call, drive, pipeline
from tests.support.tickets import FAKE_ANSWERS, TEXT, Team, Ticket, reply


def test_the_standard_order():
    options = {"cache": Cache(), "limiter": TokenBucket(1)}
    order = [Telemetry, Logging, Cache, Retries, RateLimit]
    assert list(map(type, standard_stages(**options))) == order
    assert list(map(type, pipeline(**options).stages)) == order


def test_a_stage_sees_the_call_outside_retries_and_each_attempt_inside():
    seen = []

    def watch(place):
        def stage(request, inner):
            outcome = yield from inner(request)
            seen.append((place, request.attempt, type(outcome).__name__))
            return outcome

        return stage

    call(pipeline(stages=[watch("out"), Retries(), watch("in")]), reply({}, 500), reply())
    assert seen == [
        ("in", 0, "ServerError"),
        ("in", 1, "DecisionResponse"),
        ("out", 0, "DecisionResponse"),
    ]


def test_no_stages_is_one_bare_attempt():
    error, effects = call(pipeline(stages=[]), reply({}, 503))
    assert (error.kind, len(effects)) == ("Overloaded", 1)


def test_a_stage_can_replace_the_request_but_not_change_it():
    def redact(request, inner):
        assert inner.metadata.provider == "typesafe"
        with pytest.raises(AttributeError):
            request.state = "other"
        return inner(request.replace(state={"card": "****"}, model="small"))

    _, [send] = call(pipeline(stages=[redact]), reply(), state={"card": "4111"})
    assert send.body.startswith(b'{"model":"small","state":{"card":"****"},')


def test_a_stage_can_answer_by_itself():
    def canned(request, inner):
        yield from ()
        return DecisionResponse(request.questions, FAKE_ANSWERS)

    ticket, effects = call(pipeline(stages=[canned]))
    assert (ticket.team.value, effects) == (Team.BILLING, [])


def test_a_stage_that_forgets_to_return_raises():
    def forgetful(request, inner):
        yield from inner(request)

    with pytest.raises(TypeError, match="must return an outcome"):
        call(pipeline(stages=[forgetful]), reply())


def test_find_require_and_metadata():
    retries = Retries(max_retries=4)
    pipe = pipeline(retries=retries)
    assert (pipe.find(Retries), pipe.require(Retries), pipe.find(Cache)) == (retries, retries, None)
    with pytest.raises(LookupError, match="no Cache stage"):
        pipe.require(Cache)
    endpoint = "https://api.typesafe.ai/v1/systemone"
    assert pipe.metadata == Metadata("typesafe", endpoint, "jev-latest")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stages": [], "retries": Retries()}, "stages= replaces"),
        ({"stages": [], "cache": Cache()}, "stages= replaces"),
        ({"stages": [], "limiter": TokenBucket(1)}, "stages= replaces"),
        ({"stages": [Retries]}, "callable instance"),
        ({"stages": [asyncio.sleep]}, "cannot be async"),
        ({"timeout": 0}, "timeout"),
        ({"timeout": float("nan")}, "timeout"),
        ({"retries": 3}, "retries must be"),
        ({"limiter": 10}, "limiter must be"),
        ({"provider": "typesafe"}, "provider must be"),
    ],
)
def test_a_wrong_setting_is_rejected_at_construction(options, words):
    with pytest.raises(ValueError, match=words):
        Pipeline(**{"provider": FakeProvider(), **options})


def test_settings_cannot_change():
    for target, name in [
        (pipeline(), "timeout"),
        (pipeline().provider, "base_url"),
        (Retries(), "max_retries"),
        (Cache(), "ttl"),
        (TokenBucket(1), "rate"),
        (Limits(), "max_depth"),
    ]:
        with pytest.raises(AttributeError):
            setattr(target, name, 5)


def test_retries_around_retries_gets_a_warning():
    with pytest.warns(UserWarning, match="multiplies"):
        pipeline(stages=[Retries(), *standard_stages()])


def test_a_plain_mapping_of_questions_gets_a_hint():
    with pytest.raises(TypeError, match="QuestionSet"):
        next(pipeline().evaluate({"q": Ticket.team}, TEXT))


def test_closing_reaches_every_stage_even_if_one_fails():
    closed = []

    class Closing(Logging):
        def close(self):
            closed.append(self)
            raise OSError("full")

    stages = [Closing(), Closing()]
    with pytest.raises(OSError, match="full"):
        drive(pipeline(stages=stages).close())
    assert closed == stages
