"""What is kept of a decision, as plain data."""

import os
import uuid
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, Protocol

from msgspec import Struct, to_builtins

from minos_core._answers.response import Outcome
from minos_core._chain.attempts import Attempt
from minos_core._content.plain import encode
from minos_core._errors import DecisionError
from minos_core._questions.options import key_of
from minos_core._questions.question_set import QuestionSet
from minos_core._usage import Usage


class Result(Struct, frozen=True, kw_only=True):
    """How a call ended.

    `answers` has each one's `to_dict()` and its `source`, by name. `cost` is in US dollars, for
    all the call's attempts: 0 for a hit, and None if one's is unknown. `error` is a failure's kind.
    """

    latency: float
    answers: dict[str, dict[str, Any]]
    model: str | None
    usage: Usage
    cost: float | None
    is_cached: bool
    error: str | None


class Decision(Result, frozen=True, kw_only=True):
    """One call. `time` is when it began, in Unix seconds, and `images` are SHA-256 hashes.

    `questions` has each one's `type`, `instructions`, `criteria` and `options`, by name, and
    `digest` stands for them all. A sink fills in the last four when it gives a record back.
    """

    id: str
    subject: str | None
    time: float
    digest: str
    questions: dict[str, dict[str, Any]]
    state: Any
    images: list[str]
    tenant: str | None = None
    shadow: Result | None = None
    labels: dict[str, Any] = {}
    rejected: dict[str, str] = {}  # why a label that came before its record does not fit
    signals: list[str] = []

    def __repr__(self) -> str:
        return f"Decision(id={self.id!r}, error={self.error!r})"


class Sink(Protocol):
    """Where `Record` puts decisions. `minos_data.Records` is one."""

    def write(self, decisions: Sequence[Decision], /) -> None:
        """Keep them all, or raise and keep none. It is called on a thread, one batch at a time.

        One with a `shadow` repeats an earlier one, of the same `tenant`, `id` and `time`, to add
        that.
        """


def result_of(outcome: Outcome, latency: float, attempts: Sequence[Attempt]) -> dict[str, Any]:
    """The fields of a `Result`."""
    if isinstance(outcome, DecisionError):
        answers = {name: answer.to_dict() for name, answer in outcome.answers.items()}
        ending: dict[str, Any] = {"model": None, "is_cached": False, "error": str(outcome.kind)}
    else:
        sources = outcome.sources
        answers = {
            n: {**a.to_dict(), "source": to_builtins(sources[n])} for n, a in outcome.items()
        }
        ending = {"model": outcome.model, "is_cached": outcome.is_cached, "error": None}
    costs = [attempt.cost for attempt in attempts if attempt.cost is not None]
    cost = float(sum(costs)) if len(costs) == len(attempts) else None
    return {"latency": latency, "answers": answers, "usage": outcome.usage, "cost": cost, **ending}


def described(questions: QuestionSet) -> tuple[str, dict[str, dict[str, Any]]]:
    if "record" not in questions._memo:
        plain = {
            name: {
                "type": question.kind,
                "instructions": question.instructions,
                "criteria": question.criteria,
                "options": [key_of(option) for option in question.options],
            }
            for name, question in questions.items()
        }
        questions._memo["record"] = sha256(encode(plain)).hexdigest(), plain
    found: tuple[str, dict[str, dict[str, Any]]] = questions._memo["record"]
    return found


def new_id(wall: float) -> str:
    """A UUID of version 7, which sorts by time, down to a quarter of a microsecond."""
    milliseconds, fraction = divmod(int(wall * 1000 * 4096), 4096)
    return str(
        uuid.UUID(
            int=milliseconds << 80
            | 7 << 76
            | fraction << 64
            | 2 << 62
            | int.from_bytes(os.urandom(8)) >> 2
        )
    )
