"""Figures are true of a file's rows, however its texts repeat."""

import random
from types import SimpleNamespace

import pytest

from minos_core import QuestionSet, noul
from minos_data import TableError, assess, compare
from tests.support.programs import need_onnxruntime

QUESTIONS = QuestionSet({"q": noul("Is it?")})


def row(text, is_right, **more):
    return {"text": text, "q": is_right, "q_certainty": 0.9, "label": True, **more}


def picked_at_random(counts, monkeypatch):
    """The random rows of a round of `suggest`, with their shares."""
    from minos_local._learned import picking
    from minos_local._learned.examples import Example

    monkeypatch.setattr(picking, "_unsure", lambda *given: [])
    examples = SimpleNamespace(all=[Example(str(n), n, count) for n, count in enumerate(counts)])
    return picking.shares_of(picking.pick(QUESTIONS, [], examples, None, 60), examples)


@pytest.mark.slow
def test_the_interval_covers_the_accuracy_of_the_files_rows(monkeypatch):
    need_onnxruntime()
    draw, covered, widths = random.Random(1), 0, 0
    for _ in range(1000):
        heavy = [round(900 * draw.random() ** 3) + 2 for _ in range(draw.randint(1, 8))]
        counts = heavy + [draw.choice([1, 1, 1, 2, 5]) for _ in range(400)]
        draw.shuffle(counts)
        skill = draw.uniform(0.6, 0.98)
        right = [draw.random() < (0.5 if count > 5 else skill) for count in counts]
        truth = sum(n for n, is_right in zip(counts, right, strict=True) if is_right) / sum(counts)
        shares = picked_at_random(counts, monkeypatch)
        table = [row(n, right[n], picked="random", picked_share=s) for n, s in shares.items()]
        low, high = assess(QUESTIONS, table, {"q": "label"}).questions["q"].interval
        covered, widths = covered + (low <= truth <= high), widths + high - low
    assert (covered >= 930, widths / 1000 < 0.2) == (True, True), (covered, widths)


@pytest.mark.parametrize("is_apart", [False, True])
def test_one_wrong_text_that_is_much_of_the_file(is_apart):
    table = [row(f"text {n}", n > 0, id=n, picked_share=0.0005 if n else 0.4) for n in range(40)]
    given = {"label_table": table, "key": "id"} if is_apart else {}
    report = assess(QUESTIONS, table, {"q": "label"}, **given).questions["q"]
    assert (report.answered, report.accuracy) == (40, pytest.approx(0.6, abs=0.02))
    table[0]["label"] = None
    report = assess(QUESTIONS, table, {"q": "label"}, **given).questions["q"]
    assert report.interval[0] < 0.6
    assert "40% of the file" in report.warnings[0]


def test_a_key_of_two_texts_is_refused():
    table = [row("one text", True, id=7), row("one text", True, id=7), row("and more", False, id=7)]
    labels = {"labels": {"q": "right"}, "label_table": [{"id": 7, "right": "yes"}], "key": "id"}
    assert assess(QUESTIONS, table[:2], **labels).questions["q"].accuracy == 1
    with pytest.raises(TableError, match="line 3: the key '7' is on line 1 too"):
        assess(QUESTIONS, table, **labels)


@pytest.mark.parametrize("column", [None, "text"])
def test_compare_counts_a_repeated_text_once(column):
    def table(is_right):
        return [row(f"text {n}", True, id=n) for n in range(50)] + [
            row("the same text", is_right, id=n) for n in range(50, 100)
        ]

    found = compare(QUESTIONS, table(False), table(True), {"q": "label"}, column=column)
    each = found.questions["q"]
    assert (each.difference, each.p_value, each.interval[0] < 0) == (0.5, 1, True)
    assert "too few rows" in each.verdict
