"""Calibration on real answers, beside scikit-learn's, and its thresholds in simulations."""

import warnings
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV

from benchmarks.measuring import FULL, Effort, print_table
from minos_core import Choice, choice
from minos_data._calibration.fitting import choose_and_fit
from minos_data._calibration.question import calibrate_question
from minos_data._evaluation.guarantees import Targets
from minos_data._evaluation.question_report import Example
from minos_data._evaluation.statistics import calibration_bins, calibration_error

_SPLITS, _HELD_BACK = 20, 600


def run(effort: Effort) -> None:
    if effort is FULL:
        _on_real_answers()
    given, missed = missed_thresholds(1000 if effort is FULL else 2)
    header = ["Simulations with a threshold", "Of those, under 85% right"]
    print_table("Thresholds for 85%, from 300 labels", header, [[str(given), str(missed)]])


def _on_real_answers() -> None:
    from benchmarks.real_answers import SETS, answers

    table = []
    for name in SETS:
        rows, labels = answers(name)
        for count in (n for n in (100, 300, 1000) if n + _HELD_BACK <= len(labels)):
            figures = np.mean(
                [_split(rows, labels, count, seed) for seed in range(_SPLITS)], axis=0
            )
            cells = [f"{right:.1%}, {error:.3f}, {share:.0%}" for right, error, share in figures]
            table.append([name, f"{count:,}", *cells])
    title = "On held-back rows: accuracy, calibration error, and the share answered at 95% right"
    print_table(title, ["Data", "Labels", "Raw", "Minos", "scikit-learn"], table)


class _Raw(ClassifierMixin, BaseEstimator):
    """The model's own probabilities, as a classifier."""

    def fit(self, rows: Any, labels: Any = None) -> "_Raw":
        self.classes_ = np.arange(rows.shape[1])
        return self

    def predict_proba(self, rows: Any) -> Any:
        return rows

    def predict(self, rows: Any) -> Any:
        return rows.argmax(axis=1)


def _split(rows: Any, labels: Any, count: int, seed: int) -> list[tuple[float, ...]]:
    from sklearn.frozen import FrozenEstimator  # newer than the oldest that the tests run on

    order = np.random.default_rng(seed).permutation(len(labels))
    known, held = order[:count], order[-_HELD_BACK:]
    fit = choose_and_fit(rows[known], labels[known])
    ours = rows[held] if fit is None else np.exp(fit.log_chances(rows[held]))
    # scikit-learn needs a label for every option, so a missing one gets a row that is sure of it.
    missing = np.setdiff1d(np.arange(rows.shape[1]), labels[known])
    given = np.vstack([rows[known], np.eye(rows.shape[1])[missing]])
    everything = [(np.arange(len(given)),) * 2]
    with warnings.catch_warnings(action="ignore"):
        theirs = CalibratedClassifierCV(FrozenEstimator(_Raw().fit(rows)), cv=everything)
        theirs.fit(given, np.concatenate([labels[known], missing]))
    return [
        _figures(each, labels[held])
        for each in (rows[held], ours, theirs.predict_proba(rows[held]))
    ]


def _figures(chances: Any, labels: Any) -> tuple[float, ...]:
    certainties, is_right = chances.max(axis=1), chances.argmax(axis=1) == labels
    error = calibration_error(calibration_bins(list(zip(certainties, is_right, strict=True))))
    surest_first = is_right[np.argsort(-certainties)]
    enough = np.flatnonzero(surest_first.cumsum() >= 0.95 * np.arange(1, len(labels) + 1))
    return is_right.mean(), error, (enough.max(initial=-1) + 1) / len(labels)


def simulated(
    seed: int, count: int, options: int, bias: float = 0, sharpness: float = 1
) -> tuple[Any, Any]:
    """A model's probabilities and the labels. By default the model is calibrated."""
    draw = np.random.default_rng(seed)
    logits = 3 * draw.normal(size=(count, options))
    labels = (logits + draw.gumbel(size=logits.shape)).argmax(axis=1)
    return softmax(sharpness * (logits + bias * draw.normal(size=options)), axis=1).round(2), labels


def missed_thresholds(simulations: int, target: float = 0.85) -> tuple[int, int]:
    """How many gave a threshold, and how many of those missed the target on 5,000 new rows."""
    question, given, missed = choice("?", ["0", "1"]), 0, 0
    for seed in range(simulations):
        rows, labels = simulated(seed, 5300, 2, bias=seed % 3, sharpness=1 + seed % 2)
        noisy = np.where(np.arange(5300) % 12 == 0, 1 - labels, labels)  # so that the target binds
        raw = [Choice(str(row.argmax()), row.max(), {"0": row[0], "1": row[1]}) for row in rows]
        examples = [
            Example(n, "q", str(noisy[n]), each.value, each.certainty, n, given=each)
            for n, each in enumerate(raw[:300])
        ]
        correction = calibrate_question(question, examples, Targets(target)).correction
        if (threshold := correction.thresholds["accuracy"]) is not None:
            later = zip(
                (correction.apply(question, each) for each in raw[300:]), noisy[300:], strict=True
            )
            right = [each == str(label) for each, label in later if each.certainty >= threshold]
            given, missed = given + 1, missed + (bool(right) and sum(right) < target * len(right))
    return given, missed
