"""Turns texts into unit vectors, with a sentence encoder in ONNX."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np
import onnxruntime

from minos_local._deberta import Array
from minos_local._hub import fetch, open_tokenizer, unavailable

_FILES = ("config.json", "tokenizer.json", "onnx/model.onnx")  # fp32: int8 varies with the batch
_BATCH = 32
_MOST_TOKENS, _MOST_CHARACTERS = 512, 50_000


class Encoder:
    def __init__(self, name: str) -> None:
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            config, tokenizer, weights = (fetch(name, file) for file in _FILES)
            positions = msgspec.json.decode(config.read_bytes()).get("max_position_embeddings")
            self._encode = open_tokenizer(tokenizer)
            self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        except Exception as error:  # the hub, the tokenizer and the runtime share no base
            raise unavailable(name, error, ", ".join(_FILES)) from error
        self.most_tokens = min(positions or _MOST_TOKENS, _MOST_TOKENS)
        self._inputs = [each.name for each in self._session.get_inputs()]

    def tokenize(self, text: str) -> list[int] | None:
        """None if it is too long."""
        if len(text) > _MOST_CHARACTERS:
            return None
        ids = list(self._encode(text).ids)
        return ids if len(ids) <= self.most_tokens else None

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
        pooled = (hidden * mask[..., None].astype(np.float32)).sum(axis=1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


encoder_for = cache(Encoder)
