"""A report claims no more than its rows show."""

import csv
from functools import cache

import numpy as np
import pytest
from scipy.stats import binomtest

from minos_core import QuestionSet, choice, noul
from minos_data import assess, compare
from minos_data._evaluation.statistics import exact_interval, paired_interval

ASKED = QuestionSet({"q": noul("?"), "team": choice("?", ["a", "b"])})


def row(text, answer, certainty=0.9, want=True, **more):
    return {"text": text, "want": want, "q": answer, "q_certainty": certainty, **more}


def test_each_sides_failures_stand_beside_the_verdict():
    a = [row(n, n % 2 == 0) for n in range(400)]
    b = [row(n, True) if n < 200 else row(n, None, None) for n in range(400)]
    found = compare(ASKED, a, b, {"q": "want"}).questions["q"]
    assert (found.failed_a, found.failed_b) == (0, 200)
    assert "A failed on 0 of 400 rows and B on 200" in found.verdict


def test_a_hundred_rows_that_agree_do_not_show_two_points():
    table = [row(n, True) for n in range(100)]
    found = compare(ASKED, table, table, {"q": "want"}).questions["q"]
    assert found.interval == pytest.approx((-0.0362, 0.0362), abs=1e-4)
    assert "too few rows" in found.verdict


@pytest.mark.parametrize("count", [20, 100, 1000])
@pytest.mark.parametrize(
    ("gain", "loss"), [(0.02, 0), (0.002, 0), (0.03, 0.01), (0.1, 0.1), (0.1, 0.4), (0.5, 0.45)]
)
@pytest.mark.slow
def test_the_interval_of_a_difference_keeps_its_coverage(count, gain, loss):
    draws = np.random.default_rng(count).multinomial(count, [gain, loss, 1 - gain - loss], 1000)
    interval = cache(paired_interval)
    intervals = [interval(fixed, broken, count) for fixed, broken, _ in draws.tolist()]
    assert sum(low <= gain - loss <= high for low, high in intervals) >= 940


@pytest.mark.parametrize("successes", [0, 1, 17, 50])
def test_the_exact_interval_agrees_with_scipy(successes):
    assert exact_interval(successes, 50) == pytest.approx(binomtest(successes, 50).proportion_ci())


@pytest.mark.parametrize("column", ["text", None])
def test_repeats_count_once_as_evidence(column):
    table = [row(f"text {n % 10}", True) for n in range(300)]
    report = assess(ASKED, table, {"q": "want"}, column=column).questions["q"]
    assert (report.answered, report.threshold_for(0.98), report.cutoff_for(0.95)) == (
        300,
        None,
        None,
    )
    assert report.interval[0] == pytest.approx(0.722, abs=1e-3)
    assert "the 10 distinct texts" in report.warnings[0]


def test_one_wrong_text_that_fills_the_table_is_not_averaged_away():
    table = [row(str(n), True) for n in range(300)] + [row("wrong", False)] * 200
    report = assess(ASKED, table, {"q": "want"}, column="text").questions["q"]
    assert (report.threshold_for(0.9), report.accuracy) == (None, 0.6)


def test_a_thresholds_guarantee_holds_on_tables_with_repeats():
    """Each answer is right as often as its certainty says, and those lie evenly from 0.5 to 1."""
    random, broken, given = np.random.default_rng(0), 0, 0
    for _ in range(150):
        certainty = random.uniform(0.5, 1, 150)
        is_right = random.random(150) < certainty
        repeated = np.repeat(np.arange(150), random.geometric(0.2, 150)).tolist()
        table = [row(str(n), bool(is_right[n]), float(certainty[n])) for n in repeated]
        report = assess(ASKED, table, {"q": "want"}, column="text").questions["q"]
        if found := report.threshold_for(0.78):
            given += 1
            broken += (1 + max(found.threshold, 0.5)) / 2 < 0.78
    assert (given > 30, broken <= 7) == (True, True)


def test_only_labelled_questions_must_fit():
    table = [row("x", True, team="retired", team_certainty="high", blank=None)]
    assert compare(ASKED, table, table, {"q": "want"}).questions["team"].agreement == 1
    del table[0]["team_certainty"]
    assert assess(ASKED, table, {"q": "want", "team": "blank"}).questions["q"].accuracy == 1


def test_mistakes_keep_the_users_columns(tmp_path):
    table = [row("x", False, id="T-7", state="Ohio")]
    assess(ASKED, table, {"q": "want"}, column="text").write_mistakes(tmp_path / "m.csv")
    with (tmp_path / "m.csv").open() as file:
        [written] = csv.DictReader(file)
    assert (written["id"], written["state"], written["input_state"]) == ("T-7", "x", "Ohio")
