"""The attempts whose cost is unknown, and when a provider may have no more of them."""

import math
from collections import Counter

from minos_core._errors import DecisionError, RateLimitedError
from minos_core._flow.faults import NO_PRICE
from minos_core._flow.runtime import Metadata
from minos_core._support.log import emit

# This many attempts may go unanswered before the provider is refused. One more is then allowed
# after a cooldown in seconds, which doubles each time.
_MOST_UNANSWERED, _FIRST_COOLDOWN = 3, 60.0
Host = tuple[str, str | None]  # a provider's name and address, whatever its model


def host_of(provider: Metadata) -> Host:
    return provider.provider, provider.endpoint


class Unpriced:
    """Kept by provider and not by model, since a caller can think of any number of names."""

    def __init__(self) -> None:
        self._attempts, self._tokens = Counter[Host](), Counter[Host]()
        self._refused_until: dict[Host, float] = {}

    @property
    def count(self) -> int:
        return self._attempts.total()

    def add(self, provider: Metadata, tokens: float, has_replied: bool, now: float) -> None:
        host = host_of(provider)
        self._attempts[host] += 1
        self._tokens[host] += round(tokens)
        excess = self._attempts[host] - _MOST_UNANSWERED
        if has_replied:
            self.refuse(provider)
        elif excess >= 0:
            self.refuse(provider, now + _FIRST_COOLDOWN * 2 ** min(excess, 10))

    def refuse(self, provider: Metadata, until: float = math.inf) -> None:
        known = self._refused_until.get(host_of(provider))
        if known is None:
            emit("CostUnknown", provider=provider.provider)
        self._refused_until[host_of(provider)] = max(until, known or until)

    def refusal(self, provider: Metadata, now: float) -> DecisionError | None:
        """The error for a model of this provider that has no price, or None if it may be tried."""
        if now >= self._refused_until.get(host_of(provider), -math.inf):
            return None
        problem = f"{provider.provider} reports no cost, and the model has no price; give one"
        return RateLimitedError(f"the budget cannot count: {problem}", code=NO_PRICE)

    def take_tokens(self, provider: Metadata) -> int:
        """Forget the provider's attempts, now that it has reported a cost. Returns their tokens."""
        if not self._attempts:
            return 0
        host = host_of(provider)
        self._attempts.pop(host, None)
        if self._refused_until.get(host) != math.inf:
            self._refused_until.pop(host, None)
        return self._tokens.pop(host, 0)

    def allow_all(self) -> None:
        self._refused_until.clear()
