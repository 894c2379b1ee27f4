"""Reads the headers in which a provider announces its limits."""

import math
import re

from msgspec import Struct

from minos_core._flow.effects import HttpResponse

# The suffixes of the headers' names. OpenAI's have one, and OpenRouter's have none.
REQUESTS = ("-requests", "")
TOKENS = ("-tokens",)
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(r"([\d.]{1,20})(ms|s|m|h)")
_MIN_EPOCH_TIME = 1e9  # a larger number is a Unix time, since no wait is thirty years long


class Allowance(Struct, frozen=True, gc=False):
    limit: float  # infinite if it is not given
    remaining: float
    reset: float  # seconds from now


def read_allowance(reply: HttpResponse, endings: tuple[str, ...], wall: float) -> Allowance | None:
    for ending in endings:
        if remaining := reply.header("x-ratelimit-remaining" + ending):
            try:
                found = Allowance(
                    float(reply.header("x-ratelimit-limit" + ending) or math.inf),
                    float(remaining),
                    _seconds(reply.header("x-ratelimit-reset" + ending) or "", wall),
                )
            except ValueError:
                continue
            if found.limit > 0 and 0 <= found.remaining < math.inf and found.reset < math.inf:
                return found
    return None


def read_reset(reply: HttpResponse, wall: float) -> float | None:
    """Seconds until OpenRouter's window ends, unless the reply says that it has room left."""
    try:
        seconds = _seconds(reply.header("x-ratelimit-reset") or "", wall)
    except ValueError:
        return None
    is_spent = reply.header("x-ratelimit-remaining") in (None, "0")
    return seconds if is_spent and 0 < seconds < math.inf else None


def _seconds(reset: str, wall: float) -> float:
    """From a duration such as `6m0s` or `1.5`, or a time in epoch seconds or milliseconds."""
    if parts := _DURATION_PART.findall(reset[:100]):
        return sum(float(amount) * _UNITS[unit] for amount, unit in parts)
    seconds = float(reset)
    if seconds > _MIN_EPOCH_TIME:
        seconds = (seconds / 1000 if seconds > _MIN_EPOCH_TIME * 1000 else seconds) - wall
    return max(seconds, 0.0)
