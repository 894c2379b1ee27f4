"""For the same questions, Minos sends what the providers' own packages send."""

import openai
import typesafe_sdk as sdk

from minos_client import Client
from minos_core import OpenAI, QuestionSet, box, choice, noul, score
from tests.support.server import http
from tests.support.tickets import KEY, TEXT, Mood, Team, Ticket


def test_typesafe_sdk(server):
    state, plans = {"text": TEXT, "tags": ["é"]}, {"free": {"price": 0}, "pro": None}
    theirs = {
        "a": sdk.Noul(instructions="Refund?", criteria={"true": "Money back"}),
        "b": sdk.Choice(instructions={"goal": "triage"}, criteria=plans),
        "c": sdk.Score(instructions="Effort?", criteria=["Low", "High"]),
        "d": sdk.Box(instructions="Where?"),
    }
    ours = {
        "a": noul("Refund?", true="Money back"),
        "b": choice({"goal": "triage"}, plans),
        "c": score("Effort?", ["Low", "High"]),
        "d": box("Where?"),
    }
    with sdk.TypeSafeClient(api_key=KEY, base_url=server.url) as official:
        official.system_one(state, theirs)
    with Client(server.provider()) as client:
        client.try_evaluate(QuestionSet(ours), state)
    first, second = server.requests
    assert (first.path, first.json) == (second.path, second.json)
    assert first.headers["authorization"] == second.headers["authorization"]


def test_openai(server):
    server.default = http({"model": "gpt-6-luna", "answers": []})
    questions = [
        {"type": "predicate", "name": "is_urgent", "instructions": "Does this convey urgency?"},
        {
            "type": "choice",
            "name": "team",
            "instructions": "Which team should handle this?",
            "choices": [{"value": t.name.lower(), "description": t.value} for t in Team],
        },
        {
            "type": "score",
            "name": "mood",
            "instructions": "How does the customer feel?",
            "levels": [{"label": str(n), "description": m.value} for n, m in enumerate(Mood)],
        },
    ]
    with openai.OpenAI(api_key=KEY, base_url=f"{server.url}/v1") as official:
        official.decisions.create(model="gpt-6-luna", input=TEXT, questions=questions)
    with Client(server.provider(OpenAI, base_url=f"{server.url}/v1")) as client:
        client.try_evaluate(Ticket, TEXT)
    first, second = server.requests
    assert (first.path, first.json) == (second.path, second.json)
    assert first.headers["authorization"] == second.headers["authorization"]
