"""Turns texts into unit vectors, with a sentence encoder in ONNX."""

import unicodedata
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import msgspec
import numpy as np
import onnxruntime

from minos_local._deberta import Array
from minos_local._hub import fetch, open_tokenizer, unavailable
from minos_local._similarity.settings import MAX_TOKENS, Settings, read_settings

_FILES = ("config.json", "tokenizer.json", "onnx/model.onnx")  # fp32: int8 varies with the batch
_BATCH = 32
_MAX_CHARACTERS = 50_000
_READABLE_SHARE = 0.6  # of a text's letters
_PROBE = "The quick brown fox jumps over the lazy dog."
_SAME_PROBE = 0.999  # the least cosine


class Encoder:
    """Without `settings`, it uses the encoder's own. Raises `UnsupportedError`."""

    def __init__(self, name: str, settings: Settings | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            config_file, self._tokenizer_file, weights = (fetch(name, file) for file in _FILES)
            config = msgspec.json.decode(config_file.read_bytes())
            self.settings = settings or read_settings(name, config)
            self._encode = open_tokenizer(self._tokenizer_file)
            self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        except Exception as error:  # the hub, the tokenizer and the runtime share no base class
            files = f"{', '.join(_FILES)} and its sentence-transformers settings"
            raise unavailable(name, error, files) from error
        self.name = name
        positions = config.get("max_position_embeddings") or MAX_TOKENS
        self.max_tokens: int = min(positions, self.settings.max_tokens)
        self._inputs = [each.name for each in self._session.get_inputs()]

    def tokenize(self, text: str) -> list[int] | None:
        """None if the text is too long."""
        if len(text) > _MAX_CHARACTERS:
            return None
        ids = self._all_tokens(text)
        return ids if len(ids) <= self.max_tokens else None

    def tokenize_start(self, text: str) -> list[int]:
        """As much of the text as fits."""
        ids = self._all_tokens(text[:_MAX_CHARACTERS])
        return ids if len(ids) <= self.max_tokens else [*ids[: self.max_tokens - 1], ids[-1]]

    def _all_tokens(self, text: str) -> list[int]:
        text = self.settings.prefix + text
        return list(self._encode(text.lower() if self.settings.lower_case else text).ids)

    def can_read(self, text: str) -> bool:
        """Whether it knows the text's script.

        An unknown script becomes "unknown" tokens, or is spelled letter by letter. All such texts
        get nearly the same vector, whatever they say.
        """
        if text.isascii():
            return True
        text = text[:_MAX_CHARACTERS]
        read = sum(self._letters_read.get(token, 0) for token in self._encode(text).ids)
        return read > _READABLE_SHARE * sum(map(str.isalnum, text))

    @cached_property
    def _letters_read(self) -> dict[int, int]:
        """How many letters each token carries meaning for."""
        tokenizer = msgspec.json.decode(self._tokenizer_file.read_bytes())
        vocabulary = tokenizer["model"]["vocab"]
        if isinstance(vocabulary, list):  # a unigram model lists pairs of a piece and its score
            vocabulary = {piece: token for token, (piece, _) in enumerate(vocabulary)}
        special = {each["id"] for each in tokenizer.get("added_tokens", ())}
        return {
            token: _meaningful_letters(piece)
            for piece, token in vocabulary.items()
            if token not in special
        }

    @cached_property
    def probe(self) -> Array:
        """A fixed text's vector, which shows whether an encoder of the same name has changed."""
        return self.embed([self.tokenize_start(_PROBE)])

    def gives_probe(self, probe: Array) -> bool:
        now = self.probe.ravel()
        return probe.size == now.size and float(probe.ravel() @ now) >= _SAME_PROBE

    def embed(self, texts: Sequence[Sequence[int]]) -> Array:
        order = np.argsort([len(ids) for ids in texts], kind="stable")  # so that little is padding
        parts = [
            self._batch([texts[i] for i in order[at : at + _BATCH]])
            for at in range(0, len(texts), _BATCH)
        ]
        return np.asarray(np.concatenate(parts)[np.argsort(order)])

    def _batch(self, texts: list[Sequence[int]]) -> Any:
        ids = np.zeros((len(texts), max(map(len, texts))), np.int64)
        mask = np.zeros_like(ids)
        for row, text in enumerate(texts):
            ids[row, : len(text)], mask[row, : len(text)] = text, 1
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        hidden = self._session.run(None, {name: feed[name] for name in self._inputs})[0]
        if self.settings.pooling == "cls":
            pooled = hidden[:, 0]
        else:
            pooled = (hidden * mask[..., None].astype(np.float32)).sum(axis=1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def _meaningful_letters(piece: str) -> int:
    letters = "".join(filter(str.isalnum, piece))
    is_spelling = len(letters) == 1 and not letters.isascii()
    if is_spelling and not unicodedata.name(letters, "").startswith(("CJK", "LATIN")):
        return 0
    return len(letters)


encoder_for = cache(Encoder)
