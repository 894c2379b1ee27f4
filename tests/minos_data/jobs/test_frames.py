import os
import signal

import dask.dataframe as dd
import distributed
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from minos_client import Client
from minos_core import Budget, Escalate, QuestionSet, noul, standard_stages
from minos_data import Progress, evaluate_frame, measure
from tests.support.server import busiest_second, echo, wait_for
from tests.support.tickets import KEY, Ticket

COLUMNS = [f"{name}{end}" for name in ("is_urgent", "team", "mood") for end in ("", "_certainty")]


def test_answers_come_on_the_same_index_and_a_missing_value_is_a_row_error(server):
    frame = pd.DataFrame({"text": ["a", None, np.nan, " ", "b"]}, index=[9, 3, 3, 7, 1])
    answers = evaluate_frame(frame, Ticket, Client(server.provider()), column="text")
    assert (list(answers.columns), list(answers.index)) == ([*COLUMNS, "error"], [9, 3, 3, 7, 1])
    assert answers.iloc[0].tolist() == [True, 0.95, "billing", 0.79, "annoyed", 0.7, pd.NA]
    assert answers["error"].notna().tolist() == [False, True, True, True, False]
    assert len(server.requests) == 2


def test_a_whole_row_has_null_for_what_is_missing(server):
    frame = pd.DataFrame(
        {"n": [3], "price": [np.nan], "at": pd.to_datetime(["2026-01-02"]), "due": [pd.NaT]}
    )
    evaluate_frame(frame, Ticket, {"api_key": KEY, "base_url": server.url}, all_columns=True)
    expected = {"n": 3, "price": None, "at": "2026-01-02T00:00:00", "due": None}
    assert server.requests[0].json["state"] == expected


def test_an_unknown_column_is_named(server):
    with pytest.raises(ValueError, match=r"no column 'body'.*'text'"):
        evaluate_frame(pd.DataFrame({"text": ["a"]}), Ticket, {}, column="body")


def test_an_empty_list_of_columns_sends_nothing(server):
    frame, client = pd.DataFrame({"text": ["a"], "private": ["b"]}), Client(server.provider())
    with pytest.raises(ValueError, match="empty list"):
        evaluate_frame(frame, Ticket, client, column=[])
    with pytest.raises(TypeError, match="not Series"):
        evaluate_frame(frame["text"], Ticket, client)
    evaluate_frame(frame, Ticket, client, column=frame.columns[:1])
    assert [request.json["state"] for request in server.requests] == ["a"]


@pytest.mark.slow
def test_a_cluster_loses_a_worker_and_holds_one_rate(server, redis, tmp_path):
    server.default = echo
    settings = {
        "api_key": KEY,
        "base_url": server.url,
        "cache": {"store": redis.url},
        "limiter": {"kind": "token-bucket", "rate": 50, "burst": 5, "redis": redis.url},
    }
    rows = dd.from_pandas(pd.DataFrame({"text": [f"row {n}" for n in range(300)]}), npartitions=10)
    meta = evaluate_frame(rows._meta, Ticket, settings, column="text")
    answers = rows.map_partitions(evaluate_frame, Ticket, settings, column="text", meta=meta)
    options = {"threads_per_worker": 1, "dashboard_address": None, "local_directory": tmp_path}
    with (
        distributed.LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as fleet,
    ):
        victim = next(iter(fleet.run(os.getpid).values()))
        job = fleet.compute(answers)
        wait_for(lambda: len(server.requests) >= 130, 100)
        os.kill(victim, signal.SIGKILL)
        result = job.result(100)
    assert (list(result.index), set(result["team"])) == (list(range(300)), {"billing"})
    assert 300 <= len(server.requests) <= 316  # the shared cache kept the lost partitions' answers
    assert busiest_second(server.requests) <= 65


@pytest.mark.slow
def test_two_dask_workers_hold_one_cap(server, redis, tmp_path):
    server.default = echo
    settings = {
        "api_key": KEY,
        "base_url": server.url,
        "budget": {"max_cost": 0.5, "store": redis.url},
    }
    rows = dd.from_pandas(pd.DataFrame({"text": [f"row {n}" for n in range(900)]}), npartitions=6)
    meta = evaluate_frame(rows._meta, Ticket, settings, column="text")
    answers = rows.map_partitions(evaluate_frame, Ticket, settings, column="text", meta=meta)
    options = {"threads_per_worker": 1, "dashboard_address": None, "local_directory": tmp_path}
    with (
        distributed.LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as fleet,
    ):
        result = fleet.compute(answers).result(100)
    assert result["team"].count() == len(server.requests)
    assert 450 <= len(server.requests) <= 515


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("rows", [0, 2])
def test_each_kind_of_frame_gets_its_own_kind_back(server, make_frame, rows):
    frame = make_frame({"a": ["x", None][:rows], "b": [1, None][:rows], "private": ["p"] * rows})
    client = Client(server.provider())
    answers = evaluate_frame(frame, Ticket, client, column=["a", "b"], probabilities=True)
    assert (type(answers), len(answers)) == (type(frame), rows)
    assert [request.json["state"] for request in server.requests] == [{"a": "x", "b": 1}][:rows]
    assert nw.from_native(answers)["team_p_sales"].to_list()[:1] == [0.04][:rows]


def test_pandas_own_types_are_sent_as_plain_values(server):
    frame = pd.DataFrame(
        {"month": pd.period_range("2026-01", periods=1, freq="M"), 7: pd.array([3], "Int64")}
    )
    frame["band"] = pd.cut([5], [0, 10])
    for column in (None, 7):
        evaluate_frame(
            frame, Ticket, Client(server.provider()), column=column, all_columns=not column
        )
    sent = [request.json["state"] for request in server.requests]
    assert sent == [{"month": "2026-01", "7": 3, "band": "(0, 10]"}, "3"]


def test_the_docs_recipe_holds_on_a_repeated_index(server):
    frame = pd.DataFrame({"text": ["a", "", "c", ""]}, index=[0, 0, 1, 1])
    both = pd.concat(
        [frame, evaluate_frame(frame, Ticket, Client(server.provider()), all_columns=True)], axis=1
    )
    assert list(zip(both["text"], both["error"].notna(), strict=True)) == [
        ("a", False),
        ("", True),
        ("c", False),
        ("", True),
    ]


def test_an_interrupted_frame_pays_for_nothing_twice(server, tmp_path, capsys):
    class Interrupts(Progress):
        def advance(self, outcome):
            if len(server.requests) >= 30:
                raise KeyboardInterrupt

    frame, client = pl.DataFrame({"text": [str(n) for n in range(50)]}), Client(server.provider())
    options = {"checkpoint": tmp_path / "kept", "concurrency": 1}
    with pytest.raises(KeyboardInterrupt):
        evaluate_frame(frame, Ticket, client, progress=Interrupts(), **options)
    assert evaluate_frame(frame, Ticket, client, progress=True, **options)["team"].count() == 50
    assert (50 <= len(server.requests) <= 51, "50/50" in capsys.readouterr().err) == (True, True)


def test_an_answer_is_on_disk_by_the_time_that_it_is_reported(server, tmp_path):
    frame, found = pd.DataFrame({"text": ["a"]}), []
    options = {"column": "text", "checkpoint": tmp_path / "kept"}

    class Looks(Progress):
        def advance(self, outcome):
            # A second job sees only what would be left if the first were killed now.
            found.extend(evaluate_frame(frame, Ticket, None, offline=True, **options)["team"])

    evaluate_frame(frame, Ticket, Client(server.provider()), progress=Looks(), **options)
    assert found == ["billing"]


def test_two_questions_with_the_same_words_both_keep_their_saved_answers(hosted, tmp_path):
    frame, twins = pd.DataFrame({"text": ["a"]}), {"one": noul("Odd?"), "two": noul("Odd?")}
    with Client() as client:
        for questions in (twins, twins | {"new": noul("Even?")}):
            options = {"column": "text", "checkpoint": tmp_path / "kept"}
            evaluate_frame(frame, QuestionSet(questions), client, **options)
    assert [list(each.json["questions"]) for each in hosted.requests] == [["one", "two"], ["new"]]


def test_a_saved_answer_keeps_its_source_when_it_is_reused_without_the_others(server, tmp_path):
    frame = pd.DataFrame({"text": ["a"]})
    options = {"column": "text", "checkpoint": tmp_path / "kept", "details": True}
    stages = [Escalate(server.provider(model="strong"), 0.75)]  # only `mood` is less certain
    with Client(server.provider(), stages=stages) as client:
        evaluate_frame(frame, Ticket, client, **options)
        found = evaluate_frame(frame, QuestionSet({"mood": Ticket.mood}), client, **options)
    assert (found["mood_source"][0], len(server.requests)) == ("escalated", 2)


def test_a_spent_budget_leaves_the_paid_rows(server):
    server.default = echo
    client = Client(server.provider(), stages=standard_stages(budget=Budget(0.01)))
    with pytest.warns(UserWarning, match=r"6 rows have no answer, because the budget of \$0.01"):
        answers = evaluate_frame(pd.DataFrame({"text": list("abcdefghijklmnop")}), Ticket, client)
    assert (answers["team"].count(), answers["error"].str.contains("budget").sum()) == (10, 6)


def test_a_lazy_frame_is_told_to_collect():
    with pytest.raises(TypeError, match=r"frame\.collect\(\)"):
        evaluate_frame(pl.LazyFrame({"text": ["a"]}), Ticket, {}, column="text")


def test_the_labelling_loop_in_a_notebook(hosted, tmp_path):
    frame, saved = pd.DataFrame({"id": [1, 2, 3], "text": list("abc")}), tmp_path / "saved"
    shared = {"column": "text", "checkpoint": saved}
    with Client() as client:
        evaluate_frame(frame.head(2), Ticket, client, **shared)
        wanted = pd.DataFrame({"id": [2.0, 1.0], "want": ["billing", "sales"]})
        report = measure(
            client, Ticket, frame, labels={"team": "want"}, label_table=wanted, key="id", **shared
        )
    more = {"offline": True, "details": True, "levels": "text", "threshold": {"team": 0.5}}
    found = evaluate_frame(frame, Ticket, None, **shared, **more)
    assert (report.questions["team"].accuracy, len(hosted.requests)) == (0.5, 2)
    assert list(found["needs_review"]) == [False, False, True]
    assert (found["mood"][0], found["mood_model"][0]) == ("Annoyed or angry", "echo-1")


def test_dask_needs_no_meta_and_pays_for_no_made_up_row(hosted):
    frame = dd.from_pandas(pd.DataFrame({"text": ["a", "b"]}), 2)
    answers = frame.map_partitions(evaluate_frame, Ticket, {"timeout": 59}, column="text")
    assert hosted.requests == []
    assert (len(answers.compute()), len(hosted.requests)) == (2, 2)
