"""Fits the heads on three quarters of the rows, and measures them on the rest."""

import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

import minos_data
from minos_core import Question, QuestionSet
from minos_core.authoring import key_of
from minos_local._deberta import Array
from minos_local._learned.encoder import Encoder
from minos_local._learned.folder import FORMAT_VERSION, PROBE, About, Head, Model, least_threshold

_HELD_OUT = 4  # one text in this many
_C = 100  # embeddings have unit length, so the usual 1 would underfit
_STRANGE_PERCENT = 5
_NEVER = -50.0  # the logit of a class that no row has
_SHARPNESSES = np.geomspace(0.25, 4, 41)
Row = tuple[str, list[int], dict[str, Any]]  # a text, its tokens, and its labels


def _split(rows: Sequence[Row]) -> tuple[list[int], list[int]]:
    """The places of the rows to fit on, and of those to measure on.

    A text's repeats stay on its side, and count once in the measure. Texts are dealt out in the
    order of their labels, so that each class is split in the same proportion.
    """
    repeats: dict[str, list[int]] = defaultdict(list)
    for place, (text, _, _) in enumerate(rows):
        repeats[" ".join(text.casefold().split())].append(place)
    groups = list(repeats.values())
    random.Random(0).shuffle(groups)
    groups.sort(key=lambda group: repr(rows[group[0]][2]))
    held = [group[0] for group in groups[_HELD_OUT - 1 :: _HELD_OUT]]
    del groups[_HELD_OUT - 1 :: _HELD_OUT]
    return [place for group in groups for place in group], held


def untaught(question: Question[Any], model: Model, name: str) -> list[str]:
    """The options that no fitted row had, and that the model therefore never gives."""
    biases = model.arrays[f"{name}.bias"]
    has_weights = model.arrays[f"{name}.weights"].any(axis=1)
    names = _names(_values(question))
    return [n for n, bias, has in zip(names, biases, has_weights, strict=True) if bias and not has]


def _values(question: Question[Any]) -> list[Any]:
    return [key_of(option) for option in question.options] or [True, False]


def _fit(name: str, vectors: Array, classes: list[int], count: int) -> tuple[Array, Array]:
    if len(set(classes)) < 2:
        raise ValueError(f"{name!r} needs rows with at least two different labels to learn from")
    # Balanced, or a rare class would be given up for the sake of accuracy.
    fitted = LogisticRegression(C=_C, class_weight="balanced", max_iter=2000).fit(vectors, classes)
    weights, bias = np.zeros((count, vectors.shape[1])), np.full(count, _NEVER)
    bias[fitted.classes_] = 0.0
    with_weights = fitted.classes_[-len(fitted.coef_) :]  # of two classes, only the second has any
    weights[with_weights], bias[with_weights] = fitted.coef_, fitted.intercept_
    return weights, bias


def _sharpness(logits: Array, classes: list[int]) -> float:
    """The factor on the logits under which the held-out labels are likeliest."""

    def surprise(factor: float) -> float:
        scaled = logits * factor
        right = scaled[np.arange(len(classes)), classes] - np.logaddexp.reduce(scaled, axis=1)
        # The last term leans towards 1, or a few rows that were all right would make it sure.
        return float(-np.maximum(right, -20).sum() + abs(math.log(factor)))

    return float(min(_SHARPNESSES, key=surprise))


def fit(
    questions: QuestionSet,
    names: Sequence[str],
    rows: Sequence[Row],
    encoder: Encoder,
    encoder_name: str,
    target: float,
) -> tuple[Model, Mapping[str, minos_data.QuestionReport]]:
    fitted, held = _split(rows)
    if not held:
        raise ValueError(f"it takes at least {_HELD_OUT} different texts to learn from")
    vectors = encoder.embed([ids for _, ids, _ in rows])
    arrays = {
        "known": vectors[fitted].astype(np.float16),
        "probe": encoder.embed([encoder.tokenize(PROBE) or []]),
    }
    model = Model(About(FORMAT_VERSION, encoder_name, 0.0, {}), arrays)
    likeness = model.likeness(vectors[held])
    model.about.least_likeness = float(np.percentile(likeness, _STRANGE_PERCENT))
    strange = {
        place
        for place, like in zip(held, likeness, strict=True)
        if like < model.about.least_likeness
    }
    reports = {}
    for name in names:
        values = _values(questions[name])
        taught, tested = ([p for p in side if name in rows[p][2]] for side in (fitted, held))
        classes = {place: values.index(rows[place][2][name]) for place in (*taught, *tested)}
        weights, bias = _fit(name, vectors[taught], [classes[p] for p in taught], len(values))
        if not tested:
            raise ValueError(f"too few rows have a label for {name!r} to learn from")
        factor = _sharpness(vectors[tested] @ weights.T + bias, [classes[p] for p in tested])
        arrays |= {f"{name}.weights": weights * factor, f"{name}.bias": bias * factor}
        head = Head(questions.to_wire()[name], list(questions[name].criteria))
        model.about.heads[name] = head
        right = [rows[place][2][name] for place in tested]
        is_strange = np.array([place in strange for place in tested])
        # With no threshold yet, a strange text is held under the least that there can be.
        spreads = model.spreads(name, vectors[tested], is_strange)
        reports[name] = report = _assess(questions, name, right, spreads)
        if found := report.threshold_for(target):
            head.threshold = max(found.threshold, least_threshold(len(values)))
    return model, reports


def _assess(
    questions: QuestionSet, name: str, right: list[Any], spreads: Array
) -> minos_data.QuestionReport:
    question = questions[name]
    values = _values(question)
    # As a plain choice, since a level's index could be taken for another level's text.
    plain = QuestionSet.from_wire(
        {name: {"type": "choice", "criteria": _names(values)}}, warn=False
    )
    names, label = _names(values), f"{name}_label"
    table = [
        {
            name: names[spread.argmax()],
            f"{name}_certainty": float(spread.max()),
            label: names[values.index(want)],
        }
        for want, spread in zip(right, spreads, strict=True)
    ]
    return minos_data.assess(plain, table, {name: label}).questions[name]


def _names(values: list[Any]) -> list[str]:
    return (
        ["yes", "no"]
        if values == [True, False] and type(values[0]) is bool
        else list(map(str, values))
    )
