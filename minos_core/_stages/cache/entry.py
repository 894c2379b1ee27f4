"""A response as plain data, and that data as stored bytes. docs/formats.md states the format."""

from typing import Any, Literal

import msgspec

from minos_core._answers.checking import Unit
from minos_core._answers.response import DecisionResponse, Origin, assemble
from minos_core._providers.replies import decode_or_none
from minos_core._questions.kinds import Answer, Box, Choice, Noul, Probabilities, Score
from minos_core._questions.question import Question
from minos_core._questions.question_set import QuestionSet

_SHAPES: dict[str, Any] = {
    "noul": tuple[Unit],
    "choice": tuple[int, Unit, tuple[Unit, ...]],
    "score": tuple[int, Unit, tuple[Unit, ...], float],
    "box": tuple[Unit, Unit, Unit, Unit, Unit | None],
}


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A cached response. Options are stored by index, so it fits any set with the same JSON."""

    version: Literal[1]
    expires_at: float
    answers: tuple[Any, ...]
    origin: Origin


def to_entry(response: DecisionResponse, expires_at: float) -> Entry:
    answers = tuple(map(_unbind, response._questions._questions, response._answers))
    return Entry(1, expires_at, answers, msgspec.structs.replace(response._origin, is_cached=True))


def to_response(entry: Entry, questions: QuestionSet) -> DecisionResponse:
    return assemble(questions, tuple(map(_bind, questions._questions, entry.answers)), entry.origin)


def encode_entry(entry: Entry) -> bytes:
    return msgspec.json.encode(entry)


def decode_entry(data: object, questions: QuestionSet) -> Entry | None:
    """The entry, or None if it is damaged, of another version, or unfit for `questions`."""
    if not isinstance(data, bytes | bytearray | memoryview):
        return None
    entry = decode_or_none(data, Entry)
    if entry is None or len(entry.origin.sources) not in (0, len(questions)):
        return None
    try:
        pairs = zip(questions._questions, entry.answers, strict=True)
        answers = tuple(_checked(question, stored) for question, stored in pairs)
    except (ValueError, msgspec.ValidationError):
        return None
    return Entry(
        1, entry.expires_at, answers, msgspec.structs.replace(entry.origin, is_cached=True)
    )


def _checked(question: Question[Any], stored: object) -> Any:
    plain = msgspec.convert(stored, _SHAPES[question.kind])
    count = len(question.options)
    if count and not (0 <= plain[0] < count and len(plain[2]) in (0, count)):
        raise ValueError("the entry does not fit the options")
    return plain


def _unbind(question: Question[Any], answer: Any) -> tuple[Any, ...]:
    kind = question._kind
    if kind == "noul":
        return (answer.probability,)
    if kind == "box":
        return (*answer.value, answer.confidence)
    pick = question._options.by_value[answer.value], answer.confidence, answer.probabilities._values
    return pick if kind == "choice" else (*pick, answer.expected)


def _bind(question: Question[Any], plain: tuple[Any, ...]) -> Answer:
    kind = question._kind
    if kind == "noul":
        return Noul(plain[0])
    if kind == "box":
        return Box(*plain)
    options = question._options
    probabilities: Probabilities[Any]
    value, probabilities = options.values[plain[0]], Probabilities(options, plain[2])
    if kind == "choice":
        return Choice(value, plain[1], probabilities)
    return Score(value, plain[1], probabilities, plain[3])


def dump_response(response: DecisionResponse) -> bytes:
    """Encode `response` in the cache's stored format, for a stage that stores answers itself.

    `load_response` reads the bytes back. They hold no expiry time.
    """
    return encode_entry(to_entry(response, 0.0))


def load_response(data: bytes | None, questions: QuestionSet) -> DecisionResponse | None:
    """Decode what `dump_response` wrote.

    Args:
        data: The stored bytes, or None.
        questions: The questions that the response answers.

    Returns:
        The response, marked as cached. None if `data` is None, is damaged, has another format
        version, or does not fit `questions`.
    """
    entry = decode_entry(data, questions)
    return None if entry is None else to_response(entry, questions)


def dump_without_ids(response: DecisionResponse) -> bytes:
    """Like `dump_response`, without the provider's ids, which are of no use once a call is over."""
    answers = tuple(map(_unbind, response._questions._questions, response._answers))
    of = response._origin
    origin = Origin(of.provider, of.model, of.usage, None, None, None, of.sources, True)
    return encode_entry(Entry(1, 0.0, answers, origin))
