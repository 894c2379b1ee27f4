import csv
import json
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from tests.support.programs import QUESTIONS, free_port, public_data
from tests.support.server import echo, hang, http, wait_for

RUN = "run", QUESTIONS, "in.csv", "-o", "out.csv", "--column", "text"
ADDED = [f"{name}{end}" for name in ("is_urgent", "team", "mood") for end in ("", "_certainty")]


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def states(server):
    found, server.requests = sorted(request.json["state"] for request in server.requests), []
    return found


@pytest.fixture
def write(tmp_path):
    def write(texts):
        lines = [f"{number},{text}\n" for number, text in enumerate(texts)]
        (tmp_path / "in.csv").write_text("id,text\n" + "".join(lines))

    return write


def test_columns_order_duplicates_and_the_summary(minos, server, tmp_path, write):
    write(["b", "a", "b"])
    summary = minos(*RUN).stdout
    rows = rows_of(tmp_path / "out.csv")
    assert list(rows[0]) == ["id", "text", *ADDED, "error"]
    assert list(rows[1].values()) == ["1", "a", "true", "0.9", "billing", "0.8", "0", "0.8", ""]
    assert ([row["text"] for row in rows], states(server)) == (["b", "a", "b"], ["a", "b"])
    for words in ("Wrote 3 rows", "1 reused", "220 tokens, $0.0020", "100%  3  billing"):
        assert words in summary


def test_json_lines_and_whole_rows_keep_their_types(minos, server, tmp_path):
    row = {"id": 7, "tags": ["a"], "text": "=1+1"}
    (tmp_path / "in.jsonl").write_text(json.dumps(row) + "\n")
    minos("run", QUESTIONS, "in.jsonl", "-o", "out.jsonl", "--all-columns")
    written = json.loads((tmp_path / "out.jsonl").read_text())
    assert server.requests[0].json["state"] == row
    assert written.items() >= {"text": "=1+1", "id": 7, "is_urgent": True, "error": None}.items()


def test_only_failed_rows_are_tried_again(minos, server, tmp_path, write):
    write(["good", "flaky", ""])
    server.default = lambda request: http({}, 422) if b"flaky" in request.body else echo(request)
    assert "2 Validation" in minos(*RUN, status=1).stderr
    errors = [row["error"] for row in rows_of(tmp_path / "out.csv")]
    assert (errors[0], errors[2]) == ("", "Validation: the state is empty")
    assert states(server) == ["flaky", "good"]
    server.default = echo
    minos(*RUN, status=1)
    assert (rows_of(tmp_path / "out.csv")[1]["team"], states(server)) == ("billing", ["flaky"])


@pytest.mark.slow
def test_a_change_never_reuses_a_stale_answer(minos, server, tmp_path, write):
    write("ab")
    minos(*RUN, "--limit", 1)
    assert (len(rows_of(tmp_path / "out.csv")), states(server)) == (1, ["a"])
    write("ca")
    minos(*RUN)
    assert states(server) == ["c"]
    (tmp_path / "new.toml").write_text(QUESTIONS.read_text().replace("urgent?", "pressing?"))
    for arguments in ([*RUN, "--model", "other"], ["run", "new.toml", *RUN[2:]], [*RUN, "--fresh"]):
        minos(*arguments)
        assert states(server) == ["a", "c"]


def test_saved_answers_are_private_and_hold_no_text(minos, tmp_path, write):
    write(["a secret"])
    assert minos(*RUN).stdout.count(".minos") == 1
    folder = tmp_path / ".minos"
    assert sorted(each.name for each in folder.iterdir()) == [".gitignore", "answers.db"]
    assert (folder.stat().st_mode & 0o777, (folder / ".gitignore").read_text()) == (0o700, "*\n")
    assert b"secret" not in (folder / "answers.db").read_bytes()
    with closing(sqlite3.connect(folder / "answers.db")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)


@pytest.mark.parametrize("command", [RUN[:-2], ["eval", *RUN[1:3], "--label", "is_urgent=id"]])
def test_a_whole_row_is_sent_only_if_that_is_asked_for(minos, server, tmp_path, write, command):
    write("ab")
    said = minos(*command, status=2).stderr
    assert "'id', 'text'" in said and "--all-columns" in said and "--column text" in said
    assert (server.requests, [each.name for each in tmp_path.iterdir()]) == ([], ["in.csv"])


def test_a_cache_and_a_rate(minos, server, write):
    write(range(11))
    minos(*RUN, "--cache", "cache.db", "--rate", 10)
    assert server.requests[-1].at - server.requests[0].at > 0.7
    minos(*RUN, "--cache", "cache.db", "--fresh")
    assert len(server.requests) == 11


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_run_goes_on(minos, server, tmp_path, stop, status):
    source = public_data("data/banking77.csv")
    arguments = [
        "run",
        QUESTIONS,
        source,
        "-o",
        "out.csv",
        "--column",
        "text",
        "--concurrency",
        "16",
    ]
    with subprocess.Popen([sys.executable, "-m", "minos_cli", *arguments], cwd=tmp_path) as run:
        server.default = lambda request: (
            echo(request) if len(server.requests) < 1500 else hang(request)
        )
        wait_for(lambda: len(server.requests) >= 1500, 100)
        run.send_signal(stop)
    assert (run.returncode, (tmp_path / "out.csv").exists()) == (status, False)
    server.default = echo
    minos(*arguments)
    given, written = rows_of(source), rows_of(tmp_path / "out.csv")
    assert [(row["text"], row["category"]) for row in written] == [(*r.values(),) for r in given]
    assert {row["team"] for row in written} == {"billing"}
    assert 0 <= len(server.requests) - len({row["text"] for row in given}) <= 16


def test_a_full_disk_loses_nothing(minos, server, tmp_path, write):
    resource = pytest.importorskip("resource")
    write(range(400))
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))}
    full["env"] = {"COVERAGE_PROCESS_CONFIG": ""}  # the limit would cut coverage's file short too
    assert "the same command goes on" in minos(*RUN, "--concurrency", 16, status=1, **full).stderr
    assert not (tmp_path / "out.csv").exists()
    minos(*RUN)
    assert len(rows_of(tmp_path / "out.csv")) == 400
    assert 400 <= len(server.requests) <= 416


def test_a_wrong_key_stops_the_run_and_keeps_the_old_output(minos, server, tmp_path, write):
    write(range(500))
    (tmp_path / "out.csv").write_text("earlier")
    server.default = http({}, 401)
    assert "Unauthorized" in minos(*RUN, status=1).stderr
    assert ((tmp_path / "out.csv").read_text(), len(server.requests) <= 16) == ("earlier", True)


@pytest.mark.parametrize(
    ("header", "arguments", "words"),
    [
        ("text", ["-o", "./in.csv"], "would overwrite the input"),
        ("text,Team", [], "already has the column 'team'"),
        ("body", [], "no column 'text'; it has 'body'"),
        ("text", ["--all-columns"], "but not both"),
        ("text", ["--no-save", "--offline"], "--no-save uses no saved answers"),
        ("text", ["-o", "absent/out.csv"], "a folder that exists"),
    ],
)
def test_what_would_lose_data_is_refused_first(minos, server, tmp_path, header, arguments, words):
    (tmp_path / "in.csv").write_text(f"{header}\nhello\n")
    assert words in minos(*RUN, *arguments, status=2).stderr
    assert ([path.name for path in tmp_path.iterdir()], server.requests) == (["in.csv"], [])


@pytest.mark.slow
def test_public_rows_through_the_local_model(minos, tmp_path, small_model):
    source = public_data("data/clinc150.csv")
    domains = sorted({row["domain"] for row in rows_of(source)})
    (tmp_path / "q.json").write_text(json.dumps({"guess": {"type": "choice", "criteria": domains}}))
    local = "--provider", "local", "--model", small_model
    minos("run", "q.json", source, "-o", "out.csv", "--column", "text", "--limit", 30, *local)
    right = [row["guess"] == row["domain"] for row in rows_of(tmp_path / "out.csv")]
    assert (len(right), sum(right) >= 8) == (30, True)  # chance would give 3


def test_a_provider_that_cannot_be_reached_stops_the_run(minos, tmp_path, write):
    write(range(5000))
    address = f"127.0.0.1:{free_port()}"
    said = minos(*RUN, "--base-url", f"http://{address}", "--concurrency", 50, status=1).stderr
    assert "50 rows in a row" in said
    assert address in said
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    "step", [http({}, 503), http({}, 502), hang], ids=["503", "502", "timeout"]
)
@pytest.mark.slow
def test_a_dead_provider_stops_the_run_and_the_rerun_goes_on(minos, server, tmp_path, write, step):
    write(number if number % 3 else "" for number in range(900))
    server.default = step
    said = minos(*RUN, "--timeout", 0.3, status=1).stderr
    assert ("Timeout" if step is hang else "(HTTP 50") in said
    assert ("waiting for the provider" in said, "goes on" in said) == (True, True)
    assert (len(states(server)) < 100, (tmp_path / "out.csv").exists()) == (True, False)
    server.default = echo
    minos(*RUN, status=1)  # for the blank rows
    assert sum(row["team"] == "billing" for row in rows_of(tmp_path / "out.csv")) == 600


def test_a_wide_title_is_not_taken_for_the_header(minos, tmp_path):
    lines = ["Export,,", "Generated,2026-01-01,", ",,", "id,text,who", "1,a,b", "Total,1,"]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    assert "line 2: this may be a title or the header" in minos(*RUN[:-2], status=2).stderr


@pytest.mark.parametrize("gap", [0, 0.002, 0.02])
@pytest.mark.parametrize("command", ["run", "eval"])
def test_two_quick_interrupts_end_it_quietly(hosted, tmp_path, command, gap):
    (tmp_path / "in.csv").write_text("text,want\n" + "".join(f"t{n},yes\n" for n in range(99)))
    hosted.default = hang
    arguments = (
        RUN if command == "run" else ["eval", *RUN[1:3], *RUN[-2:], "--label", "is_urgent=want"]
    )
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "minos_cli", *arguments], **options) as run:
        wait_for(lambda: hosted.requests)
        run.send_signal(signal.SIGINT)
        time.sleep(gap)
        run.send_signal(signal.SIGINT)
        said = run.communicate(timeout=30)[1]
    assert (run.returncode in (130, -signal.SIGINT), "Traceback" in said) == (True, False), said


@pytest.mark.parametrize("start", [0, 8192], ids=["its head", "its middle"])
def test_damaged_progress_is_reported_with_advice(minos, server, tmp_path, write, start):
    write(range(300))
    minos(*RUN)
    with (tmp_path / ".minos/answers.db").open("r+b") as progress:
        progress.seek(start)
        progress.write(b"\xff" * 30_000)
    said = minos(*RUN, status=2).stderr
    assert (".minos/answers.db is damaged" in said, "--fresh" in said) == (True, True)
    minos(*RUN, "--fresh")
    assert len(rows_of(tmp_path / "out.csv")) == 300


@pytest.mark.slow
def test_a_rerun_whose_remaining_rows_are_all_bad_ends_with_them_marked(
    minos, server, tmp_path, write
):
    write([f"bad {n}" if n % 3 == 0 else f"good {n}" for n in range(171)])
    server.default = lambda request: http({}, 422) if b"bad" in request.body else echo(request)
    minos(*RUN, status=1)
    (tmp_path / "out.csv").unlink()
    server.default = lambda request: http({}, 500) if b"bad" in request.body else echo(request)
    assert "57 Server" in minos(*RUN, status=1).stderr
    failed = [row["text"] for row in rows_of(tmp_path / "out.csv") if row["error"]]
    assert failed == [f"bad {n}" for n in range(0, 171, 3)]
