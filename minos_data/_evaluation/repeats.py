"""Makes figures true of a file's rows when some of its texts repeat."""

import math
from collections.abc import Collection, Sequence
from itertools import accumulate, islice, pairwise

from minos_data._tables.table import Table, normalise_name

_MOST_DRAWS = 100_000
_ROWS_SAMPLED = 200


def draws(shares: Sequence[float | None]) -> list[int]:
    """How many random rows each labelled text stands for.

    `suggest` draws rows at random, but offers each text once, with its share of the file. So a
    text was offered with the chance 1 - exp(-share * drawn), and weighs its share over that chance
    (Horvitz and Thompson, 1952). `drawn` is the number at which those weights add up to the whole
    file. A row with no share stands for itself.
    """
    known = [share for share in shares if share]
    if len(set(known)) < 2:
        return [1] * len(shares)

    def weights(drawn: float) -> list[float]:
        return [share / -math.expm1(-share * drawn) for share in known]

    low, high = 1.0, 1e12
    for _ in range(40):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if sum(weights(middle)) > 1 else (low, middle)
    found = weights(low)
    unit = max(min(found), 1 / _MOST_DRAWS)
    # Rounding the running total keeps every part of the list at its right weight.
    totals = map(round, accumulate((weight / unit for weight in found), initial=0.0))
    counts = (max(1, after - before) for before, after in pairwise(totals))
    return [next(counts) if share else 1 for share in shares]


def likely_text_key(table: Table, others: Collection[str]) -> str | None:
    """The column with the most words, not among `others`, for finding repeats if none is named."""
    rows = [row for _, row in islice(table.rows(), _ROWS_SAMPLED)]
    spaces = {
        key: sum(cell.strip().count(" ") for row in rows if isinstance(cell := row.get(key), str))
        + (normalise_name(key) in ("text", "state"))
        for key in table.keys
        if key not in others
    }
    return max((key for key in spaces if spaces[key]), key=spaces.__getitem__, default=None)
