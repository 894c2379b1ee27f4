"""What tokens cost, for providers that do not say."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from minos_core._usage import Usage


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars per million tokens. A wrong value raises `ValueError`."""

    input: float = 0.042
    output: float = 0.0

    def __post_init__(self) -> None:
        for value in (self.input, self.output):
            if (
                isinstance(value, bool)
                or not isinstance(value, int | float)
                or not 0 <= value < 1e9
            ):
                raise ValueError(f"a price must be a number of dollars, 0 or more, not {value!r}")

    def of(self, usage: Usage) -> float:
        """What the tokens in `usage` cost."""
        return (
            (usage.input_tokens or 0) * self.input + (usage.output_tokens or 0) * self.output
        ) / 1e6


FREE = Price(0.0)
# By provider, as third parties quoted them between September and November 2026.
_PUBLISHED = {"typesafe": Price(0.042), "openai": Price(0.10), "local": FREE, "learned": FREE}
Prices = Price | Mapping[str, Price] | None


class Priced:
    """A stage that holds the user's prices."""

    price: Prices


def prices_among(stages: Iterable[object]) -> Prices:
    return next((stage.price for stage in stages if isinstance(stage, Priced)), None)


def price_for(given: Prices, provider: str, model: str | None) -> Price | None:
    published = _PUBLISHED.get(provider)
    if isinstance(given, Mapping):
        return given.get(model or provider) or given.get(provider) or published
    return published if given is None or published is FREE else given


def cost_of(usage: Usage, price: Price | None) -> float | None:
    """A reported cost wins. None if there is no telling."""
    if usage.cost is not None or price is None:
        return usage.cost
    return price.of(usage) if usage.input_tokens is not None or price == FREE else None
