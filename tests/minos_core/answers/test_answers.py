import json
import pickle

import pytest

from minos_core import (
    Box,
    DecisionResponse,
    InvalidResponseError,
    Noul,
    QuestionSet,
    Source,
    box,
    choice,
    score,
)
from tests.support.driving import call, pipeline, read
from tests.support.tickets import BODY, FAKE_ANSWERS, KEY, Mood, Team, Ticket, body_with, reply


@pytest.mark.parametrize(
    ("probability", "value", "certainty"),
    [(0.5, True, 0.5), (0.49, False, 0.51), (0.07, False, 0.93)],
)
def test_a_noul(probability, value, certainty):
    answer = Noul(probability)
    assert (answer.value, bool(answer), answer.certainty) == (value, value, certainty)
    assert answer.if_sure(certainty) is value
    assert answer.if_sure(certainty + 0.001) is None


def test_a_choice_keeps_the_declared_order():
    team = read(BODY).team
    assert list(team.probabilities.items()) == [
        (Team.BILLING, 0.86),
        (Team.TECHNICAL, 0.1),
        (Team.SALES, 0.04),
    ]
    assert len({team.probabilities, read(BODY).team.probabilities}) == 1
    assert (team.certainty, team.if_sure(0.79), team.if_sure(0.8)) == (0.79, Team.BILLING, None)


def test_a_score_takes_the_lower_level_on_a_tie():
    mood = read(body_with("mood", score=1.5, probabilities={"2": 0.5, "1": 0.5})).mood
    assert (mood.value, mood.expected, mood.normalized) == (Mood.NEUTRAL, 1.5, 0.75)
    assert mood.probabilities[Mood.ANNOYED] == 0


def test_a_list_of_levels_answers_by_index():
    effort = score("How much?", ["Minutes", "Hours", "Days"])
    response = DecisionResponse(QuestionSet({"effort": effort}), {"effort": "Hours"})
    assert response[effort] is response["effort"]
    assert (response[effort].value, list(response[effort].probabilities)) == (1, [0, 1, 2])


def test_a_box_may_have_no_confidence():
    sides = {"top": 0.1, "bottom": 0.5, "left": 0, "right": 1}
    body = {"answers": {"q": {"type": "box", "box": sides, "confidence": None}}}
    answer = read(body, QuestionSet({"q": box("Where?")}))["q"]
    assert answer == Box(0.1, 0.5, 0, 1)
    assert (answer.certainty, answer.if_sure(0)) == (None, None)


def test_a_missing_confidence_is_derived():
    assert read(body_with("team", confidence=...)).team.confidence == pytest.approx(0.79)
    assert read(body_with("mood", confidence=...)).mood.confidence == pytest.approx(0.7)


def test_missing_probabilities_are_not_invented():
    mood = read(body_with("mood", probabilities=..., score=1.6)).mood
    assert (mood.value, dict(mood.probabilities), mood.normalized) == (Mood.PLEASED, {}, 0.8)
    error = read(body_with("team", probabilities=..., confidence=...))
    assert "neither a confidence nor probabilities" in error.message


def test_answers_are_immutable():
    ticket = read(BODY)
    for target, name in ((ticket, "team"), (ticket.team, "value"), (ticket.response, "model")):
        with pytest.raises(AttributeError):
            setattr(target, name, None)
    with pytest.raises(TypeError):
        ticket.team.probabilities[Team.SALES] = 1


def test_answers_compare_hash_and_pickle():
    ticket = read(BODY)
    data = pickle.dumps(ticket)
    twin = pickle.loads(data)
    assert (twin, hash(twin), twin.response.model) == (ticket, hash(ticket), "jev-1.14.0")
    assert ticket != read(body_with("is_urgent", noul=0.1))
    assert KEY.encode() not in data


def test_answers_read_well_and_convert_to_json():
    ticket = read(BODY)
    assert repr(ticket).startswith(
        "Ticket(is_urgent=Noul(probability=0.95), team=Choice(value=Team.BILLING, confidence=0.79, "
    )
    data = json.loads(json.dumps(ticket.response.to_dict()))
    assert [answer["value"] for answer in data["answers"].values()] == [True, "billing", "annoyed"]
    assert data["answers"]["mood"]["probabilities"] == {
        "annoyed": 0.8,
        "neutral": 0.2,
        "pleased": 0,
    }
    assert data["usage"] == {"input_tokens": 283, "output_tokens": 23, "cost": None}
    assert ticket.response.sources["team"] == Source("typesafe", "jev-1.14.0")


def test_the_constructor_takes_answers_and_shorthands():
    real = read(BODY).response
    assert DecisionResponse(Ticket, real) == real
    built = DecisionResponse(Ticket, {**FAKE_ANSWERS, "team": {"sales": 0.7, Team.BILLING: 0.3}})
    assert (built["team"].value, built["team"].confidence) == (Team.SALES, pytest.approx(0.55))


def test_the_constructor_checks_its_answers():
    with pytest.raises(InvalidResponseError) as caught:
        DecisionResponse(Ticket, {"is_urgent": 7, "team": "legal"})
    assert [failure.question for failure in caught.value.failures] == ["is_urgent", "team", "mood"]


@pytest.mark.parametrize("given", [["a"], {"a": "0.5"}])
def test_a_shorthand_of_the_wrong_type_is_an_invalid_response(given):
    with pytest.raises(InvalidResponseError):
        DecisionResponse(QuestionSet({"q": choice("?", ["a", "b"])}), {"q": given})


def test_an_answer_is_equal_to_its_value():
    ticket = call(pipeline(), reply())[0]
    assert (ticket.team == Team.BILLING, ticket.team != Team.BILLING) == (True, False)
    assert ticket.team not in (Team.SALES, ticket.mood)
    assert ({Team.BILLING: 1}[ticket.team], {True: 1}[ticket.is_urgent]) == (1, 1)
