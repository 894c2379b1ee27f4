"""The call that every benchmark makes, and a way to make it with no IO."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

import msgspec

from minos_core import (
    Flow,
    HttpResponse,
    Pipeline,
    Provider,
    Questions,
    QuestionSet,
    Send,
    TypeSafe,
    choice,
    noul,
    score,
)

KEY = "sk-benchmark"
STATE = (
    "I was charged twice for my subscription this month, and nobody has answered my two emails. "
    "Please refund the second payment today."
)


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


TEAMS = {team.name.lower(): team.value for team in Team}
MOODS = [mood.value for mood in Mood]


def build_set() -> QuestionSet:
    """`Ticket`'s questions, built at run time."""
    return QuestionSet(
        {
            "is_urgent": noul("Does this convey urgency?"),
            "team": choice("Which team should handle this?", TEAMS),
            "mood": score("How does the customer feel?", MOODS),
        }
    )


URGENCY = 0.95
ANSWERS = {
    "is_urgent": {"type": "noul", "noul": URGENCY},
    "team": {
        "type": "choice",
        "choice": "billing",
        "confidence": 0.79,
        "probabilities": {"billing": 0.86, "technical": 0.1, "sales": 0.04},
    },
    "mood": {
        "type": "score",
        "score": 0.2,
        "confidence": 0.7,
        "legend": {str(level): text for level, text in enumerate(MOODS)},
        "probabilities": {"0": 0.8, "1": 0.2, "2": 0.0},
    },
}


def reply_with(answers: dict[str, Any], **unknown: Any) -> HttpResponse:
    usage = {"input_tokens": 283, "output_tokens": 23}
    body = {"model": "jev-1.14.0", "answers": answers, "usage": usage, **unknown}
    return HttpResponse(200, {"content-type": "application/json"}, msgspec.json.encode(body))


REPLY = reply_with(ANSWERS)


def pipeline(provider: Provider | None = None, **settings: Any) -> Pipeline:
    return Pipeline(provider or TypeSafe(api_key=KEY, env={}), **settings)


def drive(flow: Flow[Any], replies: Iterator[HttpResponse]) -> Any:
    """Answer each `Send` from `replies`, and let each `Sleep` pass at once."""
    reply = None
    try:
        while True:
            reply = next(replies) if type(flow.send(reply)) is Send else None
    except StopIteration as done:
        if isinstance(done.value, Exception):
            raise done.value from None
        return done.value
