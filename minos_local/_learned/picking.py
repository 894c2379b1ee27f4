"""Chooses the rows to label next: some at random, and the rest where the model is least sure."""

import random
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans

from minos_core import QuestionSet
from minos_local._deberta import Array
from minos_local._learned.classifier import Classifier
from minos_local._learned.examples import Example, Examples
from minos_local._similarity.encoder import Encoder

_RANDOM_SHARE = 1 / 3
_CANDIDATES_PER_PICK = 10
_COMMON_SHARE = 0.005


def pick(
    questions: QuestionSet, names: Sequence[str], examples: Examples, encoder: Encoder, count: int
) -> dict[int, str]:
    """Why each was picked, by row number. They are shuffled, so that a part is a fair mix too."""
    draw = random.Random(0)
    # The order in which texts come up if rows are drawn at random. It has the labelled ones too, so
    # that each round goes on where the last one stopped.
    order = sorted(examples.all, key=lambda example: draw.expovariate(example.row_count))
    unlabelled = [example for example in order if not example.labels]
    if len(unlabelled) <= count:  # all of them together are as fair as a random sample
        return {example.row: "random" for example in unlabelled}
    picked = {e.row: "random" for e in unlabelled[: max(1, round(count * _RANDOM_SHARE))]}
    classifiers = [Classifier(name, questions[name], examples, encoder) for name in names]
    unsure = _unsure(classifiers, examples, picked, count - len(picked))
    picked |= {example.row: "unsure" for example in unsure}
    for example in unlabelled:
        if len(picked) < count:  # the encoder could read too few
            picked.setdefault(example.row, "random")
    rows = list(picked.items())
    draw.shuffle(rows)
    return dict(rows)


def _unsure(
    classifiers: list[Classifier], examples: Examples, taken: dict[int, str], count: int
) -> list[Example]:
    """The least sure rows resemble each other, so one is taken from each cluster of them."""
    # A common text is left to be drawn at random, since no figure would be true without it.
    most_rows = max(1, _COMMON_SHARE * sum(example.row_count for example in examples.all))
    free = [
        place
        for place, each in enumerate(examples.usable)
        if not each.labels and each.row not in taken and each.row_count <= most_rows
    ]
    if not count or len(free) <= count:
        return [examples.usable[place] for place in free[:count]]
    margins = [_margins(classifier, examples.vectors)[free] for classifier in classifiers]
    informative = [each for each in margins if each.any()] or margins
    # By rank, since the margins of different questions are not on one scale.
    ranks = np.min([each.argsort(kind="stable").argsort() for each in informative], axis=0)
    candidates = np.array(free)[ranks.argsort(kind="stable")[: count * _CANDIDATES_PER_PICK]]
    vectors = examples.vectors[candidates]
    with warnings.catch_warnings(action="ignore"):  # texts with one vector give fewer clusters
        found = KMeans(count, n_init=1, max_iter=20, random_state=0).fit(vectors)
    typicality = (vectors * found.cluster_centers_[found.labels_]).sum(axis=1)
    by_cluster = {found.labels_[place]: candidates[place] for place in typicality.argsort()}
    return [examples.usable[place] for place in by_cluster.values()]


def _margins(classifier: Classifier, vectors: Array) -> Array:
    """How far each row's best option is ahead of its second."""
    weights, bias = classifier.fit()
    parts = np.array_split(vectors, len(vectors) // 4096 + 1)
    top_two = [np.partition(part @ weights.T + bias, -2, axis=1)[:, -2:].copy() for part in parts]
    return np.diff(np.concatenate(top_two), axis=1).ravel()


def shares_of(picked: dict[int, str], examples: Examples) -> dict[int, float] | None:
    """The share of the file that has each random row's text, or None if no text repeats."""
    rows = sum(example.row_count for example in examples.all)
    if rows == len(examples.all):
        return None
    return {e.row: e.row_count / rows for e in examples.all if picked.get(e.row) == "random"}
