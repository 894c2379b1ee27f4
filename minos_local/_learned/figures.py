"""What `learn` reports about one question."""

from typing import Any

from minos_core import Question
from minos_core.internal import key_of
from minos_data import QuestionReport
from minos_local._learned.classifier import is_never_given
from minos_local._learned.examples import Examples
from minos_local._learned.fitting import HELD_OUT, option_names
from minos_local._learned.folder import Model

_OPTIONS_SHOWN = 12


def figures(
    name: str,
    question: Question[Any],
    model: Model,
    examples: Examples,
    report: QuestionReport | None,
    target_accuracy: float,
) -> dict[str, Any]:
    labels = [each[name] for example in examples.usable for each in example.labels if name in each]
    threshold = model.about.heads[name].threshold
    found: dict[str, Any] = {
        "labelled": len(labels),
        "measured": 0,
        "method": None,
        "accuracy": None,
        "interval": None,
        "ece": None,
        "threshold": threshold,
        "coverage": 0.0,
        "recall": {},
        "warnings": _about_unlabelled_options(name, question, model, set(labels)),
    }
    if report is None:
        cause = "no labels" if not labels else "no labelled rows that were picked at random"
        advice = (
            f"With {cause}, it cannot give an accuracy or a threshold, so every row is sent on."
        )
        return found | {"advice": advice}
    found |= {
        "measured": report.thresholds[0].evidence[0],
        "method": "cross-validation" if threshold is None else "held out",
        "accuracy": report.accuracy,
        "interval": report.interval,
        "ece": report.ece,
        "recall": {label: each.recall for label, each in report.classes.items() if each.support},
        "warnings": [*found["warnings"], *report.warnings],
    }
    if threshold is None:
        return found | {"advice": _without_threshold(target_accuracy)}
    coverage = next((t.coverage for t in report.thresholds if t.threshold >= threshold), 0.0)
    advice = (
        f"At a certainty of {threshold:g} or more it answers {coverage:.1%} of rows, "
        f"and is at least {100 * target_accuracy:g}% right with 95% confidence."
    )
    return found | {"coverage": coverage, "advice": advice}


def _without_threshold(target_accuracy: float) -> str:
    """More labels change the model too, so today's figures cannot say how many it will take."""
    start = (
        f"There is no threshold for {100 * target_accuracy:g}% accuracy, so every row is sent on."
    )
    if target_accuracy == 1:
        return f"{start} No number of labels can prove 100%, so choose a lower target."
    return (
        f"{start} More labels improve the model, and the evidence too: a threshold rests on one "
        f"labelled row in {HELD_OUT}, picked at random. A lower target needs fewer."
    )


def _about_unlabelled_options(
    name: str, question: Question[Any], model: Model, labels: set[Any]
) -> list[str]:
    values: list[Any] = [key_of(option) for option in question.options] or [True, False]
    names = option_names(values)
    if not model.arrays[f"{name}.weights"].any():
        return ["It has no labels and does not describe both yes and no, so it can only guess."]
    if never := [
        n for n, no in zip(names, is_never_given(model.arrays[f"{name}.bias"]), strict=True) if no
    ]:
        return [f"With no label and no description, it never gives: {', '.join(never)}."]
    if not labels:
        return ["It goes by the descriptions alone, which works for topics but not for tone."]
    missing = [n for n, value in zip(names, values, strict=True) if value not in labels]
    if not missing:
        return []
    listed = ", ".join(missing[:_OPTIONS_SHOWN])
    if len(missing) > _OPTIONS_SHOWN:
        listed += f" and {len(missing) - _OPTIONS_SHOWN} more"
    return [f"With no label, these are known only by their descriptions: {listed}."]
