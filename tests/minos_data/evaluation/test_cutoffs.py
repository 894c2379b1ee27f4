"""Cut-offs for precision, and the manual's recipes, on rare classes and on common ones."""

import random

import pytest

from minos_client import Client
from minos_core import Escalate, Noul, QuestionSet, noul
from minos_core.testing import FakeProvider
from minos_data import assess, evaluate_file

QUESTIONS = QuestionSet({"q": noul("Is it?")})


def report_of(pairs):
    table = [{"q": p >= 0.5, "q_certainty": max(p, 1 - p), "label": is_yes} for p, is_yes in pairs]
    return assess(QUESTIONS, table, {"q": "label"}).questions["q"]


@pytest.mark.slow
def test_a_cutoff_for_precision_misses_its_target_at_most_one_time_in_twenty():
    draw, found = random.Random(2), []
    for _ in range(1000):  # the model is calibrated, so the precision above c is (1 + c) / 2
        chances = [round(draw.random(), 2) for _ in range(200)]
        report = report_of((p, draw.random() < p) for p in chances)
        found.append(report.cutoff_for_precision(0.8))
    given = [(1 + each.probability) / 2 for each in found if each]
    assert (len(given) > 300, sum(each < 0.8 for each in given) <= 50) == (True, True)


@pytest.mark.parametrize("share", [0.02, 0.5])
def test_the_recipes_thresholds_do_what_they_say(share):
    draw = random.Random(3)

    def posts():
        labels = [draw.random() < share for _ in range(8000)]
        return [(draw.betavariate(*((9, 1) if bad else (1, 30))), bad) for bad in labels]

    report, later = report_of(posts()), posts()
    allow_below = report.cutoff_for(0.95).probability  # the guardrail's cut-off too
    deny_from = report.cutoff_for_precision(0.95).probability
    threshold = report.threshold_for(0.95).threshold
    caught = [p >= allow_below for p, bad in later if bad]
    denied = [bad for p, bad in later if p >= deny_from]
    routed = [Noul(p).value == bad for p, bad in later if Noul(p).if_sure(threshold) is not None]
    assert [sum(each) / len(each) > 0.93 for each in (caught, denied, routed)] == [True] * 3
    assert f"answer.probability >= {deny_from:g}" in report.advice(None, None, 0.95)[0]


def test_with_too_few_yeses_it_says_how_many_labels_are_needed():
    report = report_of([(0.99, True)] * 58 + [(0.01, False)] * 942)
    assert report.cutoff_for_precision(0.95) is None
    assert "at least 59 rows labelled yes, and there are 58" in report.advice(None, None, 0.95)[0]
    enough = report_of([(0.99, True)] * 59 + [(0.01, False)] * 941)
    assert enough.cutoff_for_precision(0.95).probability == 0.99


def test_a_cutoff_is_no_threshold(tmp_path):
    (tmp_path / "in.txt").write_text("text")
    fake = FakeProvider(q=0.2)
    with pytest.raises(ValueError, match=r"never under 0\.5"):
        evaluate_file(Client(fake), QUESTIONS, "in.txt", "out.csv", threshold={"q": 0.147})
    with pytest.raises(ValueError, match=r"never under 0\.5"):
        Client(fake, stages=[Escalate(fake, {"q": 0.147})]).evaluate(QUESTIONS, "text")
    with pytest.warns(UserWarning, match=r"never under 0\.5"):
        Noul(0.2).if_sure(0.147)
