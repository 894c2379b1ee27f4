"""Checks confirmed answers against the questions that were asked."""

from collections.abc import Iterable
from typing import Any

from msgspec import structs

from minos_core import Question, choice, noul, score, tags
from minos_core.authoring import Decision
from minos_data._evaluation.labels import Labels


def checked(decision: Decision, name: str, value: object) -> Any:
    """The answer's plain value. Raises `ValueError`."""
    asked = decision.questions.get(name)
    if asked is None or asked["type"] == "box":
        raise ValueError(
            f"no question {name!r} to confirm; there are {', '.join(decision.questions)}"
        )
    labels = Labels(_question(asked))
    # An int is a level's index. A string is matched against the levels' texts before their indexes.
    found = labels.read_answer(value) if type(value) is int else labels.read(value)
    if found is None:
        raise ValueError(f"the answer to {name!r} is blank")
    return found


def _question(asked: dict[str, Any]) -> Question[Any]:
    if asked["type"] == "noul":
        return noul("?")
    options, texts = asked["options"], list(asked["criteria"].values())
    if asked["type"] == "score" and type(options[0]) is int:
        return score("?", texts)
    described = dict(zip(map(str, options), texts, strict=True))
    make: Any = {"choice": choice, "score": score, "tags": tags}[asked["type"]]
    question: Question[Any] = make("?", described)
    return question


def with_outcomes(
    decision: Decision, outcomes: Iterable[tuple[dict[str, Any], str | None]]
) -> Decision:
    labels, rejected, signals = dict[str, Any](), dict[str, str](), list[str]()
    for given, signal in outcomes:
        if signal:
            signals.append(signal)
        for name, value in given.items():
            try:
                labels[name] = checked(decision, name, value)
                rejected.pop(name, None)
            except ValueError as error:
                rejected[name] = str(error)
    return structs.replace(decision, labels=labels, rejected=rejected, signals=signals)
