"""What one server's model accepts, learned from the errors that name what it does not."""

import re
from typing import Any

from msgspec import Struct, structs

# One token is enough, but some servers refuse a limit below this.
_TOKENS_FOR_A_LETTER = 16
_TOKENS_FOR_A_SHARE = 12
_COMMON_LOWER_LIMIT = 5
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")


class Dialect(Struct, frozen=True):
    has_logprobs: bool = True
    top_logprobs: int = 20
    counts_in_logprobs: bool = False  # Together's `logprobs` is the number of alternatives
    limit_field: str = "max_tokens"  # first, since Ollama ignores the other without a word
    left_out: frozenset[str] = frozenset()

    def fields(self, letters: str) -> dict[str, Any]:
        """A request's fields other than the model and the messages."""
        # Thinking would come before the answer. Servers turn it off in different ways.
        fields: dict[str, Any] = {
            "reasoning_effort": "none",
            "chat_template_kwargs": {"enable_thinking": False},
            self.limit_field: _TOKENS_FOR_A_LETTER,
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
        if self.has_logprobs and "logprobs" in complaint:
            return self._with_fewer_logprobs(complaint)
        if self.limit_field == _LIMIT_FIELDS[0] and self.limit_field in complaint:
            return structs.replace(self, limit_field=_LIMIT_FIELDS[1])
        if "json_schema" in complaint:
            complaint += " response_format"
        named = {name for name in sent if name in complaint and name not in _LIMIT_FIELDS}
        return structs.replace(self, left_out=self.left_out | named)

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
