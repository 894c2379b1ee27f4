"""What is kept of a decision, as plain data."""

from collections.abc import Sequence
from hashlib import sha256
from random import Random
from typing import Any, Protocol

from msgspec import Struct, to_builtins

from minos_core._answers.response import Outcome
from minos_core._chain.attempts import Attempt
from minos_core._content.plain import encode
from minos_core._errors import DecisionError
from minos_core._questions.options import key_of
from minos_core._questions.question_set import QuestionSet
from minos_core._support.fork import now_and_after_fork
from minos_core._usage import Usage


class Result(Struct, frozen=True, kw_only=True):
    """How a call ended.

    Attributes:
        latency: The seconds that the call took.
        answers: Each answer's `to_dict()`, by question name. If the call succeeded, each also has
            its `source`.
        model: The model that answered, or None if the call failed.
        usage: The outcome's usage.
        cost: US dollars for all the call's attempts. It is 0 for a cache hit, and None if the cost
            of any attempt is unknown.
        is_cached: Whether the answers came from a cache.
        error: The error's kind, `Cancelled` if its caller left, or None if the call succeeded.
    """

    latency: float
    answers: dict[str, dict[str, Any]]
    model: str | None
    usage: Usage
    cost: float | None
    is_cached: bool
    error: str | None


class Decision(Result, frozen=True, kw_only=True):
    """The record of one call.

    It has the fields of how the call ended (`latency`, `answers`, `model`, `usage`, `cost`,
    `is_cached` and `error`) and those below. A sink fills in `shadow`, `labels`, `rejected` and
    `signals` when it reads a record back.

    Attributes:
        id: The `id` in the call's context, or else a new UUID that sorts by time.
        subject: The `subject` in the call's context, such as a customer, or None.
        time: When the call began, in Unix seconds.
        digest: A SHA-256 hash of `questions`.
        questions: Each question's `type`, `instructions`, `criteria` and `options`, by name.
        state: The state after redaction, or None if it could not be encoded.
        images: The SHA-256 hash of each image.
        tenant: The tenant's name, or None.
        shadow: How the shadow's call ended, if one was made.
        labels: The right answers that have been reported, by question name.
        rejected: Why a label that arrived before its record does not fit, by question name.
        signals: The signals that have been reported for this decision.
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
    rejected: dict[str, str] = {}
    signals: list[str] = []

    def __repr__(self) -> str:
        return f"Decision(id={self.id!r}, error={self.error!r})"


class Sink(Protocol):
    """Where `Record` writes decisions, such as `minos_data.Records`."""

    def write(self, decisions: Sequence[Decision], /) -> None:
        """Store all of `decisions`, or raise and store none.

        It is called on a thread, one batch at a time. A decision that has a `shadow` is an update:
        it adds the shadow's result to an earlier one with the same `tenant`, `id` and `time`.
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


def describe_questions(questions: QuestionSet) -> tuple[str, dict[str, dict[str, Any]]]:
    """The digest and the plain form of `questions`, as a `Decision` holds them."""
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


class _IdBits(Random):
    """Not the global generator, which a program may seed, nor the slower `os.urandom`."""

    def __init__(self) -> None:
        now_and_after_fork(self.seed)


_ID_BITS = _IdBits()


def new_id(wall: float) -> str:
    """A UUID of version 7, which sorts by time, down to a quarter of a microsecond."""
    milliseconds, fraction = divmod(int(wall * 1000 * 4096), 4096)
    digits = f"{milliseconds:012x}7{fraction:03x}{2 << 62 | _ID_BITS.getrandbits(62):016x}"
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
