"""One question's correction, with its figures and thresholds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from minos_core import Question
from minos_core.internal import Correction, distribution_of, key_of, wording_of
from minos_data._calibration.fitting import Fit, choose_and_fit, folds_of
from minos_data._evaluation.guarantees import Targets
from minos_data._evaluation.question_report import Example, QuestionReport
from minos_data._evaluation.statistics import paired_interval
from minos_data._evaluation.summarising import summarise
from minos_data._tables.cells import as_text

_LOWER_TARGETS = [percent / 100 for percent in range(99, 49, -1)]


class Calibrated(NamedTuple):
    correction: Correction
    before: QuestionReport
    after: QuestionReport
    examples: list[Example]  # with their corrected answers


def calibrate_question(
    question: Question[Any], examples: Sequence[Example], targets: Targets
) -> Calibrated:
    """The figures come from corrections that were chosen and fitted without the row's own text."""
    places: dict[str, int] = {}  # of each distinct text
    text_places = [places.setdefault(as_text(e.state).strip(), len(places)) for e in examples]
    distinct = list(dict(zip(text_places, examples, strict=True)).values())
    values = [key_of(option) for option in question.options] or [True, False]
    rows = np.array([distribution_of(question, each.given) for each in distinct])
    labels = np.array([values.index(each.label) for each in distinct])
    final = choose_and_fit(rows, labels)
    without: dict[int, Correction] = {}
    for held in folds_of(len(distinct)):
        correction = _as_correction(question, final and choose_and_fit(rows[~held], labels[~held]))
        without |= dict.fromkeys(np.flatnonzero(held).tolist(), correction)
    corrected = []
    for place, each in zip(text_places, examples, strict=True):
        answer = without[place].apply(question, each.given)
        corrected.append(
            structs.replace(each, answer=key_of(answer.value), certainty=answer.certainty)
        )
    before, after = (summarise(question, e, len(e), len(e)) for e in (examples, corrected))
    thresholds, within_reach = _thresholds(question, after, targets)
    figures = _figures(before, after, len(distinct), examples, corrected) | within_reach
    correction = structs.replace(
        _as_correction(question, final), thresholds=thresholds, figures=figures
    )
    return Calibrated(correction, before, after, corrected)


def _as_correction(question: Question[Any], fit: Fit | None) -> Correction:
    if fit is None:
        return Correction(wording=wording_of(question))
    return Correction(
        wording=wording_of(question),
        floor=fit.floor,
        scale=fit.scale,
        bias=tuple(fit.bias.tolist()),
        matrix=() if fit.matrix is None else tuple(map(tuple, fit.matrix.tolist())),
    )


def _thresholds(
    question: Question[Any], report: QuestionReport, targets: Targets
) -> tuple[dict[str, float | None], dict[str, Any]]:
    """The thresholds by kind, and figures about each."""
    finders: dict[str, Any] = {"accuracy": report.threshold_for}
    if question.kind == "noul":
        finders |= {"recall": report.cutoff_for, "precision": report.cutoff_for_precision}
    thresholds: dict[str, float | None] = {}
    figures: dict[str, Any] = {}
    for kind, find in finders.items():
        if (target := getattr(targets, kind)) is None:
            continue
        about = figures[f"target_{kind}"] = {"target": target}
        if (found := find(target)) is None:
            thresholds[kind] = None
            about["within_reach"] = next(
                (t for t in _LOWER_TARGETS if t < target and find(t)), None
            )
        elif kind == "accuracy":
            thresholds[kind], about["answered"] = found.threshold, round(found.coverage, 4)
        else:
            thresholds[kind] = found.probability
            about |= {"recall": round(found.recall, 4), "precision": round(found.precision, 4)}
    return thresholds, figures


def _figures(
    before: QuestionReport,
    after: QuestionReport,
    texts: int,
    raw: Sequence[Example],
    corrected: Sequence[Example],
) -> dict[str, Any]:
    changes = {
        as_text(one.state).strip(): (other.answer == other.label) - (one.answer == one.label)
        for one, other in zip(raw, corrected, strict=True)
    }
    fixed, broken = (list(changes.values()).count(change) for change in (1, -1))
    low, high = paired_interval(fixed, broken, texts)
    # Where texts repeat, the gain on rows may differ from that on texts. The interval covers both.
    shift = (after.accuracy or 0) - (before.accuracy or 0) - (fixed - broken) / texts
    pairs = {
        "accuracy": (before.accuracy, after.accuracy),
        "gain_interval": (max(-1, low + min(shift, 0)), min(1, high + max(shift, 0))),
        "calibration_error": (before.ece, after.ece),
    }
    rounded = {name: [round(each or 0, 6) for each in pair] for name, pair in pairs.items()}
    return {"labelled": before.answered, **rounded}
