"""A learned model, and its folder: plain JSON and safetensors, with no text of any row."""

from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Struct

from minos_local._deberta import Array

FORMAT_VERSION = 1
_ABOUT, _WEIGHTS = "model.json", "weights.safetensors"
# Its embedding is kept, to tell if the encoder under the same name has changed.
PROBE = "The quick brown fox jumps over the lazy dog."
_UNDER = 0.01


class Head(Struct):
    """`classes` are the wire's names for the outcomes, in the order of the weights."""

    question: dict[str, Any]
    classes: list[str]
    threshold: float | None = None


class About(Struct):
    version: int
    encoder: str
    least_likeness: float
    heads: dict[str, Head]
    columns: list[str] | None = None  # of the states that it was taught on, if they were objects
    required_columns: list[str] = []  # those that every one of them had


class Model:
    def __init__(self, about: About, arrays: dict[str, Any]) -> None:
        self.about, self.arrays = about, arrays
        self._known = arrays["known"].astype(np.float32)

    def likeness(self, vectors: Array) -> Array:
        """The cosine to the nearest training row."""
        if len(vectors) == 1:  # not by BLAS, whose threads stall when many calls run at once
            return np.asarray(np.einsum("kd,vd->vk", self._known, vectors).max(axis=1))
        parts = np.array_split(vectors, len(vectors) // 512 + 1)
        return np.concatenate([(part @ self._known.T).max(axis=1) for part in parts])

    def spreads(self, name: str, vectors: Array, is_strange: Any) -> Array:
        """A probability for each class. A strange text's are flattened until it cannot pass."""
        head = self.about.heads[name]
        logits = (
            vectors.astype(np.float64) @ self.arrays[f"{name}.weights"].T
            + self.arrays[f"{name}.bias"]
        )
        spreads = np.exp(logits - logits.max(axis=1, keepdims=True))
        spreads /= spreads.sum(axis=1, keepdims=True)
        even, top = 1 / len(head.classes), spreads.max(axis=1)
        most = (head.threshold or least_threshold(len(head.classes))) - _UNDER
        kept = np.where(
            is_strange & (top > most), (most - even) / np.maximum(top - even, 1e-9), 1.0
        )
        return np.asarray(even + (spreads - even) * kept[:, None])

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _WEIGHTS).write_bytes(safetensors.numpy.save(self.arrays))
        (folder / _ABOUT).write_bytes(msgspec.json.format(msgspec.json.encode(self.about)))


def least_threshold(classes: int) -> float:
    """Well above a guess, so that there is always room for a certainty that does not pass."""
    return 0.6 if classes == 2 else 0.5


def check_is_free(folder: Path) -> None:
    if folder.exists() and not (
        folder.is_dir() and {p.name for p in folder.iterdir()} <= {_ABOUT, _WEIGHTS}
    ):
        raise ValueError(f"{folder} holds other things than a learned model; choose another folder")


def load(folder: Path) -> tuple[Model, bytes]:
    """The model, and a digest of it. Raises `ValueError`."""
    try:
        about, weights = (folder / _ABOUT).read_bytes(), (folder / _WEIGHTS).read_bytes()
        if (version := msgspec.json.decode(about)["version"]) != FORMAT_VERSION:
            raise ValueError(f"it has format {version}, from a newer Minos")
        model = Model(msgspec.json.decode(about, type=About), safetensors.numpy.load(weights))
    except Exception as error:  # safetensors' errors have no narrower base
        raise ValueError(f"{folder} is not the folder of a learned model: {error}") from None
    return model, sha256(about + weights).digest()
