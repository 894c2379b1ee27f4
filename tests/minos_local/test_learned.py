import csv
import json
import shutil
import sys

import pytest
import typesafe_sdk

from minos_client import Client
from minos_core import Image, QuestionSet, SystemOne, noul
from minos_local import Learned, learn
from tests.support.programs import Program, free_port, public_data, python
from tests.support.server import Server, echo, http
from tests.support.tickets import PNG

DOMAINS = ["banking", "travel", "kitchen_and_dining"]
WIRE = {
    "domain": {"type": "choice", "instructions": "About?", "criteria": dict.fromkeys(DOMAINS)},
    "is_travel": {"type": "noul", "instructions": "About travel?"},
    "level": {"type": "score", "instructions": "Which?", "criteria": ["2", "1", "0"]},
}
QUESTIONS = QuestionSet.from_wire(WIRE)
LABELS = {"domain": "want", "is_travel": "trip", "level": "stars"}
TRIP, STRANGE = "book me a flight to paris for next monday", "Photosynthesis yields glucose."


def rows(name, most):
    with public_data(f"data/{name}.csv").open(encoding="utf-8", newline="") as file:
        found = [row for row in csv.DictReader(file) if row["domain"] in DOMAINS][:most]
    return [
        {"text": row["text"], "want": row["domain"], "trip": row["domain"] == "travel"}
        | {"stars": str(2 - DOMAINS.index(row["domain"]))}
        for row in found
    ]


@pytest.fixture(scope="module")
def taught(encoder, tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("model"), rows("clinc150-train", 900)
    table += [*table[:100], table[0] | {"text": "word " * 600}]
    return folder, learn(QUESTIONS, table, folder, labels=LABELS, column="text")


def test_it_keeps_its_promise_on_rows_that_it_never_saw(taught):
    (folder, figures), unseen = taught, rows("clinc150", 400)
    assert (figures["rows"], figures["too_long"], figures["questions"]["domain"]["measured"]) == (
        1000,
        1,
        225,
    )
    learned = Learned(folder)
    answers = list(Client(learned).evaluate_many(QUESTIONS, [row["text"] for row in unseen]))
    wanted = {
        "domain": lambda r: r["want"],
        "is_travel": lambda r: r["trip"],
        "level": lambda r: DOMAINS.index(r["want"]),
    }
    for name, want in wanted.items():
        pairs = zip(answers, unseen, strict=True)
        sure = [
            a[name].value == want(row)
            for a, row in pairs
            if a[name].certainty >= learned.thresholds[name]
        ]
        assert (len(sure) > 320, sum(sure) / len(sure) >= 0.95) == (True, True)
    assert not any(TRIP[:9].encode() in path.read_bytes() for path in folder.iterdir())


def test_what_it_cannot_vouch_for(taught):
    learned = Learned(taught[0])
    client = Client(learned)
    strange = client.evaluate(QUESTIONS, STRANGE)
    assert all(strange[name].certainty < least for name, least in learned.thresholds.items())
    assert client.try_evaluate(QUESTIONS, "word " * 600).code == "max_tokens_exceeded"
    assert client.try_evaluate(QUESTIONS, TRIP, images=[Image(PNG)]).kind == "Unsupported"
    changed = {"domain": WIRE["domain"] | {"criteria": DOMAINS[:2]}, "new": WIRE["is_travel"]}
    error = client.try_evaluate(QuestionSet.from_wire(WIRE | changed), TRIP)
    assert (error.kind, [each.question for each in error.failures]) == (
        "Unsupported",
        ["domain", "new"],
    )


def test_few_labels_give_a_model_and_no_threshold(encoder, tmp_path):
    table, options = rows("clinc150-train", 40), {"labels": LABELS, "column": "text"}
    figures = learn(QUESTIONS, table, tmp_path, **options)["questions"]["domain"]
    assert (figures["threshold"], "no threshold" in figures["advice"]) == (None, True)
    assert Client(Learned(tmp_path)).evaluate(QUESTIONS, TRIP)["domain"].value == "travel"
    for wrong, words in (
        (table[:3], "at least 4"),
        ([r for r in table if r["trip"]], "two different"),
    ):
        with pytest.raises(ValueError, match=words):
            learn(QUESTIONS, wrong, tmp_path, **options)
    with pytest.raises(ValueError, match="holds other things"):
        learn(QUESTIONS, table, tmp_path.parent, **options)


def test_a_folder_of_another_format_is_refused(taught, tmp_path):
    shutil.copytree(taught[0], tmp_path, dirs_exist_ok=True)
    about = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(about | {"version": about["version"] + 1}))
    with pytest.raises(ValueError, match="format 2, from a newer"):
        Learned(tmp_path)


def test_local_first_sends_on_only_the_rest_and_keeps_no_unsure_answer(taught, hosted, tmp_path):
    (tmp_path / "q.json").write_text(json.dumps(WIRE))
    (tmp_path / "in.txt").write_text("\n".join([TRIP, STRANGE, "word " * 600]))
    run = ["-m", "minos_cli", "run", "q.json", "in.txt", "-o", "out.csv", "--column", "text"]
    run += ["--local-first", taught[0]]
    assert "$0.0000." not in python(*run, "--dry-run", cwd=tmp_path).stdout
    whole_rows = [part for part in run if part not in ("--column", "text")]
    assert "taught on one text" in python(*whole_rows, cwd=tmp_path, check=False).stderr
    hosted.default = http({}, 422)
    assert "2 Validation" in python(*run, cwd=tmp_path, check=False).stderr
    hosted.default, hosted.requests = echo, []
    assert (
        "1 of 3 rows stayed local, which saved 1 request, or about $0.0010"
        in python(*run, cwd=tmp_path).stdout
    )
    assert len(hosted.requests) == 2
    (tmp_path / "q.json").write_text(
        json.dumps(WIRE | {"new": {"type": "noul", "instructions": "?"}})
    )
    python(*run, "--limit", 1, cwd=tmp_path)
    assert list(hosted.requests[-1].json["questions"]) == ["new"]


def test_the_command_reports_each_class(encoder, tmp_path):
    (tmp_path / "q.json").write_text(json.dumps(WIRE))
    (tmp_path / "in.json").write_text(json.dumps(rows("clinc150-train", 400)))
    arguments = [
        "-m",
        "minos_cli",
        "learn",
        "q.json",
        "in.json",
        "-o",
        "m",
        "--column",
        "text",
        "--label",
        "domain=want",
    ]
    printed = python(*arguments, "--target-accuracy", 0.9, cwd=tmp_path).stdout
    assert "at least 90% right" in printed
    figures = json.loads(python(*arguments, "--json", cwd=tmp_path).stdout)["questions"]["domain"]
    assert figures.keys() >= {"accuracy", "threshold", "coverage"}
    for name in DOMAINS:
        recall = figures["recall"][name]
        assert (recall > 0.9, f"{name} {recall:.0%}" in printed) == (True, True), printed


def test_it_can_be_served(taught):
    port, options = free_port(), ["--provider", "learned", "--model", taught[0]]
    with Program([sys.executable, "-m", "minos_cli", "serve", "--port", port, *options], port):
        client = Client(SystemOne(base_url=f"http://127.0.0.1:{port}"))
        assert client.evaluate(QUESTIONS, TRIP) == Client(Learned(taught[0])).evaluate(
            QUESTIONS, TRIP
        )
        assert client.try_evaluate(QuestionSet({"new": noul("?")}), TRIP).status == 422
        with typesafe_sdk.TypeSafeClient(
            api_key="unused", base_url=client.provider.base_url
        ) as sdk:
            assert sdk.system_one(TRIP, WIRE).answers["domain"].choice == "travel"
            assert "domain" in sdk.models.list().models[0].description


@pytest.mark.parametrize("absent", DOMAINS)
def test_it_names_an_option_that_no_row_teaches(encoder, tmp_path, absent):
    table = [row for row in rows("clinc150-train", 60) if row["want"] != absent]
    figures = learn(QUESTIONS, table, tmp_path, labels={"domain": "want"}, column="text")
    assert figures["questions"]["domain"]["warnings"][0].endswith(f"never gives: {absent}.")


def test_local_first_combines_with_a_fallback_and_stops_at_a_wrong_key(taught, hosted, tmp_path):
    texts = [TRIP if number % 2 else f"{STRANGE} {number}" for number in range(200)]
    (tmp_path / "in.txt").write_text(
        "\n".join(f"{text} " + "." * (n % 9) for n, text in enumerate(texts))
    )
    (tmp_path / "q.json").write_text(json.dumps({"domain": WIRE["domain"]}))
    run = ["-m", "minos_cli", "run", "q.json", "in.txt", "-o", "out.csv", "--column", "text"]
    run += ["--local-first", taught[0]]
    hosted.default = http({"error": "wrong key"}, 401)
    stopped = python(*run, cwd=tmp_path, check=False)
    assert ("minos: Unauthorized" in stopped.stderr, len(hosted.requests) < 40) == (True, True)
    with Server() as spare:
        spare.default = echo
        (tmp_path / "c.toml").write_text(f'[fallback]\nbase_url = "{spare.url}"')
        done = python(*run, "--config", "c.toml", cwd=tmp_path)
    assert ("stayed local" in done.stdout, "(Unauthorized)" in done.stderr) == (True, True)


def test_a_runs_answers_are_not_learned_from_and_another_shape_is_refused(encoder, tmp_path):
    added = {"domain_certainty": 0.9, "error": None}
    table = [
        {"id": n, "text": row["text"], "want": row["want"], "domain": row["want"], **added}
        for n, row in enumerate(rows("clinc150-train", 40))
    ]
    figures = learn(QUESTIONS, table, tmp_path, labels={"domain": "want"})
    client, asked = Client(Learned(tmp_path)), QuestionSet({"domain": QUESTIONS["domain"]})
    assert (figures["columns"], bool(client.evaluate(asked, {"id": 1, "text": TRIP}))) == (
        ["id", "text"],
        True,
    )
    for state in (TRIP, {"text": TRIP}, table[0]):
        assert "taught on objects of id, text" in client.try_evaluate(asked, state).message
