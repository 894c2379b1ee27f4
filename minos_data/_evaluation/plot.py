"""A report as a picture."""

import os
from collections.abc import Mapping
from typing import BinaryIO

from minos_core.internal import needs_extra
from minos_data._evaluation.question_report import QuestionReport
from minos_data._evaluation.statistics import wilson_interval

with needs_extra("plot"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

_INK, _GUIDE, _ACCENT = "#1f5fa8", "#777777", "#c2410c"


def save_plot(
    questions: Mapping[str, QuestionReport],
    path: str | os.PathLike[str] | BinaryIO,
    target: float | None,
    kind: str | None = None,
) -> None:
    columns = 3 if any(question.precision_recall for question in questions.values()) else 2
    figure = Figure(figsize=(5 * columns, 4.6 * len(questions)), dpi=110, layout="constrained")
    rows = figure.subplots(len(questions), columns, squeeze=False)
    for (name, question), (left, right, *third) in zip(questions.items(), rows, strict=True):
        for axes in third:
            _precision_recall(axes, name, question)
        for axes, title in ((left, "reliability"), (right, "accuracy against coverage")):
            axes.set_title(f"{name}: {title}", loc="left", parse_math=False)
            axes.set(xlim=(-0.02, 1.02), ylim=(0, 1.08), ylabel="Accuracy")
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.2)
        if question.answered:
            _reliability(left, question)
            _coverage(right, question, target)
            for axes in (left, right):  # below the axes, so that the legend hides no data
                axes.legend(
                    loc="upper center",
                    bbox_to_anchor=(0.5, -0.15),
                    ncols=2,
                    frameon=False,
                    fontsize=9,
                )
    figure.savefig(path, format=kind)


def _precision_recall(axes: Axes, name: str, question: QuestionReport) -> None:
    curve = question.precision_recall
    axes.set_visible(bool(curve))
    axes.set_title(f"{name}: precision against recall", loc="left", parse_math=False)
    axes.plot([each.recall for each in curve], [each.precision for each in curve], ".-", color=_INK)
    axes.set(xlim=(-0.02, 1.02), ylim=(0, 1.08), xlabel="Recall of yes", ylabel="Precision")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)


def _reliability(axes: Axes, question: QuestionReport) -> None:
    axes.plot([0, 1], [0, 1], "--", color=_GUIDE, linewidth=1, label="Perfect calibration")
    for each in question.bins:
        low, high = wilson_interval(round(each.accuracy * each.count), each.count)
        axes.plot([each.certainty] * 2, [low, high], color=_INK, alpha=0.35)
        axes.text(each.certainty, high + 0.01, str(each.count), ha="center", fontsize=8)
    points = [each.certainty for each in question.bins], [each.accuracy for each in question.bins]
    axes.plot(*points, "o", color=_INK, label="Bin, with its count and 95% interval")
    axes.set_xlabel(f"Certainty (expected calibration error {question.ece:.3f})")


def _coverage(axes: Axes, question: QuestionReport, target: float | None) -> None:
    curve = question.thresholds
    coverage = [point.coverage for point in curve]
    lows, highs = zip(*(point.interval for point in curve), strict=True)
    axes.fill_between(coverage, lows, highs, color=_INK, alpha=0.15, lw=0, label="95% interval")
    axes.plot(coverage, [point.accuracy for point in curve], ".-", color=_INK, markersize=3)
    axes.axhline(question.majority_baseline or 0, ls=":", color=_GUIDE, label="Majority baseline")
    if target is not None:
        found = question.threshold_for(target)
        label = f"Target {target:.0%}" + ("" if found else ": not supported by the data")
        axes.axhline(target, ls="--", color=_ACCENT, linewidth=1, label=label)
        if found:
            label = f"Threshold {found.threshold:g} covers {found.coverage:.0%}"
            axes.plot(found.coverage, found.accuracy, "o", color=_ACCENT, label=label)
    axes.set_xlabel("Coverage: the share of rows at or above a threshold")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
