import csv
import json
import shutil
import sys
from pathlib import Path

import pytest
import typesafe_sdk

from minos_client import Client
from minos_core import Escalate, Image, QuestionSet, SystemOne, noul
from minos_core.testing import FakeProvider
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
DOMAIN = QuestionSet({"domain": QUESTIONS["domain"]})
THAI = ["สวัสดีครับ", "สวัสดีตอนเช้า", "ยินดีที่ได้รู้จัก", "สบายดีไหม"]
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
    table += [*table[:100], table[0] | {"text": "word " * 300}]
    table += [table[0] | {"text": text} for text in THAI]
    return folder, learn(QUESTIONS, table, folder, labels=LABELS, column="text")


@pytest.mark.slow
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
    assert (figures["method"], figures["measured"]) == ("cross-validation", 40)
    assert "More labels improve" in figures["advice"]
    for scant in (table[:1], [row for row in table if row["trip"]]):
        warnings = learn(QUESTIONS, scant, tmp_path, **options)["questions"]["is_travel"][
            "warnings"
        ]
        assert "never gives" in warnings[0]
    with pytest.raises(ValueError, match="holds other things"):
        learn(QUESTIONS, table, tmp_path.parent, **options)


def test_a_folder_of_another_format_is_refused(taught, tmp_path):
    shutil.copytree(taught[0], tmp_path, dirs_exist_ok=True)
    about = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(about | {"version": about["version"] + 1}))
    with pytest.raises(ValueError, match="format 3, from a newer"):
        Learned(tmp_path)


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_it_can_be_served(taught):
    port, options = free_port(), ["--provider", "learned", "--model", taught[0]]
    with Program([sys.executable, "-m", "minos_cli", "serve", "--port", port, *options], port):
        client = Client(SystemOne(base_url=f"http://127.0.0.1:{port}"))
        assert client.evaluate(QUESTIONS, TRIP) == Client(Learned(taught[0])).evaluate(
            QUESTIONS, TRIP
        )
        assert client.try_evaluate(QuestionSet({"new": noul("?")}), TRIP).status == 400
        with typesafe_sdk.TypeSafeClient(
            api_key="unused", base_url=client.provider.base_url
        ) as sdk:
            assert sdk.system_one(TRIP, WIRE).answers["domain"].choice == "travel"
            assert "domain" in sdk.models.list().models[0].description


@pytest.mark.parametrize("absent", DOMAINS)
def test_an_option_with_no_label_is_named_and_can_be_chosen(encoder, tmp_path, absent):
    table = [row for row in rows("clinc150-train", 60) if row["want"] != absent]
    figures = learn(QUESTIONS, table, tmp_path, labels={"domain": "want"}, column="text")
    assert figures["questions"]["domain"]["warnings"][0].endswith(f"descriptions: {absent}.")
    texts = [row["text"] for row in rows("clinc150", 90) if row["want"] == absent]
    answers = Client(Learned(tmp_path)).evaluate_many(DOMAIN, texts)
    assert sum(each["domain"].value == absent for each in answers) >= 3


@pytest.mark.slow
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


@pytest.mark.parametrize("text", ["ฉันต้องการคืนเงิน", "Где мой заказ?", "환불해 주세요", "🙂🙂"])
def test_a_script_that_the_encoder_cannot_read_fails_or_is_escalated(taught, encoder, text):
    learned = Learned(taught[0])
    assert Client(learned).try_evaluate(QUESTIONS, text).code == "unreadable"
    fake = FakeProvider(domain="travel")
    rest = Escalate(fake, learned.thresholds, send_on_rest=True)
    assert Client(learned, stages=[rest]).evaluate(DOMAIN, text)["domain"] == "travel"
    assert (taught[1]["unreadable"], encoder.can_read(text)) == (len(THAI), False)
    assert encoder.can_read("Book a café in Zürich \N{EM DASH} thanks 🙂")


def test_with_no_labels_it_makes_a_model_and_claims_nothing(encoder, tmp_path):
    texts = [{"text": row["text"]} for row in rows("clinc150-train", 200)]
    found = learn(QUESTIONS, texts[:50], tmp_path, column="text", unlabelled=texts[50:])
    figures = found["questions"]["domain"]
    assert (found["unlabelled"], figures["accuracy"], figures["threshold"]) == (200, None, None)
    assert "cannot give an accuracy or a threshold" in figures["advice"]
    assert "only guess" in found["questions"]["is_travel"]["warnings"][0]
    unseen = rows("clinc150", 100)
    answers = list(Client(Learned(tmp_path)).evaluate_many(QUESTIONS, [r["text"] for r in unseen]))
    assert sum(a["domain"].value == r["want"] for a, r in zip(answers, unseen, strict=True)) > 80
    assert answers[0]["is_travel"].probability == 0.5


def test_rows_picked_as_unsure_are_fitted_on_but_never_measured(encoder, tmp_path):
    table = [
        row | {"picked": "unsure" if number % 3 else "random"}
        for number, row in enumerate(rows("clinc150-train", 60))
    ]
    options = {"labels": {"domain": "want"}, "column": "text"}
    figures = learn(QUESTIONS, table, tmp_path, **options)["questions"]["domain"]
    assert (figures["labelled"], figures["measured"]) == (60, 20)
    figures = learn(QUESTIONS, table[1::3], tmp_path, **options)["questions"]["domain"]
    assert (figures["accuracy"], "picked at random" in figures["advice"]) == (None, True)


@pytest.mark.slow
def test_the_rows_behind_a_threshold_play_no_other_part(encoder, tmp_path):
    """Changing those rows' texts leaves the weights, the temperature and the guard as they were."""
    table, options = rows("clinc150-train", 400), {"labels": {"domain": "want"}, "column": "text"}
    learn(QUESTIONS, table, tmp_path / "a", target_accuracy=0.8, **options)
    first = Learned(tmp_path / "a")._model
    vectors = encoder.embed([encoder.tokenize(row["text"]) for row in table])
    is_held = (vectors @ first.arrays["known"].T).max(axis=1) < 0.999
    changed = [
        row | {"text": f"{row['text']} please"} if held else row
        for row, held in zip(table, is_held, strict=True)
    ]
    learn(QUESTIONS, changed, tmp_path / "b", target_accuracy=0.8, **options)
    second = Learned(tmp_path / "b")._model
    assert (is_held.sum(), bool(second.about.heads["domain"].threshold)) == (100, True)
    assert second.about.least_likeness == pytest.approx(first.about.least_likeness, abs=1e-3)
    assert second.arrays["domain.weights"] == pytest.approx(
        first.arrays["domain.weights"], abs=0.01
    )


@pytest.mark.parametrize("failing", ["model.json.new", "weights.safetensors.new"])
def test_a_folder_changes_all_at_once_or_not_at_all(taught, tmp_path, monkeypatch, failing):
    shutil.copytree(taught[0], tmp_path, dirs_exist_ok=True)
    table, options = rows("clinc150-train", 20), {"labels": {"domain": "want"}, "column": "text"}
    replace = Path.replace

    def fail(path, target):
        if path.name == failing:
            raise OSError("the disk is gone")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail)
        with pytest.raises(OSError, match="disk is gone"):
            learn(QUESTIONS, table, tmp_path, **options)
    is_old = Learned(tmp_path).identity == Learned(taught[0]).identity
    assert is_old == (failing == "model.json.new")
    assert Client(Learned(tmp_path)).evaluate(DOMAIN, TRIP)["domain"].value == "travel"
    learn(QUESTIONS, table, tmp_path, **options)
    assert {path.name for path in tmp_path.iterdir()} == {"model.json", "weights.safetensors"}


@pytest.mark.parametrize("version", [1, 2])
def test_weights_from_another_model_are_refused(taught, tmp_path, version):
    learn(QUESTIONS, rows("clinc150-train", 20), tmp_path, labels=LABELS, column="text")
    about = json.loads((taught[0] / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(about | {"version": version}))
    with pytest.raises(ValueError, match="is from another model"):
        Learned(tmp_path)
