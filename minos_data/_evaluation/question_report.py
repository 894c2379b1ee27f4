"""What a labelled run found about one question."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from minos_data._evaluation import statistics
from minos_data._evaluation.statistics import Bin, Threshold

_CONFUSIONS_KEPT = 5


class Confusion(Struct, frozen=True):
    label: Any
    answer: Any
    count: int


class QuestionReport(Struct, frozen=True, kw_only=True):
    """One question's figures. Those that need an answer are None if no call gave one."""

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

    def threshold_for(self, target_accuracy: float) -> Threshold | None:
        """The lowest threshold whose interval's lower end reaches the target, if there is one."""
        if not 0 < target_accuracy <= 1:
            raise ValueError(
                f"target_accuracy must be above 0 and at most 1, not {target_accuracy}"
            )
        return next((t for t in self.thresholds if t.interval[0] >= target_accuracy), None)


def summarise(
    answers: Sequence[tuple[Any, Any, float]], labelled: int, rows: int
) -> QuestionReport:
    """`answers` holds the label, the answer and its certainty for each call that succeeded."""
    count = len(answers)
    report = QuestionReport(
        labelled=labelled,
        unlabelled=rows - labelled,
        answered=count,
        failed=labelled - count,
        coverage=count / labelled if labelled else 0.0,
    )
    if not answers:
        return report
    observations = [(certainty, label == answer) for label, answer, certainty in answers]
    right = sum(is_right for _, is_right in observations)
    wrong = Counter((label, answer) for label, answer, _ in answers if label != answer)
    bins = statistics.calibration_bins(observations)
    return msgspec.structs.replace(
        report,
        accuracy=right / count,
        interval=statistics.wilson_interval(right, count),
        majority_baseline=max(Counter(label for label, _, _ in answers).values()) / count,
        ece=statistics.calibration_error(bins),
        confusions=[Confusion(*pair, n) for pair, n in wrong.most_common(_CONFUSIONS_KEPT)],
        bins=bins,
        thresholds=statistics.coverage_curve(observations, labelled),
    )
