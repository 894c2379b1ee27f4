"""What one server's model accepts, learned from the server's error messages."""

import re
from typing import Any

from msgspec import Struct, structs

# One token is enough, but some servers reject a limit below this.
_TOKENS_FOR_A_LETTER = 16
_TOKENS_FOR_A_PROBABILITY = 12
_COMMON_MAX_LOGPROBS = 5
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
# A model that cannot stop thinking gets the next larger allowance each time that it runs out.
_TOKENS_FOR_THINKING = (0, 2048, 8192, 32_768)
_MUST_THINK = re.compile(r"(reasoning|thinking).{0,60}(mandatory|cannot be (disabled|turned off))")
_UNKNOWN = re.compile(r"unsupported|not supported|unknown|unrecogni[sz]ed|not (permitted|allowed)")
_THINKING_OFF = frozenset({"reasoning_effort", "chat_template_kwargs"})


class Dialect(Struct, frozen=True):
    """The request fields that work for one model on one server."""

    has_logprobs: bool = True
    top_logprobs: int = 20
    logprobs_is_a_count: bool = False  # Together's `logprobs` is the number of alternatives
    limit_field: str = "max_tokens"  # tried first, since Ollama silently ignores the other
    omitted_fields: frozenset[str] = frozenset()
    thinking_tokens: int = 0
    max_thinking_tokens: int = _TOKENS_FOR_THINKING[-1]  # lowered if the server rejects it

    def fields(self, letters: str) -> dict[str, Any]:
        """A request's fields other than the model and the messages."""
        # Thinking would come before the answer. Servers turn it off in different ways.
        fields: dict[str, Any] = {
            "reasoning_effort": "none",
            "chat_template_kwargs": {"enable_thinking": False},
            self.limit_field: _TOKENS_FOR_A_LETTER + self.thinking_tokens,
        }
        if not self.has_logprobs:
            json_tokens = _TOKENS_FOR_A_LETTER + _TOKENS_FOR_A_PROBABILITY * len(letters)
            fields[self.limit_field] += json_tokens
            fields |= {"temperature": 0, "response_format": _schema(letters)}
        elif self.logprobs_is_a_count:
            fields["logprobs"] = self.top_logprobs
        else:
            fields |= {"logprobs": True, "top_logprobs": self.top_logprobs}
        return {name: value for name, value in fields.items() if name not in self.omitted_fields}

    def after_error(self, message: str) -> "Dialect":
        """The dialect to try next. It is unchanged if the message names no field that we sent."""
        message, sent = message.lower(), self.fields("A")
        if _MUST_THINK.search(message):
            tokens = min(self.thinking_tokens or _TOKENS_FOR_THINKING[1], self.max_thinking_tokens)
            omitted_fields = self.omitted_fields | _THINKING_OFF
            return structs.replace(self, omitted_fields=omitted_fields, thinking_tokens=tokens)
        if self.has_logprobs and "logprobs" in message:
            return self._with_fewer_logprobs(message)
        if self.limit_field == LIMIT_FIELDS[0] and self.limit_field in message:
            return structs.replace(self, limit_field=LIMIT_FIELDS[1])
        if self.limit_field in sent and self.limit_field in message and _UNKNOWN.search(message):
            return structs.replace(self, omitted_fields=self.omitted_fields | {self.limit_field})
        if "json_schema" in message:
            message += " response_format"
        named = {name for name in sent if name in message and name not in LIMIT_FIELDS}
        return structs.replace(self, omitted_fields=self.omitted_fields | named)

    def with_more_thinking(self) -> "Dialect":
        """The dialect with the next larger thinking allowance. It is unchanged at the maximum."""
        more = (tokens for tokens in _TOKENS_FOR_THINKING if tokens > self.thinking_tokens)
        most = self.max_thinking_tokens
        return structs.replace(self, thinking_tokens=min(next(more, most), most))

    def with_less_thinking(self) -> "Dialect":
        """The dialect to try after the server has rejected this token limit as too high."""
        less = max(tokens for tokens in _TOKENS_FOR_THINKING if tokens < self.thinking_tokens)
        return structs.replace(self, thinking_tokens=less, max_thinking_tokens=less)

    def _with_fewer_logprobs(self, message: str) -> "Dialect":
        numbers = [int(digits) for digits in re.findall(r"\b\d{1,2}\b", message)]
        if lower := [number for number in numbers if 1 < number < self.top_logprobs]:
            return structs.replace(self, top_logprobs=max(lower))
        if re.search(r"\bint(eger)?\b", message) and not self.logprobs_is_a_count:
            return structs.replace(self, logprobs_is_a_count=True)
        if "top_logprobs" in message and self.top_logprobs > _COMMON_MAX_LOGPROBS:
            return structs.replace(self, top_logprobs=_COMMON_MAX_LOGPROBS)
        return structs.replace(self, has_logprobs=False)


def _schema(letters: str) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {letter: {"type": "number"} for letter in letters},
        "required": list(letters),
        "additionalProperties": False,
    }
    return {
        "type": "json_schema",
        "json_schema": {"name": "shares", "strict": True, "schema": schema},
    }
