"""Chooses and fits one question's correction. Rows are probabilities; labels are their indexes."""

from typing import Any, NamedTuple, TypeAlias

from minos_core.internal import needs_extra

with needs_extra("calibrate"):
    import numpy as np
    from scipy.optimize import minimize
    from scipy.special import log_softmax

Array: TypeAlias = Any
FOLDS = 5
_LEAST_ROWS = 20
_MOST_OPTIONS_FOR_A_MATRIX = 100
_SCALE_PENALTY = 2.0
_LEAST_GAIN = 1.0  # in standard errors
_ROWS_FOR_AN_UNSEEN_OPTION, _SURE = 2, 0.9
_DECIMALS = 3


class Method(NamedTuple):
    """Each penalty shrinks its parameters towards no change. Without one there is no matrix."""

    floor: float
    bias_penalty: float
    matrix_penalty: float | None = None


_FLOORS = (0.003, 0.00001)  # for models that round their probabilities, and those that do not
_WITHOUT_MATRIX = [Method(floor, penalty) for floor in _FLOORS for penalty in (0.3, 3.0, 100.0)]
_WITH_MATRIX = [Method(floor, 1.0, penalty) for floor in _FLOORS for penalty in (10.0, 30.0, 200.0)]


class Fit(NamedTuple):
    floor: float
    scale: float
    bias: Array
    matrix: Array | None

    def log_chances(self, rows: Array) -> Array:
        logs = np.log(rows + self.floor)
        mixed = 0 if self.matrix is None else logs @ self.matrix.T
        return log_softmax(self.scale * logs + mixed + self.bias, axis=1)


def fit(method: Method, rows: Array, labels: Array) -> Fit:
    options = rows.shape[1]
    # An option with no label would be unlearned, so it gets a few rows that are rightly sure of it.
    unseen = np.repeat(np.setdiff1d(np.arange(options), labels), _ROWS_FOR_AN_UNSEEN_OPTION)
    rows = np.vstack([rows, _SURE * np.eye(options)[unseen] + (1 - _SURE) / options])
    logs, right = np.log(rows + method.floor), np.eye(options)[np.concatenate([labels, unseen])]
    centred, size = logs - logs.mean(axis=0), 0 if method.matrix_penalty is None else options**2
    each_penalty = _SCALE_PENALTY, method.bias_penalty, method.matrix_penalty or 0
    penalties = np.repeat(each_penalty, [1, options, size])

    def loss_and_gradient(change: Array) -> tuple[float, Array]:
        logits = (1 + change[0]) * logs + change[1 : options + 1]
        if size:
            logits += centred @ change[-size:].reshape(options, options).T
        log_chances = log_softmax(logits, axis=1)
        errors = np.exp(log_chances) - right
        of_matrix = (errors.T @ centred).ravel() if size else []
        gradient = np.concatenate([[(errors * logs).sum()], errors.sum(axis=0), of_matrix])
        loss = -(log_chances * right).sum() + penalties @ change**2 / 2
        return loss, gradient + penalties * change

    limits = {"maxiter": 200, "ftol": 1e-6}
    start = np.zeros(len(penalties))
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=limits).x
    bias, matrix = found[1 : options + 1], None
    if size:
        matrix = found[-size:].reshape(options, options).round(_DECIMALS)
        bias = bias - matrix @ logs.mean(axis=0)
    return Fit(method.floor, round(1 + float(found[0]), _DECIMALS), bias.round(_DECIMALS), matrix)


def choose_and_fit(rows: Array, labels: Array) -> Fit | None:
    """By the method that cross-validation finds best. None if that shows no clear gain."""
    if len(labels) < _LEAST_ROWS:
        return None
    has_matrix = 2 < rows.shape[1] <= _MOST_OPTIONS_FOR_A_MATRIX
    folds, right = folds_of(len(labels)), (np.arange(len(labels)), labels)
    scores = {}
    for method in _WITHOUT_MATRIX + _WITH_MATRIX * has_matrix:
        predicted = np.empty_like(rows)
        for held in folds:
            predicted[held] = fit(method, rows[~held], labels[~held]).log_chances(rows[held])
        scores[method] = predicted[right]
    best = max(scores, key=lambda method: scores[method].sum())
    unchanged = (Fit(floor, 1, 0, None).log_chances(rows)[right] for floor in _FLOORS)
    gains = scores[best] - max(unchanged, key=sum)
    is_clear = gains.mean() > _LEAST_GAIN * gains.std() / np.sqrt(len(gains))
    return fit(best, rows, labels) if is_clear else None


def folds_of(count: int) -> list[Array]:
    """For each fold, whether each row is in it."""
    numbers = np.random.default_rng(0).permutation(count) % FOLDS
    return [numbers == fold for fold in range(min(FOLDS, count))]
