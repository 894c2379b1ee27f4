"""Divides what a request used among its rows, so that the parts add up exactly."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, repeat

from minos_core._usage import Usage


def divide_usage(usage: Usage, weights: Sequence[float]) -> list[Usage]:
    ends = _running_shares(weights)
    sent, received = (_whole_parts(n, ends) for n in (usage.input_tokens, usage.output_tokens))
    return list(map(Usage, sent, received, _cost_parts(usage.cost, ends)))


def divide_cost(cost: float | None, weights: Sequence[float]) -> list[float | None]:
    return _cost_parts(cost, _running_shares(weights))


def _running_shares(weights: Sequence[float]) -> list[float]:
    """The cumulative shares of `weights`, from 0 to exactly 1."""
    totals = list(accumulate(weights, initial=0.0))
    return [total / totals[-1] for total in totals]


def _whole_parts(total: int | None, ends: list[float]) -> list[int | None]:
    if not total:
        return list(repeat(total, len(ends) - 1))
    return [after - before for before, after in pairwise([round(total * end) for end in ends])]


def _cost_parts(total: float | None, ends: list[float]) -> list[float | None]:
    if not total:
        return list(repeat(total, len(ends) - 1))
    parts = [total * (after - before) for before, after in pairwise(ends[:-1])]
    return [*parts, total - sum(parts)]
