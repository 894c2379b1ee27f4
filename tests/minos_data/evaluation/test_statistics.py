"""Minos's own arithmetic against SciPy's and scikit-learn's."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, confusion_matrix

from minos_core import choice
from minos_data._evaluation import question_report, summarising
from minos_data._evaluation.statistics import quantile


def wilson(is_right):
    return tuple(binomtest(int(is_right.sum()), len(is_right)).proportion_ci(method="wilson"))


def summarise(answers, labelled, rows):
    question = choice("?", sorted({str(value) for each in answers for value in each[:2]} | {"-"}))
    examples = [question_report.Example(0, "q", str(a), str(b), c, None) for a, b, c in answers]
    return summarising.summarise(question, examples, labelled, rows)


@pytest.mark.parametrize("seed", range(12))
def test_a_report_agrees_with_the_libraries(seed):
    random = np.random.default_rng(seed)
    count, failed = int(random.integers(30, 600)), int(random.integers(0, 9))
    certainty = random.beta(3, 1, count)
    labels = random.choice(4, count, p=[0.4, 0.3, 0.2, 0.1])
    answers = np.where(random.random(count) < certainty, labels, random.integers(0, 4, count))
    is_right = labels == answers
    rows = list(zip(labels.tolist(), answers.tolist(), certainty.tolist(), strict=True))
    report = summarise(rows, count + failed, count + failed)

    assert report.accuracy == pytest.approx(accuracy_score(labels, answers))
    assert report.interval == pytest.approx(wilson(is_right))
    majority = DummyClassifier().fit(labels, labels).score(labels, labels)
    assert report.majority_baseline == pytest.approx(majority)

    observed, claimed = calibration_curve(is_right, certainty, n_bins=10)
    sizes = np.histogram(certainty, 10, (0, 1))[0]
    assert report.ece == pytest.approx(
        np.average(abs(observed - claimed), weights=sizes[sizes > 0])
    )

    matrix = confusion_matrix(labels, answers, labels=range(4)) * (1 - np.eye(4))
    assert all(
        matrix[int(each.label), int(each.answer)] == each.count for each in report.confusions
    )
    assert report.confusions[0].count == matrix.max()

    for point in report.thresholds[::9]:
        kept = is_right[certainty >= point.threshold]
        assert point.coverage == pytest.approx(len(kept) / (count + failed))
        assert (point.accuracy, *point.interval) == pytest.approx((kept.mean(), *wilson(kept)))
    assert quantile(certainty.tolist(), 0.95) == pytest.approx(np.quantile(certainty, 0.95))


def test_a_certainty_on_an_edge_belongs_to_the_lower_bin():
    report = summarise([(1, 1, certainty) for certainty in (0, 0.3, 0.7, 1)], 4, 4)
    assert [each.high for each in report.bins] == [0.1, 0.3, 0.7, 1]


def test_the_recommended_threshold_rests_on_an_exact_test():
    def found(right):
        rows = [("a", "b", 0.6)] * 20 + [("a", "a", 0.9)] * right
        return summarise(rows, len(rows), len(rows)).threshold_for(0.95)

    assert (found(59).threshold, found(58)) == (0.61, None)  # 0.95 ** 59 is just under 5%
