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
from minos_core.authoring import key_of
from minos_data._evaluation import guarantees, statistics
from minos_data._evaluation.guarantees import Cutoff
from minos_data._evaluation.statistics import Bin, Threshold
from minos_data._jobs.selection import is_blank
from minos_data._tables.cells import as_text

_CONFUSIONS_KEPT = 5
_STEPS = 1000
_ENOUGH_TO_MISS, _MISSED_SHOWN = 5, 3


class Confusion(Struct, frozen=True):
    label: Any
    answer: Any
    count: int


class Example(Struct, frozen=True):
    """One labelled answer. `line` is its line in a text file or a sheet, or else its row.

    `cells` are all of that row's, by column.
    """

    line: int
    question: str
    label: Any
    answer: Any
    certainty: float
    state: Any
    cells: dict[str, Any] = {}


class ClassReport(Struct, frozen=True):
    """`support` is how many rows have this label. A share of nothing is 0."""

    precision: float
    recall: float
    f1: float
    support: int


class QuestionReport(Struct, frozen=True, kw_only=True):
    """One question's figures. Those that need an answer are None if no call gave one.

    `classes` and `confusion` (by label, then by answer) name a noul's sides `yes` and `no`. `brier`
    and `precision_recall` are for a noul, and `mean_distance`, in levels, for a score. `warnings`
    says in words what accuracy alone would hide.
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
        """The lowest threshold above which accuracy reaches the target, with 95% confidence.

        That allows for the search among thresholds. None if the rows support none. A target that is
        not above 0 and at most 1 raises `ValueError`.
        """
        guarantees.check_target("target_accuracy", target_accuracy)
        return guarantees.guaranteed_threshold(self.thresholds, target_accuracy)

    def cutoff_for(self, target_recall: float) -> Cutoff | None:
        """For a noul: the highest probability of yes to act at, so as to catch that share of yeses.

        It holds with 95% confidence. None if too few rows are labelled yes.
        """
        guarantees.check_target("target_recall", target_recall)
        positives = self.classes["yes"].support if self.precision_recall else 0
        return guarantees.guaranteed_cutoff(self.precision_recall, positives, target_recall)

    def advice(
        self, target_accuracy: float | None, target_recall: float | None = None
    ) -> list[str]:
        """A sentence for each target that is given and applies."""
        said = []
        if target_accuracy is not None and self.answered:
            said.append(
                f"For {100 * target_accuracy:g}% accuracy, {self._on_accuracy(target_accuracy)}."
            )
        if target_recall is not None and self.brier is not None:
            said.append(f"For {100 * target_recall:g}% recall, {self._on_recall(target_recall)}.")
        return said

    def _on_accuracy(self, target: float) -> str:
        if found := self.threshold_for(target):
            return f"use the threshold {found.threshold:g}, which covers {found.coverage:.1%}"
        more = guarantees.labels_lacking(self.thresholds, target)
        least = guarantees.fewest_to_pass(target)
        if more:
            hope = f"about {more:,} more labels might give one"
        elif self.answered < least < math.inf:
            hope = f"that takes at least {least:,} labels"
        else:
            hope = "more labels are unlikely to help"
        return f"the data cannot support a threshold; {hope}"

    def _on_recall(self, target: float) -> str:
        if found := self.cutoff_for(target):
            return (
                f"act at a probability of yes of {found.probability:g} or more; here that finds "
                f"{found.recall:.1%}, with a precision of {found.precision:.1%}"
            )
        least = guarantees.fewest_to_pass(target)
        need = f"it takes at least {least:,} rows labelled yes" if target < 1 else "no sample can"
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
    """`examples` has one for each labelled row that was answered.

    Unless `is_state_the_text`, rows repeat each other only if they also got the same answer.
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
        **(_of_a_noul(examples) if question.kind == "noul" else {}),
        **({"mean_distance": _distance(pairs, values)} if question.kind == "score" else {}),
    )
    if len(distinct := _distinct(examples, is_state_the_text)) < count:
        report = _with_repeats_once(report, distinct)
    return msgspec.structs.replace(report, warnings=[*report.warnings, *_warnings(report)])


def _distinct(examples: Sequence[Example], is_state_the_text: bool) -> list[Example]:
    """The first example of each text."""
    firsts: dict[object, Example] = {}
    for place, each in enumerate(examples):
        text = as_text(each.state).strip() if not is_blank(each.state) else place
        firsts.setdefault(text if is_state_the_text else (text, each.answer, each.certainty), each)
    return list(firsts.values())


def _with_repeats_once(report: QuestionReport, distinct: Sequence[Example]) -> QuestionReport:
    observations = [(each.certainty, each.label == each.answer) for each in distinct]
    thresholds = statistics.with_repeats_once(report.thresholds, observations)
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


def _chance_of_yes(example: Example) -> float:
    return example.certainty if example.answer else 1 - example.certainty


def _step(example: Example) -> int:
    """Rounded down, so that a cut-off is a number to type and errs on the side of recall."""
    return math.floor(round(_chance_of_yes(example) * _STEPS, 6))


def _of_a_noul(examples: Sequence[Example]) -> dict[str, Any]:
    chances = [(_chance_of_yes(each), each.label) for each in examples]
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
    said, baseline = [], report.majority_baseline or 0.0
    if report.interval is not None and report.interval[0] <= baseline:
        commonest = max(report.classes, key=lambda name: report.classes[name].support)
        how = "no better" if (report.accuracy or 0.0) <= baseline else "not clearly better"
        said.append(
            f"It is {how} than the majority: always answering {commonest!r} is right "
            f"{baseline:.1%} of the time."
        )
    missed = [
        (n, c) for n, c in report.classes.items() if c.support >= _ENOUGH_TO_MISS and c.recall < 0.5
    ]
    for name, each in sorted(missed, key=lambda pair: pair[1].recall)[:_MISSED_SHOWN]:
        found = round(each.recall * each.support)
        said.append(f"It misses most of {name!r}: it finds {found} of {each.support}.")
    if len(missed) > _MISSED_SHOWN:
        said.append(f"It misses most of {len(missed) - _MISSED_SHOWN} more classes too.")
    return said
