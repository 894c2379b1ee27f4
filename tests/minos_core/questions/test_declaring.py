import pickle
from enum import Enum, IntEnum, StrEnum

import pytest

from minos_core import (
    Criterion,
    DecisionResponse,
    InvalidQuestionsError,
    Questions,
    QuestionSet,
    QuestionWarning,
    box,
    choice,
    noul,
    score,
)
from tests.support.tickets import FAKE_ANSWERS, Mood, Team, Ticket


class Plan(StrEnum):
    FREE = "free-tier"
    PRO = "Pro"


class Size(IntEnum):
    SMALL = 1
    LARGE = 5


class Rich(Enum):
    REFUND = Criterion("Money back", examples=["Refund me"], not_for="Coupons")
    OTHER = Criterion("Anything else")


def criteria(question):
    return QuestionSet({"q": question}).to_wire()["q"].get("criteria")


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        (choice("?", Team), {team.name.lower(): team.value for team in Team}),
        (choice("?", Plan), {"free-tier": None, "Pro": None}),
        (choice("?", {Plan.PRO: "Pays"}), {"Pro": "Pays"}),
        (choice("?", [Team.SALES]), {"sales": "Prices and plans"}),
        (choice("?", ["b", "a"]), {"b": None, "a": None}),
        (choice("?", {"b", "c", "a"}), {"a": None, "b": None, "c": None}),
        (choice("?", {"a": {"any": ["json"]}}), {"a": {"any": ["json"]}}),
        (
            choice("?", Rich),
            {
                "refund": {
                    "description": "Money back",
                    "examples": ["Refund me"],
                    "not_for": ["Coupons"],
                },
                "other": "Anything else",
            },
        ),
        (score("?", Mood), [mood.value for mood in Mood]),
        (score("?", Size), ["small", "large"]),
        (score("?", {"low": None, "high": "A lot"}), ["low", "A lot"]),
        (score("?", ["Minutes", {"unit": "days"}]), ["Minutes", {"unit": "days"}]),
        (noul("?", true="Asks for money", false=None), {"true": "Asks for money"}),
        (noul("?"), None),
        (box("?"), None),
    ],
)
def test_criteria_on_the_wire(question, expected):
    assert repr(criteria(question)) == repr(expected)


def nested(depth):
    return [nested(depth - 1)] if depth else "leaf"


@pytest.mark.parametrize(
    ("question", "rule"),
    [
        (choice("?", []), "MIN001"),
        (score("?", []), "MIN002"),
        ("Is it urgent?", "MIN101"),
        (choice("?", "abc"), "MIN102"),
        (choice("?", [1, 2]), "MIN102"),
        (score("?", {"low", "high"}), "MIN102"),
        (score("?", IntEnum("Down", {"HIGH": 2, "LOW": 1})), "MIN103"),
        (score("?", ["low", None]), "MIN104"),
        (choice("?", ["a", "a"]), "MIN106"),
        (choice("?", ["a", " "]), "MIN106"),
        (choice("?", Enum("Alias", {"A": "same", "B": "same"})), "MIN106"),
        (choice("?", Enum("Case", {"A": 1, "a": 2})), "MIN106"),
        (noul(nested(61)), "MIN108"),
        (noul(5), "MIN109"),
        (noul({"limit": float("nan")}), "MIN109"),
        (choice("?", ["\ud83d"]), "MIN109"),
        (noul(), "MIN110"),
    ],
)
def test_each_rule_names_its_question(question, rule):
    with pytest.raises(InvalidQuestionsError) as caught:
        QuestionSet({"fine": noul("Fine?"), "bad": question})
    assert [(f.rule, f.question) for f in caught.value.failures] == [(rule, "bad")]


def test_a_class_reports_every_failure_as_it_is_defined():
    with pytest.raises(InvalidQuestionsError) as caught:

        class Broken(Questions):
            response = noul("Reserved?")
            comma = (noul("In a tuple?"),)
            empty = choice("Which?", [])
            twin = noul("Twice?", name="empty")

    assert {(f.rule, f.question) for f in caught.value.failures} == {
        ("MIN101", "response"),
        ("MIN101", "comma"),
        ("MIN001", "empty"),
        ("MIN106", "empty"),
    }
    assert "MIN001 'empty'" in str(caught.value)


@pytest.mark.parametrize(
    ("question", "rule"),
    [
        (noul("  "), "MIN003"),
        (noul({}), "MIN003"),
        (choice("?", {"a": Criterion("A", examples=[""])}), "MIN003"),
        (score("?", ["only"]), "MIN005"),
        (choice("?", map(str, range(256))), "MIN005"),
    ],
)
def test_a_warning_points_at_the_definition(question, rule):
    with pytest.warns(QuestionWarning, match=f"{rule} 'q'") as caught:
        QuestionSet({"q": question})
    assert caught[0].filename == __file__


def test_an_empty_set_is_rejected():
    for attempt in (lambda: QuestionSet({}), lambda: QuestionSet.of(Questions)):
        with pytest.raises(InvalidQuestionsError, match="at least one"):
            attempt()


def test_inheritance_adds_replaces_and_removes():
    class Reply(Ticket):
        team = choice("Who?", ["a", "b"])
        mood = None
        wants_reply = noul("Wants a reply?", name="response")

    assert list(QuestionSet.of(Reply)) == ["is_urgent", "team", "response"]
    assert list(QuestionSet.of(Ticket)) == ["is_urgent", "team", "mood"]
    answer = Reply(DecisionResponse(Reply, {"is_urgent": 1, "team": "b", "response": 0.2}))
    assert (answer.team.value, answer.wants_reply.value) == ("b", False)


def test_a_class_rejects_the_response_of_another_set():
    with pytest.raises(ValueError, match="does not answer Ticket"):
        Ticket(DecisionResponse(QuestionSet({"q": noul("?")}), {"q": 1}))


def test_a_set_keeps_its_own_copy_of_what_it_was_given():
    instructions = {"goal": ["first"]}
    questions = QuestionSet({"q": noul(instructions)})
    instructions["goal"].append("second")
    questions.to_wire()["q"]["instructions"]["goal"].clear()
    assert questions.to_wire()["q"]["instructions"] == {"goal": ["first"]}


def test_a_pickled_set_still_answers_to_the_original_questions():
    questions = pickle.loads(pickle.dumps(QuestionSet.of(Ticket)))
    assert questions == QuestionSet.of(Ticket)
    assert DecisionResponse(questions, FAKE_ANSWERS)[Ticket.team].value is Team.BILLING


def test_from_wire_gives_back_what_it_read():
    wire = {
        "a": {"type": "noul", "criteria": {"true": "Yes it is", "false": None}},
        "b": {"type": "choice", "instructions": ["pick"], "criteria": {"x": None, "y": "Why"}},
        "c": {"type": "score", "criteria": ["low", "high"]},
        "d": {"type": "box", "instructions": "Where?"},
    }
    assert QuestionSet.from_wire(wire).to_wire() == wire


@pytest.mark.parametrize(
    ("wire", "words"),
    [
        ("text", "expected an object"),
        ({"type": "ranking"}, "type must be"),
        ({"type": "noul", "instructions": "?", "critera": {}}, "unknown field 'critera'"),
        ({"type": "noul", "criteria": {"yes": "Y"}}, '"true" and "false"'),
        ({"type": "score", "criteria": {"low": "L"}}, "a list"),
        ({"type": "choice"}, "at least one option"),
    ],
)
def test_from_wire_names_the_fault(wire, words):
    with pytest.raises(InvalidQuestionsError, match=words):
        QuestionSet.from_wire({"q": wire})
