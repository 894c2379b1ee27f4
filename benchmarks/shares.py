"""The intervals of `shares`, beside Wilson's, and `ppi-python`'s if that is installed."""

from collections import Counter
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from benchmarks.measuring import FULL, Effort, print_table
from minos_data._evaluation.statistics import wilson_interval
from minos_data._shares.estimating import Stratum, estimate

ppi_mean_ci: Any = None
with suppress(ImportError):
    from ppi_py import ppi_mean_ci

ROWS = 10_000
# How often each is right. When it is wrong, the biased one favours the class that is measured.
MODELS = {"good": 0.95, "biased": 0.7, "useless": 0.0}
CLASSES = [(2, 0.01), (2, 0.2), (2, 0.5), (10, 0.01), (10, 0.05), (10, 0.2), (30, 0.01), (30, 0.5)]
_HEADER = ["Coverage", "Width / Wilson's", "ppi-python's coverage", "Width / ppi-python's"]


def run(effort: Effort) -> None:
    repeats, table = (1000 if effort is FULL else 3), []
    for model, (options, share), labels in product(MODELS, CLASSES, (50, 300, 1000)):
        figures = measure(*simulated(model, options, share), labels, repeats)
        table.append([model, str(options), f"{share:.0%}", f"{labels:,}", *_cells(figures)])
    print_table("Simulated models", ["Model", "Options", "Class", "Labels", *_HEADER], table)
    if effort is FULL:
        from benchmarks.real_answers import answers

        chances, right = answers("CLINC150's domains")
        table = []
        for labels in (100, 300):
            each = [
                measure(chances.argmax(axis=1) == n, right == n, labels, repeats) for n in range(10)
            ]
            table.append(
                [str(labels), f"{min(f[0] for f in each):.1%}", *_cells(np.mean(each, axis=0))]
            )
        print_table("CLINC150's ten domains", ["Labels", "Lowest coverage", *_HEADER], table)


def _cells(figures: Any) -> list[str]:
    coverage, wilson, ppi_coverage, ppi = figures
    theirs = [f"{ppi_coverage:.1%}", f"{ppi:.2f}"] if ppi_mean_ci else ["", ""]
    return [f"{coverage:.1%}", f"{wilson:.2f}", *theirs]


def simulated(model: str, options: int, share: float) -> tuple[Any, Any]:
    """Whether each row is answered as the class, and whether it truly is."""
    draw = np.random.default_rng(0)
    truth = draw.random(ROWS) < share
    is_right, luck = draw.random(ROWS) < MODELS[model], draw.random(ROWS)
    if model == "good":
        return np.where(is_right, truth, ~truth & (luck < 1 / (options - 1))), truth
    return np.where(is_right, truth, luck < (0.6 if model == "biased" else 1 / options)), truth


def measure(answered: Any, truth: Any, labels: int, repeats: int) -> tuple[float, ...]:
    """The figures that `_HEADER` names."""
    draw, totals, true_share = np.random.default_rng(1), Counter[Any](), truth.mean()
    for _ in range(repeats):
        picked = draw.choice(len(truth), labels, replace=False)
        given, right, strata = answered[picked], truth[picked], []
        for side in (True, False):
            labelled = right[given == side]
            unknown = int((answered == side).sum()) - len(labelled)
            strata.append(Stratum(unknown, len(labelled), int(labelled.sum()), side))
        intervals = {"minos": estimate(int(right.sum()), len(truth), strata)[1]}
        intervals["wilson"] = wilson_interval(right.sum(), labels)
        if ppi_mean_ci:
            arrays = (each.astype(float) for each in (right, given, np.delete(answered, picked)))
            with np.errstate(all="ignore"):
                intervals["ppi"] = tuple(np.nan_to_num(ppi_mean_ci(*arrays, alpha=0.05)).ravel())
        for name, (low, high) in intervals.items():
            totals[name, "covers"] += bool(low <= true_share <= high)
            totals[name, "width"] += high - low
    width = totals["minos", "width"]
    return (
        totals["minos", "covers"] / repeats,
        width / totals["wilson", "width"],
        totals["ppi", "covers"] / repeats,
        width / (totals["ppi", "width"] or np.nan),
    )
