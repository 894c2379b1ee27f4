import csv
import json
from collections import Counter

import pytest

from minos_client import Client
from minos_core import QuestionSet, choice
from minos_data import measure
from minos_local import Learned, learn, suggest
from tests.support.programs import public_data, python


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def banking(encoder):
    """The questions about 15 intents, a pool of rows with none of their labels, and those."""
    rows = [
        row for row in read(public_data("data/clinc150-train.csv")) if row["domain"] == "banking"
    ]
    questions = QuestionSet({"intent": choice("About?", sorted({row["intent"] for row in rows}))})
    pool = [{"id": str(number), "text": row["text"]} for number, row in enumerate(rows)]
    return questions, pool, [row["intent"] for row in rows]


@pytest.mark.slow
def test_rounds_of_the_command_lead_to_a_good_model(banking, tmp_path, hosted):
    questions, pool, right = banking
    (tmp_path / "q.json").write_text(json.dumps(questions.to_wire()))
    write(tmp_path / "in.csv", pool)
    common, labels, offered = ["q.json", "in.csv", "--column", "text"], [], []
    for name in ("one.csv", "two.csv"):
        python("-m", "minos_cli", "suggest", *common, "-n", 30, "-o", name, *labels, cwd=tmp_path)
        rows = read(tmp_path / name)
        assert list(rows[0]) == ["id", "text", "intent_label", "picked"]
        assert Counter((row["picked"], row["intent_label"]) for row in rows) == {
            ("random", ""): 10,
            ("unsure", ""): 20,
        }
        write(tmp_path / name, [row | {"intent_label": right[int(row["id"])]} for row in rows])
        labels += ["--labels", name, "--key", "id"]
        offered += [row["id"] for row in rows]
    printed = python("-m", "minos_cli", "learn", *common, "-o", "m", *labels, cwd=tmp_path).stdout
    assert "by cross-validation over 20 rows" in printed
    assert (len(set(offered)), hosted.requests) == (60, [])
    test = [row for row in read(public_data("data/clinc150.csv")) if row["domain"] == "banking"]
    client = Client(Learned(tmp_path / "m"))
    report = measure(client, questions, test, labels={"intent": "intent"}, column="text")
    assert report.questions["intent"].accuracy > 0.8


@pytest.mark.slow
def test_unsure_rows_are_those_that_the_model_gets_wrong_more_often(banking, tmp_path):
    questions, pool, right = banking
    suggest(questions, pool, tmp_path / "next.csv", n=60, column="text")
    learn(questions, pool, tmp_path / "m", column="text")
    client, wrong = Client(Learned(tmp_path / "m")), Counter()
    for row in pool:
        wrong[row["id"]] = (
            client.evaluate(questions, row["text"])["intent"].value != right[int(row["id"])]
        )
    unsure = [row["id"] for row in read(tmp_path / "next.csv") if row["picked"] == "unsure"]
    assert sum(wrong[key] for key in unsure) / len(unsure) > wrong.total() / len(pool)


def test_a_second_round_encodes_only_new_texts(banking, tmp_path):
    questions, pool, _ = banking
    seen, options = [], {"n": 6, "column": "text"}
    first = suggest(
        questions,
        pool[:40],
        tmp_path / "a.csv",
        progress=lambda *told: seen.append(told),
        **options,
    )
    again = suggest(questions, pool[:40], tmp_path / "b.csv", **options)
    grown = suggest(questions, pool[:50], tmp_path / "c.csv", **options)
    assert [each["encoded"] for each in (first, again, grown)] == [40, 0, 10]
    assert (seen[-1], read(tmp_path / "a.csv")) == ((40, 40), read(tmp_path / "b.csv"))
    (tmp_path / "table.minos-vectors").write_text("damaged " * 100)
    with pytest.raises(ValueError, match="can be deleted"):
        suggest(questions, pool[:40], tmp_path / "d.csv", **options)


def test_labels_in_the_input_and_repeats_of_their_texts_are_not_offered(banking, tmp_path):
    questions, pool, right = banking
    table = [
        row | {"intent_label": right[n] * (n < 5), "picked": ""} for n, row in enumerate(pool[:8])
    ]
    table += [
        table[7] | {"id": "x", "text": text} for text in (pool[0]["text"].upper(), "", "สวัสดี")
    ]
    found = suggest(questions, table, tmp_path / "next.csv", column="text")
    rows = read(tmp_path / "next.csv")
    assert sorted(row["id"] for row in rows) == ["5", "6", "7", "x"]
    assert (list(rows[0]), rows[0]["picked"], found["unreadable"]) == (
        [*table[0], "picked_share"],
        "random",
        1,
    )


def test_what_it_refuses(banking, tmp_path):
    questions, pool, right = banking
    write(done := tmp_path / "done.csv", [pool[0] | {"intent_label": right[0]}])
    write(unnamed := tmp_path / "unnamed.csv", [pool[0] | {"answer": right[0]}])
    for table, output, more, cause in (
        (pool, done, {"label_table": done, "key": "id"}, "overwrite an input"),
        (pool, tmp_path / "a.csv", {"label_table": unnamed, "key": "id"}, "no NAME_label column"),
        (done, tmp_path / "a.csv", {}, "no unlabelled row has a text"),
        ([pool[0] | {"picked": "apples"}], tmp_path / "a.csv", {}, "already has a column 'picked'"),
        (pool, tmp_path / "a.csv", {"n": 0}, "at least 1"),
    ):
        with pytest.raises(ValueError, match=cause):
            suggest(questions, table, output, column="text", **more)
