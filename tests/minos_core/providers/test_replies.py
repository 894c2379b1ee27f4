import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_core import (
    DecisionError,
    HttpResponse,
    OpenAI,
    Questions,
    QuestionSet,
    TypeSafe,
    Usage,
    choice,
    score,
)
from tests.support.driving import call, drive, json_sent, pipeline, read
from tests.support.tickets import ANSWERS, BODY, KEY, Team, as_bytes, body_with

PROVIDERS = [TypeSafe(api_key=KEY, env={}), OpenAI(api_key=KEY, env={})]


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_the_body_is_any_buffer(kind):
    assert call(pipeline(), HttpResponse(200, {}, kind(as_bytes(BODY))))[0] == read(BODY)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("is_urgent", {"noul": -0.1}),
        ("is_urgent", {"noul": "0.9"}),
        ("is_urgent", {"noul": True}),
        ("is_urgent", {"noul": None}),
        ("is_urgent", {"type": ...}),
        ("team", {"confidence": 1.5}),
        ("team", {"probabilities": {"billing": 7}}),
        ("team", {"probabilities": {"legal": 1}}),
        ("mood", {"score": -1}),
        ("mood", {"probabilities": {"3": 1}}),
    ],
)
def test_a_wrong_answer_names_its_question_and_keeps_the_others(name, fields):
    error = read(body_with(name, **fields))
    assert (error.kind, [f.question for f in error.failures]) == ("InvalidResponse", [name])
    assert error.answers.keys() == ANSWERS.keys() - {name}


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"type": "refusal"}, "Refused"),
        ({"error": "max_length_exceeded"}, "Validation"),
        ({"type": None, "error": "invalid_question"}, "Validation"),
        ({"error": "invalid_model_output"}, "InvalidResponse"),
        ({"error": "deadline_exceeded"}, "Timeout"),
    ],
)
def test_a_failure_inside_a_200_has_the_kind_of_its_code(fields, kind):
    error = read(body_with("mood", **fields))
    assert (error.kind, error.answers["team"].value) == (kind, Team.BILLING)


def test_mistyped_details_do_not_spoil_the_answers():
    usage = {"input_tokens": 5.0, "output_tokens": "many", "cost": -1}
    response = read({**BODY, "model": 7, "id": [], "usage": usage}).response
    assert (response.model, response.id, response.usage) == (None, None, Usage(5))


@pytest.mark.parametrize(
    ("status", "kind"),
    {
        400: "Validation",
        401: "Unauthorized",
        403: "Unauthorized",
        404: "Http",
        422: "Validation",
        429: "RateLimited",
        500: "Server",
        503: "Overloaded",
        524: "Server",
        529: "Overloaded",
    }.items(),
)
def test_each_status_has_its_kind(status, kind):
    error = read({"message": "why"}, status=status, headers={"X-Request-Id": "r-1"})
    assert (error.kind, error.status, error.message, error.request_id) == (
        kind,
        status,
        "why, at /v1/systemone" if status == 404 else "why",
        "r-1",
    )


def test_an_openai_answer_given_twice_is_rejected():
    questions = QuestionSet.from_wire({"q": {"type": "noul", "instructions": "?"}})
    answer = {"type": "predicate", "name": "q", "probability": 0.5}
    assert read({"answers": [answer]}, questions, PROVIDERS[1])["q"].probability == 0.5
    assert "more than once" in read({"answers": [answer] * 2}, questions, PROVIDERS[1]).message


FIELDS = [*BODY, *ANSWERS, *ANSWERS["mood"], "noul", "choice", "error", "detail", "code", "name"]
WORDS = st.sampled_from([*FIELDS, "billing", "0", "refusal", "message", "msg", "loc", "models"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@st.composite
def damaged(draw):
    data = bytearray(as_bytes(BODY))
    start = draw(st.integers(0, len(data)))
    data[start : start + draw(st.integers(0, 5))] = draw(st.binary(max_size=5))
    return bytes(data)


CHANGED = st.builds(
    lambda n, f, v: body_with(n, **{f: v}), st.sampled_from(list(ANSWERS)), WORDS, JSON
)


@pytest.mark.parametrize("provider", PROVIDERS, ids=["typesafe", "openai"])
@given(
    body=st.binary() | damaged() | (JSON | CHANGED).map(as_bytes),
    status=st.sampled_from([200, 200, 200, 302, 400, 429, 500]),
    wait=st.text(),
)
def test_any_reply_gives_an_outcome(provider, body, status, wait):
    pipe, reply = pipeline(provider, stages=[]), HttpResponse(status, {"retry-after": wait}, body)
    assert isinstance(call(pipe, reply)[0], Questions | DecisionError)
    assert isinstance(drive(pipe.list_models(), reply)[0], list | DecisionError)
    raw = pipe.evaluate_raw({"state": "x", "questions": {"q": {}}})
    assert isinstance(drive(raw, reply)[0], dict | DecisionError)


TEXTS = st.text(min_size=1).filter(str.strip)


@given(name=TEXTS, options=st.dictionaries(TEXTS, TEXTS, min_size=2, max_size=6), state=st.text())
def test_any_keys_and_descriptions_survive_the_round_trip(name, options, state):
    questions = QuestionSet({name: choice(name, options), name + "!": score(name, options)})
    pick, typesafe, openai = list(options)[-1], *PROVIDERS

    sent = json_sent(typesafe, questions, state)
    assert (sent["state"], sent["questions"][name]["criteria"]) == (state, options)
    assert sent["questions"][name + "!"]["criteria"] == list(options.values())
    picked = {"type": "choice", "choice": pick, "probabilities": {pick: 1}}
    level = {"type": "score", "score": 0, "probabilities": {"0": 1}}
    response = read({"answers": {name: picked, name + "!": level}}, questions, typesafe)
    assert [answer.value for answer in response.values()] == [pick, next(iter(options))]

    choices = json_sent(openai, questions, state)["questions"][0]["choices"]
    assert {each["value"]: each["description"] for each in choices} == options
    picked |= {"name": name, "probabilities": [{"value": pick, "probability": 1}]}
    level |= {"name": name + "!", "probabilities": [{"value": 0, "probability": 1}]}
    assert read({"answers": [level, picked]}, questions, openai) == response
