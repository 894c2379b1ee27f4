import json

import pytest

from tests.support.programs import QUESTIONS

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
