"""Reads a chat reply into a probability for each letter."""

import math
import re
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from minos_core._providers.replies import decode_or_none
from minos_core._providers.usage import read_usage
from minos_core._usage import Usage

# If the letters hold less than this together, the model was saying something else.
_LEAST_MASS = 0.2


class NoAnswer(Exception):
    """Holds the reason, which never quotes the reply."""


class _Alternative(Struct):
    token: str
    logprob: float | None = None


class _Token(Struct):
    top_logprobs: list[_Alternative] | None = None


class _Logprobs(Struct):
    content: list[_Token] | None = None
    top_logprobs: list[dict[str, float]] | None = None  # Together's shape


class _Message(Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(Struct):
    message: _Message = field(default_factory=_Message)
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    model: str | None = None
    id: str | None = None
    usage: Any = None

    @property
    def used(self) -> Usage:
        return read_usage(self.usage)

    @property
    def is_refusal(self) -> bool:
        first = self.choices[0]
        return bool(first.message.refusal) or first.finish_reason == "content_filter"

    @property
    def text(self) -> str:
        return self.choices[0].message.content or ""

    def alternatives(self) -> list[tuple[str, float]]:
        """Those of the first token, each with its probability."""
        found = self.choices[0].logprobs or _Logprobs()
        pairs: list[tuple[str, float | None]] = []
        if found.content:
            pairs += [(each.token, each.logprob) for each in found.content[0].top_logprobs or ()]
        elif found.top_logprobs:
            pairs += found.top_logprobs[0].items()
        return [(token, 0.0 if log is None else math.exp(min(log, 0.0))) for token, log in pairs]


def from_logprobs(alternatives: list[tuple[str, float]], letters: str) -> list[float]:
    seen: dict[str, float] = {}
    for token, probability in alternatives:
        if (letter := token.strip().upper()) in tuple(letters):
            seen[letter] = seen.get(letter, 0.0) + probability
    if (mass := sum(seen.values())) < _LEAST_MASS:
        raise NoAnswer(f"the model did not answer with a letter (they had {mass:.0%} together)")
    left = max(0.0, 1 - sum(probability for _, probability in alternatives))
    least = min(probability for _, probability in alternatives)
    unseen = min(least, left / max(1, len(letters) - len(seen)))
    return _normalised([seen.get(letter, unseen) for letter in letters])


def from_words(text: str, letters: str) -> list[float]:
    """The last flat JSON object, so that a fence or a remark around it does no harm."""
    objects = re.findall(r"\{[^{}]*\}", text)
    said = decode_or_none(objects[-1].encode(), dict[str, Any]) if objects else None
    shares = {key.strip().upper(): value for key, value in (said or {}).items()}
    given = [shares.get(letter, 0) for letter in letters]
    if not all(type(share) in (int, float) and 0 <= share <= 1e6 for share in given) or not any(
        given
    ):
        raise NoAnswer("the model did not give a probability for each letter")
    return _normalised(given)


def _normalised(weights: list[float]) -> list[float]:
    total = sum(weights)
    return [weight / total for weight in weights]
