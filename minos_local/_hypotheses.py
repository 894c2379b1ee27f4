"""Turns questions into hypotheses, and their probabilities into System One answers."""

from collections.abc import Sequence
from typing import Any

from minos_core import Question
from minos_core._answers.confidence import choice_confidence, expected_level, score_confidence
from minos_core._questions.content import as_text


def hypotheses(question: Question[Any]) -> list[str]:
    """One statement for each outcome: yes then no, or the options or levels in order."""
    options = question._options
    if question.kind == "score":
        return [_line(text) for text in options.descriptions]
    if question.kind == "choice":
        topics = (
            ": ".join(filter(None, [key.replace("_", " "), _line(text)]))
            for key, text in zip(options.keys, options.descriptions, strict=True)
        )
        return [f"This text is about {topic.rstrip('.')}." for topic in topics]
    asked, sides = _line(question._wire.get("instructions")), question._wire.get("criteria", {})
    return [
        " ".join(filter(None, [asked, word, _line(sides.get(side))]))
        for side, word in (("true", "Yes."), ("false", "No."))
    ]


def _line(content: object) -> str:
    return as_text(content).replace("\n", ". ")


def wire_answer(question: Question[Any], probabilities: Sequence[float]) -> dict[str, Any]:
    keys, shown = question._options.keys, [round(p, 4) for p in probabilities]
    if question.kind == "noul":
        return {"type": "noul", "noul": shown[0]}
    answer = {"type": question.kind, "probabilities": dict(zip(keys, shown, strict=True))}
    if question.kind == "choice":
        pick = keys[probabilities.index(max(probabilities))]
        return {**answer, "choice": pick, "confidence": round(choice_confidence(probabilities), 4)}
    return {
        **answer,
        "score": round(expected_level(probabilities), 4),
        "confidence": round(score_confidence(probabilities), 4),
        "legend": dict(zip(keys, question._options.descriptions, strict=True)),
    }
