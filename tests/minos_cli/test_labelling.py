"""From a first run to a threshold, with nothing paid for twice and no edit lost."""

import json
import re
import sqlite3
import subprocess
import sys
import threading
from collections import Counter
from contextlib import closing

import pandas as pd
import pytest

from tests.minos_cli.test_run import RUN, rows_of, states
from tests.minos_cli.test_tables import sureness
from tests.support.programs import QUESTIONS, public_data
from tests.support.server import Server, echo, http, once_set, wait_for

CARD = '[card]\ntype = "noul"\ninstructions = "Is it about a card?"\n'
STARS = '[stars]\ntype = "score"\ninstructions = "Stars?"\ncriteria = ["1", "2", "3", "4", "5"]\n'
NO_KEY = {"env": {"TYPESAFE_API_KEY": "", "TYPESAFE_BASE_URL": ""}}


@pytest.fixture
def write(tmp_path):
    def write(texts, name="in.csv"):
        lines = [f"{number},{text}\n" for number, text in enumerate(texts)]
        (tmp_path / name).write_text("id,text\n" + "".join(lines))

    return write


def judge(request):
    """It is wrong only where its certainty is under 0.6."""
    text = request.json["state"]
    says_yes = ("card" in text) == (sureness(text) >= 0.6)
    answer = {"type": "noul", "noul": sureness(text) if says_yes else 1 - sureness(text)}
    return http({"model": "jev-1", "answers": dict.fromkeys(request.json["questions"], answer)})


@pytest.mark.slow
def test_the_whole_loop(minos, server, tmp_path):
    source, server.default = public_data("data/banking77.csv"), judge
    shared = "--column", "text", "--progress", "saved"
    run = "run", "q.toml", source, "-o", "out.xlsx", *shared
    minos.write("q.toml", CARD)
    minos(*run, "--sample", 300)
    assert "300 reused" in minos(*run, "--sample", 600).stdout

    sheet = pd.read_excel(tmp_path / "out.xlsx", engine="calamine")
    sheet["right"] = ["Yes" if "card" in text else "no" for text in sheet["text"]]
    sheet.sample(frac=1, random_state=0).to_excel(
        tmp_path / "out.xlsx", index=False, engine="xlsxwriter"
    )
    edited, paid = (tmp_path / "out.xlsx").read_bytes(), len(server.requests)
    measure = "eval", "q.toml", source, *shared, "--label", "card=right", "--key", "text"
    said = minos(*measure, "--labels", "out.xlsx", "--target-accuracy", 0.95).stdout
    assert len(server.requests) == paid
    option = re.search(r"--threshold card=(\S+)", said)

    minos.write("q.toml", CARD + CARD.replace("card]", "other]"))
    assert "out.edited-1.xlsx" in minos(*run, *option[0].split()).stderr
    assert (tmp_path / "out.edited-1.xlsx").read_bytes() == edited
    written = pd.read_excel(tmp_path / "out.xlsx", engine="calamine")
    assert list(written["needs_review"]) == list(written["card_certainty"] < float(option[1]))

    minos.write("q.toml", CARD.replace("a card", "one's card") + CARD.replace("card]", "other]"))
    minos(*measure, "--labels", "out.edited-1.xlsx")
    sent = [request.json for request in server.requests]
    asked = Counter((s["state"], n, str(q)) for s in sent for n, q in s["questions"].items())
    texts = written["text"].nunique()
    assert (set(asked.values()), len(asked)) == ({1}, 2 * texts + sheet["text"].nunique())


@pytest.mark.slow
def test_no_edited_file_is_destroyed_and_no_other_is_kept(minos, tmp_path, write):
    write("ab")
    minos(*RUN)
    minos(*RUN, "--probabilities", "--fresh")
    for edit in ("first", "second"):
        minos.write("out.csv", edit)
        minos(*RUN)
    measure = "eval", QUESTIONS, "out.csv", "--answered", "--label", "is_urgent=id"
    files = {"--mistakes": "m.csv", "--html": "r.html", "--plot": "p.png"}
    for name in files.values():
        minos.write(name, "mine")
    for target in (0.5, 0.6):
        minos(
            *measure,
            "--target-accuracy",
            target,
            *(word for pair in files.items() for word in pair),
        )
    kept = {path.name: path.read_text() for path in tmp_path.glob("*.edited-*")}
    assert kept == {
        "out.edited-1.csv": "first",
        "out.edited-2.csv": "second",
        **{name.replace(".", ".edited-1."): "mine" for name in files.values()},
    }


@pytest.mark.slow
def test_a_file_that_is_not_progress_is_left_alone(minos, tmp_path, write):
    write("a")
    minos.write("labels.csv", "id,want\n" * 100)
    minos(*RUN, "--cache", "cache.db")
    for name in ("labels.csv", "cache.db", "in.csv", "out.csv"):
        before = (tmp_path / name).read_bytes()
        assert name in minos(*RUN, "--progress", name, "--fresh", status=2).stderr
        assert (tmp_path / name).read_bytes() == before


def test_progress_from_a_newer_minos_is_refused(minos, tmp_path, write):
    write("a")
    minos(*RUN, "--progress", "saved")
    with closing(sqlite3.connect(tmp_path / "saved")) as database:
        database.execute("PRAGMA user_version = 4")
    assert "format 4" in minos(*RUN, "--progress", "saved", status=2).stderr


@pytest.mark.slow
def test_commands_share_a_file_at_once_but_not_an_output(minos, server, tmp_path, write):
    release = threading.Event()
    server.default = once_set(release, echo)
    commands = []
    for name in "ab":
        write([f"{name}{number}" for number in range(400)], f"{name}.csv")
        commands.append(
            ["run", QUESTIONS, f"{name}.csv", "-o", f"{name}.jsonl", "--column", "text"]
        )
    both = [
        subprocess.Popen(
            [sys.executable, "-m", "minos_cli", *c, "--progress", "saved"], cwd=tmp_path
        )
        for c in commands
    ]
    wait_for(lambda: {request.json["state"][0] for request in server.requests} == {"a", "b"})
    for other in (["--progress", "saved"], ["--progress", "another"], []):
        assert "in use by another run" in minos(*commands[0], *other, status=2).stderr
    release.set()
    assert [process.wait() for process in both] == [0, 0]
    for command in commands:
        assert "400 reused" in minos(*command, "--progress", "saved").stdout
    assert not list(tmp_path.glob("*.minos-*"))


@pytest.mark.slow
def test_offline_writes_what_a_capped_run_paid_for(minos, server, tmp_path, write):
    write(range(30))
    said = minos(*RUN, "--offline", status=2).stderr
    assert "no saved answers" in said and "such as --progress " in said
    minos(*RUN, "--limit", 1, "--model", "earlier")
    capped = minos(*RUN, "--max-cost", 0.01, "--model", "later", "--concurrency", 1, status=3)
    paid = len(states(server)) - 1
    assert ("--offline" in capped.stderr, 1 < paid < 30) == (True, True)
    for more, answered in (([], paid), (["--model", "earlier"], 1), ([], paid)):
        said = minos(*RUN, "--offline", *more, **NO_KEY).stdout
        errors = Counter(row["error"] for row in rows_of(tmp_path / "out.csv"))
        assert errors == {"": answered, "Validation: there is no saved answer": 30 - answered}
        assert f"No saved answer for {30 - answered} rows" in said
    assert not server.requests


def test_offline_takes_the_last_packing_and_needs_no_key_for_settings(minos, server, write):
    write(range(8))
    spare = f'[fallback]\nbase_url = "{server.url}"\napi_key_env = "SPARE"'
    minos.write("c.toml", f'base_url = "{server.url}"\n{spare}')
    minos(*RUN, "--pack", 4, "--config", "c.toml", env={"SPARE": "key"})
    for more in ([], ["--config", "c.toml"]):
        assert "8 reused" in minos(*RUN, "--offline", *more, **NO_KEY).stdout
    assert "0 reused" in minos(*RUN, "--offline", "--pack", 1, **NO_KEY).stdout


@pytest.mark.parametrize("route", ["fallback", "escalate"])
def test_provisional_answers_are_reported_and_asked_again(minos, server, tmp_path, write, route):
    write([*range(30), 0])
    with Server() as other:
        broken = server if route == "fallback" else other
        other.default, broken.default = echo, http({"error": "wrong key"}, 401)
        more = "threshold = 0.85" if route == "escalate" else ""
        minos.write("c.toml", f'[{route}]\nbase_url = "{other.url}"\n{more}')
        command = *RUN, "--config", "c.toml", "--details"
        done = minos(*command)
        assert "for 31 rows the provider that should have answered failed (Unauth" in done.stderr
        assert re.search(r"31 rows answered by echo-1 \(typesafe, .*(fallback|failed)", done.stdout)
        sources = [{row["team_source"] for row in rows_of(tmp_path / "out.csv")}]
        broken.default, broken.requests = echo, []
        assert "Warning" not in minos(*command).stderr
        sources.append({row["team_source"] for row in rows_of(tmp_path / "out.csv")})
    expected = ["fallback", "first"] if route == "fallback" else ["not_escalated", "escalated"]
    assert (sources, len(broken.requests)) == ([{each} for each in expected], 30)


def test_the_summary_names_each_model(minos, server, write):
    write("abc")
    minos(*RUN, "--limit", 1)
    server.default = lambda request: echo(request).replace(b"echo-1", b"echo-2")
    stopped = minos(*RUN, status=3).stderr
    for way_on in ("model_changed", "--model echo-1", "--fresh", "--details"):
        assert way_on in stopped
    said = minos(*RUN, "--details").stdout
    assert "2 rows answered by echo-2 (typesafe)\n1 row answered by echo-1 (typesafe)" in said


@pytest.mark.slow
def test_levels_as_text_and_as_indexes(minos, server, tmp_path, write):
    def stars(request):
        level = request.json["state"]
        answer = {"type": "score", "score": int(level), "probabilities": {level: 1}}
        return http({"model": "m", "answers": {"stars": answer}})

    write(range(5))
    minos.write("q.toml", STARS)
    minos.write("want.csv", "id,want\n" + "".join(f"{n},{n + 1}\n" for n in range(5)))
    server.default, run = stars, ("run", "q.toml", *RUN[2:])
    measure = "eval", "q.toml", "out.csv", "--answered", "--json", "--label"
    joined = "stars=want", "--labels", "want.csv", "--key", "id"

    def accuracy(*more):
        return json.loads(minos(*measure, *joined, *more).stdout)["questions"]["stars"]["accuracy"]

    assert ("--levels text" in minos(*run).stderr, accuracy()) == (True, 1)
    assert "look like indexes" in minos(*measure, "stars=id").stdout
    assert "--levels" not in minos(*run, "--levels", "text", "--details").stderr
    assert list(rows_of(tmp_path / "out.csv")[4].values())[2:] == [
        "5",
        "1.0",
        "first",
        "m",
        "4.0",
        "",
    ]
    assert accuracy() == 1
    minos(*run, "--levels", "text", "--limit", 4)
    assert "--levels text" in minos(*measure, *joined).stderr
    assert accuracy("--levels", "text") == 1


@pytest.mark.slow
def test_labels_from_other_tables(minos, tmp_path, write):
    write("abcd")
    minos(*RUN)
    minos.write("one.jsonl", '{"id": 3, "want": true}\n{"id": 99, "want": true}\n{"id": "0"}')
    minos.write("two.csv", "ID;Want\n3.0;Yes\n1.0;no\n")
    labels = "--label", "is_urgent=want", "--labels", "one.jsonl", "--labels", "two.csv"
    measure = "eval", QUESTIONS, "out.csv", "--answered", *labels
    assert "--key" in minos(*measure, status=2).stderr
    said = minos(*measure, "--key", "id").stdout
    assert ("Accuracy 50.0%" in said, "1 label matched no row" in said) == (True, True)
    said = minos("compare", QUESTIONS, "out.csv", "out.csv", *labels, "--key", "id").stdout
    assert ("2 labelled: A 50.0%" in said, "1 label matched no row" in said) == (True, True)
    minos.write("two.csv", "id,want\n3,no\n")
    assert "the key '3' has two labels" in minos(*measure, "--key", "id", status=2).stderr


def test_its_own_output_is_read_back_as_the_original_text(minos, server, tmp_path, write):
    write(["@support help", "=1+1"])
    minos(*RUN)
    first = states(server)
    minos(
        "run",
        QUESTIONS,
        "out.csv",
        "-o",
        "again.csv",
        "--column",
        "text",
        "--prefix",
        "b_",
        "--no-save",
    )
    assert states(server) == first
    assert rows_of(tmp_path / "again.csv")[0]["text"] == "'@support help"


def test_a_whole_row_is_measured_without_earlier_answers(minos, server, write):
    write("ab")
    minos(*RUN, "--details", "--probabilities", "--threshold", "team=0.5", "--prefix", "m_")
    minos("eval", QUESTIONS, "out.csv", "--label", "is_urgent=id", "--all-columns")
    assert list(server.requests[-1].json["state"]) == ["text"]


@pytest.mark.parametrize("given", ["team", "team=high", "team=70", "tem=0.7"])
def test_a_wrong_threshold_is_refused(minos, server, write, given):
    write("a")
    assert "threshold" in minos(*RUN, "--threshold", given, status=2).stderr
    assert not server.requests


def test_ask_notices_a_files_name(minos):
    minos.write("contract.txt", "text")
    assert "< contract.txt" in minos("ask", QUESTIONS, "contract.txt").stderr
