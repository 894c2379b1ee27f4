"""What is reused, and what is a miss."""

import csv
import os
import warnings
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pytest

from minos_client import AsyncClient, Client
from minos_core import (
    Budget,
    DecisionError,
    DecisionResponse,
    Escalate,
    Fallback,
    Image,
    Provider,
    QuestionSet,
    Record,
    Rounds,
    choice,
    noul,
    standard_stages,
)
from minos_core.authoring import finished
from minos_core.testing import FakeProvider
from minos_data import TableError, evaluate_file, evaluate_frame, plan
from tests.support.billing import Biller
from tests.support.server import Server, http
from tests.support.tickets import KEY, PNG

ODD = QuestionSet({"odd": noul("Is it odd?")})


@pytest.fixture
def biller(server):
    server.default = Biller()
    return server.default


@pytest.fixture
def other():
    with Server() as running:
        running.default = running.biller = Biller("other")
        yield running


def run(client, texts, questions=ODD, output="out.csv", function=evaluate_file, **options):
    texts = [f"row {n}" for n in range(texts)] if isinstance(texts, int) else texts
    Path("in.csv").write_text("text\n" + "".join(f"{text}\n" for text in texts))
    found = function(client, questions, "in.csv", output, column="text", **options)
    return found or list(csv.DictReader(Path(output).read_text().splitlines()))


def editing(**changes):
    return lambda request, inner: inner(request.replace(**changes))


def redacting(word):
    return lambda request, inner: inner(request.replace(state=request.state.replace("row", word)))


CHANGES = {
    "address": lambda server: Client(server.provider(base_url=f"{server.url}/other")),
    "model": lambda server: Client(server.provider(model="jev-9")),
    "header": lambda server: Client(server.provider(headers={"X-Mode": "fast"})),
    "body": lambda server: Client(server.provider(extra_body={"seed": 1})),
    "tenant": lambda server: Client(server.provider()).with_options(tenant="acme"),
}
EDITS = {
    "state": redacting("line"),
    "image": editing(images=(Image(PNG),)),
    "model": editing(model="jev-9"),
    "wording": editing(questions=QuestionSet({"odd": noul("Is it uneven?")})),
}


@pytest.mark.parametrize("change", CHANGES)
def test_another_provider_or_setting_is_a_miss(server, biller, change):
    run(Client(server.provider()), 3)
    for _ in range(2):
        run(CHANGES[change](server), 3)
    assert biller.take() == 6


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("place", [0, 3], ids=["outermost", "innermost"])
def test_what_a_stage_does_to_the_request_is_a_miss(server, biller, edit, place):
    run(Client(server.provider()), 3)
    stages = standard_stages()
    stages.insert(place, EDITS[edit])
    for _ in range(2):
        run(Client(server.provider(), stages=stages), 3)
    assert biller.take() == 6


@pytest.mark.parametrize("place", [0, 3], ids=["outermost", "innermost"])
def test_a_changed_stage_is_a_miss_and_one_that_only_watches_is_not(server, biller, place):
    seen = []

    def audit(request, inner):
        seen.append((yield from inner(request)))
        return seen[-1]

    def paid_with(*own):
        stages = standard_stages()
        run(Client(server.provider(), stages=[*stages[:place], *own, *stages[place:]]), 2)
        return biller.take()

    assert (paid_with(audit), len(seen), paid_with()) == (2, 2, 0)
    assert [paid_with(redacting(word)) for word in "aba"] == [2, 2, 0]


def test_an_inner_stage_that_answers_by_itself_is_not_saved(server):
    def answering(value):
        return lambda request, inner: finished(DecisionResponse(request.questions, {"odd": value}))

    for value in (True, False):
        client = Client(server.provider(), stages=[*standard_stages(), answering(value)])
        assert run(client, 1)[0]["odd"] == str(value).lower()


def test_the_order_of_options_is_a_miss(server, biller):
    for options in ("ab", "ba", "ab"):
        run(Client(server.provider()), 2, QuestionSet({"q": choice("Which?", list(options))}))
    assert biller.take() == 4


def test_columns_in_another_order_and_either_kind_of_blank_are_the_same_row(server, biller):
    frame, client = pd.DataFrame({"a": ["x", "y"], "b": [None, "z"]}), Client(server.provider())
    evaluate_frame(frame, ODD, client, column=["a", "b"])
    frame.to_csv("in.csv", index=False)
    evaluate_file(client, ODD, "in.csv", "out.csv", column=["b", "a"])
    evaluate_file(client, ODD, "in.csv", "out.csv", all_columns=True)
    assert biller.take() == 2


@pytest.mark.parametrize("checkpoint", [None, False])
@pytest.mark.parametrize("pack", [None, 8])
def test_repeated_texts_are_paid_for_once(server, biller, checkpoint, pack):
    frame = pd.DataFrame({"text": [f"row {n % 50}" for n in range(3000)]})
    evaluate_frame(
        frame, ODD, Client(server.provider()), column="text", checkpoint=checkpoint, pack=pack
    )
    assert (biller.take(), os.path.exists(".minos")) == (50, checkpoint is None)


@pytest.mark.filterwarnings("ignore:for 30 rows")
@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize("route", ["escalate", "fallback"])
def test_repeated_texts_are_sent_once_on_each_route(server, biller, other, kind, route):
    stage = Escalate(other.provider(), 1.0)
    if route == "fallback":
        stage, server.default = Fallback(other.provider()), http({}, 403)
    run(kind(server.provider(), stages=standard_stages(routing=[stage])), list("abc") * 10)
    assert (len(server.requests), len(other.requests)) == (3, 3)


def test_routes_are_added_and_changed_for_only_what_is_new(server, biller, other):
    def with_route(stage):
        return Client(server.provider(), stages=standard_stages(routing=[stage]))

    unsure = [float(row["odd_certainty"]) for row in run(Client(server.provider()), 40)]
    run(with_route(Fallback(other.provider())), 40)
    for threshold in (0.7, 0.9, 0.8):
        rows = run(with_route(Escalate(other.provider(), threshold)), 40, details=True)
        assert [row["odd_source"] == "escalated" for row in rows] == [c < threshold for c in unsure]
    assert (biller.take(), other.biller.take()) == (40, sum(c < 0.9 for c in unsure))
    assert run(None, 40, details=True, offline=True) == rows


@pytest.mark.filterwarnings("ignore:for 4 rows")
@pytest.mark.parametrize(("status", "source"), [(502, "fallback"), (401, "first")])
def test_a_row_that_a_fallback_finished_stays_finished_unless_the_set_up_was_wrong(
    server, biller, other, status, source
):
    stages = standard_stages(routing=[Fallback(other.provider())])
    server.default = http({}, status)
    run(Client(server.provider(), stages=stages), 4)
    server.default = biller
    both = QuestionSet({**ODD, "rude": noul("Is it rude?")})
    rows = run(Client(server.provider(), stages=stages), 4, both, details=True)
    assert {(row["odd_source"], row["rude_source"]) for row in rows} == {(source, "first")}
    assert other.biller.take() == 4


def test_a_fallbacks_answers_to_another_job_do_not_stand_in(server, biller, other):
    run(Client(other.provider()), 4)
    stages = standard_stages(routing=[Fallback(other.provider())])
    rows = run(Client(server.provider(), stages=stages), 4, details=True)
    assert {row["odd_source"] for row in rows} == {"first"}


def test_each_capped_run_of_rounds_finishes_more_rows(server, biller):
    questions = QuestionSet({"q": choice("Which?", [f"o{n}" for n in range(20)])})
    provider, finished_rows = server.provider(capabilities={"max_options": 5}), []
    for _ in range(3):
        client = Client(provider, stages=standard_stages(routing=[Rounds()], budget=Budget(0.04)))
        with pytest.raises(DecisionError, match="budget"):
            run(client, 50, questions)
        finished_rows.append(run(client, 50, questions, function=plan).answered)
    assert 4 <= finished_rows[0] < finished_rows[1] < finished_rows[2]
    assert biller.most_times_paid == 1


def test_a_depth_is_compared_with_single_rows_and_not_with_itself(server, biller):
    biller.packing_matters, client = True, Client(server.provider())
    alone, packed = run(client, 17, output="alone.csv"), run(client, 17, pack=8)
    assert (alone != packed, biller.take()) == (True, 17 + 17)
    assert run(client, 17, output="july.csv", pack=8) == packed
    assert (run(None, 17, offline=True), run(client, 17, output="alone.csv", pack=8)) == (
        packed,
        alone,
    )
    assert biller.take() == 0


def test_offline_writes_packed_rows_after_a_small_unpacked_trial(server, biller):
    client = Client(server.provider())
    written = run(client, 40, pack=8)
    run(client, 40, pack=1, limit=3)
    assert run(None, 40, offline=True) == written


def test_auto_pays_only_for_a_new_question_though_it_needs_smaller_packs(server, biller):
    client = Client(server.provider())
    run(client, 640, pack="auto")
    biller.packing_matters, before = True, set(biller.paid)
    both = QuestionSet({**ODD, "rude": noul("Is it rude?")})
    for _ in range(2):
        run(client, 640, both, pack="auto")
    assert {question for _, _, question, _ in biller.paid.keys() - before} == {"Is it rude? None"}
    assert sum(times for key, times in biller.paid.items() if "odd" in key[2]) == len(before)


def test_fresh_supersedes_and_deletes_nothing(server, biller):
    client = Client(server.provider())
    old = run(client, 8)
    biller.name = "retrained"
    with pytest.raises(DecisionError):
        run(client.with_options(budget=Budget(0.003)), 8, fresh=True, concurrency=1)
    assert run(None, 8, output="other.csv", offline=True)[3:] == old[3:]
    assert sum(bool(row["error"]) for row in run(None, 8, offline=True)) == 5
    new = run(client, 8)
    assert (biller.take(), new != old, run(client, 8, output="other.csv")) == (16, True, new)
    assert (run(client, 8, fresh=True), biller.take()) == (new, 8)


def test_a_moved_alias_stops_the_job_and_each_way_on_works(server, biller):
    client = Client(server.provider())
    old = run(client, 4)
    biller.latest = "jev-2"
    assert run(client, 4) == old
    for _ in range(2):
        with pytest.raises(DecisionError, match="give model=jev-1") as stopped:
            run(client, 5)
    assert (stopped.value.code, biller.take()) == ("model_changed", 5)
    assert (run(Client(server.provider(model="jev-1")), 5)[:4], biller.take()) == (old, 1)
    assert [row["odd_model"] for row in run(client, 5, details=True)] == ["jev-1"] * 4 + ["jev-2"]
    assert run(client, 5, fresh=True) == run(client, 5)


def test_a_router_may_name_any_model(server, biller):
    def routed(request):
        return biller(request).replace(b"auto", b"gpt1" if b"row 1" in request.body else b"qwen")

    server.default = routed
    assert len(run(Client(server.provider(model="auto")), 4)) == 4


@pytest.mark.parametrize("is_routed", [False, True])
def test_a_resumed_job_records_no_row_again(server, biller, other, is_routed):
    class Kept(list):
        write = list.extend

    kept = Kept()
    for rows in (3, 5):
        routing = [Escalate(other.provider(), 1)] * is_routed
        stages = standard_stages(record=Record(kept), routing=routing)
        with Client(server.provider(), stages=stages) as client:
            run(client, rows)
    assert sorted(record.state for record in kept) == [f"row {n}" for n in range(5)]


class Unnamed(Provider):
    def __init__(self, value):
        self.value = value

    def evaluate(self, request, runtime):
        return finished(DecisionResponse(request.questions, {"odd": self.value}))


@pytest.mark.parametrize("make", [Unnamed, lambda value: FakeProvider(odd=value)])
def test_a_provider_with_no_lasting_identity_is_never_reused(server, biller, make):
    assert [run(Client(make(value)), 1)[0]["odd"] for value in (True, False)] == ["true", "false"]
    assert not os.path.exists(".minos")
    for value in (True, False):
        stages = standard_stages(routing=[Escalate(make(value), 1.0)])
        assert run(Client(server.provider(), stages=stages), 1)[0]["odd"] == str(value).lower()


def test_a_dask_task_and_a_batch_touch_no_disk(server, biller):
    frame, settings = pd.DataFrame({"text": list("abcd")}), {"api_key": KEY, "base_url": server.url}
    meta = evaluate_frame(frame.head(0), ODD, settings, column="text")
    dd.from_pandas(frame, 2).map_partitions(
        evaluate_frame, ODD, settings, column="text", meta=meta
    ).compute()
    list(Client(server.provider()).evaluate_many(ODD, ["a", "b"]))
    assert (biller.take(), os.listdir()) == (6, [])


def test_where_the_folder_goes(server, biller, tmp_path, monkeypatch):
    for folder in ("project/out", "elsewhere/deep"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    for output in ("out/a.csv", "../elsewhere/a.csv", "../elsewhere/deep/a.csv"):
        run(Client(server.provider()), 1, output=output)
    assert sorted(each.parent.name for each in tmp_path.rglob(".minos")) == ["elsewhere", "project"]


def test_another_users_folder_is_not_trusted(server, biller, tmp_path, monkeypatch):
    run(Client(server.provider()), 1)
    monkeypatch.setattr(os, "geteuid", lambda: 12345)
    with pytest.raises(TableError, match="belongs to another user"):
        run(Client(server.provider()), 1)


def test_a_place_that_cannot_be_written_stops_only_a_job_with_an_output(server, biller):
    Path(".minos").write_text("a file")
    with pytest.raises(TableError, match=r"cannot be saved in .*\.minos"):
        run(Client(server.provider()), 1)
    assert biller.take() == 0
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        evaluate_frame(pd.DataFrame({"text": ["a"]}), ODD, Client(server.provider()))
    assert (len([w for w in warned if w.category is UserWarning]), biller.take()) == (1, 1)
