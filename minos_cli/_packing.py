"""What the command says about packing: the depth that was chosen, or what it would save."""

import math
from typing import Any

from minos_cli._terminal import dollars, notice
from minos_core.internal import packed_tokens

# Packing is suggested only for many short rows.
_MIN_ROWS, _MAX_TOKENS_PER_ROW = 1000, 1200
_ASSUMED_DEPTH = 32
# TypeSafe's published limits.
_REQUESTS_PER_SECOND, _TOKENS_PER_SECOND = 20, 250_000


def describe_depth(depth: int, agreement: float | None) -> str:
    if agreement is None:
        return "Not packed: there are too few rows that could be packed to check that it is safe."
    if depth == 1:
        return f"Not packed: even in small packs, only {agreement:.1%} of the answers matched."
    return f"Packed up to {depth} rows a request: {agreement:.1%} of the sample's answers matched."


def suggest_packing(
    client: Any, questions: int, rows: int, tokens: int, cost: float | None, seconds: float | None
) -> None:
    """Print what `--pack auto` could save on `rows` that take one request each.

    In a dry run `seconds` is None, and the time is estimated from TypeSafe's published limits.
    """
    packs = getattr(getattr(client.provider, "capabilities", None), "packs", False)
    if not packs or rows < _MIN_ROWS or not 0 < tokens / rows <= _MAX_TOKENS_PER_ROW:
        return
    packed = min(tokens, rows * packed_tokens(tokens / rows, questions, _ASSUMED_DEPTH))
    seconds = rows / _REQUESTS_PER_SECOND if seconds is None else seconds
    packed_seconds = max(seconds / _ASSUMED_DEPTH, packed / _TOKENS_PER_SECOND)
    savings = []
    if packed_seconds < seconds:
        savings.append(f"{_duration(seconds - packed_seconds)} of {_duration(seconds)}")
    if cost and packed < tokens:
        savings.append(f"{dollars(cost * (1 - packed / tokens))} of {dollars(cost)}")
    if savings:
        notice(f"Several rows in a request (--pack auto) could save about {' and '.join(savings)}.")


def _duration(seconds: float) -> str:
    if seconds < 180:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 3 * 3600 else f"{seconds / 3600:.1f} h"
