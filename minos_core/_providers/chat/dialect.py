"""What one server's model accepts, learned from the errors that name what it does not."""

import re
from typing import Any

from msgspec import Struct, structs

# One token is enough, but some servers refuse a limit below this.
_TOKENS_FOR_A_LETTER = 16
_TOKENS_FOR_A_SHARE = 12
_COMMON_LOWER_LIMIT = 5
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
# A model that cannot stop thinking gets the next of these each time that it runs out.
_TOKENS_FOR_THINKING = (0, 2048, 8192, 32_768)
_MUST_THINK = re.compile(r"(reasoning|thinking).{0,60}(mandatory|cannot be (disabled|turned off))")
_THINKING_OFF = frozenset({"reasoning_effort", "chat_template_kwargs"})


class Dialect(Struct, frozen=True):
    has_logprobs: bool = True
    top_logprobs: int = 20
    counts_in_logprobs: bool = False  # Together's `logprobs` is the number of alternatives
    limit_field: str = "max_tokens"  # first, since Ollama ignores the other without a word
    left_out: frozenset[str] = frozenset()
    thinking_tokens: int = 0
    most_thinking_tokens: int = _TOKENS_FOR_THINKING[-1]  # lower if the server refused that many

    def fields(self, letters: str) -> dict[str, Any]:
        """A request's fields other than the model and the messages."""
        # Thinking would come before the answer. Servers turn it off in different ways.
        fields: dict[str, Any] = {
            "reasoning_effort": "none",
            "chat_template_kwargs": {"enable_thinking": False},
            self.limit_field: _TOKENS_FOR_A_LETTER + self.thinking_tokens,
        }
        if not self.has_logprobs:
            fields[self.limit_field] += _TOKENS_FOR_A_LETTER + _TOKENS_FOR_A_SHARE * len(letters)
            fields |= {"temperature": 0, "response_format": _schema(letters)}
        elif self.counts_in_logprobs:
            fields["logprobs"] = self.top_logprobs
        else:
            fields |= {"logprobs": True, "top_logprobs": self.top_logprobs}
        return {name: value for name, value in fields.items() if name not in self.left_out}

    def after(self, complaint: str) -> "Dialect":
        """The dialect to try next. It is this one if the complaint names nothing of ours."""
        complaint, sent = complaint.lower(), self.fields("A")
        if _MUST_THINK.search(complaint):
            tokens = min(self.thinking_tokens or _TOKENS_FOR_THINKING[1], self.most_thinking_tokens)
            left_out = self.left_out | _THINKING_OFF
            return structs.replace(self, left_out=left_out, thinking_tokens=tokens)
        if self.has_logprobs and "logprobs" in complaint:
            return self._with_fewer_logprobs(complaint)
        if self.limit_field == LIMIT_FIELDS[0] and self.limit_field in complaint:
            return structs.replace(self, limit_field=LIMIT_FIELDS[1])
        if "json_schema" in complaint:
            complaint += " response_format"
        named = {name for name in sent if name in complaint and name not in LIMIT_FIELDS}
        return structs.replace(self, left_out=self.left_out | named)

    def with_more_thinking(self) -> "Dialect":
        """It is this one if there is no more to give."""
        more = (tokens for tokens in _TOKENS_FOR_THINKING if tokens > self.thinking_tokens)
        most = self.most_thinking_tokens
        return structs.replace(self, thinking_tokens=min(next(more, most), most))

    def with_less_thinking(self) -> "Dialect":
        """After the server has refused this token limit as too high."""
        less = max(tokens for tokens in _TOKENS_FOR_THINKING if tokens < self.thinking_tokens)
        return structs.replace(self, thinking_tokens=less, most_thinking_tokens=less)

    def _with_fewer_logprobs(self, complaint: str) -> "Dialect":
        numbers = [int(digits) for digits in re.findall(r"\b\d{1,2}\b", complaint)]
        if lower := [number for number in numbers if 1 < number < self.top_logprobs]:
            return structs.replace(self, top_logprobs=max(lower))
        if re.search(r"\bint(eger)?\b", complaint) and not self.counts_in_logprobs:
            return structs.replace(self, counts_in_logprobs=True)
        if "top_logprobs" in complaint and self.top_logprobs > _COMMON_LOWER_LIMIT:
            return structs.replace(self, top_logprobs=_COMMON_LOWER_LIMIT)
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
