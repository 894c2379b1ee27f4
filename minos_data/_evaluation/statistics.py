"""The statistics of a report. Each observation is a certainty, and whether the answer was right."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct

Observation = tuple[float, bool]
BINS = 10
# Hosted providers report two decimals. The last two serve models that crowd towards 1.
THRESHOLDS = (*(step / 100 for step in range(100)), 0.995, 0.999, 1.0)
_Z = 1.959963984540054  # two-sided 95%


class Bin(Struct, frozen=True):
    """Answers whose certainty is above `low` and at most `high`."""

    low: float
    high: float
    count: int
    certainty: float
    accuracy: float


class Threshold(Struct, frozen=True):
    """What trusting only the answers with at least this certainty would give."""

    threshold: float
    count: int
    coverage: float
    accuracy: float
    interval: tuple[float, float]


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    centre = (right + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(right * (count - right) / count + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def calibration_bins(observations: Sequence[Observation]) -> list[Bin]:
    """The bins that hold anything."""
    groups: list[list[Observation]] = [[] for _ in range(BINS)]
    for certainty, is_right in observations:
        index = math.ceil(round(certainty * BINS, 9)) - 1
        groups[min(BINS - 1, max(0, index))].append((certainty, is_right))
    return [
        Bin(
            index / BINS,
            (index + 1) / BINS,
            len(group),
            math.fsum(certainty for certainty, _ in group) / len(group),
            sum(is_right for _, is_right in group) / len(group),
        )
        for index, group in enumerate(groups)
        if group
    ]


def calibration_error(bins: Sequence[Bin]) -> float:
    gaps = math.fsum(each.count * abs(each.accuracy - each.certainty) for each in bins)
    return gaps / sum(each.count for each in bins)


def coverage_curve(observations: Sequence[Observation], labelled: int) -> list[Threshold]:
    """`labelled` counts failed calls too, so they lower coverage and leave accuracy alone."""
    ordered = sorted(observations)
    right_below = [0, *accumulate(is_right for _, is_right in ordered)]
    curve = []
    for threshold in THRESHOLDS:
        below = bisect_left(ordered, (threshold, False))
        count, right = len(ordered) - below, right_below[-1] - right_below[below]
        if count:
            interval = wilson_interval(right, count)
            curve.append(Threshold(threshold, count, count / labelled, right / count, interval))
    return curve


def quantile(values: Sequence[float], share: float) -> float:
    """Linear between the two nearest values."""
    ordered = sorted(values)
    position = share * (len(ordered) - 1)
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)


def binomial_tail(least: int, count: int, chance: float) -> float:
    """The exact probability of `least` or more successes in `count` trials."""
    if least <= 0 or chance >= 1:
        return 1.0
    if least <= count * chance:  # sum the other side, whose terms fall away too
        return 1 - binomial_tail(count - least + 1, count, 1 - chance)
    if least > count:
        return 0.0
    ways = math.lgamma(count + 1) - math.lgamma(least + 1) - math.lgamma(count - least + 1)
    term = total = math.exp(ways + least * math.log(chance) + (count - least) * math.log1p(-chance))
    for successes in range(least, count):
        term *= (count - successes) / (successes + 1) * chance / (1 - chance)
        total += term
        if term <= total * 1e-17:
            break
    return min(1.0, total)


def mcnemar(fixed: int, broken: int) -> float:
    """The exact two-sided p-value."""
    return min(1.0, 2 * binomial_tail(max(fixed, broken), fixed + broken, 0.5))


def paired_interval(fixed: int, broken: int, count: int) -> tuple[float, float]:
    """95% for the difference of two accuracies on the same rows (Agresti and Min, 2005)."""
    size = count + 2
    centre = (fixed - broken) / size
    reach = _Z * math.sqrt(fixed + broken + 1 - (fixed - broken) ** 2 / size) / size
    return max(-1.0, centre - reach), min(1.0, centre + reach)
