import base64

import pytest

from minos_core import (
    Cloudflare,
    Criterion,
    Image,
    OpenAI,
    OpenRouter,
    QuestionSet,
    Retries,
    TypeSafe,
    VllmSemanticRouter,
    box,
    choice,
    noul,
    score,
)
from tests.support.driving import drive, json_sent, pipeline, reply, request_of
from tests.support.tickets import BODY, KEY, PNG, TEXT

ENCODED = base64.b64encode(PNG).decode()
DATA_URL = f"data:image/png;base64,{ENCODED}"
OPT_IN = "TypeSafe-Danger-Zone-Images"
RAW = {"state": TEXT, "questions": {"q": {"type": "ranking"}}}


def test_typesafe_refers_to_each_image_from_the_state():
    sent = json_sent(images=[Image(PNG)])
    [(placeholder, asset)] = sent["assets"].items()
    assert asset == {"type": "image", "format": "png", "data_base64": ENCODED}
    assert sent["state"] == f"{TEXT}\n\n{placeholder}"
    assert json_sent(state={"a": 1}, images=[Image(PNG)])["state"] == [{"a": 1}, placeholder]


def test_the_opt_in_header_goes_only_with_an_image_or_a_box():
    assert OPT_IN not in request_of().headers
    assert request_of(images=[Image(PNG)]).headers[OPT_IN] == "true"
    assert request_of(questions=QuestionSet({"q": box("Where?")})).headers[OPT_IN] == "true"


def test_images_on_openrouter_and_openai():
    options = {"state": {"a": 1}, "images": [Image(PNG)]}
    assert json_sent(OpenRouter(api_key=KEY), **options)["state"] == [
        {"type": "text", "text": '{"a":1}'},
        {"type": "image_url", "image_url": {"url": DATA_URL}},
    ]
    parts = [
        {"type": "input_text", "text": '{"a":1}'},
        {"type": "input_image", "image_url": DATA_URL},
    ]
    assert json_sent(OpenAI(api_key=KEY), **options)["input"] == [
        {"role": "user", "content": parts}
    ]


def test_openai_gets_in_words_what_it_has_no_field_for():
    refund = Criterion("Money back", examples=["Refund me", "Undo it"], not_for=["Coupons"])
    questions = QuestionSet(
        {
            "a": noul("Urgent?", true="Today", false="Later"),
            "b": choice({"goal": "triage"}, {"refund": refund, "other": None}),
            "c": score(None, ["Low", "High"]),
        }
    )
    described = "Money back\nExamples: Refund me; Undo it\nNot for: Coupons"
    assert json_sent(OpenAI(api_key=KEY), questions)["questions"] == [
        {"type": "predicate", "name": "a", "instructions": "Urgent?\nYes: Today\nNo: Later"},
        {
            "type": "choice",
            "name": "b",
            "instructions": '{"goal":"triage"}',
            "choices": [{"value": "refund", "description": described}, {"value": "other"}],
        },
        {
            "type": "score",
            "name": "c",
            "instructions": "",
            "levels": [{"label": "0", "description": "Low"}, {"label": "1", "description": "High"}],
        },
    ]


@pytest.mark.parametrize(("given", "sent"), [({}, b"jev-latest"), ({"model": "mine"}, b"mine")])
def test_a_raw_call_takes_the_clients_model_unless_it_names_one(given, sent):
    data, [send] = drive(pipeline().evaluate_raw(RAW | given), reply())
    assert data == BODY
    assert send.body.startswith(b'{"model":"%b",' % sent)


@pytest.mark.parametrize("body", [{"questions": RAW["questions"]}, {"state": "x", "questions": {}}])
def test_a_raw_call_without_state_or_questions_is_not_sent(body):
    error, effects = drive(pipeline().evaluate_raw(body))
    assert (error.kind, effects) == ("Validation", [])


def test_raw_calls_and_listings_retry_but_skip_the_users_stages():
    def forbidden(request, inner):
        raise AssertionError("a user's stage saw this call")

    pipe = pipeline(stages=[forbidden, Retries()])
    assert drive(pipe.evaluate_raw(RAW), reply({}, 503), reply())[0] == BODY
    assert drive(pipe.list_models(), reply({}, 503), reply({"models": []}))[0] == []
    assert drive(pipeline(stages=[]).list_models(), reply({}, 503))[0].kind == "Overloaded"


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        (OpenRouter, "/v1/models?output_modalities=decisions"),
        (VllmSemanticRouter, "/v1/systemone/models"),
    ],
)
def test_listings_in_the_other_shape(kind, path):
    pipe = pipeline(kind(api_key=KEY, base_url="http://host.test"))
    models, [send] = drive(pipe.list_models(), reply({"data": [{"id": "a/b", "name": "B"}]}))
    assert ([model.name for model in models], send.url) == (["a/b"], f"http://host.test{path}")


def test_no_listing_is_unsupported_and_sends_nothing():
    for provider in (OpenAI(api_key=KEY), TypeSafe(api_key=KEY, capabilities={"listing": False})):
        error, effects = drive(pipeline(provider).list_models())
        assert (error.kind, effects) == ("Unsupported", [])


def test_cloudflare_gets_the_key_instructions_in_every_question():
    pipe = pipeline(Cloudflare(api_key="key", account_id="a" * 32))
    send = next(pipe.evaluate(QuestionSet({"q": choice(None, ["a", "b"])}), "text"))
    assert b'"instructions":null' in send.body


@pytest.mark.parametrize(("model", "is_sent"), [("@cf/a/model", False), ("typesafe/jev", True)])
def test_only_cloudflares_own_models_are_limited_to_64_questions(model, is_sent):
    pipe = pipeline(Cloudflare(api_key="key", account_id="a" * 32, model=model))
    questions = QuestionSet({f"q{n}": noul("Is it?") for n in range(65)})
    _, effects = drive(pipe.evaluate(questions, "text"), reply({}, 401))
    assert bool(effects) is is_sent
