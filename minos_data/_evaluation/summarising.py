"""Works out one question's figures from its answers and labels."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import msgspec

from minos_core import Question
from minos_core.internal import key_of
from minos_data._evaluation import statistics
from minos_data._evaluation.guarantees import Cutoff
from minos_data._evaluation.question_report import (
    ClassReport,
    Confusion,
    Example,
    QuestionReport,
    class_name,
)
from minos_data._evaluation.repeats import draws
from minos_data._jobs.selection import is_blank
from minos_data._tables.cells import as_text

_CONFUSIONS_KEPT = 5
_STEPS = 1000  # cut-offs are multiples of 1 / _STEPS
_MIN_SUPPORT_TO_WARN, _MISSED_SHOWN = 5, 3


def summarise(
    question: Question[Any],
    examples: Sequence[Example],
    labelled: int,
    rows: int,
    warnings: Sequence[str] = (),
    is_state_the_text: bool = True,
    skipped: Sequence[float] = (),
) -> QuestionReport:
    """Work out one question's figures. `examples` has one for each answered, labelled row.

    Rows with the same state count as repeats. If `is_state_the_text` is false, the state may not be
    what was sent, so repeats must also have the same answer and certainty. `skipped` has the
    shares of the texts that `suggest` picked at random, and that have no label.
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
    distinct = _distinct(examples, is_state_the_text)
    has_repeats = len(distinct) < count
    counts = draws([each.share for each in examples])
    examples = [each for each, times in zip(examples, counts, strict=True) for _ in range(times)]
    count = len(examples)
    values = [key_of(option) for option in question.options] or [True, False]
    observations = [(each.certainty, each.label == each.answer) for each in examples]
    right = sum(is_right for _, is_right in observations)
    pairs = Counter((each.label, each.answer) for each in examples)
    wrong = [(pair, n) for pair, n in pairs.most_common() if pair[0] != pair[1]]
    bins = statistics.calibration_bins(observations)
    if question.kind == "tags":
        confusion, classes, wrong = {}, {tag: _tag_report(tag, pairs) for tag in values}, []
    else:
        seen = [value for value in values if any(value in pair for pair in pairs)]
        confusion = {class_name(a): {class_name(b): pairs[a, b] for b in seen} for a in seen}
        classes = {name: _class_report(name, confusion) for name in confusion}
    # A tag that is in no label and in no answer has no figures to average.
    present = [
        each for name, each in classes.items() if confusion or any(name in a + b for a, b in pairs)
    ] or list(classes.values())
    [(commonest, most)] = Counter(each.label for each in examples).most_common(1)
    report = msgspec.structs.replace(
        report,
        accuracy=right / count,
        interval=statistics.wilson_interval(right, count),
        majority_baseline=most / count,
        ece=statistics.calibration_error(bins),
        confusions=[Confusion(*pair, n) for pair, n in wrong[:_CONFUSIONS_KEPT]],
        bins=bins,
        thresholds=statistics.coverage_curve(observations, count + report.failed),
        classes=classes,
        confusion=confusion,
        macro_precision=fmean(each.precision for each in present),
        macro_recall=fmean(each.recall for each in present),
        macro_f1=fmean(each.f1 for each in present),
        **(_noul_figures(examples) if question.kind == "noul" else {}),
        **({"mean_distance": _distance(pairs, values)} if question.kind == "score" else {}),
    )
    if has_repeats:
        report = _adjust_for_repeats(report, distinct)
    report = _allow_for_shares(report, count, sum(s for s in skipped if s * count >= 2))
    return msgspec.structs.replace(
        report, warnings=[*report.warnings, *_warnings(report, class_name(commonest))]
    )


def _allow_for_shares(report: QuestionReport, drawn: int, unknown: float) -> QuestionReport:
    """`unknown` is the share of the file that has much-repeated texts with no label."""
    warnings, (low, high) = list(report.warnings), report.interval or (0.0, 1.0)
    if drawn > report.answered:
        warnings.append(
            f"Some texts repeat in the file, so these {report.answered:,} count as {drawn:,} "
            "random rows in every figure."
        )
    if unknown:
        warnings.append(
            f"Texts that make up {unknown:.0%} of the file were picked but not labelled. Only the "
            "interval of the accuracy allows for them."
        )
        low, high = low * (1 - unknown), high * (1 - unknown) + unknown
    return msgspec.structs.replace(report, warnings=warnings, interval=(low, high))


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
    steps = sorted(map(_step, distinct)) if yeses else []
    cutoffs = []
    for cutoff in report.precision_recall if yeses else ():
        step = round(cutoff.probability * _STEPS)
        found, count = (len(each) - bisect_left(each, step) for each in (yeses, steps))
        flagged = count, min(cutoff.precision, found / (count or 1))
        recall = len(yeses), found / len(yeses)
        cutoffs.append(msgspec.structs.replace(cutoff, distinct=recall, flagged=flagged))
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
    return _from_counts(found, given, support)


def _tag_report(tag: str, pairs: Counter[tuple[Any, Any]]) -> ClassReport:
    counts = Counter[tuple[bool, bool]]()
    for (label, answer), count in pairs.items():
        counts[tag in label, tag in answer] += count
    found = counts[True, True]
    return _from_counts(found, found + counts[False, True], found + counts[True, False])


def _from_counts(found: int, given: int, support: int) -> ClassReport:
    f1 = 2 * found / (given + support or 1)
    return ClassReport(found / (given or 1), found / (support or 1), f1, support)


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
            share = found / flagged
            curve.append(Cutoff(step / _STEPS, found / positives, share, None, (flagged, share)))
    brier = fmean((chance - label) ** 2 for chance, label in chances)
    return {"brier": brier, "precision_recall": curve[::-1]}


def _warnings(report: QuestionReport, commonest: str) -> list[str]:
    sentences, baseline = [], report.majority_baseline or 0.0
    if report.interval is not None and report.interval[0] <= baseline:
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
