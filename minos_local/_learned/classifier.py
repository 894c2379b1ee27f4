"""Fits one question's linear classifier from descriptions, labels and unlabelled rows.

Each option gets a centre: its description and its labelled rows, moved towards the unlabelled rows
near them. Similarity to those centres is the starting point, and a logistic regression corrects it.
With few labels the centres decide, and with many the regression does.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from minos_core import Question
from minos_core.internal import key_of
from minos_local._deberta import Array, softmax
from minos_local._hypotheses import descriptions
from minos_local._learned.examples import Examples
from minos_local._similarity.encoder import Encoder

# Chosen on the training splits of CLINC150 and Banking77. Weights are counted in labelled rows.
_DESCRIPTION_WEIGHT = 2.0
_UNLABELLED_WEIGHT = 8.0  # of all the unlabelled rows near one centre together
_ASSIGNMENT_SCALE = 60.0  # a cosine's factor when unlabelled rows are shared among the centres
_CENTRE_STEPS = 8
_CENTRE_SCALE = 25.0  # a cosine's factor in the classifier
_INVERSE_PENALTY = 20.0  # logistic regression's C
_MAX_STEPS = 300
_NEVER = -50.0  # the logit of an option that has no description and no label
_ROWS_PER_STEP = 8192  # bounds the memory that thousands of options take


class Classifier:
    """`labelled` gives the classes of each labelled example, by its place among the vectors."""

    def __init__(
        self, name: str, question: Question[Any], examples: Examples, encoder: Encoder
    ) -> None:
        self.values: list[Any] = [key_of(option) for option in question.options] or [True, False]
        classes = {value: place for place, value in enumerate(self.values)}
        self.labelled = {
            place: found
            for place, example in enumerate(examples.usable)
            if (found := [classes[each[name]] for each in example.labels if name in each])
        }
        self._vectors = examples.vectors
        self._is_unlabelled = np.ones(len(self._vectors), bool)
        self._is_unlabelled[list(self.labelled)] = False
        texts = descriptions(question)
        self._described = encoder.embed([encoder.tokenize_start(text) for text in texts])
        if not all(texts):  # one described side of a noul would attract every row
            self._described[:] = 0

    def fit(self, left_out: Sequence[int] = ()) -> tuple[Array, Array]:
        """Weights and biases. The examples that are `left_out` play no part, even as unlabelled."""
        skipped = set(left_out)
        pairs = [(p, c) for p, found in self.labelled.items() if p not in skipped for c in found]
        places, classes = np.array(pairs, int).reshape(-1, 2).T
        is_unlabelled = self._is_unlabelled.copy()
        is_unlabelled[list(skipped)] = False
        vectors = self._vectors[places]
        anchors = _DESCRIPTION_WEIGHT * self._described
        np.add.at(anchors, classes, vectors)
        is_known = anchors.any(axis=1)
        weights = _CENTRE_SCALE * self._centres(anchors, np.flatnonzero(is_unlabelled))
        bias = np.where(is_known | ~is_known.any(), 0.0, _NEVER)
        if len(set(classes)) < 2:
            return weights.astype(np.float64), bias
        correction = _regression(vectors, classes, vectors @ weights.T)
        return weights + correction[:, :-1], bias + correction[:, -1]

    def _centres(self, anchors: Array, unlabelled: Any) -> Array:
        centres = _unit(anchors)
        if not anchors.any(axis=1).all():
            return centres
        for _ in range(_CENTRE_STEPS if len(unlabelled) else 0):
            sums, counts = np.zeros_like(anchors), np.zeros(len(anchors), np.float32)
            for start in range(0, len(unlabelled), _ROWS_PER_STEP):
                vectors = self._vectors[unlabelled[start : start + _ROWS_PER_STEP]]
                shares = softmax(_ASSIGNMENT_SCALE * (vectors @ centres.T))
                sums += shares.T @ vectors
                counts += shares.sum(axis=0)
            scale = _UNLABELLED_WEIGHT / np.maximum(counts, _UNLABELLED_WEIGHT)
            centres = _unit(anchors + sums * scale[:, None])
        return centres


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))


def _regression(vectors: Array, classes: Any, offsets: Array) -> Array:
    """What to add to each class's weights, with its bias last, given the logits in `offsets`.

    scikit-learn's logistic regression takes no offsets. Classes count equally, or a rare one would
    be given up for the sake of accuracy. One with no label is left alone, or it would be unlearned.
    """
    present, classes, counts = np.unique(classes, return_inverse=True, return_counts=True)
    row_weights = (len(classes) / len(present) / counts[classes]).astype(np.float32)
    inputs = np.column_stack([vectors, np.ones(len(vectors), np.float32)])
    right = np.arange(len(classes)), classes
    present_offsets = offsets[:, present]

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        change = flat.reshape(len(present), -1).astype(np.float32)
        errors = softmax(present_offsets + inputs @ change.T)
        loss = -float(row_weights @ np.log(errors[right] + 1e-30))
        errors[right] -= 1
        gradient = ((errors * row_weights[:, None]).T @ inputs).ravel()
        return loss + flat @ flat / 2 / _INVERSE_PENALTY, gradient + flat / _INVERSE_PENALTY

    start = np.zeros(len(present) * inputs.shape[1])
    limits = {"maxiter": _MAX_STEPS, "ftol": 1e-5}
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=limits)
    correction = np.zeros((offsets.shape[1], inputs.shape[1]))
    correction[present] = found.x.reshape(len(present), -1)
    return correction


def is_never_given(bias: Array) -> Any:
    return bias < _NEVER / 2
