"""`pack=` for files, frames, dry runs and measurements."""

import csv

import dask.dataframe as dd
import pandas as pd
import pytest

from minos_client import AsyncClient, Client
from minos_core import Budget, Cache, DecisionError, Price, QuestionSet, noul
from minos_data import Progress, evaluate_file, evaluate_frame, measure, plan
from tests.support.packs import answer_for, answer_packs, reply_to, rows_in
from tests.support.server import http
from tests.support.tickets import KEY

ODD = QuestionSet({"odd": noul("Is it odd?")})


class Told(Progress):
    def depth_chosen(self, depth, agreement):
        self.result = depth, agreement


@pytest.fixture
def asked(server):
    """The rows of each request since the last look."""
    server.default = answer_packs

    def look():
        found, server.requests = [rows_in(each.json["state"]) for each in server.requests], []
        return found

    return look


@pytest.fixture
def job(tmp_path, server):
    source, output = tmp_path / "in.csv", tmp_path / "out.csv"

    def run(rows, kind=Client, budget=None, function=evaluate_file, **options):
        source.write_text("text\n" + "".join(f"row {n}\n" for n in range(rows)))
        client = kind(server.provider()).with_options(budget=budget or Budget(99))
        return function(client, ODD, source, output, column="text", **options)

    run.answers = lambda: [row["odd"] for row in csv.DictReader(output.read_text().splitlines())]
    return run


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_a_capped_run_resumes_without_paying_twice(job, asked, kind):
    try:
        job(200, kind, Budget(0.025, price=Price(10)), pack=32)
    except DecisionError as error:
        assert error.code == "budget_exceeded"
    first = asked()
    job(200, kind, pack=32)
    assert len(first) in (2, 3)
    assert sorted(row for pack in first + asked() for row in pack) == sorted(
        f"row {n}" for n in range(200)
    )
    assert job.answers() == ["false", "true"] * 100


def test_a_saved_answer_is_reused_only_by_a_run_that_allows_its_depth(job, asked):
    counts = []
    for pack in (8, 16, 4, 1, 8):
        job(16, pack=pack)
        counts.append(len(asked()))
    assert counts == [2, 0, 4, 16, 0]


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_auto_samples_all_over_and_a_resumed_job_does_not_check_again(job, asked, kind):
    job(640, kind, pack="auto", progress=(told := Told()))
    alone = sorted(int(pack[0][4:]) for pack in asked() if len(pack) == 1)
    assert (told.result, [n // 5 for n in alone]) == ((64, 1.0), list(range(128)))
    assert job(700, kind, function=plan, pack="auto").requests == 1
    job(700, kind, pack="auto", progress=(told := Told()))
    assert (told.result, list(map(len, asked()))) == ((64, 1.0), [60])
    assert job.answers() == ["false", "true"] * 350


@pytest.mark.parametrize("changed", ["model", "address", "question"])
def test_a_depth_that_was_chosen_for_one_job_is_not_taken_for_another(
    server, asked, tmp_path, changed
):
    frame = pd.DataFrame({"text": [f"row {n}" for n in range(500)]})

    def chosen(rows, questions=ODD, **settings):
        options = {"checkpoint": tmp_path / "kept", "pack": "auto", "progress": (told := Told())}
        with Client(server.provider(**settings)) as client:
            evaluate_frame(frame.head(rows), questions, client, column="text", **options)
        return told.result

    other = {
        "model": {"model": "other"},
        "address": {"base_url": f"{server.url}/other"},
        "question": {"questions": QuestionSet({"odd": noul("Is it uneven?")})},
    }
    assert chosen(500) == (64, 1.0)
    # Nine rows are too few for a check, so only a saved depth can pack them.
    assert (chosen(9, **other[changed]), chosen(9)) == ((1, None), (64, 1.0))


def test_an_answer_that_was_given_alone_is_preferred_to_a_packed_one(job, asked, server):
    server.default = lambda request: http(reply_to(request.json, lambda q, row: answer_for(q, 1)))
    job(8, pack=8)
    assert job.answers() == ["true"] * 8
    server.default = answer_packs
    job(8, pack=1)
    asked()
    job(8, pack=8)
    assert (job.answers(), asked()) == (["false", "true"] * 4, [])


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_fresh_job_does_not_take_the_saved_depth(job, asked, tmp_path, has_checkpoint):
    options = {"pack": "auto", "checkpoint": tmp_path / "kept" if has_checkpoint else None}
    job(500, **options, progress=(first := Told()))
    job(9, **options, progress=(fresh := Told()), fresh=True)
    assert (first.result, fresh.result) == ((64, 1.0), (1, None))


def test_auto_counts_only_the_rows_that_are_left_to_ask(job, asked):
    job(40)
    job(520, pack="auto", progress=(told := Told()))
    assert (told.result, list(map(len, asked()))) == ((1, None), [1] * 520)


@pytest.mark.parametrize(
    ("rows", "pack", "requests"), [(640, 32, 20), (640, "auto", 10), (9, "auto", 9)]
)
def test_a_dry_run_counts_packs(job, asked, rows, pack, requests):
    found = job(rows, function=plan, pack=pack)
    assert (found.to_ask, found.requests, asked()) == (rows, requests, [])


def test_a_frame_and_its_partitions_under_dask(server, asked):
    frame = pd.DataFrame({"text": [None if n == 3 else f"row {n}" for n in range(41)]})
    settings, options = {"api_key": KEY, "base_url": server.url}, {"column": "text", "pack": 20}
    answers = evaluate_frame(frame, ODD, settings, **options)
    assert answers["odd"].tolist()[:5] == [False, True, False, pd.NA, False]
    assert list(map(len, asked())) == [20, 20]
    parts = dd.from_pandas(frame, npartitions=2)
    lazy = parts.map_partitions(evaluate_frame, ODD, settings, **options, meta=answers.iloc[:0])
    assert (lazy.compute().equals(answers), list(map(len, asked()))) == (True, [20, 20])


def test_a_measurement_never_reuses_an_answer_from_another_depth(server, asked):
    table = [{"text": f"row {n}", "truth": bool(n % 2)} for n in range(32)]
    client, counts = Client(server.provider(), cache=Cache()), []
    for pack in (None, 8, 8, 16):
        report = measure(client, ODD, table, labels={"odd": "truth"}, column="text", pack=pack)
        counts.append(len(asked()))
        assert report.questions["odd"].accuracy == 1
    assert counts == [32, 4, 0, 2]
    assert report.cost_per_1000 == pytest.approx(1000 * 0.02 / 32)
