"""The statistics of shares."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

from minos_core.internal import needs_extra
from minos_data._evaluation.statistics import binomial_tail

with needs_extra("calibrate"):
    import numpy as np

_SIMULATIONS = 4000
_NOT_RANDOM_BELOW = 0.001
_FALSE_CHANGES = 0.04  # the chance of reporting any change where there is none


class Stratum(NamedTuple):
    """The rows that the model treated alike: it gave them the option, or not, or it failed."""

    unknown: int  # rows whose label is not known
    labelled: int  # rows of the random sample
    yeses: int  # those of the sample that truly have the option
    guess: float  # the share to take if there is no sample


def estimate(known: int, rows: int, strata: Sequence[Stratum]) -> tuple[float, tuple[float, float]]:
    """The share of `rows` that has an option, and its 95% interval. `known` rows are sure to.

    Each stratum's share has a Jeffreys posterior. There are at most three strata, since with one
    for every option their priors would add up.
    """
    draw, totals, likeliest = np.random.default_rng(0), np.full(_SIMULATIONS, known), float(known)
    for unknown, labelled, yeses, guess in strata:
        chances = draw.beta(yeses + 0.5, labelled - yeses + 0.5, _SIMULATIONS)
        totals += draw.binomial(unknown, chances)
        likeliest += unknown * (yeses / labelled if labelled else guess)
    low, high = np.quantile(totals, [0.02, 0.98]).tolist()
    return likeliest / rows, (min(low, likeliest) / rows, max(high, likeliest) / rows)


def is_plainly_not_random(
    sample: Mapping[object, int], size: int, shares: Mapping[object, float]
) -> bool:
    """Whether some answer's count in the `sample` is too far from its share of the file."""
    tails = (
        binomial_tail(*side) if side[2] > 0 else float(side[0] == 0)
        for answer, share in shares.items()
        for side in (
            (sample.get(answer, 0), size, share),
            (size - sample.get(answer, 0), size, 1 - share),
        )
    )
    return 2 * len(shares) * min(tails, default=1) < _NOT_RANDOM_BELOW and size > 0


def has_changed(before: tuple[int, int], after: tuple[int, int], comparisons: int) -> bool:
    """Each pair is a count and its total. A z-test, corrected after Yates and Bonferroni."""
    (one, of_one), (other, of_other) = before, after
    if not of_one or not of_other:
        return False
    pooled, spread = (one + other) / (of_one + of_other), 1 / of_one + 1 / of_other
    gap = abs(one / of_one - other / of_other) - spread / 2
    least = NormalDist().inv_cdf(1 - _FALSE_CHANGES / comparisons / 2)
    return gap > least * math.sqrt(pooled * (1 - pooled) * spread)


def labels_to_halve(labelled: int, rows: int) -> int:
    """How many more labels would halve an interval. It is fewer as they near the whole file."""
    return round(4 / (1 / labelled + 3 / rows)) - labelled
