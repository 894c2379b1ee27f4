import random
import tracemalloc

import numpy as np
import pytest

from benchmarks.shares import measure, simulated
from minos_core import QuestionSet, noul, tags
from minos_data import TableError, assess, shares
from minos_data._shares.estimating import has_changed

QUESTIONS = QuestionSet({"q": noul("Is it?")})


def table(rows=2000, labelled=200, share=0.2, seed=0, **more):
    """A model that says yes too often."""
    draw, found = random.Random(seed), []
    for n in range(rows):
        truth = draw.random() < share
        answer = truth or draw.random() < 0.15
        label = truth if n < labelled else None
        found.append(
            {"text": f"text {seed} {n}", "q": answer, "q_certainty": 0.9, "q_label": label, **more}
        )
    return found


def yes(rows, group="all", **options):
    return shares(QUESTIONS, rows, **options).questions["q"].groups[group].shares["yes"]


@pytest.mark.parametrize("model", ["good", "biased", "useless"])
@pytest.mark.parametrize(
    ("options", "share", "labels"), [(2, 0.5, 50), (30, 0.01, 300), (10, 0.2, 300)]
)
def test_the_intervals_cover_the_truth(model, options, share, labels):
    coverage, width, *_ = measure(*simulated(model, options, share), labels, 150)
    assert coverage >= 0.92
    assert width <= 0.6 or (model, share) != ("good", 0.2)


def test_the_estimate_corrects_the_models_count():
    found = yes(table(labelled=400))
    assert found.interval[0] < 0.2 < found.interval[1] < found.answered
    assert (
        "About 600 more random labels would halve"
        in shares(QUESTIONS, table(labelled=400)).questions["q"].advice[0]
    )
    exact = yes(table(labelled=2000))
    assert exact.interval == (exact.estimate,) * 2


def test_failed_rows_are_a_stratum():
    rows = table(labelled=0, share=0)
    for n, row in enumerate(rows):  # every other row fails, and those are the yeses
        row |= {"q_label": n % 2 == 0 if n < 200 else None} | ({} if n % 2 else {"q": None})
    assert yes(rows).estimate == 0.5


def test_a_repeated_text_weighs_as_the_file_has_it():
    common = {"text": "the same text", "q": False, "q_certainty": 0.9}
    rows = [*table(share=0), {**common, "q_label": True}, *[common] * 1999]
    found = yes(rows)
    assert (found.estimate, found.interval[1] < 0.52) == (0.5, True)
    assert (
        yes([*rows, {**common, "q_label": False}]).estimate < 0.1
    )  # they disagree, so stand alone


def test_labels_that_are_plainly_not_random_give_no_estimate():
    rows = [row | ({} if row["q"] else {"q_label": None}) for row in table()]
    found = shares(QUESTIONS, rows).questions["q"]
    assert (found.groups["all"].shares["yes"].estimate, "no random sample" in found.advice[0]) == (
        None,
        True,
    )
    unsure = [row | {"picked": "unsure"} for row in rows if row["q_label"] is not None]
    assert shares(QUESTIONS, table() + unsure).questions["q"].groups["all"].labelled == 200


def test_each_group_has_its_own_labels_and_a_rise_is_found():
    rows = table(share=0.3, labelled=0, seed=1, month="July") + table(share=0.2, month="June")
    found = shares(QUESTIONS, rows, by="month").to_dict()["questions"]["q"]
    assert [each["shares"]["yes"]["interval"] is None for each in found["groups"].values()] == [
        False,
        True,
    ]
    assert found["changes"] == [
        {"option": "yes", "groups": ["June", "July"], "difference": pytest.approx(0.085, abs=0.04)}
    ]
    report = assess(QUESTIONS, rows, {"q": "q_label"}, by="month").questions["q"]
    assert report.groups["June"].interval == report.interval
    with pytest.raises(TableError, match="more than 100 values"):
        shares(QUESTIONS, rows, by="text")


def test_changes_allow_for_the_number_of_comparisons():
    draw = np.random.default_rng(0)
    chances, alarms = draw.dirichlet(np.ones(30)), 0
    for _ in range(300):
        counts = draw.multinomial(2000, chances, 12).tolist()
        pairs = (pair for n in range(11) for pair in zip(counts[n], counts[n + 1], strict=True))
        alarms += any(has_changed((a, 2000), (b, 2000), 330) for a, b in pairs)
    assert (alarms <= 15, has_changed((200, 2000), (300, 2000), 330)) == (True, True)


def test_each_tag_has_a_share_and_text_stays_text(tmp_path):
    questions = QuestionSet({"t": tags("?", ["<b>", "$x^$", "c"])})
    rows = [
        {
            "text": f"text {n}",
            "t": "<b>; c" if n % 2 else "none",
            "t_certainty": 1,
            "t_label": "C" if n % 2 else [],
        }
        for n in range(50)
    ]
    found = shares(questions, rows)
    assert [each.estimate for each in found.questions["t"].groups["all"].shares.values()] == [
        0,
        0,
        0.5,
    ]
    found.write_html("page.html")
    assert "<b>" not in (tmp_path / "page.html").read_text("utf-8")


def test_memory_does_not_grow_with_the_rows(tmp_path):
    peaks = []
    for count in (100, 2000, 10_000):
        lines = (f"text {n},true,0.9,{'yes' if n < 50 else ''}\n" for n in range(count))
        (tmp_path / "in.csv").write_text("text,q,q_certainty,q_label\n" + "".join(lines))
        tracemalloc.start()
        shares(QUESTIONS, "in.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 100_000
