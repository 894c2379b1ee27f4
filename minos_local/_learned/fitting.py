"""Builds a model from classifiers, and measures it on rows that it was not fitted on.

Only rows that were labelled at random are measured on. A threshold comes from rows that are held
out of everything else: the weights, the temperature and the test for an unfamiliar text. If they
support no threshold, they are fitted on too, and the accuracy comes from cross-validation.
"""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from minos_core import QuestionSet
from minos_data import QuestionReport, assess
from minos_data.internal import draws
from minos_local._deberta import Array
from minos_local._learned.classifier import Classifier
from minos_local._learned.examples import Examples
from minos_local._learned.folder import FORMAT_VERSION, About, Head, Model, least_threshold
from minos_local._similarity.encoder import Encoder

HELD_OUT = 4  # one labelled text in this many
_FOLDS = 5
_ENOUGH_TO_CALIBRATE = 500  # rows
_UNFAMILIAR_PERCENT = 5
_ENOUGH_TO_BE_FAMILIAR = 20  # rows; with fewer, no text counts as unfamiliar
_LIKENESS_SAMPLE = 2000
_INVERSE_TEMPERATURES = np.geomspace(0.25, 4, 41)


def fit(
    questions: QuestionSet,
    names: Sequence[str],
    examples: Examples,
    encoder: Encoder,
    target_accuracy: float,
) -> tuple[Model, dict[str, QuestionReport | None]]:
    """A report is None for a question with no row to measure on."""
    labelled = [place for place, example in enumerate(examples.usable) if example.labels]
    measurable = _in_dealing_order(examples, labelled)
    held = _evenly(measurable, len(labelled) // HELD_OUT)
    known = examples.vectors[sorted(set(labelled) - set(held))]
    about = About(FORMAT_VERSION, encoder.name, _least_likeness(known), {})
    about.encoder_settings = encoder.settings
    about.columns, about.required_columns = examples.columns or None, examples.required_columns
    model = Model(about, {"known": known.astype(np.float16), "probe": encoder.probe})
    reports = {}
    for name in names:
        about.heads[name] = Head(questions.to_wire()[name], list(questions[name].criteria))
        classifier = Classifier(name, questions[name], examples, encoder)
        fitter = _QuestionFitter(name, model, classifier, examples, measurable)
        reports[name] = fitter.with_threshold(held, target_accuracy) or fitter.on_all_labels()
    return model, reports


def _in_dealing_order(examples: Examples, labelled: list[int]) -> list[int]:
    """The random ones, sorted by label, so that every nth has each class in proportion."""
    places = [place for place in labelled if examples.usable[place].is_random]
    random.Random(0).shuffle(places)
    return sorted(places, key=lambda place: repr(examples.usable[place].labels[0]))


def _evenly(places: list[int], count: int) -> list[int]:
    count = min(count, len(places))
    return [places[(n + 1) * len(places) // count - 1] for n in range(count)]


def _least_likeness(known: Array) -> float:
    """Most known texts are at least this similar to some other one."""
    if len(known) < _ENOUGH_TO_BE_FAMILIAR:
        return -1.0
    sample = np.array(_evenly(list(range(len(known))), _LIKENESS_SAMPLE))
    nearest = []
    for part in np.array_split(sample, len(sample) // 256 + 1):
        cosines = known[part] @ known.T
        cosines[np.arange(len(part)), part] = -1
        nearest.append(cosines.max(axis=1))
    return float(np.percentile(np.concatenate(nearest), _UNFAMILIAR_PERCENT))


class _QuestionFitter:
    def __init__(
        self,
        name: str,
        model: Model,
        classifier: Classifier,
        examples: Examples,
        measurable: list[int],
    ) -> None:
        self._name, self._model, self._classifier = name, model, classifier
        self._vectors = examples.vectors
        self._measurable = [place for place in measurable if place in classifier.labelled]
        shares = [examples.usable[place].share for place in self._measurable]
        self._rows = {  # how many of the file's rows each text stands for
            place: drawn if share else len(classifier.labelled[place])
            for place, share, drawn in zip(self._measurable, shares, draws(shares), strict=True)
        }

    def with_threshold(self, held: list[int], target_accuracy: float) -> QuestionReport | None:
        """Fit without the `held` rows. None if they then support no threshold."""
        tested = [place for place in held if place in self._classifier.labelled]
        if not tested:
            return None
        rest = set(self._measurable) - set(held)
        calibrating = [place for place in self._measurable if place in rest]
        self._fit(held, *self._cross_validate(calibrating, held, _ENOUGH_TO_CALIBRATE))
        vectors = self._vectors[tested]
        # With no threshold yet, an unfamiliar text is kept under the lowest that there can be.
        probabilities = self._model.probabilities(
            self._name, vectors, self._model.is_unfamiliar(vectors)
        )
        report = self._assess(tested, probabilities)
        if (found := report.threshold_for(target_accuracy)) is None:
            return None
        least = least_threshold(len(self._classifier.values))
        self._model.about.heads[self._name].threshold = max(found.threshold, least)
        return report

    def on_all_labels(self) -> QuestionReport | None:
        places, logits = self._cross_validate(self._measurable, [], math.inf)
        scaled = logits * self._fit([], places, logits)
        if not places:
            return None
        return self._assess(places, np.exp(scaled - np.logaddexp.reduce(scaled, 1, keepdims=True)))

    def _cross_validate(
        self, places: list[int], left_out: list[int], enough: float
    ) -> tuple[list[int], Array]:
        """At least `enough` of the places, each with logits from a fit that did not see it."""
        done: list[int] = []
        logits = [np.empty((0, len(self._classifier.values)))]
        for fold in filter(None, (places[start::_FOLDS] for start in range(_FOLDS))):
            if len(done) < enough:
                weights, bias = self._classifier.fit([*left_out, *fold])
                logits.append(self._vectors[fold] @ weights.T + bias)
                done += fold
        return done, np.concatenate(logits)

    def _fit(self, left_out: list[int], calibrating: list[int], logits: Array) -> float:
        """Put the calibrated classifier into the model. Gives the inverse of its temperature."""
        factor = _inverse_temperature(logits, self._classes(calibrating))
        weights, bias = self._classifier.fit(left_out)
        self._model.arrays[f"{self._name}.weights"] = weights * factor
        self._model.arrays[f"{self._name}.bias"] = bias * factor
        return factor

    def _classes(self, places: list[int]) -> list[int]:
        return [self._classifier.labelled[place][0] for place in places]

    def _assess(self, places: list[int], probabilities: Array) -> QuestionReport:
        name, options = self._name, option_names(self._classifier.values)
        # As a plain choice, since a level's index could be mistaken for another level's text.
        plain = QuestionSet.from_wire({name: {"type": "choice", "criteria": options}}, warn=False)
        label = f"{name}_label"
        table = []
        for place, right, row in zip(places, self._classes(places), probabilities, strict=True):
            answer = {name: options[row.argmax()], f"{name}_certainty": row.max()}
            table += [answer | {label: options[right], f"{name}_text": place}] * self._rows[place]
        return assess(plain, table, {name: label}, column=f"{name}_text").questions[name]


def _inverse_temperature(logits: Array, classes: list[int]) -> float:
    """The factor on the logits under which the labels are likeliest."""

    def loss(factor: float) -> float:
        scaled = logits * factor
        right = scaled[np.arange(len(classes)), classes] - np.logaddexp.reduce(scaled, axis=1)
        # The last term leans towards 1, or a few rows that were all right would make it sure.
        return float(-np.maximum(right, -20).sum() + abs(math.log(factor)))

    return float(min(_INVERSE_TEMPERATURES, key=loss))


def option_names(values: list[Any]) -> list[str]:
    return ["yes", "no"] if isinstance(values[0], bool) else list(map(str, values))
