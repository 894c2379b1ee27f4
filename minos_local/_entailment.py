"""Loads a natural-language-inference model, and scores hypotheses against a text."""

from collections.abc import Sequence

import msgspec
import numpy as np
from safetensors.numpy import load_file

from minos_local._deberta import Array, Deberta
from minos_local._hub import fetch, open_tokenizer

_FILES = ("config.json", "tokenizer.json", "model.safetensors")
# Far more than 512 tokens can hold, so that a huge text is refused without tokenizing it.
_MAX_CHARACTERS = 50_000


class TooLong(Exception):
    """The text and a hypothesis together pass the model's context."""


class Entailment:
    def __init__(self, model: str) -> None:
        config_file, tokenizer_file, weights_file = (fetch(model, name) for name in _FILES)
        config = msgspec.json.decode(config_file.read_bytes())
        labels = {name.lower(): int(index) for index, name in config.get("id2label", {}).items()}
        if "entailment" not in labels:
            raise ValueError("it has no 'entailment' label, so it is not an NLI model")
        self._entailed = labels["entailment"]
        self._network = Deberta(config, load_file(weights_file))
        self._encode = open_tokenizer(tokenizer_file)

    def tokenize(self, text: str, hypotheses: Sequence[str]) -> list[list[int]]:
        most = self._network.max_tokens
        sequences = []
        for hypothesis in hypotheses:
            if len(text) + len(hypothesis) > _MAX_CHARACTERS:
                raise TooLong(f"the local model reads {most} tokens, and this is far more")
            ids = self._encode(text, hypothesis).ids
            if len(ids) > most:
                raise TooLong(f"{len(ids)} tokens with the question; the local model reads {most}")
            sequences.append(list(ids))
        return sequences

    def log_odds(self, sequences: Sequence[Sequence[int]]) -> Array:
        """For each sequence, the log-odds that the text entails the hypothesis."""
        logits = self._network.logits(sequences).astype(np.float64)
        others = np.logaddexp.reduce(np.delete(logits, self._entailed, axis=1), axis=1)
        return np.asarray(logits[:, self._entailed] - others)
