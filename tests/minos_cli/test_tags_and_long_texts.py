import csv
import json

import pytest

from minos_client import Client
from minos_core import QuestionSet, Record, tags
from minos_core.testing import FakeProvider
from minos_data import Records, TableError, assess, load_questions
from tests.support.billing import Biller
from tests.support.server import echo, http

TEXT = "--column", "text"
RUN = "run", "q.toml", "in.csv", *TEXT, "-o", "out.csv"


def topics(count):
    return f'[topics]\ntype = "tags"\ncriteria = {json.dumps([f"t{n}" for n in range(count)])}'


def output():
    with open("out.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_thirty_tags_through_every_command(minos, server):
    server.default = biller = Biller()
    minos.write("q.toml", topics(29))
    minos.write("in.csv", "text,want\n" + "".join(f"text {n},T{n % 30}|t1\n" for n in range(19)))
    minos(*RUN)
    minos.write("q.toml", topics(30))
    minos(*RUN, "--probabilities")
    assert (biller.paid.total(), biller.most_times_paid) == (19 * 30, 1)
    row = output()[0]
    assert row["topics"] == "; ".join(
        f"t{n}" for n in range(30) if float(row[f"topics_p_t{n}"]) >= 0.5
    )
    label = "--label", "topics=want"
    report = minos(
        "eval", "q.toml", "in.csv", *TEXT, *label, "--mistakes", "m.csv", "--html", "r.html"
    ).stdout
    assert (len(report.splitlines()) <= 60, report.count("\n  t")) == (True, 30)
    assert "agree on 100.0%" in minos("compare", "q.toml", "out.csv", "out.csv", *label).stdout
    assert "t29" in minos("shares", "q.toml", "out.csv", *label).stdout
    assert (
        "topics__t29"
        in minos("calibrate", "q.toml", "in.csv", *TEXT, *label, "-o", "c.json").stdout
    )
    minos(*RUN, "--calibration", "c.json")
    assert "topics: t" in minos("ask", "q.toml", "text 1").stdout


@pytest.mark.parametrize(
    "cell", ["a; b c", "B_C,A", " a | b c |", ["b c", "a"], '["a", "b c"]', "['a', 'b c']"]
)
def test_the_ways_to_write_a_label(cell):
    questions = QuestionSet({"t": tags("?", ["a", "b c", "d"])})
    rows = [
        {"t": "a; b c", "t_certainty": 1, "want": cell},
        {"t": "none", "t_certainty": 1, "want": "None"},
        {"t": "d", "t_certainty": 1, "want": ""},
    ]
    report = assess(questions, rows, {"t": "want"}).questions["t"]
    assert (report.answered, report.accuracy, report.macro_f1) == (2, 1, 1)
    with pytest.raises(TableError, match="line 4: column 'want': unknown label 'e'"):
        assess(questions, [*rows, {"want": "a;e"}], {"t": "want"})


@pytest.mark.parametrize(("last", "is_warned"), [("a", True), ("none", False)])
def test_blank_labels_get_a_warning_if_no_row_says_none(last, is_warned):
    rows = [{"t": "a", "t_certainty": 1, "want": cell} for cell in ("a", "", last)]
    report = assess(QuestionSet({"t": tags("?", ["a", "b"])}), rows, {"t": "want"})
    assert ('write "none"' in " ".join(report.questions["t"].warnings)) == is_warned


def test_records_of_tags_can_be_confirmed_and_measured(minos):
    minos.write("q.toml", topics(3))
    questions = load_questions("q.toml")
    with Records("a.db") as records:
        with Client(FakeProvider(topics=["t0", "t2"]), stages=[Record(records)]) as client:
            client.evaluate(questions, "text", context={"id": 1})
        records.confirm(1, {"topics": ["t2", "t0"]})
        records.export("out.csv")
    assert (output()[0]["topics"], output()[0]["topics_label"]) == ("t0; t2", "t0; t2")


@pytest.mark.slow
def test_tags_can_be_learned(minos, encoder):
    minos.write("q.toml", '[topics]\ntype = "tags"\ncriteria = ["pets", "food"]')
    texts = {
        "my dog barks": "pets",
        "I cook pasta": "food",
        "the cat eats fish": "pets;food",
        "it rains": "none",
    }
    lines = (
        f"{text} {n},{label if n else ''}\n" for n in range(8) for text, label in texts.items()
    )
    minos.write("in.csv", "text,topics_label\n" + "".join(lines))
    minos("suggest", "q.toml", "in.csv", *TEXT, "-n", 3, "-o", "next.csv")
    minos("learn", "q.toml", "in.csv", *TEXT, "-o", "model")
    minos(*RUN, "--provider", "learned", "--model", "model")
    assert [row["topics"] for row in output()[:4]] == ["pets", "food", "pets; food", "none"]


@pytest.mark.slow
def test_a_long_text_names_the_option_and_its_parts_are_counted_and_saved(minos, server):
    too_large = http({"detail": {"error_type": "max_tokens_exceeded"}}, 400)
    server.default = lambda request: too_large if len(request.body) > 3000 else echo(request)
    minos.write("q.toml", topics(1))
    minos.write("in.csv", "text\n" + " ".join(f"Sentence {n}." for n in range(400)))
    assert "--split-long" in minos(*RUN, status=1).stderr
    assert "--split-long" in minos("ask", "q.toml", "word " * 1000, status=1).stderr
    split, sent = (*RUN, "--split-long", "any", "--part-words", 200), len(server.requests)
    planned = minos(*split, "--dry-run").stdout
    for _ in range(2):
        minos(*split, "--details")
    assert f"in {len(server.requests) - sent} requests" in planned
    assert output()[0]["topics_part"].startswith("0-")


@pytest.mark.slow
def test_the_local_model_finds_one_urgent_sentence_in_5000_words(minos, default_model):
    subjects = ["garden", "library", "weather", "museum", "recipe", "holiday", "village", "choir"]
    calm = [
        f"The {subjects[n % 8]} was pleasant and quiet on day {n // 8 % 3} there."
        for n in range(500)
    ]
    urgent = "Our production server is down and we need help immediately!"
    texts = [" ".join([*calm[:at], urgent, *calm[at:]]) for at in (0, 250, 500)] + [" ".join(calm)]
    minos.write("q.toml", '[urgent]\ntype = "noul"\ninstructions = "Does this convey urgency?"')
    minos.write("in.csv", "\n".join(["text", *texts]))
    minos(*RUN, "--provider", "local", "--split-long", "any", "--details", timeout=600)
    assert [row["urgent"] for row in output()] == ["true", "true", "true", "false"]
    for row in output()[:3]:
        assert urgent in row["text"][slice(*map(int, row["urgent_part"].split("-")))]
