"""Reads a chat reply into a probability for each letter."""

import math
import re
from itertools import chain, repeat
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from minos_core._providers.chat.thinking import first_token_of, without_thinking
from minos_core._providers.replies import decode_or_none

# If the letters' total probability is below this, the model was saying something else.
_MIN_LETTER_PROBABILITY = 0.2
# Two letters are also words, as in "A customer" and "I think".
_STARTS_A_SENTENCE = re.compile(r"\s*(?:[Aa] +(?!is\b|because\b|seems\b)[a-z]|I(?: +[a-z]|'))")
_TEXT_PARTS = ("text", "output_text")


class NoAnswer(Exception):
    """The reply has no usable answer. The message never quotes the reply."""


class _Alternative(Struct):
    token: str
    logprob: float | None = None


class _Token(Struct):
    token: str | None = None
    top_logprobs: list[_Alternative] | None = None


class _Logprobs(Struct):
    content: list[_Token] | None = None
    # Together's shape:
    tokens: list[str | None] | None = None
    top_logprobs: list[dict[str, float]] | None = None


class _Part(Struct):
    type: str = "text"
    text: Any = None


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    # Where servers put the thinking, if they take it out of the content:
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None
    thinking: Any = None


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
    def is_refusal(self) -> bool:
        first = self.choices[0]
        has_refusal = first.message.refusal or any(p.type == "refusal" for p in self._parts())
        return bool(has_refusal) or first.finish_reason == "content_filter"

    @property
    def text(self) -> str:
        """The answer, without any thinking."""
        return without_thinking(self._content())

    @property
    def has_thought(self) -> bool:
        message = self.choices[0].message
        thoughts = (
            message.reasoning,
            message.reasoning_content,
            message.reasoning_details,
            message.thinking,
        )
        has_other_parts = any(part.type not in _TEXT_PARTS for part in self._parts())
        return any(thoughts) or has_other_parts or self.text != self._content()

    @property
    def ran_out_while_thinking(self) -> bool:
        """Whether the token limit came before the answer, or before the end of its JSON."""
        text = self.text.strip()
        is_unfinished = not text or (self.has_thought and text.count("{") > text.count("}"))
        return self.choices[0].finish_reason == "length" and is_unfinished

    @property
    def has_logprobs(self) -> bool:
        return any(token.top_logprobs for token in self._tokens())

    def alternatives(self) -> list[tuple[str, float]]:
        """The candidates for the answer's first token, with probabilities. Raises `NoAnswer`."""
        if not self.text.strip():
            raise NoAnswer("the model gave no answer")
        if _STARTS_A_SENTENCE.match(self.text):
            raise NoAnswer("the model did not answer with a letter (it began a sentence)")
        tokens = self._tokens()
        index = first_token_of(self.text, [each.token or "" for each in tokens], self.has_thought)
        if index is None:
            raise NoAnswer("the logprobs do not cover the answer; use the mode verbalized")
        return [
            (each.token, 0.0 if each.logprob is None else math.exp(min(each.logprob, 0.0)))
            for each in tokens[index].top_logprobs or ()
        ]

    def _parts(self) -> list[_Part]:
        content = self.choices[0].message.content
        return content if isinstance(content, list) else [_Part("text", content)]

    def _content(self) -> str:
        texts = (part.text for part in self._parts() if part.type in _TEXT_PARTS)
        return "".join(text for text in texts if isinstance(text, str))

    def _tokens(self) -> list[_Token]:
        found = self.choices[0].logprobs or _Logprobs()
        return found.content or [
            _Token(token, [_Alternative(*pair) for pair in top.items()])
            for token, top in zip(
                chain(found.tokens or (), repeat(None)), found.top_logprobs or (), strict=False
            )
        ]


def from_logprobs(alternatives: list[tuple[str, float]], letters: str) -> list[float]:
    seen: dict[str, float] = {}
    for token, probability in alternatives:
        if (letter := token.strip().upper()) in tuple(letters):
            seen[letter] = seen.get(letter, 0.0) + probability
    if (mass := sum(seen.values())) < _MIN_LETTER_PROBABILITY:
        raise NoAnswer(f"the model did not answer with a letter (all the letters had {mass:.0%})")
    # Letters that are not listed share what is left, but none gets more than any listed token.
    left = max(0.0, 1 - sum(probability for _, probability in alternatives))
    least = min(probability for _, probability in alternatives)
    unseen = min(least, left / max(1, len(letters) - len(seen)))
    return _normalised([seen.get(letter, unseen) for letter in letters])


def from_verbalized(text: str, letters: str) -> list[float]:
    """Read the last flat JSON object in `text`, ignoring any code fence or remark around it."""
    objects = re.findall(r"\{[^{}]*\}", text)
    written = decode_or_none(objects[-1].encode(), dict[str, Any]) if objects else None
    by_letter = {key.strip().upper(): value for key, value in (written or {}).items()}
    given = [by_letter.get(letter, 0) for letter in letters]
    are_numbers = all(type(weight) in (int, float) and 0 <= weight <= 1e6 for weight in given)
    if not are_numbers or not any(given):
        raise NoAnswer("the model did not give a probability for each letter")
    return _normalised(given)


def _normalised(weights: list[float]) -> list[float]:
    total = sum(weights)
    return [weight / total for weight in weights]
