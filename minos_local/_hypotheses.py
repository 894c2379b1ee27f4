"""Turns questions into hypotheses, and their probabilities into System One answers."""

from collections.abc import Sequence
from typing import Any

from minos_core import DecisionResponse, Question, QuestionSet
from minos_core.authoring import as_text


def descriptions(question: Question[Any]) -> list[str]:
    """What each outcome is about: yes then no, or the options or levels in order.

    A side of a noul may have none, and is then empty.
    """
    criteria = question.criteria
    if question.kind == "choice":
        return [
            ": ".join(filter(None, [key.replace("_", " "), _line(text)]))
            for key, text in criteria.items()
        ]
    if question.kind == "score":
        return [_line(text) for text in criteria.values()]
    return [_line(criteria["true"]), _line(criteria["false"])]


def hypotheses(question: Question[Any]) -> list[str]:
    """One statement for each outcome, in the order of `descriptions`."""
    described = descriptions(question)
    if question.kind == "score":
        return described
    if question.kind == "choice":
        return [f"This text is about {topic.rstrip('.')}." for topic in described]
    asked = _line(question.instructions)
    return [
        " ".join(filter(None, [asked, word, side]))
        for word, side in zip(("Yes.", "No."), described, strict=True)
    ]


def _line(content: object) -> str:
    return as_text(content).replace("\n", ". ")


def wire_answers(
    questions: QuestionSet, distributions: Sequence[Sequence[float]]
) -> dict[str, Any]:
    """`distributions` holds each question's probabilities, in the order of its hypotheses."""
    given = {
        name: dict(zip(question.options, distribution, strict=True))
        if question.options
        else distribution[0]
        for (name, question), distribution in zip(questions.items(), distributions, strict=True)
    }
    answers = DecisionResponse(questions, given)  # works out the picks and the confidences
    return {name: _wire_answer(questions[name], answers[name]) for name in questions}


def _wire_answer(question: Question[Any], answer: Any) -> dict[str, Any]:
    if question.kind == "noul":
        return {"type": "noul", "noul": round(answer.probability, 4)}
    shown = (round(share, 4) for share in answer.probabilities.values())
    wire = {
        "type": question.kind,
        "probabilities": dict(zip(question.criteria, shown, strict=True)),
        "confidence": round(answer.confidence, 4),
    }
    if question.kind == "choice":
        return {**wire, "choice": answer.value}
    return {**wire, "score": round(answer.expected, 4), "legend": question.criteria}
