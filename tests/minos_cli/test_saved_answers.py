"""A month of ordinary work, in which nothing is paid for twice."""

import pandas as pd
import pytest

from minos_client import Client
from minos_core import QuestionSet, noul
from minos_data import evaluate_frame
from tests.support.billing import Biller

URGENT = '[urgent]\ntype = "noul"\ninstructions = "Is it urgent?"\n'
TEXT = "--column", "text"


@pytest.fixture
def biller(minos, server):
    server.default = biller = Biller()
    minos.write("q.toml", URGENT)
    for name, rows in (("june", 40), ("july", 60)):
        lines = (f"{n},ticket {n},{n % 2}\n" for n in range(rows))
        minos.write(f"{name}.csv", "id,text,want\n" + "".join(lines))
    return biller


@pytest.mark.slow
def test_the_whole_loop(minos, biller, tmp_path):
    (tmp_path / "out").mkdir()
    labels = "--labels", "sample.csv", "--key", "id", "--label", "urgent=want"
    minos("run", "q.toml", "june.csv", "-o", "sample.csv", *TEXT, "--sample", 10)
    minos("run", "q.toml", "june.csv", "-o", "answers.csv", *TEXT)
    assert biller.take() == 40
    for _ in range(2):
        minos("eval", "q.toml", "june.csv", *TEXT, *labels)
    assert biller.take() == 0
    minos.write("q.toml", URGENT + '[rude]\ntype = "noul"\ninstructions = "Is it rude?"\n')
    minos("run", "q.toml", "june.csv", "-o", "answers.csv", *TEXT)
    minos("run", "q.toml", "july.csv", "-o", "out/july.xlsx", *TEXT)
    assert biller.take() == 40 + 2 * 20
    minos("run", "../q.toml", "../july.csv", "-o", "again.csv", *TEXT, cwd=tmp_path / "out")
    questions = QuestionSet({"rude": noul("Is it rude?"), "urgent": noul("Is it urgent?")})
    evaluate_frame(pd.read_csv("july.csv"), questions, Client(), column="text")
    assert (biller.take(), biller.most_times_paid) == (0, 1)
    assert [*tmp_path.rglob(".minos")] == [tmp_path / ".minos"]


def test_an_eval_that_its_cap_stops_goes_on(minos, biller):
    capped = "eval", "q.toml", "june.csv", *TEXT, "--label", "urgent=want", "--max-cost", 0.025
    minos(*capped, status=3)
    minos(*capped)
    assert (biller.take(), biller.most_times_paid) == (40, 1)


@pytest.mark.slow
def test_a_gate_checks_that_the_alias_has_not_moved(minos, biller, server):
    gate = "eval", "q.toml", "june.csv", *TEXT, "--label", "urgent=want", "--fail-under", 0.1
    counts = []
    for more in ([], [], ["--model", "jev-1"]):
        minos(*gate, *more)
        counts.append(biller.take())
    biller.latest = "jev-2"
    assert "both jev-1 and jev-2" in minos(*gate, status=3).stderr
    assert "Model: jev-2" in minos(*gate, "--fresh").stdout
    assert (counts, biller.take()) == ([40, 1, 0], 1 + 40)


@pytest.mark.slow
def test_the_released_name_of_the_progress_still_leads_to_the_answers(minos, biller, tmp_path):
    minos("run", "q.toml", "june.csv", "-o", "a.csv", *TEXT, "--model", "one")
    minos("run", "q.toml", "june.csv", "-o", "b.csv", *TEXT, "--model", "two")
    offline = "run", "q.toml", "june.csv", "-o", "a.jsonl", *TEXT, "--offline"
    assert "2 set-ups have saved answers" in minos(*offline, status=2).stderr
    assert "answered by one" in minos(*offline, "--progress", "a.csv.minos-progress").stdout
    assert "answered by two" in minos(*offline, "--model", "two").stdout
    assert (biller.take(), list(tmp_path.glob("*.minos-*"))) == (80, [])


def test_no_save_neither_saves_nor_reuses(minos, biller, tmp_path):
    run = "run", "q.toml", "june.csv", "-o", "a.csv", *TEXT
    assert "saved" not in minos(*run, "--no-save").stdout
    assert not (tmp_path / ".minos").exists()
    minos(*run)
    minos(*run, "--no-save")
    assert biller.take() == 120
