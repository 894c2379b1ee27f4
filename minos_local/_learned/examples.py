"""A table's distinct texts, with their labels and their vectors."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from minos_core import QuestionSet
from minos_core.internal import key_of, noul_names
from minos_data import LabellingTable
from minos_local._deberta import Array
from minos_local._learned.saved_vectors import SavedVectors
from minos_local._similarity.encoder import Encoder, encoder_for
from minos_local._states import text_of

OnProgress = Callable[[int, int], object]  # texts encoded so far, and in all
_TEXTS_PER_STEP = 512


def open_encoder(name: str | os.PathLike[str]) -> Encoder:
    return encoder_for(str(Path(name).absolute()) if Path(name).is_dir() else os.fspath(name))


@dataclass(slots=True)
class Example:
    """One text, and all the rows that repeat it, whatever their case and spacing.

    `row` is the number of the first. `labels` has those of each labelled row. It `is_random`
    unless every one of those was labelled only because a model was unsure of it. `share` is its
    share of the file, if `suggest` noted one.
    """

    text: str
    row: int
    row_count: int = 0
    labels: list[dict[str, Any]] = field(default_factory=list)
    is_random: bool = False
    share: float | None = None


def sent_names(names: Iterable[str], questions: QuestionSet) -> list[str]:
    """Each tag is learned as the noul that it is asked as."""
    return list(_as_sent(dict.fromkeys(names, ()), questions))


def _as_sent(labels: dict[str, Any], questions: QuestionSet) -> dict[str, Any]:
    sent: dict[str, Any] = {}
    for name, label in labels.items():
        if (question := questions[name]).kind == "tags":
            pairs = zip(noul_names(name, question), question.options, strict=True)
            sent |= {noul: key_of(tag) in label for noul, tag in pairs}
        else:
            sent[name] = label
    return sent


class Examples:
    """After `encode`, `usable` are those that the encoder can read whole, with their `vectors`."""

    def __init__(self, tables: Iterable[LabellingTable], questions: QuestionSet) -> None:
        by_text: dict[str, Example] = {}
        self._shapes: dict[tuple[str, ...], None] = {}
        for table in tables:
            for row, state, labels, is_unsure in table:
                text = text_of(state).encode(errors="replace").decode()
                example = by_text.setdefault(" ".join(text.casefold().split()), Example(text, row))
                example.row_count += 1
                if labels:
                    example.labels.append(_as_sent(labels, questions))
                    example.is_random |= not is_unsure
                    example.share = example.share or table.shares.get(row)
                if isinstance(state, dict):
                    self._shapes[tuple(state)] = None
        self.all = list(by_text.values())
        self.usable: list[Example] = []
        self.vectors: Array = np.empty(0)
        self.too_long = self.unreadable = self.encoded = 0

    @property
    def columns(self) -> list[str]:
        """The keys of the states that are objects."""
        return list({key: None for shape in self._shapes for key in shape})

    @property
    def required_columns(self) -> list[str]:
        return [key for key in self.columns if all(key in shape for shape in self._shapes)]

    def encode(self, encoder: Encoder, saved: SavedVectors, progress: OnProgress | None) -> None:
        vectors = np.empty((len(self.all), encoder.probe.shape[1]), np.float32)
        for start in range(0, len(self.all), _TEXTS_PER_STEP):
            if progress:
                progress(start, len(self.all))
            step = self._usable(self.all[start : start + _TEXTS_PER_STEP], encoder)
            found = [saved.get(example.text) for example, _ in step]
            if missing := [place for place, vector in enumerate(found) if vector is None]:
                # Rounded as they are saved, so that a second round gets the same figures.
                new = encoder.embed([step[place][1] for place in missing]).astype(np.float16)
                saved.add([step[place][0].text for place in missing], new)
                for place, vector in zip(missing, new, strict=True):
                    found[place] = vector
                self.encoded += len(missing)
            for (example, _), vector in zip(step, found, strict=True):
                vectors[len(self.usable)] = vector
                self.usable.append(example)
        self.vectors = vectors[: len(self.usable)]
        if progress:
            progress(len(self.all), len(self.all))

    def _usable(self, examples: list[Example], encoder: Encoder) -> list[tuple[Example, list[int]]]:
        usable = []
        for example in examples:
            if (ids := encoder.tokenize(example.text)) is None:
                self.too_long += example.row_count
            elif not encoder.can_read(example.text):
                self.unreadable += example.row_count
            else:
                usable.append((example, ids))
        return usable
