"""How much one request to a provider may hold."""

import math

from minos_core._estimates import BYTES_PER_TOKEN, TOKENS_PER_REQUEST, question_tokens
from minos_core._packing.shape import EXTRA_QUESTION_BYTES, EXTRA_STATE_BYTES
from minos_core._providers.base import Provider
from minos_core._providers.capabilities import capabilities_of
from minos_core._questions.question_set import QuestionSet

# A little under the 3.9 that was measured on packs of English. Other text may still be refused.
_PACKED_BYTES_PER_TOKEN = 3.5
MAX_DEPTH = 1000
_SHRINK = 0.8  # of the smallest request that was too large


def can_pack(provider: Provider) -> bool:
    able = capabilities_of(provider)
    return able is not None and able.packs and type(provider).split is Provider.split


class Fit:
    """For one provider and one set of questions. Sizes are in bytes of JSON."""

    def __init__(self, provider: Provider, questions: QuestionSet) -> None:
        able = capabilities_of(provider)
        assert able is not None
        total, longest = (tokens * BYTES_PER_TOKEN for tokens in question_tokens(questions))
        self.question_bytes = total + EXTRA_QUESTION_BYTES * len(questions)  # for each row
        self._most_rows = (able.max_questions or math.inf) / len(questions)
        self._most_state = _in_bytes(able.max_state_tokens) - longest - EXTRA_QUESTION_BYTES
        self._most = _in_bytes(able.max_tokens)

    def holds(self, rows: int, state_bytes: int) -> bool:
        state = state_bytes + rows * EXTRA_STATE_BYTES
        size = state + rows * self.question_bytes
        return rows <= self._most_rows and state <= self._most_state and size <= self._most

    def note_too_large(self, rows: int, state_bytes: int) -> None:
        size = state_bytes + rows * (EXTRA_STATE_BYTES + self.question_bytes)
        self._most = min(self._most, size * _SHRINK)


def _in_bytes(tokens: int | None) -> float:
    return math.inf if tokens is None else (tokens - TOKENS_PER_REQUEST) * _PACKED_BYTES_PER_TOKEN
