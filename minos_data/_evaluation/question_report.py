"""What a labelled run found about one question."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import msgspec
from msgspec import Struct

from minos_core import Question
from minos_core.internal import key_of
from minos_data._evaluation import guarantees, statistics
from minos_data._evaluation.guarantees import Cutoff
from minos_data._evaluation.statistics import Bin, Threshold
from minos_data._jobs.selection import is_blank
from minos_data._tables.cells import as_text

_CONFUSIONS_KEPT = 5
_STEPS = 1000  # cut-offs are multiples of 1 / _STEPS
_MIN_SUPPORT_TO_WARN, _MISSED_SHOWN = 5, 3


class Confusion(Struct, frozen=True):
    label: Any
    answer: Any
    count: int


class Example(Struct, frozen=True):
    """One answer and its label.

    `line` is the row's line in a text file or a sheet, or else its number from 1. `cells` is the
    whole row, by column.
    """

    line: int
    question: str
    label: Any
    answer: Any
    certainty: float
    state: Any
    cells: dict[str, Any] = {}


class ClassReport(Struct, frozen=True):
    """One class's figures. `support` is how many rows have this label. 0 / 0 counts as 0."""

    precision: float
    recall: float
    f1: float
    support: int


class QuestionReport(Struct, frozen=True, kw_only=True):
    """The figures for one question. With no answers, accuracy and all after it are None or empty.

    Attributes:
        labelled: How many rows have a label for this question.
        unlabelled: How many do not.
        answered: How many labelled rows got an answer.
        failed: How many labelled rows did not.
        coverage: `answered` as a share of `labelled`.
        accuracy: The share of the answers that are right.
        interval: The 95% interval of `accuracy`.
        majority_baseline: The accuracy of always giving the commonest label.
        ece: The expected calibration error.
        confusions: The five commonest pairs of a label and a wrong answer.
        bins: Accuracy by range of certainty, as in a reliability diagram.
        thresholds: Coverage and accuracy at each certainty threshold, from the lowest up.
        classes: Precision, recall, F1 and support by class. A noul's classes are `yes` and `no`.
        confusion: The confusion matrix, by label and then by answer.
        macro_precision: The mean precision of the classes.
        macro_recall: The mean recall of the classes.
        macro_f1: The mean F1 of the classes.
        brier: For a noul, the Brier score.
        precision_recall: For a noul, precision and recall at each cut-off, from the lowest up.
        mean_distance: For a score, the mean distance between answer and label, in levels.
        warnings: Problems that accuracy alone would hide, in words. There may be some even with no
            answers.
    """

    labelled: int
    unlabelled: int
    answered: int
    failed: int
    coverage: float
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    majority_baseline: float | None = None
    ece: float | None = None
    confusions: Sequence[Confusion] = ()
    bins: Sequence[Bin] = ()
    thresholds: Sequence[Threshold] = ()
    classes: dict[str, ClassReport] = {}
    confusion: dict[str, dict[str, int]] = {}
    macro_precision: float | None = None
    macro_recall: float | None = None
    macro_f1: float | None = None
    brier: float | None = None
    precision_recall: Sequence[Cutoff] = ()
    mean_distance: float | None = None
    warnings: Sequence[str] = ()

    def threshold_for(self, target_accuracy: float) -> Threshold | None:
        """Find the lowest certainty threshold that reaches `target_accuracy`, with 95% confidence.

        The confidence allows for having tried many thresholds.

        Returns:
            The threshold with its coverage and accuracy, or None if the rows support none.

        Raises:
            ValueError: The target is not above 0 and at most 1.
        """
        guarantees.check_target("target_accuracy", target_accuracy)
        return guarantees.guaranteed_threshold(self.thresholds, target_accuracy)

    def cutoff_for(self, target_recall: float) -> Cutoff | None:
        """For a noul, find the highest probability cut-off that reaches `target_recall`.

        Treating every probability of yes at or above it as a yes gives that recall, with 95%
        confidence.

        Returns:
            The cut-off, or None if too few rows are labelled yes or the question is not a noul.

        Raises:
            ValueError: The target is not above 0 and at most 1.
        """
        guarantees.check_target("target_recall", target_recall)
        positives = self.classes["yes"].support if self.precision_recall else 0
        return guarantees.guaranteed_cutoff(self.precision_recall, positives, target_recall)

    def advice(
        self, target_accuracy: float | None, target_recall: float | None = None
    ) -> list[str]:
        """Say in words what `threshold_for` and `cutoff_for` find.

        Returns:
            A sentence for each target that is not None and applies to this question.
        """
        sentences = []
        if target_accuracy is not None and self.answered:
            advice = self._accuracy_advice(target_accuracy)
            sentences.append(f"For {100 * target_accuracy:g}% accuracy, {advice}.")
        if target_recall is not None and self.brier is not None:
            sentences.append(
                f"For {100 * target_recall:g}% recall, {self._recall_advice(target_recall)}."
            )
        return sentences

    def _accuracy_advice(self, target: float) -> str:
        if found := self.threshold_for(target):
            return f"use the threshold {found.threshold:g}, which covers {found.coverage:.1%}"
        more = guarantees.labels_needed(self.thresholds, target)
        least = guarantees.min_rows_to_pass(target)
        if more:
            outlook = f"about {more:,} more labels might give one"
        elif self.answered < least < math.inf:
            outlook = f"that takes at least {least:,} labels"
        else:
            outlook = "more labels are unlikely to help"
        return f"the data cannot support a threshold; {outlook}"

    def _recall_advice(self, target: float) -> str:
        if found := self.cutoff_for(target):
            return (
                f"act at a probability of yes of {found.probability:g} or more; here that finds "
                f"{found.recall:.1%}, with a precision of {found.precision:.1%}"
            )
        least = guarantees.min_rows_to_pass(target)
        need = (
            f"it takes at least {least:,} rows labelled yes"
            if target < 1
            else "no sample can prove 100%"
        )
        return f"the data cannot support a cut-off; {need}"

    def __repr__(self) -> str:
        accuracy = "None" if self.accuracy is None else f"{self.accuracy:.3f}"
        return f"QuestionReport(answered={self.answered}, accuracy={accuracy})"


def class_name(value: object) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def summarise(
    question: Question[Any],
    examples: Sequence[Example],
    labelled: int,
    rows: int,
    warnings: Sequence[str] = (),
    is_state_the_text: bool = True,
) -> QuestionReport:
    """Work out one question's figures. `examples` has one for each answered, labelled row.

    Rows with the same state count as repeats. If `is_state_the_text` is false, the state may not be
    what was sent, so repeats must also have the same answer and certainty.
    """
    count = len(examples)
    report = QuestionReport(
        labelled=labelled,
        unlabelled=rows - labelled,
        answered=count,
        failed=labelled - count,
        coverage=count / labelled if labelled else 0.0,
        warnings=warnings,
    )
    if not examples:
        return report
    values = [key_of(option) for option in question.options] or [True, False]
    observations = [(each.certainty, each.label == each.answer) for each in examples]
    right = sum(is_right for _, is_right in observations)
    pairs = Counter((each.label, each.answer) for each in examples)
    wrong = [(pair, n) for pair, n in pairs.most_common() if pair[0] != pair[1]]
    bins = statistics.calibration_bins(observations)
    seen = [value for value in values if any(value in pair for pair in pairs)]
    confusion = {class_name(a): {class_name(b): pairs[a, b] for b in seen} for a in seen}
    classes = {name: _class_report(name, confusion) for name in confusion}
    report = msgspec.structs.replace(
        report,
        accuracy=right / count,
        interval=statistics.wilson_interval(right, count),
        majority_baseline=max(each.support for each in classes.values()) / count,
        ece=statistics.calibration_error(bins),
        confusions=[Confusion(*pair, n) for pair, n in wrong[:_CONFUSIONS_KEPT]],
        bins=bins,
        thresholds=statistics.coverage_curve(observations, labelled),
        classes=classes,
        confusion=confusion,
        macro_precision=fmean(each.precision for each in classes.values()),
        macro_recall=fmean(each.recall for each in classes.values()),
        macro_f1=fmean(each.f1 for each in classes.values()),
        **(_noul_figures(examples) if question.kind == "noul" else {}),
        **({"mean_distance": _distance(pairs, values)} if question.kind == "score" else {}),
    )
    if len(distinct := _distinct(examples, is_state_the_text)) < count:
        report = _adjust_for_repeats(report, distinct)
    return msgspec.structs.replace(report, warnings=[*report.warnings, *_warnings(report)])


def _distinct(examples: Sequence[Example], is_state_the_text: bool) -> list[Example]:
    """The first example of each text."""
    firsts: dict[object, Example] = {}
    for place, each in enumerate(examples):
        text = as_text(each.state).strip() if not is_blank(each.state) else place
        firsts.setdefault(text if is_state_the_text else (text, each.answer, each.certainty), each)
    return list(firsts.values())


def _adjust_for_repeats(report: QuestionReport, distinct: Sequence[Example]) -> QuestionReport:
    observations = [(each.certainty, each.label == each.answer) for each in distinct]
    thresholds = statistics.adjust_for_repeats(report.thresholds, observations)
    yeses = sorted(_step(each) for each in distinct if each.label is True)
    cutoffs = []
    for cutoff in report.precision_recall if yeses else ():
        missed = bisect_left(yeses, round(cutoff.probability * _STEPS))
        cutoffs.append(
            msgspec.structs.replace(cutoff, distinct=(len(yeses), 1 - missed / len(yeses)))
        )
    warning = (
        f"{report.answered - len(distinct):,} rows repeat another's text. Intervals and thresholds "
        f"rest on the {len(distinct):,} distinct texts."
    )
    return msgspec.structs.replace(
        report,
        interval=thresholds[0].interval,
        thresholds=thresholds,
        precision_recall=cutoffs,
        warnings=[*report.warnings, warning],
    )


def _class_report(name: str, confusion: dict[str, dict[str, int]]) -> ClassReport:
    found, support = confusion[name][name], sum(confusion[name].values())
    given = sum(answers[name] for answers in confusion.values())
    return ClassReport(
        found / (given or 1), found / (support or 1), 2 * found / (given + support), support
    )


def _distance(pairs: Counter[tuple[Any, Any]], values: list[Any]) -> float:
    total = sum(n * abs(values.index(a) - values.index(b)) for (a, b), n in pairs.items())
    return total / pairs.total()


def _probability_of_yes(example: Example) -> float:
    return example.certainty if example.answer else 1 - example.certainty


def _step(example: Example) -> int:
    """The probability of yes in whole steps. Rounding down errs on the side of recall."""
    return math.floor(round(_probability_of_yes(example) * _STEPS, 6))


def _noul_figures(examples: Sequence[Example]) -> dict[str, Any]:
    chances = [(_probability_of_yes(each), each.label) for each in examples]
    steps = Counter((_step(each), each.label) for each in examples)
    positives, curve, found, flagged = sum(label for _, label in chances), [], 0, 0
    for step in sorted({step for step, _ in steps}, reverse=True):
        found += steps[step, True]
        flagged += steps[step, True] + steps[step, False]
        if positives:
            curve.append(Cutoff(step / _STEPS, found / positives, found / flagged))
    brier = fmean((chance - label) ** 2 for chance, label in chances)
    return {"brier": brier, "precision_recall": curve[::-1]}


def _warnings(report: QuestionReport) -> list[str]:
    sentences, baseline = [], report.majority_baseline or 0.0
    if report.interval is not None and report.interval[0] <= baseline:
        commonest = max(report.classes, key=lambda name: report.classes[name].support)
        how = "no better" if (report.accuracy or 0.0) <= baseline else "not clearly better"
        sentences.append(
            f"It is {how} than the majority: always answering {commonest!r} is right "
            f"{baseline:.1%} of the time."
        )
    missed = [
        (n, c)
        for n, c in report.classes.items()
        if c.support >= _MIN_SUPPORT_TO_WARN and c.recall < 0.5
    ]
    for name, each in sorted(missed, key=lambda pair: pair[1].recall)[:_MISSED_SHOWN]:
        found = round(each.recall * each.support)
        sentences.append(f"It misses most of {name!r}: it finds {found} of {each.support}.")
    if len(missed) > _MISSED_SHOWN:
        sentences.append(f"It misses most of {len(missed) - _MISSED_SHOWN} more classes too.")
    return sentences
