"""What is kept of a decision, as plain data."""

import os
import uuid
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any, Protocol

from msgspec import Struct, to_builtins

from minos_core._answers.response import Outcome, Source
from minos_core._content.plain import encode
from minos_core._errors import DecisionError
from minos_core._prices import FREE, Price, Prices, cost_of, price_for
from minos_core._questions.options import key_of
from minos_core._questions.question_set import QuestionSet
from minos_core._usage import Usage

_Asked = Sequence[tuple[str, str | None]]  # providers and models: the first, then the routed ones


class Result(Struct, frozen=True, kw_only=True):
    """How a call ended.

    `answers` has each one's `to_dict()` and its `source`, by name. `cost` is in US dollars: the
    reported one, or else from a price, and 0 for a hit. `error` is a failure's kind.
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

        One with a `shadow` repeats an earlier one, of the same `id` and `time`, to add that.
        """


def result_of(outcome: Outcome, latency: float, asked: _Asked, prices: Prices) -> dict[str, Any]:
    """The fields of a `Result`."""
    if isinstance(outcome, DecisionError):
        answers = {name: answer.to_dict() for name, answer in outcome.answers.items()}
        ending: dict[str, Any] = {"model": None, "is_cached": False, "error": str(outcome.kind)}
        cost = cost_of(outcome.usage, price_for(prices, *asked[0]))
    else:
        sources = outcome.sources
        answers = {
            n: {**a.to_dict(), "source": to_builtins(sources[n])} for n, a in outcome.items()
        }
        ending = {"model": outcome.model, "is_cached": outcome.is_cached, "error": None}
        cost = 0.0 if outcome.is_cached else _cost(outcome.usage, sources.values(), asked, prices)
    return {"latency": latency, "answers": answers, "usage": outcome.usage, "cost": cost, **ending}


def _cost(usage: Usage, sources: Iterable[Source], asked: _Asked, prices: Prices) -> float | None:
    """None where tokens at several prices were added up."""
    found: set[Price | None] = set()
    for source in sources:
        if source.reason != "fallback":
            found.add(price_for(prices, *asked[0]))
        if source.reason in ("fallback", "escalated"):
            # A price goes by the name that was asked for, and a reply may give a longer one.
            routed = {price_for(prices, *each) for each in asked[1:] if each[0] == source.provider}
            found |= (
                routed if len(routed) == 1 else {price_for(prices, source.provider, source.model)}
            )
    if len(found) == 1:
        return cost_of(usage, found.pop())
    return usage.cost if found == {FREE, None} else None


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
