"""The forward pass of a DeBERTa-v3 sequence classifier, in numpy."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
_REQUIRED = {
    "model_type": "deberta-v2",
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
    "hidden_act": "gelu",
    "type_vocab_size": 0,
}
_WORDS = "deberta.embeddings.word_embeddings.weight"
_TOKENS_PER_BATCH = 1024


class Deberta:
    def __init__(self, config: Mapping[str, Any], weights: dict[str, Array]) -> None:
        for setting, value in _REQUIRED.items():
            if config.get(setting) != value:
                raise ValueError(f"it is not a DeBERTa-v3 model ({setting} must be {value!r})")
        self.max_tokens: int = config["max_position_embeddings"]
        self._heads: int = config["num_attention_heads"]
        self._epsilon: float = config["layer_norm_eps"]
        self._words = weights.pop(_WORDS)  # most of the file, so only the rows in use are widened
        self._weights = {name: array.astype(np.float32) for name, array in weights.items()}
        self._layers = [f"deberta.encoder.layer.{n}" for n in range(config["num_hidden_layers"])]
        self._buckets = _distance_buckets(self.max_tokens, config["position_buckets"])
        distances = self._norm(
            self._weights["deberta.encoder.rel_embeddings.weight"], "deberta.encoder.LayerNorm"
        )[None]
        # The projections of relative positions do not depend on the text.
        self._positions = {
            (layer, role): self._project(distances, layer, role)[0]
            for layer in self._layers
            for role in ("query", "key")
        }

    def logits(self, sequences: Sequence[Sequence[int]]) -> Array:
        """One row of class logits for each sequence of token ids."""
        size = max(1, _TOKENS_PER_BATCH // max(map(len, sequences)))
        starts = range(0, len(sequences), size)
        return np.concatenate([self._batch(sequences[start : start + size]) for start in starts])

    def _batch(self, sequences: Sequence[Sequence[int]]) -> Array:
        length = max(map(len, sequences))
        ids = np.zeros((len(sequences), length), np.int64)
        padding = np.full((len(sequences), 1, 1, length), -1e9, np.float32)
        for row, sequence in enumerate(sequences):
            ids[row, : len(sequence)] = sequence
            padding[row, ..., : len(sequence)] = 0
        hidden = self._norm(self._words[ids].astype(np.float32), "deberta.embeddings.LayerNorm")
        for layer in self._layers:
            attended = self._dense(
                self._attend(hidden, layer, padding), f"{layer}.attention.output.dense"
            )
            hidden = self._norm(hidden + attended, f"{layer}.attention.output.LayerNorm")
            widened = _gelu(self._dense(hidden, f"{layer}.intermediate.dense"))
            narrowed = self._dense(widened, f"{layer}.output.dense")
            hidden = self._norm(hidden + narrowed, f"{layer}.output.LayerNorm")
        return self._dense(_gelu(self._dense(hidden[:, 0], "pooler.dense")), "classifier")

    def _attend(self, hidden: Array, layer: str, padding: Array) -> Array:
        """Each score adds content to content, content to position and position to content."""
        query, key, value = (self._project(hidden, layer, r) for r in ("query", "key", "value"))
        length = hidden.shape[1]
        buckets = self._buckets[:length, :length]
        used = slice(buckets.min(), buckets.max() + 1)
        buckets, rows = buckets - used.start, np.arange(length)[:, None]
        to_position = query @ self._positions[layer, "key"][:, used].mT
        from_position = key @ self._positions[layer, "query"][:, used].mT
        scores = (
            query @ key.mT + to_position[..., rows, buckets] + from_position[..., rows.T, buckets]
        )
        weights = softmax(scores / np.float32(np.sqrt(3 * query.shape[-1])) + padding)
        mixed: Array = (weights @ value).swapaxes(1, 2).reshape(hidden.shape)
        return mixed

    def _project(self, hidden: Array, layer: str, role: str) -> Array:
        projected = self._dense(hidden, f"{layer}.attention.self.{role}_proj")
        return projected.reshape(*hidden.shape[:2], self._heads, -1).swapaxes(1, 2)

    def _dense(self, values: Array, name: str) -> Array:
        flat = values.reshape(-1, values.shape[-1]) @ self._weights[f"{name}.weight"].T
        flat += self._weights[f"{name}.bias"]
        return np.reshape(flat, (*values.shape[:-1], -1))

    def _norm(self, values: Array, name: str) -> Array:
        centred: Array = values - values.mean(-1, keepdims=True)
        centred /= np.sqrt(np.square(centred).mean(-1, keepdims=True) + self._epsilon)
        centred *= self._weights[f"{name}.weight"]
        centred += self._weights[f"{name}.bias"]
        return centred


def _distance_buckets(length: int, buckets: int) -> Array:
    """For each pair of positions, its row of the relative embeddings: exact near, coarse far."""
    distance = np.arange(length)[:, None] - np.arange(length)
    near, size = buckets // 2, np.abs(distance)
    far = np.log(np.maximum(size, near) / near) / np.log((length - 1) / near)
    coarse = np.sign(distance) * (np.ceil(far * (near - 1)) + near)
    rows = np.where(size <= near, distance, coarse).astype(np.int64) + buckets
    return np.asarray(np.clip(rows, 0, 2 * buckets - 1))


def softmax(values: Array) -> Array:
    raised: Array = np.exp(values - values.max(-1, keepdims=True))
    raised /= raised.sum(-1, keepdims=True)
    return raised


def _gelu(values: Array) -> Array:
    # numpy has no erf. This is Abramowitz and Stegun's 7.1.26, good to 1.5e-7.
    size = np.abs(values)
    t = 1 / (1 + 0.3275911 * 0.5**0.5 * size)
    tail = 1.061405429 * t
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        tail += coefficient
        tail *= t
    tail *= np.exp(-0.5 * size * size)
    tail *= -0.5 * size
    tail += np.maximum(values, 0)
    return np.asarray(tail)
