"""Results through pydantic and FastAPI, and the parts that authors read and change."""

from typing import Any

import pytest
import typesafe_sdk as sdk
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel, TypeAdapter, ValidationError

from minos_core import (
    Box,
    Cache,
    Choice,
    DecisionResponse,
    InvalidResponseError,
    Noul,
    Questions,
    QuestionSet,
    Score,
    Source,
    Usage,
    noul,
    score,
)
from tests.support.driving import call, pipeline, read
from tests.support.tickets import BODY, Mood, Team, Ticket, reply

TICKET = read(BODY)
ANSWERS = TICKET.response.to_dict()["answers"]
UNDECLARED = object()


def served(value, declared):
    def route():
        return value

    route.__annotations__ = {} if declared is UNDECLARED else {"return": declared}
    app = FastAPI()
    app.get("/")(route)
    return TestClient(app).get("/").json(), app.openapi()


@pytest.mark.parametrize(
    ("value", "declared", "expected"),
    [
        (TICKET, Ticket, ANSWERS),
        (TICKET, Questions, ANSWERS),
        (TICKET, Ticket | None, ANSWERS),
        (TICKET.response, DecisionResponse, ANSWERS),
        (TICKET.is_urgent, Noul, ANSWERS["is_urgent"]),
        (TICKET.team, Choice[Team], ANSWERS["team"]),
        (TICKET.mood, Score, ANSWERS["mood"]),
        (Box(0, 1, 0, 1), Box, Box(0, 1, 0, 1).to_dict()),
        ([TICKET], list[Ticket], [ANSWERS]),
        ({"a": TICKET, "b": TICKET.team}, dict[str, Any], {"a": ANSWERS, "b": ANSWERS["team"]}),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_route_gives_the_answers_with_or_without_a_type(value, declared, expected):
    assert served(value, UNDECLARED)[0] == served(value, declared)[0] == expected


def test_the_schema_names_the_questions_and_their_options():
    responses = served(TICKET, Ticket)[1]["paths"]["/"]["get"]["responses"]
    fields = responses["200"]["content"]["application/json"]["schema"]["properties"]
    assert list(fields) == ["is_urgent", "team", "mood"]
    assert fields["team"]["properties"]["value"]["enum"] == ["billing", "technical", "sales"]


def test_a_model_reads_back_what_it_wrote():
    class Effort(Questions):
        effort = score("How much?", ["Minutes", "Hours"])

    class Saved(BaseModel):
        ticket: Ticket
        effort: Effort
        team: Choice[Team]
        level: Score
        box: Box

    effort = Effort(DecisionResponse(Effort, {"effort": {0: 0.2, 1: 0.8}}))
    saved = Saved(
        ticket=TICKET, effort=effort, team=TICKET.team, level=effort.effort, box=Box(0, 1, 0, 1)
    )
    assert Saved.model_validate_json(saved.model_dump_json()) == saved
    assert Saved.model_validate(saved.model_dump()) == saved


def test_data_that_is_not_an_answer_is_rejected():
    wrong = {**ANSWERS, "is_urgent": {**ANSWERS["is_urgent"], "probability": 7}}
    with pytest.raises(ValidationError, match="is_urgent"):
        TypeAdapter(Ticket).validate_python(wrong)
    with pytest.raises(ValidationError, match="without its questions"):
        TypeAdapter(DecisionResponse).validate_python(ANSWERS)


def test_a_typed_result_has_to_dict():
    assert TICKET.to_dict() == TICKET.response.to_dict()


def test_the_official_sdks_questions_are_read():
    questions = {
        "a": sdk.Noul(instructions="Urgent?", criteria={"true": "Now"}),
        "b": sdk.Choice(instructions="Team?", criteria={"x": None, "y": "Why"}),
        "c": sdk.Score(criteria=["Low", "High"]),
        "d": sdk.Box(instructions="Where?"),
    }
    wire = {name: question.model_dump() for name, question in questions.items()}
    assert QuestionSet.from_wire(questions).to_wire() == wire


def test_a_questions_parts():
    assert Ticket.team.instructions == "Which team should handle this?"
    assert list(Ticket.team.criteria) == ["billing", "technical", "sales"]
    assert Ticket.mood.criteria["2"] == "Pleased or grateful"
    assert noul(false="Later").criteria == {"true": None, "false": "Later"}


def test_a_changed_response_is_checked_and_keeps_the_rest():
    rule = Source("rules", None)
    changed = TICKET.response.replace(
        answers={"mood": Mood.PLEASED}, sources={"mood": rule}, usage=Usage(1) + Usage(2, 3)
    )
    assert (changed["mood"].value, changed["team"]) == (Mood.PLEASED, TICKET.team)
    assert (changed.model, changed.usage) == ("jev-1.14.0", Usage(3, 3))
    assert (changed.sources["mood"], changed.sources["team"].provider) == (rule, "typesafe")
    with pytest.raises(InvalidResponseError):
        changed.replace(answers={"team": "legal"})
    with pytest.raises(KeyError):
        changed.replace(answers={"teem": "sales"})


@pytest.mark.parametrize("answer", [TICKET.is_urgent, TICKET.team, Box(0, 1, 0, 1, 1)])
def test_a_threshold_in_percent_gets_a_warning(answer):
    with pytest.warns(UserWarning, match="from 0 to 1"):
        assert answer.if_sure(70) is None


def test_a_local_ttl_above_the_shared_one_is_honoured():
    pipe = pipeline(cache=Cache(ttl=10, local_ttl=100))
    call(pipe, reply())
    pipe.clock.advance(99)
    assert call(pipe)[0].response.is_cached
    pipe.clock.advance(2)
    assert not call(pipe, reply())[0].response.is_cached
