"""Checks an answer against its question. Every source of answers comes through here."""

import math
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from minos_core._answers.confidence import choice_confidence, expected_level, score_confidence
from minos_core._questions.kinds import Answer, Box, Choice, Noul, Probabilities, Score, Tags
from minos_core._questions.options import Options, key_of
from minos_core._questions.question import Question

# Full-precision servers overshoot by a rounding error.
_ROUNDING = 1e-6
Unit = Annotated[float, Meta(ge=0, le=1 + _ROUNDING)]
_ZEROS = repeat(0.0)
# Hosts round probabilities, so the chosen option may be a little less likely than another.
_MAX_GAP_TO_LIKELIEST = 0.05
_CLEAR_MAJORITY = 0.6  # an option this likely needs no comparison with the others


class BadAnswer(Exception):
    """The answer does not fit its question."""


class Sides(Struct, gc=False):
    top: Unit
    bottom: Unit
    left: Unit
    right: Unit


class WireAnswer(Struct, gc=False):
    """Any kind of answer as System One writes it. msgspec checks the ranges as it decodes."""

    type: str | None = None
    noul: Unit | None = None
    choice: str | None = None
    score: float | None = None
    box: Sides | None = None
    confidence: Unit | None = None
    probabilities: dict[str, Unit] | None = None
    error: Any = None


def check_answer(
    question: Question[Any], wire: WireAnswer, allow_unlikely_choice: bool = False
) -> Answer:
    """The typed answer. Raises `BadAnswer` if it does not fit the question.

    `allow_unlikely_choice` is for users' code, which may pick an option that is not the likeliest.
    """
    kind = question._kind
    if wire.type != kind or wire.error is not None:
        raise BadAnswer(f"expected a {kind} answer, but its type is {wire.type!r:.40}")
    if kind == "noul":
        if wire.noul is not None:
            return Noul(wire.noul)
    elif kind == "choice":
        if wire.choice is not None:
            return _choice(question._options, wire.choice, wire, allow_unlikely_choice)
    elif kind == "score":
        if wire.score is not None:
            return _score(question._options, wire.score, wire)
    elif wire.box is not None:
        return Box(wire.box.top, wire.box.bottom, wire.box.left, wire.box.right, wire.confidence)
    raise BadAnswer(f"the answer has no {kind!r} value")


def _choice(
    options: Options, key: str, wire: WireAnswer, allow_unlikely_choice: bool
) -> Choice[Any]:
    position = options.by_key.get(key)
    if position is None:
        raise BadAnswer(f"the option {key!r:.80} was never offered")
    probabilities = _distribution(options, wire)
    if probabilities and probabilities[position] < _CLEAR_MAJORITY and not allow_unlikely_choice:
        # If the chosen option's probability is omitted, assume that it has all that is left.
        chosen = (wire.probabilities or {}).get(key, 1 - sum(probabilities))
        if max(probabilities) - chosen > _MAX_GAP_TO_LIKELIEST + _ROUNDING:
            raise BadAnswer("the chosen option is far less likely than another")
    confidence = choice_confidence(probabilities) if wire.confidence is None else wire.confidence
    return Choice(options.values[position], confidence, Probabilities(options, probabilities))


def _score(options: Options, expected: float, wire: WireAnswer) -> Score[Any]:
    top = len(options.keys) - 1
    if not 0 <= expected <= top + _ROUNDING:
        raise BadAnswer(f"the score {expected:g} is outside the levels 0 to {top}")
    probabilities = _distribution(options, wire)
    confidence = score_confidence(probabilities) if wire.confidence is None else wire.confidence
    level = probabilities.index(max(probabilities)) if probabilities else math.ceil(expected - 0.5)
    return Score(options.values[level], confidence, Probabilities(options, probabilities), expected)


def _distribution(options: Options, wire: WireAnswer) -> tuple[float, ...]:
    """The probabilities in declared order. Empty if the answer has only a confidence."""
    sent = wire.probabilities
    if sent:
        try:
            is_complete = len(sent) == len(options.keys) > 1
            probabilities = options.in_order(sent) if is_complete else _fill_missing(options, sent)
        except KeyError:
            probabilities = _fill_missing(options, sent)
        if any(probabilities):
            return probabilities
    if wire.confidence is None:
        raise BadAnswer("the answer has neither a confidence nor probabilities")
    return ()


def _fill_missing(options: Options, sent: dict[str, float]) -> tuple[float, ...]:
    for key in sent:
        if key not in options.by_key:
            raise BadAnswer(f"it gives a probability to {key!r:.80}, which was never offered")
    return tuple(map(sent.get, options.keys, _ZEROS))


def check_given(question: Question[Any], given: object) -> Answer:
    """Check an answer that a stage or a test wrote: an answer object, or a shorthand for one."""
    if question._kind == "tags":
        chances = (probability_of_tag(question, tag, given) for tag in question.options)
        checked = tuple(_as_probability(chance) for chance in chances)
        return Tags[Any](Probabilities(question._options, checked))
    try:
        wire = msgspec.convert(_to_wire(question, given), WireAnswer)
        return check_answer(question, wire, allow_unlikely_choice=True)
    except (msgspec.ValidationError, TypeError) as error:
        raise BadAnswer(str(error)) from None


def probability_of_tag(question: Question[Any], tag: object, given: object) -> object:
    """From a `Tags`, a mapping from tag to probability, or a collection of the tags that apply."""
    given = given.probabilities if isinstance(given, Tags) else given
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise BadAnswer("expected a list of tags, or a mapping from tag to probability")
    chances = given if isinstance(given, Mapping) else dict.fromkeys(given, 1.0)
    by_key = {_wire_key(question._options, each): chance for each, chance in chances.items()}
    return by_key.get(key_of(tag), 0.0)


def _as_probability(given: object) -> float:
    if not isinstance(given, int | float) or not 0 <= given <= 1 + _ROUNDING:
        raise BadAnswer("a tag's probability must be a number from 0 to 1")
    return float(given)


def _to_wire(question: Question[Any], given: Any) -> dict[str, Any]:
    if isinstance(given, Noul):
        return {"type": "noul", "noul": float(given.probability)}
    if isinstance(given, Box):
        return {"type": "box", "box": given.to_dict()["value"], "confidence": given.confidence}
    kind, options = question._kind, question._options
    if not isinstance(given, Choice | Score):
        if kind == "noul":
            return {"type": kind, "noul": float(given) if isinstance(given, int | float) else given}
        if kind == "box":
            raise BadAnswer("expected a Box")
        return _from_weights(kind, options, given if isinstance(given, Mapping) else {given: 1.0})
    return {
        "type": type(given).__name__.lower(),
        "choice": _wire_key(options, given.value),
        "score": getattr(given, "expected", None),
        "confidence": given.confidence,
        "probabilities": {_wire_key(options, k): p for k, p in given.probabilities.items()},
    }


def _from_weights(kind: str, options: Options, weights: Mapping[Any, float]) -> dict[str, Any]:
    sent = {_wire_key(options, option): weight for option, weight in weights.items()}
    probabilities = [sent.get(key, 0.0) for key in options.keys]
    if not sum(probabilities) > 0:
        raise BadAnswer("no option has any probability")
    pick = options.keys[probabilities.index(max(probabilities))]
    return {
        "type": kind,
        "choice": pick,
        "score": expected_level(probabilities),
        "probabilities": sent,
    }


def _wire_key(options: Options, option: object) -> str:
    if option in options.by_value:
        return options.keys[options.by_value[option]]
    for key, value, text in zip(options.keys, options.values, options.descriptions, strict=True):
        if option is not None and option in (key_of(value), text):
            return key
    raise BadAnswer(f"{option!r} was never offered")
