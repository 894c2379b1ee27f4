"""Chat models that think, and servers that wrap their replies and errors."""

import json
import math

import pytest

from minos_client import Client
from minos_core import Chat, QuestionSet, UnsupportedError, noul
from tests.support.chat import chat, complaint, completion
from tests.support.server import http

URGENT = QuestionSet({"q": noul("Urgent?")})
THOUGHT = ["A", " customer", " asks", "."]
MANDATORY = "Reasoning is mandatory for this endpoint and cannot be disabled."


def reply(message, tokens, finish_reason="stop"):
    """Each token is a (text, alternatives) pair, or only its text, which makes A the likeliest."""
    pairs = [(t, {"A": 0.86, "B": 0.14}) if isinstance(t, str) else t for t in tokens]
    content = [
        {"token": t, "top_logprobs": [{"token": k, "logprob": math.log(p)} for k, p in top.items()]}
        for t, top in pairs
    ]
    choice = {"message": message, "logprobs": {"content": content}, "finish_reason": finish_reason}
    return http({"choices": [choice], "usage": {"prompt_tokens": 50, "completion_tokens": 16}})


def ask(server, step, **settings):
    server.default = step
    with Client(server.provider(Chat, **settings), retries=None) as client:
        return client.try_evaluate(URGENT, "text")


NO = ("B", {"B": 0.9, "A": 0.1})
PARTS = [
    {"type": "thinking", "thinking": [{"type": "text", "text": "A"}]},
    {"type": "text", "text": "B"},
]
WAYS = {
    **{
        field: ({"content": "B", field: "A customer asks."}, [*THOUGHT, "</think>", "\n", NO])
        for field in ("reasoning", "reasoning_content", "thinking")
    },
    "hidden": ({"content": "B"}, [*THOUGHT, NO, "<|im_end|>", ""]),
    "only the answer's tokens": ({"content": "B", "reasoning": "A customer"}, [NO]),
    "opened by the template": (
        {"content": "A customer asks.</think>B"},
        [*THOUGHT, "</think>", NO],
    ),
    "empty": ({"content": "<think>\n\n</think>\n\nB"}, ["<think>", "\n\n", "</think>", "\n\n", NO]),
    "only the first token": ({"content": "B is my answer"}, [NO]),
    "tokens with no text": ({"content": "B"}, [("", NO[1])]),
    "typed parts": ({"content": PARTS}, [*THOUGHT, NO]),
    "text parts": ({"content": [{"type": "text", "text": t} for t in "B."]}, [NO, "."]),
    **{
        start: ({"content": f"{start}A customer asks.{end}B"}, [start, *THOUGHT, end, NO])
        for start, end in [
            ("<think>", "</think>"),
            ("[THINK]", "[/THINK]"),
            ("<thought>", "</thought>"),
            ("<|channel|>analysis<|message|>", "<|end|><|channel|>final<|message|>"),
        ]
    },
}


@pytest.mark.parametrize("way", WAYS)
def test_the_answers_own_token_is_read(server, way):
    assert ask(server, reply(*WAYS[way]))["q"].probability == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("message", "tokens"),
    [
        ({"content": "B", "reasoning": "A customer asks."}, THOUGHT),
        ({"content": "B"}, ["A"]),
        ({"content": None, "reasoning": "A customer asks."}, THOUGHT),
        ({"content": "<think>A customer asks."}, ["<think>", *THOUGHT]),
        ({"content": "A customer asks."}, THOUGHT),
    ],
)
def test_thinking_alone_is_no_answer(server, message, tokens):
    assert ask(server, reply(message, tokens)).kind == "InvalidResponse"


def test_numbers_in_a_thought_are_not_the_answer(server):
    text = '<think>Maybe {"A": 0.9, "B": 0.1}.</think>I cannot say.'
    assert ask(server, completion(text), mode="verbalized").kind == "InvalidResponse"


def thinker(needs, takes=math.inf):
    def step(request):
        if (limit := request.json["max_tokens"]) > takes:
            return complaint(f"max_tokens is too large: {limit}")
        if limit < needs:
            return reply({"content": None, "reasoning": "A customer"}, THOUGHT, "length")
        return reply({"content": "B", "reasoning": "A customer asks."}, [*THOUGHT, NO])

    return step


def test_a_model_that_must_think_gets_more_tokens_and_all_are_counted(server):
    def step(request):
        is_off = "reasoning_effort" in request.json
        return complaint(MANDATORY) if is_off else thinker(5000)(request)

    response = ask(server, step)
    assert (response["q"].value, response.usage.output_tokens) == (False, 32)
    assert [request.json["max_tokens"] for request in server.requests] == [16, 2064, 8208]


@pytest.mark.parametrize(
    ("step", "settings", "limit"),
    [
        (thinker(math.inf), {}, 32784),
        (thinker(5000, takes=4096), {}, 2064),
        (thinker(5000), {"extra_body": {"max_tokens": 300}}, 300),
    ],
)
def test_if_it_never_answers_the_limit_is_named_and_a_batch_stops(server, step, settings, limit):
    server.default = step
    client = Client(server.provider(Chat, **settings))
    with client, pytest.raises(UnsupportedError, match=f"limit of {limit} tokens"):
        list(client.evaluate_many(URGENT, map(str, range(300)), 2))
    assert len(server.requests) < 20


@pytest.mark.parametrize(
    "raw", [json.dumps({"error": {"message": "top_logprobs must be <= 5"}}), "top_logprobs <= 5"]
)
def test_the_reason_inside_openrouters_error_is_used(server, raw):
    error = {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}
    rejection = http({"error": error}, 400)
    assert ask(server, lambda r: rejection if r.json["top_logprobs"] > 5 else chat(r))["q"].value


def test_azures_content_filter_is_a_refusal(server):
    error = {"message": "The response was filtered", "type": None, "code": "content_filter"}
    assert ask(server, http({"error": error}, 400)).kind == "Refused"


def test_the_limit_is_raised_after_a_400_that_says_it_was_reached(server):
    message = "Could not finish the message because max_tokens or model output limit was reached."
    server.default = lambda r: chat(r) if r.json["max_tokens"] > 2000 else complaint(message)
    with Client(Chat(base_url=server.url, model="m")) as client:
        assert client.evaluate(URGENT, "text")["q"].probability == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("text", "tokens", "is_cut"),
    [
        ("some words " * 9000, 4096, True),
        ("some words " * 9000, 4000, True),
        ("some words " * 2100, 4096, True),
        ("東京都" * 9000, 4000, True),
        ("some words " * 9000, 18_100, False),
        ("some words " * 9000, 30, False),  # the rest was cached
        ("=" * 90_000, 1500, False),
    ],
    ids=range(7),
)
def test_a_prompt_that_the_server_cut_gives_no_answer(server, text, tokens, is_cut):
    message = {"message": {"content": '{"A": 0.9, "B": 0.1}'}}
    server.default = http({"choices": [message], "usage": {"prompt_tokens": tokens}})
    with Client(Chat(base_url=server.url, model="m", mode="verbalized")) as client:
        outcome = client.try_evaluate(URGENT, text)
    assert ("the text was cut" in str(outcome), outcome.usage.input_tokens) == (is_cut, tokens)
