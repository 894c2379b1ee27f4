"""Answers a choice from both similarity and entailment.

Similarity is quick and good at topics. Entailment is slow and better at tone, so it only decides
among the options that are most similar to the text.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from minos_core import Question
from minos_local._deberta import Array
from minos_local._hypotheses import descriptions
from minos_local._similarity.encoder import Encoder

_SHORTLIST = 3
_COSINE_WEIGHT = 30.0  # in log-odds of entailment
_QUESTIONS_REMEMBERED = 64


class Shortlist:
    """`places` are those of the options to run entailment on."""

    def __init__(self, cosines: Array) -> None:
        self._cosines = cosines
        self.places: list[int] = np.argsort(-cosines, kind="stable")[:_SHORTLIST].tolist()

    def logits(self, log_odds: Array) -> Array:
        """For every option. One that is not listed counts as the least entailed of the listed."""
        entailment = np.full(len(self._cosines), log_odds.min())
        entailment[self.places] = log_odds
        return np.asarray(entailment + _COSINE_WEIGHT * self._cosines)


class Blend:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._embed_options = lru_cache(_QUESTIONS_REMEMBERED)(self._embed)

    def shortlists(self, text: str, questions: list[Question[Any]]) -> list[Shortlist | None]:
        """None for a question that entailment must answer alone."""
        if all(each.kind != "choice" for each in questions) or not self._encoder.can_read(text):
            return [None] * len(questions)
        vector = self._embed((text,))[0]
        return [
            Shortlist(self._embed_options(tuple(descriptions(each))) @ vector)
            if each.kind == "choice"
            else None
            for each in questions
        ]

    def _embed(self, texts: tuple[str, ...]) -> Array:
        return self._encoder.embed([self._encoder.tokenize_start(text) for text in texts])
