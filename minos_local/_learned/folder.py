"""A learned model, and its folder: plain JSON and safetensors, with no text of any row."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Struct

from minos_local._deberta import Array, softmax
from minos_local._similarity.settings import Settings

FORMAT_VERSION = 2
_ABOUT, _WEIGHTS = "model.json", "weights.safetensors"
_NEW_ABOUT, _NEW_WEIGHTS = f"{_ABOUT}.new", f"{_WEIGHTS}.new"
_VERSION_ARRAY = "format"  # lets a model.json of format 1, which has no digest, refuse new weights
_BELOW_THRESHOLD = 0.01
_DOTS_WORTH_THREADS = 250_000


def _dots(rows: Array, others: Array) -> Any:
    """BLAS only for much work, since its threads then spin on the cores that the encoder needs."""
    if len(rows) * len(others) < _DOTS_WORTH_THREADS:
        return np.einsum("vd,kd->vk", rows, others)
    return rows @ others.T


class Head(Struct):
    """One question. `classes` are the wire's names for its outcomes, in the weights' order."""

    question: dict[str, Any]
    classes: list[str]
    threshold: float | None = None


class About(Struct):
    version: int
    encoder: str
    least_likeness: float  # a text that is less similar to every known one is unfamiliar
    heads: dict[str, Head]
    columns: list[str] | None = None  # of the states that it was taught on, if they were objects
    required_columns: list[str] = []  # those that every one of them had
    encoder_settings: Settings = Settings()
    weights_sha256: str | None = None


class Model:
    def __init__(self, about: About, arrays: dict[str, Any]) -> None:
        self.about, self.arrays = about, arrays
        self._known = arrays["known"].astype(np.float32)

    def is_unfamiliar(self, vectors: Array) -> Any:
        """For each text, whether it is far from all the labelled rows that were fitted on."""
        parts = np.array_split(vectors, len(vectors) // 512 + 1)
        nearest = np.concatenate([_dots(p, self._known).max(axis=1, initial=-1) for p in parts])
        return nearest < self.about.least_likeness

    def probabilities(self, name: str, vectors: Array, must_be_unsure: Any) -> Array:
        """For each text and class. Where `must_be_unsure`, they are kept under the threshold."""
        head = self.about.heads[name]
        weights, bias = self.arrays[f"{name}.weights"], self.arrays[f"{name}.bias"]
        shares = softmax(_dots(vectors.astype(np.float64), weights) + bias)
        even, top = 1 / len(head.classes), shares.max(axis=1)
        ceiling = (head.threshold or least_threshold(len(head.classes))) - _BELOW_THRESHOLD
        shrinking = (ceiling - even) / np.maximum(top - even, 1e-9)
        factors = np.where(must_be_unsure & (top > ceiling), shrinking, 1.0)
        return np.asarray(even + (shares - even) * factors[:, None])

    def save(self, folder: Path) -> None:
        """Replacing model.json is the one step that switches the folder to the new model.

        It names its weights by their digest, so `load` finds them under either file name.
        """
        folder.mkdir(parents=True, exist_ok=True)
        _finish_saving(folder)
        weights = safetensors.numpy.save(self.arrays | {_VERSION_ARRAY: np.array([FORMAT_VERSION])})
        self.about.weights_sha256 = sha256(weights).hexdigest()
        try:
            _write(folder / _NEW_WEIGHTS, weights, folder / _WEIGHTS)
            about = msgspec.json.format(msgspec.json.encode(self.about))
            _write(folder / _NEW_ABOUT, about, folder / _ABOUT)
            (folder / _NEW_ABOUT).replace(folder / _ABOUT)
        finally:
            _finish_saving(folder)


def _write(path: Path, data: bytes, replacing: Path) -> None:
    with path.open("wb") as file:
        if replacing.exists():
            path.chmod(replacing.stat().st_mode)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _finish_saving(folder: Path) -> None:
    """Keep new weights if model.json names them, and otherwise drop what a save left behind."""
    digest = None
    with suppress(FileNotFoundError, msgspec.DecodeError):
        digest = msgspec.json.decode((folder / _ABOUT).read_bytes(), type=About).weights_sha256
    if _new_weights(folder, digest) is not None:
        (folder / _NEW_WEIGHTS).replace(folder / _WEIGHTS)
    for name in (_NEW_ABOUT, _NEW_WEIGHTS):
        (folder / name).unlink(missing_ok=True)


def _new_weights(folder: Path, digest: str | None) -> bytes | None:
    with suppress(FileNotFoundError):
        weights = (folder / _NEW_WEIGHTS).read_bytes()
        return weights if sha256(weights).hexdigest() == digest else None
    return None


def least_threshold(classes: int) -> float:
    """Well above a guess, so that there is always room for a certainty that does not pass."""
    return 0.6 if classes == 2 else 0.5


def check_is_free(folder: Path) -> None:
    own = {_ABOUT, _WEIGHTS, _NEW_ABOUT, _NEW_WEIGHTS}
    if folder.exists() and not (folder.is_dir() and {p.name for p in folder.iterdir()} <= own):
        raise ValueError(f"{folder} holds other things than a learned model; choose another folder")


def load(folder: Path) -> tuple[Model, bytes]:
    """The model, and a digest of it. Raises `ValueError`."""
    try:
        text = (folder / _ABOUT).read_bytes()
        if (version := msgspec.json.decode(text)["version"]) > FORMAT_VERSION:
            raise ValueError(f"it has format {version}, from a newer Minos")
        about = msgspec.json.decode(text, type=About)
        weights = _new_weights(folder, about.weights_sha256) or (folder / _WEIGHTS).read_bytes()
        arrays = safetensors.numpy.load(weights)
        if not _belong_together(about, arrays, weights):
            raise ValueError(f"{_WEIGHTS} is from another model than {_ABOUT}, so learn again")
        model = Model(about, arrays)
    except Exception as error:  # safetensors' errors have no narrower base class
        raise ValueError(f"{folder} is not the folder of a learned model: {error}") from None
    return model, sha256(text + weights).digest()


def _belong_together(about: About, arrays: dict[str, Any], weights: bytes) -> bool:
    if about.version > 1:
        return sha256(weights).hexdigest() == about.weights_sha256
    sizes = {
        f"{n}.{part}": len(h.classes)
        for n, h in about.heads.items()
        for part in ("weights", "bias")
    }
    return sizes == {k: len(each) for k, each in arrays.items() if k not in ("known", "probe")}
