"""Token prices, for providers that do not report a cost."""

from collections.abc import Mapping

from msgspec import Struct

from minos_core._usage import Usage


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """The price of a model's tokens.

    Attributes:
        input: US dollars per million input tokens.
        output: US dollars per million output tokens. Under a cap, a chat model needs it.

    Raises:
        ValueError: A price is not a number from 0 to under a billion.
    """

    input: float = 0.042
    output: float | None = None

    def __post_init__(self) -> None:
        for value in (self.input, 0 if self.output is None else self.output):
            if (
                isinstance(value, bool)
                or not isinstance(value, int | float)
                or not 0 <= value < 1e9
            ):
                raise ValueError(f"a price must be a number of dollars, 0 or more, not {value!r}")

    def of(self, usage: Usage) -> float:
        """The cost in US dollars of the tokens in `usage`. An unknown count is taken as 0."""
        return cost_of_tokens(self, usage.input_tokens or 0, usage.output_tokens or 0)


def cost_of_tokens(price: Price, sent: float, received: float) -> float:
    return (sent * price.input + received * (price.output or 0.0)) / 1e6


def is_free(price: Price | None) -> bool:
    return price is not None and not price.input and not price.output


FREE = Price(0.0)
Prices = Price | Mapping[str, Price] | None


def cost_of(usage: Usage, price: Price | None) -> float | None:
    """The reported cost, or else the tokens times `price`. None if neither is known."""
    if usage.cost is not None or price is None:
        return usage.cost
    return price.of(usage) if usage.input_tokens is not None or is_free(price) else None
