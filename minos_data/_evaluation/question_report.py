"""What a labelled run found about one question."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from minos_data._evaluation import guarantees
from minos_data._evaluation.guarantees import Cutoff
from minos_data._evaluation.statistics import Bin, Threshold
from minos_data._jobs.columns import tags_cell


class Confusion(Struct, frozen=True):
    label: Any
    answer: Any
    count: int


class Example(Struct, frozen=True):
    """One answer and its label.

    `line` is the row's line in a text file or a sheet, or else its number from 1. `cells` is the
    whole row, by column. `share` is its `picked_share`, if `suggest` wrote one. `given` is the
    answer object, unless the answer was read from a table.
    """

    line: int
    question: str
    label: Any
    answer: Any
    certainty: float
    state: Any
    cells: dict[str, Any] = {}
    share: float | None = None
    given: Any = None


class ClassReport(Struct, frozen=True):
    """One class's figures. `support` is how many rows have this label. 0 / 0 counts as 0."""

    precision: float
    recall: float
    f1: float
    support: int


class GroupReport(Struct, frozen=True):
    """The accuracy on the rows that have one value in a column."""

    answered: int
    accuracy: float | None
    interval: tuple[float, float] | None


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
            Each tag is a class, and an answer is right only if all its tags are.
        confusion: The confusion matrix, by label and then by answer.
        macro_precision: The mean precision of the classes.
        macro_recall: The mean recall of the classes.
        macro_f1: The mean F1 of the classes.
        brier: For a noul, the Brier score.
        precision_recall: For a noul, precision and recall at each cut-off, from the lowest up.
        mean_distance: For a score, the mean distance between answer and label, in levels.
        groups: With `by`, the accuracy for each value of that column.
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
    groups: dict[str, GroupReport] = {}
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

    def cutoff_for_precision(self, target_precision: float) -> Cutoff | None:
        """For a noul, find the lowest probability cut-off that reaches `target_precision`.

        Of the rows at or above it, that share is truly yes, with 95% confidence.

        Returns:
            The cut-off, or None if the rows support none or the question is not a noul.

        Raises:
            ValueError: The target is not above 0 and at most 1.
        """
        guarantees.check_target("target_precision", target_precision)
        return guarantees.guaranteed_precision(self.precision_recall, target_precision)

    def advice(
        self,
        target_accuracy: float | None,
        target_recall: float | None = None,
        target_precision: float | None = None,
    ) -> list[str]:
        """Say in words what `threshold_for` and the two cut-offs find, and how to use each.

        Returns:
            A sentence or two for each target that is not None and applies to this question.
        """
        is_noul = self.brier is not None
        kinds = (
            ("accuracy", target_accuracy, self._accuracy_advice, self.answered),
            ("recall", target_recall, self._recall_advice, is_noul),
            ("precision", target_precision, self._precision_advice, is_noul),
        )
        return [
            f"For {100 * target:g}% {kind}, {advise(target)}."
            for kind, target, advise, applies in kinds
            if target is not None and applies
        ]

    def _accuracy_advice(self, target: float) -> str:
        if found := self.threshold_for(target):
            return (
                f"use the threshold {found.threshold:g}, which covers {found.coverage:.1%}. "
                f"In code: answer.if_sure({found.threshold:g})"
            )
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
            return _use_cutoff(found)
        least = guarantees.min_rows_to_pass(target)
        need = (
            f"it takes at least {least:,} rows labelled yes"
            if target < 1
            else "no sample can prove 100%"
        )
        return f"the data cannot support a cut-off; {need}"

    def _precision_advice(self, target: float) -> str:
        if found := self.cutoff_for_precision(target):
            return _use_cutoff(found)
        least = guarantees.min_rows_to_pass(target)
        yeses = max((round(math.prod(each.flagged)) for each in self.precision_recall), default=0)
        if target == 1:
            need = "no sample can prove 100%"
        elif yeses >= least:
            need = f"of the {least:,} or more rows that are likeliest to be yes, too many are no"
        else:
            need = f"it takes at least {least:,} rows labelled yes, and there are {yeses:,}"
            if yeses:
                need += f", so about {math.ceil(self.answered * least / yeses):,} labels in all"
        return f"the data cannot support a cut-off; {need}"

    def __repr__(self) -> str:
        accuracy = "None" if self.accuracy is None else f"{self.accuracy:.3f}"
        return f"QuestionReport(answered={self.answered}, accuracy={accuracy})"


def _use_cutoff(found: Cutoff) -> str:
    return (
        f"act at a probability of yes of {found.probability:g} or more; here that finds "
        f"{found.recall:.1%}, with a precision of {found.precision:.1%}. "
        f"In code: answer.probability >= {found.probability:g}"
    )


def class_name(value: object) -> str:
    if isinstance(value, tuple):
        return tags_cell(value)
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)
