import json

import pytest

from minos_client import Client
from minos_core import (
    Box,
    Capabilities,
    Choice,
    QuestionSet,
    SplitLong,
    Usage,
    ValidationError,
    box,
    choice,
    noul,
    score,
)
from minos_core.testing import FakeProvider
from tests.support.packs import PackingWorld

QUESTIONS = QuestionSet(
    {"fire": noul("Fire?"), "team": choice("?", ["a", "b"]), "heat": score("?", ["low", "high"])}
)
CALM = [f"Sentence {number} is about nothing much." for number in range(200)]
TEXT = " ".join([*CALM[:120], "The kitchen is on fire!", *CALM[120:]])
TOO_LARGE = ValidationError("too long", code="max_tokens_exceeded", usage=Usage(cost=1))


def answers(state):
    if "fire" in json.dumps(state):
        return {"fire": 0.9, "team": {"b": 1.0}, "heat": {1: 1.0}}
    return {"fire": 0.1, "team": Choice("a", 0.6, {}), "heat": {0: 1.0}}


def ask(stage, state=TEXT, step=answers, capabilities=None, questions=QUESTIONS):
    fake = FakeProvider(step)
    fake.capabilities = capabilities
    outcome = Client(fake, stages=[stage]).try_evaluate(questions, state)
    return outcome, [request.state for request in fake.requests]


def test_any_takes_the_strongest_part_and_says_which():
    response, parts = ask(SplitLong("any", words=50))
    assert [answer.value for answer in response.values()] == [True, "b", 1]
    assert {"fire" in TEXT[slice(*each.part)] for each in response.sources.values()} == {True}
    assert max(len(part.split()) for part in parts) <= 50
    assert {word for part in parts for word in part.split()} == set(TEXT.split())
    assert not response.is_cached


def test_mean_weighs_the_parts_by_length():
    response, parts = ask(SplitLong("mean", words=6), "All is calm and well here.\n\nA fire!")
    share = sum(len(part) for part in parts if "fire" in part) / sum(map(len, parts))
    assert response["fire"].probability == pytest.approx(0.1 + 0.8 * share)
    assert (response["heat"].expected, response["team"].value) == (pytest.approx(share), "a")


@pytest.mark.parametrize("state", ["Short.", " ", {"n": 1}, {"text": "Short."}, b"bytes"])
def test_what_fits_is_sent_as_it_is(state):
    assert ask(SplitLong("any"), state)[1] == ([] if state == b"bytes" else [state])


def test_a_box_is_not_split():
    questions = QuestionSet({"b": box("?")})
    assert ask(SplitLong("any", 5), step={"b": Box(0, 1, 0, 1)}, questions=questions)[1] == [TEXT]


@pytest.mark.parametrize(
    "as_state", [lambda text: {"title": "Hello", "body": text}, lambda text: ["Hello", text]]
)
def test_the_longest_text_is_cut_to_fit_and_the_others_go_with_each_part(as_state):
    response, parts = ask(
        SplitLong("any"), as_state(TEXT), capabilities=Capabilities(max_tokens=1000)
    )
    assert (response["fire"].value, 3 <= len(parts) <= 4) == (True, True)
    assert all("Hello" in json.dumps(part) and len(json.dumps(part)) < 3000 for part in parts)


@pytest.mark.parametrize("text", [TEXT, "火" * 3000 + "fire"], ids=["prose", "no spaces"])
def test_a_part_that_is_too_large_is_halved(text):
    response, parts = ask(
        SplitLong("any"), text, lambda s: TOO_LARGE if len(s) > 900 else answers(s)
    )
    assert response["fire"].value
    assert response.usage.cost == sum(len(part) > 900 for part in parts)


def test_if_a_part_fails_the_call_fails():
    refusal = ValidationError("no")
    error, _ = ask(SplitLong("any", 50), step=lambda s: refusal if "fire" in s else answers(s))
    assert (error.message, error.answers) == ("no", {})
    error, parts = ask(SplitLong("any"), "word " * 60, TOO_LARGE)
    assert (error.code, len(parts) < 20) == ("max_tokens_exceeded", True)
    assert ask(SplitLong("any"), "Short.", TOO_LARGE)[1] == ["Short."]


@pytest.mark.parametrize(
    "text", ["word " * 10**6, "one two three.\n\n" * 1100], ids=["huge", "just"]
)
def test_too_many_parts_are_refused_before_sending(text):
    error, parts = ask(SplitLong("any", 5), text)
    assert (error.code, parts) == ("too_many_parts", [])


def test_short_rows_are_packed_beside_long_ones():
    world, questions = PackingWorld(), QuestionSet({"odd": noul("?")})
    rows = [f"{n} more\n\n{n} words" if n % 50 == 0 else str(n) for n in range(600)]
    batch = world.ask(rows, questions, {"packs": True}, pack="auto", stages=[SplitLong("any", 2)])
    assert [each["odd"].value for each in batch.outcomes] == [n % 2 == 1 for n in range(600)]
    assert max(world.depths) > 1


def test_settings():
    settings = {"split_long": {"mode": "mean", "words": 9}, "fallback": {"provider": "openai"}}
    client = Client.from_config(settings, fake=FakeProvider())
    assert client.require(SplitLong).words == 9
    assert type(client.stages[2].routes[0].stages[0]) is SplitLong
    with pytest.raises(ValueError, match="mode"):
        SplitLong("most")
