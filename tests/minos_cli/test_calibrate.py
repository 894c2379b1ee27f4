"""From labels to better answers and true counts, by the commands alone."""

import csv
import json

import httpx
import pytest

from benchmarks.calibration import simulated
from tests.minos_gateway.conftest import serve  # noqa: F401
from tests.support.packs import number_in, row_for
from tests.support.server import http

TEAM = '[team]\ntype = "choice"\ninstructions = "Which team?"\ncriteria = ["a", "b", "c"]\n'
ROWS, LABELS = simulated(3, 700, 3, bias=2)
TEXT = "--column", "text"
CALIBRATE = "calibrate", "q.toml", "in.csv", *TEXT, "--label", "team=right", "-o", "c.json"
RUN = "run", "q.toml", "in.csv", *TEXT, "-o", "out.csv"


class Model:
    name = "jev-1"

    def __call__(self, request):
        answers = {}
        for name, question in request.json["questions"].items():
            row = ROWS[number_in(row_for(question, request.json["state"]))]
            pick = {
                "choice": "abc"[row.argmax()],
                "probabilities": dict(zip("abc", row.tolist(), strict=True)),
            }
            answers[name] = {"type": question["type"], "noul": 0.5, **pick}
        return http({"model": self.name, "answers": answers, "usage": {"cost": 0.0001}})


@pytest.fixture
def model(minos, server):
    server.default = Model()
    minos.write("q.toml", TEAM)
    lines = (
        f"ticket {n},{n % 2},{'abc'[label] if n < 300 else ''}\n" for n, label in enumerate(LABELS)
    )
    minos.write("in.csv", "text,month,right\n" + "".join(lines))
    return server.default


def output():
    with open("out.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def right(rows):
    return [row["team"] == "abc"[LABELS[number_in(row["text"])]] for row in rows]


@pytest.mark.slow
def test_the_whole_loop_pays_once(minos, model, server, tmp_path):
    assert "minos shares" in minos(*RUN).stdout
    before, sent = sum(right(output()[300:])), len(server.requests)
    printed = minos(
        *CALIBRATE, "--target-accuracy", 0.8, "--html", "c.html", "--plot", "c.png"
    ).stdout
    assert (
        "For 80% accuracy, the threshold" in printed,
        "team, after" in (tmp_path / "c.html").read_text(),
    ) == (True, True)
    assert "ticket" not in (tmp_path / "c.json").read_text()
    minos(*RUN, "--calibration", "c.json")
    assert len(server.requests) == sent + 1  # the check of the alias
    trusted = right([row for row in output()[300:] if row["needs_review"] == "false"])
    assert (sum(right(output()[300:])) > before + 30, sum(trusted) / len(trusted) > 0.8) == (
        True,
        True,
    )
    assert (
        "Group"
        in minos("eval", *CALIBRATE[1:-2], "--calibration", "c.json", "--by", "month").stdout
    )
    counted = "shares", "q.toml", "out.csv", "--label", "team=right"
    assert (
        "would halve"
        in minos(*counted, "--by", "month", "--plot", "s.png", "--html", "s.html").stdout
    )
    low, high = json.loads(minos(*counted, "--json").stdout)["questions"]["team"]["groups"]["all"][
        "shares"
    ]["a"]["interval"]
    assert low < (LABELS == 0).mean() < high


def test_the_summary_counts_the_rows_to_review(minos, model):
    summary = minos(*RUN, "--threshold", "team=0.9").stdout
    assert f"\n{sum(row['needs_review'] == 'true' for row in output())} rows to review" in summary


@pytest.mark.slow
def test_what_would_make_it_wrong_is_refused(minos, model, server):
    assert "is within reach" in minos(*CALIBRATE, "--target-accuracy", 0.999).stdout
    use, sent = ("--calibration", "c.json"), len(server.requests)
    refusals = [minos(*RUN, *use, "--pack", 8, status=3)]
    minos.write("q.toml", TEAM.replace("Which", "What"))
    refusals += [minos(*RUN, *use, status=3), minos("ask", "q.toml", "1", *use, status=3)]
    assert len(server.requests) == sent
    minos.write("q.toml", TEAM)
    model.name = "jev-2"
    refusals.append(minos(*RUN, *use, status=3))
    assert ["calibrate again" in each.stderr for each in refusals] == [True] * 4
    assert "both jev-1 and jev-2" in minos(*CALIBRATE, status=3).stderr
    minos.write("c.json", "{")
    assert "c.json: the calibration is damaged" in minos(*RUN, *use, status=2).stderr


@pytest.mark.slow
def test_the_gateway_corrects_only_the_questions_that_match(minos, model, serve):  # noqa: F811
    minos(*CALIBRATE)
    url, certainties = serve({"calibration": "c.json"}).url, []
    for wording in ("Which team?", "What team?"):
        question = {"type": "choice", "instructions": wording, "criteria": dict.fromkeys("abc")}
        reply = httpx.post(
            f"{url}/v1/systemone", json={"state": "1", "questions": {"team": question}}
        )
        certainties.append(reply.json()["answers"]["team"]["probabilities"]["a"])
    assert certainties[0] != certainties[1] == ROWS[1][0]
