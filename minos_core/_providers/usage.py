"""Reads what a reply says that it used, in any provider's shape."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from minos_core._flow.effects import HttpResponse
from minos_core._usage import NO_USAGE, Usage

_MAX_PLAUSIBLE = 1e18  # a larger count or cost is treated as unreported


def read_usage(reported: object) -> Usage:
    """Read a reply's `usage`, given as plain data. An invalid number counts as unreported."""
    if not isinstance(reported, dict):
        return NO_USAGE
    sent = _first_number(reported, "input_tokens", "prompt_tokens")
    received = _first_number(reported, "output_tokens", "completion_tokens")
    total, cost = _first_number(reported, "total_tokens"), _first_number(reported, "cost")
    # Some servers count a model's reasoning only in the total.
    if total is not None and sent is not None and total - sent > (received or 0):
        received = total - sent
    # With the user's own key, OpenRouter's `cost` is only its fee.
    if reported.get("is_byok") is True and isinstance(
        details := reported.get("cost_details"), dict
    ):
        upstream = _first_number(details, "upstream_inference_cost")
        cost = cost if upstream is None else (cost or 0.0) + upstream
    return Usage(
        None if sent is None else int(sent), None if received is None else int(received), cost
    )


def _first_number(reported: dict[str, Any], *names: str) -> float | None:
    found = (reported[name] for name in names if type(reported.get(name)) in (int, float))
    return next((float(number) for number in found if 0 <= number < _MAX_PLAUSIBLE), None)


class _UsageOnly(Struct, gc=False):
    usage: Any = None


_decode_usage_only = msgspec.json.Decoder(_UsageOnly).decode


def with_upstream_cost(usage: Usage, body: bytes | bytearray | memoryview) -> Usage:
    """Read the cost again, this time with its `cost_details`, which the fast decoder skips."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        usage = Usage(
            usage.input_tokens, usage.output_tokens, read_usage(_decode_usage_only(body).usage).cost
        )
    return usage


def with_cost(usage: Usage, reported: object) -> Usage:
    """`usage` with the `reported` cost, a number or text. An invalid one is ignored."""
    try:
        cost = float(str(reported))
    except ValueError:
        return usage
    return (
        Usage(usage.input_tokens, usage.output_tokens, cost)
        if 0 <= cost < _MAX_PLAUSIBLE
        else usage
    )


def with_proxy_cost(usage: Usage, reply: HttpResponse) -> Usage:
    """A LiteLLM proxy gives the cost in a header, and 0 there if it has no price."""
    reported = reply.header("x-litellm-response-cost") if usage.cost is None else None
    priced = usage if reported is None else with_cost(usage, reported)
    return priced if priced.cost else usage
