"""Exchanges that other projects recorded with the real providers."""

import json
from datetime import date

import pytest

from minos_core import (
    OpenAI,
    OpenRouter,
    QuestionSet,
    SystemOne,
    TypeSafe,
    Usage,
    VllmSemanticRouter,
    box,
    choice,
    noul,
    score,
)
from tests.support.driving import drive, json_sent, pipeline, read
from tests.support.programs import public_data
from tests.support.tickets import KEY, reply

PROVIDERS = {
    "typesafe": TypeSafe,
    "openrouter": OpenRouter,
    "openai": OpenAI,
    "vllm-sr": VllmSemanticRouter,
    "custom": SystemOne,
}
# The kind, the code and a part of the message.
ERRORS = {
    "custom-422-noul-only-handmade": ("Validation", None, "questions.department.type: Input"),
    "openai-400-too-many-levels": ("Validation", "array_above_max_length", "array too long"),
    "openai-403-not-enabled": ("Unauthorized", "invalid_request_error", "not enabled"),
    "openai-404-unknown-model": ("Http", "model_not_found", "does not exist"),
    "openai-refusal": ("Refused", "refusal", "'disabled'"),
    "openrouter-400-no-questions": ("Validation", None, "At least one question"),
    "openrouter-401-bad-key": ("Unauthorized", None, "Missing Authentication"),
    "typesafe-400-max-tokens": ("Validation", "max_tokens_exceeded", "too large"),
    "typesafe-400-too-many-levels": ("Validation", None, "at most 10 levels"),
    "typesafe-401-bad-key": ("Unauthorized", "authentication_error", "Cannot authenticate"),
    "typesafe-422-no-questions": ("Validation", None, "questions: Dictionary should"),
    "typesafe-429-handmade": ("RateLimited", "rate_limit_error", "Rate limit exceeded"),
    "typesafe-unknown-type-handmade": ("InvalidResponse", "invalid_answer", "'ranking'"),
}
LISTING = "typesafe-models-list"


@pytest.fixture(scope="module")
def captures():
    paths = sorted(public_data("captures").glob("*.json"))
    return {path.stem: json.loads(path.read_bytes()) for path in paths}


@pytest.fixture(scope="module")
def decisions(captures):
    found = {name: each for name, each in captures.items() if name not in (*ERRORS, LISTING)}
    assert found
    return found


def provider_of(capture):
    model = capture["request"]["model"] if capture["provider"] == "vllm-sr" else None
    return PROVIDERS[capture["provider"]](
        api_key=KEY, base_url="http://127.0.0.1:9", model=model, env={}
    )


def answers_of(capture):
    answers = capture["body"].get("answers") or {"q": {"type": "noul"}}
    return {each["name"]: each for each in answers} if isinstance(answers, list) else answers


def shares_of(answer):
    shares = answer["probabilities"]
    return (
        {str(s["value"]): s["probability"] for s in shares} if isinstance(shares, list) else shares
    )


def question_behind(answer):
    if answer["type"] == "choice":
        return choice("?", sorted(shares_of(answer)))
    if answer["type"] == "score":
        return score("?", sorted(shares_of(answer), key=int))
    return box("?") if answer["type"] == "box" else noul("?")


def outcome_of(capture):
    questions = QuestionSet({n: question_behind(a) for n, a in answers_of(capture).items()})
    more = {"status": capture["status"], "headers": capture["headers"]}
    return read(capture["body"], questions, provider_of(capture), **more)


def check_answer(answer, sent):
    if sent["type"] in ("noul", "predicate"):
        assert answer.probability == sent.get("noul", sent.get("probability"))
        return
    assert answer.confidence == sent["confidence"]
    if sent["type"] == "box":
        assert answer.to_dict()["value"] == sent["box"]
        return
    assert answer.to_dict()["probabilities"] == shares_of(sent)
    if sent["type"] == "choice":
        assert answer.value == sent["choice"]
    else:
        assert answer.expected == sent["score"]
        assert answer.probabilities[answer.value] == max(shares_of(sent).values())


def test_every_decision_reads_as_sent(decisions, subtests):
    for name, capture in decisions.items():
        with subtests.test(name):
            response, body = outcome_of(capture), capture["body"]
            for question, sent in answers_of(capture).items():
                check_answer(response[question], sent)
            usage = map(body["usage"].get, ("input_tokens", "output_tokens", "cost"))
            assert (response.model, response.usage) == (body.get("model"), Usage(*usage))
            assert (response.id, response.upstream_provider) == (
                body.get("id"),
                body.get("provider"),
            )


def test_our_request_equals_the_recorded_one(decisions, subtests):
    for name, capture in decisions.items():
        request = {k: v for k, v in (capture["request"] or {}).items() if k != "assets"}
        if "state" in request:
            with subtests.test(name):
                questions = QuestionSet.from_wire(request["questions"])
                provider, state = provider_of(capture), request["state"]
                assert json_sent(provider, questions, state, model=request["model"]) == request


@pytest.mark.parametrize("name", ERRORS)
def test_every_error(captures, name):
    capture, (kind, code, words) = captures[name], ERRORS[name]
    error = outcome_of(capture)
    assert (error.kind, error.code, error.status) == (kind, code, capture["status"])
    assert words in error.message
    assert error.request_id == capture["headers"].get("x-typesafe-request-id")


def test_the_listing(captures):
    models, _ = drive(pipeline().list_models(), reply(captures[LISTING]["body"]))
    assert (models[0].name, models[0].release_date) == ("jev-latest", date(2026, 9, 10))
    assert len(models) == len(captures[LISTING]["body"]["models"])
