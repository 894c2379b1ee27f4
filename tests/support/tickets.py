"""The questions that most tests ask, and a reply that answers them."""

import json
from enum import Enum

from minos_core import HttpResponse, Questions, choice, noul, score

KEY = "sk-test-7f3a9c"
TEXT = "I was charged twice, fix it today."
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)


class Team(Enum):
    BILLING = "Payments, invoices and refunds"
    TECHNICAL = "Bugs, outages and integrations"
    SALES = "Prices and plans"


class Mood(Enum):
    ANNOYED = "Annoyed or angry"
    NEUTRAL = "Neutral"
    PLEASED = "Pleased or grateful"


class Ticket(Questions):
    is_urgent = noul("Does this convey urgency?")
    team = choice("Which team should handle this?", Team)
    mood = score("How does the customer feel?", Mood)


ANSWERS = {
    "is_urgent": {"type": "noul", "noul": 0.95},
    "team": {
        "type": "choice",
        "choice": "billing",
        "confidence": 0.79,
        "probabilities": {"technical": 0.1, "billing": 0.86, "sales": 0.04},
    },
    "mood": {
        "type": "score",
        "score": 0.2,
        "confidence": 0.7,
        "legend": {"0": "Annoyed or angry", "1": "Neutral", "2": "Pleased or grateful"},
        "probabilities": {"0": 0.8, "1": 0.2, "2": 0.0},
    },
}
BODY = {
    "model": "jev-1.14.0",
    "answers": ANSWERS,
    "usage": {"input_tokens": 283, "output_tokens": 23},
}
FAKE_ANSWERS = {"is_urgent": 0.9, "team": Team.BILLING, "mood": Mood.ANNOYED}


def body_with(name, **fields):
    """`BODY` with fields of one answer changed. `...` removes a field."""
    answer = {k: v for k, v in {**ANSWERS[name], **fields}.items() if v is not ...}
    return {**BODY, "answers": {**ANSWERS, name: answer}}


def as_bytes(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def reply(body=BODY, status=200, headers=None):
    headers = {"content-type": "application/json", **(headers or {})}
    return HttpResponse(status, headers, as_bytes(body))
