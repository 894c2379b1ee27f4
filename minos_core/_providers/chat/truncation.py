"""Notices a server that read only part of the prompt, as Ollama does without saying so."""

import re

from minos_core._errors import ValidationError
from minos_core._usage import Usage

# Each of these takes about one token at least. The first range holds scripts without spaces.
_PIECE = re.compile(r"[\u3040-\ud7af]{1,3}|[^\W\u3040-\ud7af]{1,16}")
_LEAST_TOKENS_FOR_A_PIECE = 0.7
# Some servers leave a cached prefix out of their count, and then report only a few tokens.
_LEAST_CONTEXT, _LEAST_USUAL_CONTEXT = 500, 2048
_USUAL_CHARACTERS_PER_TOKEN = 4


def error_if_cut(prompt: str, usage: Usage) -> ValidationError | None:
    read = usage.input_tokens or 0
    if read < _LEAST_CONTEXT:
        return None
    fills_a_context = read >= _LEAST_USUAL_CONTEXT and read.bit_count() == 1
    if (fills_a_context and len(prompt) > read * _USUAL_CHARACTERS_PER_TOKEN) or (
        read < len(_PIECE.findall(prompt)) * _LEAST_TOKENS_FOR_A_PIECE
    ):
        return ValidationError(
            f"the text was cut: the server read only {read:,} tokens of {len(prompt):,} "
            "characters. Raise its context length (in Ollama, OLLAMA_CONTEXT_LENGTH)",
            code="max_tokens_exceeded",
            usage=usage,
        )
    return None
