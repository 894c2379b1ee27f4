import json

import pytest

from tests.support.programs import QUESTIONS
from tests.support.server import echo

EVAL = "eval", QUESTIONS, "in.csv", "--column", "text"
LABELS = "--label", "team=Team", "--label", "is_urgent=urgent"


@pytest.fixture(autouse=True)
def _labelled(tmp_path):
    rows = [f"row {n};{'Sales' if n < 25 else 'BILLING'};Yes\n" for n in range(100)]
    (tmp_path / "in.csv").write_text("text;team;urgent\n" + "".join(rows))


def test_json(minos):
    data = json.loads(minos(*EVAL, *LABELS, "--json", "--target-accuracy", 0.95).stdout)
    team, urgent = data["questions"]["team"], data["questions"]["is_urgent"]
    assert (team["accuracy"], team["ece"], team["recommended"]) == (0.75, pytest.approx(0.05), None)
    assert (urgent["accuracy"], urgent["recommended"]["threshold"]) == (1, 0)
    assert data["cost_per_1000"] == pytest.approx(1)


def test_the_table_and_the_plot(minos, tmp_path):
    table = minos(*EVAL, *LABELS, "--target-accuracy", 0.95, "--plot", "report.png").stdout
    assert "Accuracy 75.0% (95% interval 65.7% to 82.5%)" in table
    assert "25  sales answered as billing" in table
    assert "the data cannot support a threshold" in table
    assert (tmp_path / "report.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--label", "team"], "NAME=COLUMN"),
        (["--label", "teem=team"], "no question 'teem'"),
        (["--label", "team=urgent"], "line 2: column 'urgent': unknown label 'Yes'"),
        ([*LABELS, "--plot", "report.docx"], "--plot"),
    ],
)
def test_wrong_input_costs_nothing(minos, server, arguments, words):
    assert words in minos(*EVAL, *arguments, status=2).stderr
    assert server.requests == []


@pytest.mark.slow
def test_a_finished_run_is_scored_gated_and_compared(minos, server, tmp_path):
    minos.write("in.csv", (tmp_path / "in.csv").read_text().replace(";team;", ";want;"))
    minos("run", *EVAL[1:], "-o", "a.xlsx")
    server.default = lambda request: echo(request).replace(b'"noul": 0.9', b'"noul": 0.1')
    minos("run", *EVAL[1:], "-o", "b.csv", "--fresh")
    server.requests.clear()
    labels = "--label", "team=want", "--label", "is_urgent=urgent"
    scored = "eval", QUESTIONS, "a.xlsx", "--answered", "--column", "text", *labels
    files = "--mistakes", "wrong.jsonl", "--html", "report.html"
    printed = minos(*scored, *files, "--target-recall", 0.9, "--fail-under", 0.75).stdout
    assert printed.startswith("Warning: team: It is no better than the majority")
    assert "act at a probability of yes of 0.9" in printed
    wrong = [json.loads(line) for line in (tmp_path / "wrong.jsonl").read_text().splitlines()]
    assert (len(wrong), wrong[0]["state"], wrong[0]["label"]) == (25, "row 0", "sales")
    assert "row 24" in (tmp_path / "report.html").read_text()
    done = minos(*scored, "--fail-under", 0.8, "--json", "--target-recall", 0.9, status=3)
    figures = json.loads(done.stdout)["questions"]["is_urgent"]
    assert figures["cutoff"] == {
        "probability": 0.9,
        "recall": 1,
        "precision": 1,
        "flagged": [100, 1],
    }
    assert (figures["classes"]["yes"]["support"], "team is 75.0%" in done.stderr) == (100, True)
    both = "compare", QUESTIONS, "a.xlsx", "b.csv", *labels
    assert "is_urgent: A is better than B, by 100.0 points." in minos(*both).stdout
    assert json.loads(minos(*both, "--json").stdout)["questions"]["team"]["agreement"] == 1
    assert server.requests == []


def test_a_dry_run_and_a_cap(minos, server):
    assert "100 to ask" in minos(*EVAL, *LABELS, "--dry-run").stdout
    assert "20 answered, 80 failed" in minos(*EVAL, *LABELS, "--max-cost", 0.02, status=3).stdout
    assert len(server.requests) == 20


def test_rows_with_no_answer_do_not_slip_through_the_gate(minos, tmp_path):
    (tmp_path / "a.csv").write_text("want,team,team_certainty\nsales,sales,0.9\nsales,,\n")
    scored = "eval", QUESTIONS, "a.csv", "--answered", "--label", "team=want"
    assert "Warning: accuracy leaves out 1 labelled row with" in minos(*scored).stderr
    assert "with no answer" in minos(*scored, "--fail-under", 0.9, status=1).stderr


def test_a_dry_run_accounts_for_every_row(minos, tmp_path):
    (tmp_path / "in.csv").write_text("text,team,urgent\n" + "same,sales,yes\n" * 3)
    assert "2 repeated or unfit to send, 1 to ask" in minos(*EVAL, *LABELS, "--dry-run").stdout


def test_a_dry_run_rejects_a_table_with_no_labels_as_the_run_would(minos, tmp_path):
    (tmp_path / "in.csv").write_text("text,team,urgent\nsome text,,\n")
    assert "no row has a label" in minos(*EVAL, *LABELS, "--dry-run", status=2).stderr


def test_the_table_of_thresholds_repeats_no_row(minos):
    rows = "".join(f"{n},yes,true,{0.55 if n % 2 else 0.97}\n" for n in range(20))
    minos.write("in.csv", "text,want,is_urgent,is_urgent_certainty\n" + rows)
    said = minos("eval", QUESTIONS, "in.csv", "--answered", "--label", "is_urgent=want").stdout
    table = said.partition("95% interval\n")[2]
    assert [line.split()[0] for line in table.splitlines()] == ["0.00", "0.60"]
