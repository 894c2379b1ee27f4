import pytest

from minos_core import (
    Cache,
    Calibration,
    Choice,
    Escalate,
    Fallback,
    Noul,
    OpenRouter,
    QuestionSet,
    noul,
    standard_stages,
)
from minos_core.internal import Correction, for_any_questions, wording_of
from minos_core.testing import FakeProvider
from tests.support.driving import call, pipeline
from tests.support.packs import PackingWorld
from tests.support.tickets import BODY, FAKE_ANSWERS, Mood, Team, Ticket, body_with, reply

CHANGES = {
    "is_urgent": {"bias": [-9, 0]},
    "team": {"bias": [0, 0, 0], "matrix": [[0, 0, 0], [0, 0, 0], [0, 0, -1.5]]},
    "mood": {},
}


def calibration(questions=Ticket, changes=CHANGES, **more):
    asked = QuestionSet.of(questions)
    corrections = {name: {"wording": wording_of(asked[name]), **changes[name]} for name in changes}
    about = {"version": 1, "provider": "typesafe", "model": "jev-1.14.0", "depth": 1}
    return Calibration.from_dict({**about, "questions": corrections, **more})


def calibrated(provider=None, **stages):
    return pipeline(provider, stages=standard_stages(**{"calibration": calibration(), **stages}))


def test_the_value_and_the_certainty_follow_from_the_corrected_probabilities():
    pipe = calibrated(cache=(cache := Cache()))
    ticket = call(pipe, reply())[0]
    assert (ticket.is_urgent.value, ticket.team.value) == (False, Team.SALES)
    assert ticket.team.certainty == ticket.team.probabilities[Team.SALES]
    assert (ticket.mood.value, ticket.mood.certainty) == (Mood.ANNOYED, 0.8)
    assert call(pipe)[0] == ticket
    assert call(pipeline(cache=cache))[0].team == Team.BILLING  # the cache has the raw answer
    only_confidence = call(calibrated(), reply(body_with("mood", probabilities=...)))[0]
    assert only_confidence.mood.certainty == pytest.approx(0.8)


def test_escalate_sees_corrected_answers_and_other_routes_pass_unchanged():
    strong, spare = FakeProvider(**FAKE_ANSWERS), FakeProvider(**FAKE_ANSWERS)
    pipe = calibrated(routing=[Escalate(strong, {"mood": 0.75}), Fallback(spare)], retries=None)
    call(pipe, reply())
    assert strong.requests == []  # the raw certainty is 0.7
    assert call(pipe, reply({}, 500))[0].team == Team.BILLING


def test_it_is_tied_to_the_model_the_wording_and_the_depth():
    reworded = QuestionSet({"is_urgent": noul("Is it pressing?")})
    errors = [
        call(calibrated(), reply({**BODY, "model": "jev-2"}))[0],
        call(calibrated(), questions=reworded)[0],
        call(calibrated(OpenRouter(api_key="key")))[0],
    ]
    world, stage = PackingWorld(), calibration(provider="custom", model="m", depth=4)
    errors.append(world.ask(50, Ticket, {"packs": True}, pack=8, stages=[stage]).raised)
    assert [(e.code, "calibrate again" in e.message) for e in errors] == [
        ("calibration_outdated", True)
    ] * 4
    assert world.sent == []
    lenient = calibrated(calibration=for_any_questions(calibration()))
    assert call(lenient, reply(), questions=reworded)[0]["is_urgent"].probability == 0.95


def test_a_saved_answer_from_a_deeper_pack_is_refused():
    def packed(request, inner):
        response = yield from inner(request)
        source = response.sources["team"]
        return response.replace(
            sources={"team": type(source)(source.provider, source.model, depth=8)}
        )

    assert call(pipeline(stages=[calibration(), packed]), reply())[0].code == "calibration_outdated"


@pytest.mark.parametrize("depth", [1, 4])
def test_auto_goes_no_deeper(depth):
    world, stage = PackingWorld(), calibration(provider="custom", model="m", depth=depth)
    batch = world.ask(600, Ticket, {"packs": True}, pack="auto", stages=[stage])
    assert (batch.raised, batch.lost, max(world.depths)) == (None, [], depth)


def test_a_failure_keeps_no_raw_answer_and_a_fake_is_not_corrected():
    error = call(calibrated(), reply(body_with("mood", type="refusal")))[0]
    assert (error.kind, error.answers) == ("Refused", {})
    assert call(calibrated(FakeProvider(**FAKE_ANSWERS)))[0].team == Team.BILLING


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"version": 2}, "format 2"),
        ({"depth": "deep"}, "damaged"),
        ({"questions": {"q": {"wording": "", "bias": [1, 2], "matrix": [[1]]}}}, "damaged"),
        ({"questions": {"q": {"wording": "", "scale": float("nan")}}}, "damaged"),
    ],
)
def test_a_file_that_cannot_be_used(change, problem):
    assert Calibration.from_dict(calibration().to_dict()).identity == calibration().identity
    with pytest.raises(ValueError, match=problem):
        Calibration.from_dict(calibration().to_dict() | change)


def test_plain_data_is_not_a_calibration():
    assert "team" in repr(calibration())
    with pytest.raises(ValueError, match="from_dict"):
        standard_stages(calibration=calibration().to_dict())


@pytest.mark.parametrize(
    ("thresholds", "reviewed"),
    [
        ({}, []),
        ({"accuracy": 0.8}, [0.3, 0.7]),
        ({"accuracy": None}, [0.1, 0.3, 0.7, 0.9]),
        ({"recall": 0.2, "precision": 0.8}, [0.3, 0.7]),
        ({"recall": None}, [0.1, 0.3]),
    ],
)
def test_which_answers_need_review(thresholds, reviewed):
    correction = Correction(wording="", thresholds=thresholds)
    assert [p for p in (0.1, 0.3, 0.7, 0.9) if correction.needs_review(Noul(p))] == reviewed
    assert correction.needs_review(Choice("a", 0.5, {})) == ("accuracy" in thresholds)
