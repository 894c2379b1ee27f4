"""The statistics of a report. Each observation is a certainty, and whether the answer was right."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct, structs

Observation = tuple[float, bool]
BINS = 10
# Hosted providers report two decimals. 0.995 and 0.999 are for models that stay near 1.
THRESHOLDS = (*(step / 100 for step in range(100)), 0.995, 0.999, 1.0)
_Z = 1.959963984540054  # two-sided 95%


class Bin(Struct, frozen=True):
    """Answers whose certainty is above `low` and at most `high`."""

    low: float
    high: float
    count: int
    certainty: float
    accuracy: float


class Threshold(Struct, frozen=True, omit_defaults=True):
    """The coverage and accuracy of trusting only the answers with at least this certainty.

    If some rows repeat a text, `distinct` is the count and the accuracy with each text taken once.
    """

    threshold: float
    count: int
    coverage: float
    accuracy: float
    interval: tuple[float, float]
    distinct: tuple[int, float] | None = None

    @property
    def evidence(self) -> tuple[int, float]:
        """The count and the accuracy to test. Repeated texts can only lower them."""
        count, accuracy = self.distinct or (self.count, self.accuracy)
        return count, min(accuracy, self.accuracy)


def wilson_interval(right: float, count: int) -> tuple[float, float]:
    centre = (right + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * math.sqrt(right * (count - right) / count + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, centre - margin), min(1.0, centre + margin)


def calibration_bins(observations: Sequence[Observation]) -> list[Bin]:
    """Group the observations by certainty, leaving out empty bins."""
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


def adjust_for_repeats(
    curve: Sequence[Threshold], distinct: Sequence[Observation]
) -> list[Threshold]:
    """Widen each interval to what the `distinct` texts support. A repeat is no new evidence."""
    by_threshold = {each.threshold: each for each in coverage_curve(distinct, len(distinct))}
    points = []
    for point in curve:
        if once := by_threshold.get(point.threshold):
            low, high = wilson_interval(point.accuracy * once.count, once.count)
            interval = min(low, once.interval[0]), max(high, once.interval[1])
            points.append(
                structs.replace(point, interval=interval, distinct=(once.count, once.accuracy))
            )
    return points


def quantile(values: Sequence[float], share: float) -> float:
    """The quantile, interpolated linearly between the two nearest values."""
    ordered = sorted(values)
    position = share * (len(ordered) - 1)
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)


def binomial_tail(least: int, count: int, chance: float) -> float:
    """The exact probability of `least` or more successes in `count` trials."""
    if least <= 0 or chance >= 1:
        return 1.0
    if least <= count * chance:  # sum the other tail, so that the terms decrease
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


def exact_interval(successes: int, count: int) -> tuple[float, float]:
    """The exact 95% interval of a proportion (Clopper and Pearson, 1934)."""
    return _exact_lower(successes, count), 1 - _exact_lower(count - successes, count)


def _exact_lower(successes: int, count: int) -> float:
    low, high = 0.0, successes / count
    for _ in range(40 if successes else 0):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if binomial_tail(successes, count, middle) < 0.025 else (low, middle)
        )
    return low


def paired_interval(fixed: int, broken: int, count: int) -> tuple[float, float]:
    """At least 95% for the difference of two accuracies on the same rows.

    It combines the exact intervals of the two shares (Zou and Donner, 2008). Intervals from the
    normal curve are too narrow when few rows differ, which is the usual case.
    """
    gain, loss = fixed / count, broken / count
    gains, losses = exact_interval(fixed, count), exact_interval(broken, count)
    # No row is both fixed and broken, so the shares move against each other.
    negative_correlation = (
        math.sqrt(gain * loss / ((1 - gain) * (1 - loss))) if fixed and broken else 0.0
    )

    def margin(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 + 2 * negative_correlation * one * other)

    low = gain - loss - margin(gain - gains[0], losses[1] - loss)
    high = gain - loss + margin(gains[1] - gain, loss - losses[0])
    return max(-1.0, low), min(1.0, high)
