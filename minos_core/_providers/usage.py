"""Reads what a reply says that it used, in any provider's shape."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from minos_core._effects import HttpResponse
from minos_core._usage import NO_USAGE, Usage


def read_usage(told: object) -> Usage:
    """From a reply's `usage` as plain data. A number that makes no sense counts as unreported."""
    if not isinstance(told, dict):
        return NO_USAGE
    sent = _first_number(told, "input_tokens", "prompt_tokens")
    received = _first_number(told, "output_tokens", "completion_tokens")
    total, cost = _first_number(told, "total_tokens"), _first_number(told, "cost")
    # Some servers count a model's reasoning only in the total.
    if total is not None and sent is not None and total - sent > (received or 0):
        received = total - sent
    # With the user's own key, OpenRouter's `cost` is only its fee.
    if told.get("is_byok") is True and isinstance(details := told.get("cost_details"), dict):
        upstream = _first_number(details, "upstream_inference_cost")
        cost = cost if upstream is None else (cost or 0.0) + upstream
    return Usage(
        None if sent is None else int(sent), None if received is None else int(received), cost
    )


def _first_number(told: dict[str, Any], *names: str) -> float | None:
    found = (told[name] for name in names if type(told.get(name)) in (int, float))
    return next((float(number) for number in found if 0 <= number < 1e18), None)


class _Billed(Struct, gc=False):
    usage: Any = None


_decode_billed = msgspec.json.Decoder(_Billed).decode


def with_upstream_cost(usage: Usage, body: bytes | bytearray | memoryview) -> Usage:
    """For a reply that reports a cost. The fast pass over it skips the details of that."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        usage = Usage(
            usage.input_tokens, usage.output_tokens, read_usage(_decode_billed(body).usage).cost
        )
    return usage


def with_cost(usage: Usage, told: object) -> Usage:
    """With a cost that a host gives outside `usage`, as a number or as text, if it makes sense."""
    try:
        cost = float(str(told))
    except ValueError:
        return usage
    return Usage(usage.input_tokens, usage.output_tokens, cost) if 0 <= cost < 1e18 else usage


def with_proxy_cost(usage: Usage, reply: HttpResponse) -> Usage:
    """A LiteLLM proxy gives the cost in a header, and 0 there if it has no price."""
    told = reply.header("x-litellm-response-cost") if usage.cost is None else None
    priced = usage if told is None else with_cost(usage, told)
    return priced if priced.cost else usage
