import pickle
import traceback

import pytest

from minos_client import Client
from minos_core import (
    Capabilities,
    OpenAI,
    OpenRouter,
    QuestionSet,
    SystemOne,
    TypeSafe,
    VllmSemanticRouter,
    box,
    choice,
    noul,
)
from tests.support.driving import call, json_sent, pipeline, request_of
from tests.support.tickets import KEY, reply

URL = "http://127.0.0.1:9"
ENV = {
    "TYPESAFE_API_KEY": "typesafe-key",
    "TYPESAFE_BASE_URL": "https://typesafe.test",
    "TYPESAFE_DEFAULT_MODEL": "jev-preview",
    "OPENROUTER_API_KEY": "openrouter-key",
    "OPENAI_API_KEY": "openai-key",
    "OPENAI_BASE_URL": "https://openai.test/v1",
}


def summary(provider):
    send = request_of(provider)
    key = send.headers.get("Authorization", "").removeprefix("Bearer ")
    return provider.metadata.provider, send.url, json_sent(provider).get("model"), key


def test_defaults():
    assert [summary(kind(api_key="k", env={})) for kind in (TypeSafe, OpenRouter, OpenAI)] == [
        ("typesafe", "https://api.typesafe.ai/v1/systemone", "jev-latest", "k"),
        ("openrouter", "https://openrouter.ai/api/v1/systemone", "jev-latest", "k"),
        ("openai", "https://api.openai.com/v1/decisions", "gpt-6-luna", "k"),
    ]


def test_each_provider_reads_only_its_own_variables():
    providers = [kind(env=ENV) for kind in (TypeSafe, OpenRouter, OpenAI)]
    providers.append(SystemOne(base_url=URL, env=ENV))
    providers.append(VllmSemanticRouter(base_url=URL, model="kai", env=ENV))
    assert list(map(summary, providers)) == [
        ("typesafe", "https://typesafe.test/v1/systemone", "jev-preview", "typesafe-key"),
        ("openrouter", "https://openrouter.ai/api/v1/systemone", "jev-latest", "openrouter-key"),
        ("openai", "https://openai.test/v1/decisions", "gpt-6-luna", "openai-key"),
        ("custom", f"{URL}/v1/systemone", None, ""),
        ("vllm-sr", f"{URL}/v1/systemone", "kai", ""),
    ]


def test_an_argument_beats_the_environment():
    provider = TypeSafe(api_key="mine", base_url=URL, model="m", path="decide", env=ENV)
    assert summary(provider) == ("typesafe", f"{URL}/decide", "m", "mine")
    assert json_sent(provider, model="per-call")["model"] == "per-call"


def test_the_environment_is_read_once(monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", "first")
    provider = TypeSafe()
    monkeypatch.setenv("TYPESAFE_API_KEY", "second")
    assert summary(provider)[3] == "first"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"api_key": None}, "set TYPESAFE_API_KEY"),
        ({"api_key": ""}, "not empty"),
        ({"api_key": f"{KEY}\nX: 1"}, "control or non-ASCII"),
        ({"api_key": f"{KEY}é"}, "control or non-ASCII"),
        ({"base_url": "api.typesafe.ai"}, "http:// or https://"),
        ({"base_url": f"https://ann:{KEY}@host"}, "password"),
        ({"headers": {"X-Token": f"{KEY}\r\nX: 1"}}, "printable ASCII"),
        ({"headers": {"Content-Length": "1"}}, "set by the transport"),
        ({"headers": {"authorization": "Basic x"}}, "not both"),
        ({"extra_body": {"state": "x"}}, "cannot set state"),
        ({"model": " "}, "model must be"),
        ({"capabilities": {"max_option": 3}}, "max_option"),
    ],
)
def test_a_wrong_setting_is_named_without_the_key(options, words):
    with pytest.raises(ValueError, match=words) as caught:
        TypeSafe(**{"api_key": KEY, "env": {}, **options})
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_the_key_is_in_no_repr_and_no_pickle():
    provider = TypeSafe(api_key=KEY, env={})
    send = request_of(provider, state="private words")
    assert KEY not in repr([provider, send]) + str(provider.identity)
    assert "private" not in repr(send)
    with pytest.raises(TypeError, match="not pickled"):
        pickle.dumps(provider)


def test_extra_fields_and_headers_are_sent():
    routing = {"provider": {"zdr": True}}
    provider = OpenRouter(api_key=KEY, extra_body=routing, headers={"HTTP-Referer": "app"})
    assert json_sent(provider)["provider"] == {"zdr": True}
    assert request_of(provider).headers["HTTP-Referer"] == "app"


@pytest.mark.parametrize(
    ("kind", "images", "boxes"),
    [
        (TypeSafe, True, True),
        (OpenRouter, True, True),
        (OpenAI, True, False),
        (VllmSemanticRouter, False, False),
        (SystemOne, False, False),
    ],
)
def test_who_takes_images_and_boxes(kind, images, boxes):
    capabilities = kind(api_key=KEY, base_url=URL).capabilities
    assert (capabilities.images, "box" in capabilities.kinds) == (images, boxes)


def test_capabilities_can_be_overridden_for_one_provider_alone():
    questions = QuestionSet({"a": box("Where?"), "b": noul("?"), "c": choice("?", ["x", "y"])})
    strict = SystemOne(base_url=URL, capabilities=Capabilities(max_questions=2, max_options=1))
    lenient = SystemOne(base_url=URL, capabilities={"kinds": ["noul", "choice", "box"]})
    error, effects = call(pipeline(strict), questions=questions)
    assert ([f.rule for f in error.failures], effects) == (["MIN202", "MIN201", "MIN203"], [])
    assert list(json_sent(lenient, questions)["questions"]) == ["a", "b", "c"]


def test_a_query_is_sent_but_never_shown():
    provider = SystemOne(base_url="http://gateway.test", path="/decide?key=SECRET")
    send = request_of(provider)
    assert send.url.endswith("?key=SECRET")
    assert "SECRET" not in repr([provider, send, send.__rich_repr__()])


def test_vllm_needs_a_model_before_anything_is_sent():
    pipe = pipeline(VllmSemanticRouter(base_url="http://router"))
    assert call(pipe)[0].code == "model_required"
    assert call(pipe, reply(), model="mine")[0].is_urgent


def test_a_view_that_turns_long_context_off_gets_the_usual_limits():
    header = "TypeSafe-Danger-Zone-Long-Context"
    client = Client(TypeSafe(api_key="k", headers={header: "true"}))
    view = client.with_options(headers={header: "false"})
    assert client.provider.capabilities.max_state_tokens == 262_000
    assert view.provider.capabilities.max_state_tokens == 32_000
