"""Turns questions into hypotheses, and their probabilities into System One answers."""

from collections.abc import Sequence
from typing import Any

from minos_core import DecisionResponse, Question, QuestionSet
from minos_core.authoring import as_text


def hypotheses(question: Question[Any]) -> list[str]:
    """One statement for each outcome: yes then no, or the options or levels in order."""
    criteria = question.criteria
    if question.kind == "score":
        return [_line(text) for text in criteria.values()]
    if question.kind == "choice":
        topics = (
            ": ".join(filter(None, [key.replace("_", " "), _line(text)]))
            for key, text in criteria.items()
        )
        return [f"This text is about {topic.rstrip('.')}." for topic in topics]
    asked = _line(question.instructions)
    return [
        " ".join(filter(None, [asked, word, _line(criteria[side])]))
        for side, word in (("true", "Yes."), ("false", "No."))
    ]


def _line(content: object) -> str:
    return as_text(content).replace("\n", ". ")


def wire_answers(questions: QuestionSet, spreads: Sequence[Sequence[float]]) -> dict[str, Any]:
    """`spreads` holds each question's probabilities, in the order of its hypotheses."""
    given = {
        name: dict(zip(question.options, spread, strict=True)) if question.options else spread[0]
        for (name, question), spread in zip(questions.items(), spreads, strict=True)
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
