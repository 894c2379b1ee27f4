"""Simulated models, whose true accuracy is known."""

import numpy as np
import pytest

from benchmarks.calibration import simulated
from minos_client import Client
from minos_core import QuestionSet, choice, standard_stages
from minos_core.testing import FakeProvider
from minos_data import calibrate
from minos_data._calibration.fitting import choose_and_fit


def accuracy(fit, rows, labels):
    return ((rows if fit is None else fit.log_chances(rows)).argmax(axis=1) == labels).mean()


def test_a_calibrated_model_loses_less_than_a_point_from_fifty_labels():
    losses = []
    for seed in range(30):
        rows, labels = simulated(seed, 5050, 6)
        fit = choose_and_fit(rows[:50], labels[:50])
        losses.append(
            accuracy(None, rows[50:], labels[50:]) - accuracy(fit, rows[50:], labels[50:])
        )
    assert np.mean(losses) < 0.01


def test_a_biased_model_gains_and_an_option_with_no_label_is_still_answered():
    rows, labels = simulated(1, 5000, 6, bias=2.5, sharpness=2)
    known = np.flatnonzero(labels != 5)[:150]
    fit = choose_and_fit(rows[known], labels[known])
    assert accuracy(fit, rows, labels) > accuracy(None, rows, labels) + 0.05
    sure = rows[(labels == 5) & (rows[:, 5] > 0.9)]
    assert (fit.log_chances(sure).argmax(axis=1) == 5).mean() > 0.5


@pytest.mark.slow
def test_a_threshold_seldom_misses_its_target():
    from benchmarks.calibration import missed_thresholds

    given, missed = missed_thresholds(40)
    assert (given > 20, missed <= 2) == (True, True)


def test_from_python_it_fits_the_first_provider_and_is_a_stage():
    rows, labels = simulated(2, 400, 3, bias=3)
    questions = QuestionSet({"q": choice("?", ["0", "1", "2"])})
    fake = FakeProvider(lambda text: {"q": dict(zip("012", rows[int(text)].tolist(), strict=True))})
    table = [{"text": str(number), "right": str(label)} for number, label in enumerate(labels)]

    def overrule(request, inner):
        return (yield from inner(request)).replace(answers={"q": "0"})

    found = calibrate(
        Client(fake, stages=[overrule, *standard_stages()]),
        questions,
        table,
        labels={"q": "right"},
        column="text",
    )
    before, after = found.to_dict()["questions"]["q"]["figures"]["accuracy"]
    client = Client(fake, stages=standard_stages(calibration=found))
    answers = client.evaluate_many(questions, [row["text"] for row in table])
    right = np.mean([each["q"] == row["right"] for each, row in zip(answers, table, strict=True)])
    assert (after > before + 0.1, right) == (True, pytest.approx(after, abs=0.03))
