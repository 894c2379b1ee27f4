"""How much one request to a provider may hold."""

import math

from minos_core._batch.packing.shape import EXTRA_QUESTION_BYTES, EXTRA_STATE_BYTES
from minos_core._flow.estimates import BYTES_PER_TOKEN, TOKENS_PER_REQUEST, question_tokens
from minos_core._providers.base import Provider
from minos_core._providers.capabilities import capabilities_of
from minos_core._questions.question_set import QuestionSet

# A little under the 3.9 measured on packs of English. Packs of other text may still be too large.
_PACKED_BYTES_PER_TOKEN = 3.5
MAX_DEPTH = 1000
_SHRINK = 0.8  # after a request is too large, allow only this share of its size


def can_pack(provider: Provider) -> bool:
    capabilities = capabilities_of(provider)
    return bool(capabilities and capabilities.packs) and type(provider).split is Provider.split


class Fit:
    """Says how many rows fit in one pack, for one provider and one set of questions.

    Sizes are in bytes of JSON.
    """

    def __init__(self, provider: Provider, questions: QuestionSet) -> None:
        capabilities = capabilities_of(provider)
        assert capabilities is not None
        total, longest = (tokens * BYTES_PER_TOKEN for tokens in question_tokens(questions))
        self.question_bytes = total + EXTRA_QUESTION_BYTES * len(questions)  # for each row
        self._max_rows = (capabilities.max_questions or math.inf) / len(questions)
        self._max_state_bytes = (
            _in_bytes(capabilities.max_state_tokens) - longest - EXTRA_QUESTION_BYTES
        )
        self._max_bytes = _in_bytes(capabilities.max_tokens)

    def holds(self, rows: int, state_bytes: int) -> bool:
        state = state_bytes + rows * EXTRA_STATE_BYTES
        size = state + rows * self.question_bytes
        return rows <= self._max_rows and state <= self._max_state_bytes and size <= self._max_bytes

    def note_too_large(self, rows: int, state_bytes: int) -> None:
        size = state_bytes + rows * (EXTRA_STATE_BYTES + self.question_bytes)
        self._max_bytes = min(self._max_bytes, size * _SHRINK)


def _in_bytes(tokens: int | None) -> float:
    return math.inf if tokens is None else (tokens - TOKENS_PER_REQUEST) * _PACKED_BYTES_PER_TOKEN


def packed_tokens(tokens: float, questions: int, depth: int) -> float:
    """The estimated tokens of a row in a pack of `depth`, if alone it takes `tokens`."""
    added = (EXTRA_QUESTION_BYTES * questions + EXTRA_STATE_BYTES) / _PACKED_BYTES_PER_TOKEN
    return max(tokens - TOKENS_PER_REQUEST, 0) + added + TOKENS_PER_REQUEST / depth
