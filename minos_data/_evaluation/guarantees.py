"""Thresholds that hold with 95% confidence, allowing for the search that found them.

Each candidate gets an exact binomial test, in an order that is fixed beforehand, and the search
stops at the first that fails. So the risk is that of one test ("learn then test", Angelopoulos and
others, 2021).
"""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

from minos_data._evaluation.statistics import Threshold, binomial_tail

RISK = 0.05
# The highest thresholds cover too few rows to pass the test. So the search starts at one that
# covers _FIRST_ROWS rows, or more for a strict target: enough that _FIRST_ERRORS errors would still
# meet it. In a small table it starts at half of the rows.
_FIRST_ROWS, _FIRST_ERRORS = 200, 10
_ONE_SIDED_Z = 1.645


class Targets(NamedTuple):
    accuracy: float | None = None
    recall: float | None = None
    precision: float | None = None


class Cutoff(Struct, frozen=True, omit_defaults=True):
    """The recall and precision of treating this probability of yes, or more, as a yes.

    If some rows repeat a text, `distinct` holds the number of distinct texts that are labelled yes,
    and the recall on those. `flagged` is how many distinct texts count as yes, with the lower of
    the precision on those and on all the rows.
    """

    probability: float
    recall: float
    precision: float
    distinct: tuple[int, float] | None = None
    flagged: tuple[int, float] = (0, 0.0)


def check_target(name: str, target: float) -> None:
    if not 0 < target <= 1:
        raise ValueError(f"{name} must be above 0 and at most 1, not {target}")


def min_rows_to_pass(target: float) -> float:
    """With fewer rows than this, the test fails even if every answer is right."""
    return math.inf if target == 1 else math.ceil(math.log(RISK) / math.log(target))


def _passes(count: int, share: float, target: float) -> bool:
    return binomial_tail(math.floor(share * count + 1e-6), count, target) <= RISK


def guaranteed_threshold(curve: Sequence[Threshold], target: float) -> Threshold | None:
    """The lowest threshold that passes the test. `curve` runs from the lowest threshold up."""
    if not curve or target == 1:
        return None
    wanted = max(_FIRST_ROWS, round(_FIRST_ERRORS / (1 - target)))
    least = max(min(curve[0].evidence[0] / 2, wanted), min_rows_to_pass(target))
    candidates = [point for point in reversed(curve) if point.evidence[0] >= least]
    passed = list(takewhile(lambda each: _passes(*each.evidence, target), candidates))
    return passed[-1] if passed else None


def labels_needed(curve: Sequence[Threshold], target: float) -> int | None:
    """About how many more labels would give a threshold, if accuracy stayed as it was seen."""
    rows = curve[0].evidence[0] if curve else 0
    needs = []
    for covered, accuracy in (point.evidence for point in curve):
        if accuracy > target and covered >= rows / 10:
            gap = accuracy - target
            count = max((_ONE_SIDED_Z / gap) ** 2 * target * (1 - target), min_rows_to_pass(target))
            if covered < rows / 2:  # the search skips thresholds that cover too few rows
                count = max(count, _FIRST_ROWS)
            needs.append(count * rows / covered)
    return max(math.ceil(min(needs)) - rows, math.ceil(rows / 4)) if needs else None


def guaranteed_cutoff(curve: Sequence[Cutoff], positives: int, target: float) -> Cutoff | None:
    """The highest cut-off that passes the test. `curve` runs from the lowest probability up."""

    def passes(cutoff: Cutoff) -> bool:
        count, recall = cutoff.distinct or (positives, cutoff.recall)
        return _passes(count, min(recall, cutoff.recall), target)

    passed = list(takewhile(passes, curve))
    return passed[-1] if passed else None


def guaranteed_precision(curve: Sequence[Cutoff], target: float) -> Cutoff | None:
    """The lowest cut-off that passes the test. `curve` runs from the lowest probability up."""
    candidates = [each for each in reversed(curve) if each.flagged[0] >= min_rows_to_pass(target)]
    passed = list(takewhile(lambda each: _passes(*each.flagged, target), candidates))
    return passed[-1] if passed else None
