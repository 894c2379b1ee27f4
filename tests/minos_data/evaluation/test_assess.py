"""Every figure of a report or a comparison, against scikit-learn and SciPy."""

import random

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from minos_client import Client
from minos_core import QuestionSet, choice, noul, score
from minos_core.testing import FakeProvider
from minos_data import assess, compare, evaluate_file, measure
from minos_data._evaluation.guarantees import guaranteed_threshold
from minos_data._evaluation.statistics import binomial_tail, coverage_curve
from tests.support.programs import public_data

NOUL = QuestionSet({"q": noul("Fraud?")})
LEVELS = QuestionSet({"q": score("How much?", ["none", "a little", "some", "much", "all"])})
WANT = {"q": "want"}


def noul_rows(chances, labels):
    return [
        {"id": n, "q": p >= 0.5, "q_certainty": max(p, 1 - p), "want": bool(label)}
        for n, (p, label) in enumerate(zip(chances, labels, strict=True))
    ]


def test_classes_confusion_and_distance():
    draw = np.random.default_rng(1)
    labels, answers = draw.integers(0, 4, 500), draw.integers(1, 5, 500)
    frame = pd.DataFrame({"want": labels, "q": answers, "q_certainty": draw.random(500)})
    found = assess(LEVELS, frame, WANT).questions["q"]
    expected = metrics.precision_recall_fscore_support(labels, answers, zero_division=0)
    ours = [[c.precision, c.recall, c.f1, c.support] for c in found.classes.values()]
    assert np.allclose(ours, np.transpose(expected))
    assert np.allclose(
        [found.macro_precision, found.macro_recall, found.macro_f1], np.mean(expected[:3], 1)
    )
    matrix = [list(row.values()) for row in found.confusion.values()]
    assert matrix == metrics.confusion_matrix(labels, answers).tolist()
    assert found.mean_distance == pytest.approx(metrics.mean_absolute_error(labels, answers))
    assert "more classes too" in found.warnings[-1]


def test_a_nouls_brier_score_and_curve():
    draw = np.random.default_rng(2)
    chances = draw.integers(0, 101, 600) / 100
    labels = draw.random(600) < chances
    found = assess(NOUL, noul_rows(chances, labels), WANT).questions["q"]
    assert found.brier == pytest.approx(metrics.brier_score_loss(labels, chances))
    precision, recall, cutoffs = metrics.precision_recall_curve(labels, chances)
    ours = [[each.probability, each.precision, each.recall] for each in found.precision_recall]
    assert np.allclose(ours, np.transpose([cutoffs, precision[:-1], recall[:-1]]))


def test_a_missed_rare_class_is_said_plainly():
    rows = noul_rows([0.9] * 4 + [0.1] * 795 + [0.8], [1] * 19 + [0] * 781)
    report = assess(NOUL, rows, WANT)
    first, second = report.questions["q"].warnings
    assert ("not clearly better than the majority" in first, "finds 4 of 19" in second) == (
        True,
        True,
    )
    assert [(each.line, each.certainty) for each in report.mistakes()][-2:] == [
        (19, 0.9),
        (800, 0.8),
    ]
    assert "at least 59 rows labelled yes" in report.questions["q"].advice(None, 0.95)[0]
    assert len(repr(report)) < 100


@pytest.mark.parametrize("count", [1, 30, 200, 100_000])
@pytest.mark.parametrize("chance", [0.5, 0.95, 0.999])
def test_the_binomial_tail(count, chance):
    for least in {0, 1, count // 2, int(count * chance), int(count * chance) + 1, count, count + 1}:
        expected = stats.binom.sf(least - 1, count, chance)
        assert binomial_tail(least, count, chance) == pytest.approx(expected, rel=1e-6, abs=1e-9)


def thresholds(accuracy_at, rows, trials):
    draw = random.Random(rows)
    for _ in range(trials):
        sure = [draw.random() for _ in range(rows)]
        curve = coverage_curve([(c, draw.random() < accuracy_at(c)) for c in sure], rows)
        yield guaranteed_threshold(curve, 0.95)


@pytest.mark.parametrize("rows", [300, 1000])
def test_just_under_the_target_a_threshold_is_rarely_given(rows):
    assert sum(found is not None for found in thresholds(lambda c: 0.949, rows, 600)) <= 600 * 0.05


def test_the_promise_holds_and_most_of_the_coverage_is_found():
    # Accuracy above t is 1 - (1 - t)^2 / 6, which is 95% where 55% of the rows are left.
    found = list(thresholds(lambda c: 1 - (1 - c) ** 2 / 2, 2000, 300))
    assert sum(1 - (1 - each.threshold) ** 2 / 6 < 0.95 for each in found) <= 300 * 0.05
    assert np.mean([each.coverage for each in found]) > 0.85 * 0.548


def test_the_cutoff_keeps_its_promise():
    draw, recalls = np.random.default_rng(3), []
    for _ in range(300):
        report = assess(NOUL, noul_rows(draw.random(100), [1] * 100), WANT)
        recalls.append(1 - report.questions["q"].cutoff_for(0.9).probability)
    assert (np.mean(np.less(recalls, 0.9)) <= 0.05, np.mean(recalls) < 0.96) == (True, True)


def test_more_labels_are_advised_only_if_they_could_help():
    hopeful, hopeless = (
        assess(NOUL, noul_rows([0.9] * 100, [1] * n + [0] * (100 - n)), WANT) for n in (98, 90)
    )
    assert "about 43 more labels" in hopeful.questions["q"].advice(0.95)[0]
    assert "unlikely to help" in hopeless.questions["q"].advice(0.95)[0]


def test_a_levels_own_text_wins_and_counting_from_one_is_warned_of(tmp_path):
    stars, path = (
        QuestionSet({"q": score("Stars?", list("12345"))}),
        public_data("inputs/stars.csv"),
    )
    client = Client(FakeProvider(lambda text: {"q": int(text[-1]) - 1}))
    assert (
        measure(client, stars, path, labels={"q": "stars"}, column="text").questions["q"].accuracy
        == 1
    )
    evaluate_file(client, stars, path, tmp_path / "out.csv", column="text")
    assert assess(stars, tmp_path / "out.csv", {"q": "stars"}).questions["q"].accuracy == 1
    frame = pd.read_csv(path).head(4)
    report = measure(client, LEVELS, frame, labels={"q": "stars"}, column="text")
    assert "count from 0" in report.questions["q"].warnings[0]


def test_it_reads_back_the_answers_that_it_escaped(tmp_path):
    signs = QuestionSet({"q": choice("Sign?", {"+": "good", "-": "bad"})})
    (tmp_path / "in.csv").write_text("text,want\na,+\nb,-\n")
    evaluate_file(Client(FakeProvider(q="+")), signs, "in.csv", "out.csv", column="text")
    report = assess(signs, tmp_path / "out.csv", WANT)
    assert [(each.label, each.state) for each in report.mistakes()] == [("-", "b")]


def test_the_page_keeps_text_as_text():
    rows = [row | {"text": "<script>alert(1)</script>"} for row in noul_rows([0.9, 0.2], [0, 0])]
    page = assess(NOUL, rows, WANT, column="text").to_html(0.9, 0.9)
    assert ("<script" in page, "&lt;script&gt;" in page, "image/png" in page) == (False, True, True)


def two(fixed, broken, same):
    a, b = ([0.1] * x + [0.9] * y for x, y in ((fixed, broken + same), (0, fixed + broken + same)))
    b[fixed : fixed + broken] = [0.1] * broken
    return noul_rows(a, [1] * len(a)), noul_rows(b, [1] * len(b))


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [
        ((30, 10, 160), "B is better"),
        ((2, 14, 9), "A is better"),
        ((5, 2, 20), "too few rows"),
        ((5, 5, 2000), "as good as"),
    ],
)
def test_the_paired_difference(counts, verdict):
    found, (fixed, broken, _) = compare(NOUL, *two(*counts), WANT).questions["q"], counts
    assert found.p_value == pytest.approx(stats.binomtest(fixed, fixed + broken).pvalue)
    assert found.difference == pytest.approx((fixed - broken) / sum(counts))
    low, high = found.interval
    assert (low < found.difference < high, low * high > 0) == (True, "is better" in verdict)
    assert (verdict in found.verdict, found.fixed) == (True, list(range(1, fixed + 1)))


def test_a_label_table_needs_its_columns_named():
    rows = noul_rows([0.9], [1])
    with pytest.raises(ValueError, match="name at least one question's column of labels"):
        compare(NOUL, rows, rows, key="id", label_table=rows)


def test_rows_pair_by_key_or_not_at_all():
    a, b = two(3, 1, 6)
    b[9]["q"] = None
    found = compare(NOUL, a, b[:0:-1], key="id")
    assert (found.only_a, found.questions["q"].rows, found.questions["q"].agreement) == (
        1,
        8,
        5 / 8,
    )
    with pytest.raises(ValueError, match="holds the answers"):
        compare(NOUL, a, b, {"q": "q"})
    for other, key, words in [
        (b[::-1], None, "differ in 'id' at row 1"),
        (b[1:], None, "10 rows and the other 9"),
        (b + b, "id", "appears twice"),
        ([row | {"id": -1 - row["id"]} for row in b], "id", "no value"),
        ([row | {"want": False} for row in b], "id", "not the other table's"),
        ([row | {"q_certainty": "high"} for row in b], "id", "a certainty is a number"),
    ]:
        with pytest.raises(ValueError, match=words):
            compare(NOUL, a, other, WANT, key)
