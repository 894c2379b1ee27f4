"""Files as people have them, and what a run costs."""

import csv
import json
import stat
import zlib

import pandas as pd
import pytest

from tests.minos_cli.test_run import RUN, rows_of, states
from tests.support.programs import QUESTIONS, public_data
from tests.support.server import Server, echo, http
from tests.support.tickets import BODY

SAVERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="xlsxwriter"),
}
READERS = {
    "csv": pd.read_csv,
    "tsv.gz": lambda path: pd.read_csv(path, sep="\t"),
    "jsonl.gz": lambda path: pd.read_json(path, lines=True),
    "json": pd.read_json,
    "parquet": pd.read_parquet,
    "xlsx": lambda path: pd.read_excel(path, engine="calamine"),
}


def sureness(text):
    return 0.5 + zlib.crc32(text.encode()) % 50 / 100


@pytest.mark.parametrize("ending", SAVERS)
@pytest.mark.slow
def test_every_format_sends_the_same_texts_and_gives_the_same_answers(
    minos, server, tmp_path, ending
):
    frame = pd.read_csv(public_data("data/banking77.csv"))
    SAVERS[ending](frame, tmp_path / f"in.{ending}")
    server.default = lambda r: http(
        {"answers": {"is_urgent": {"type": "noul", "noul": sureness(r.json["state"])}}}
    )
    (tmp_path / "q.toml").write_text('[is_urgent]\ntype = "noul"\ninstructions = "Urgent?"')
    minos("run", "q.toml", f"in.{ending}", "-o", f"out.{ending}", "--column", "text")
    assert states(server) == sorted(set(frame["text"]))
    written = READERS[ending](tmp_path / f"out.{ending}")
    assert list(written["is_urgent_certainty"]) == pytest.approx(list(map(sureness, frame["text"])))
    assert list(written["category"]) == list(frame["category"])


@pytest.fixture
def hundred(tmp_path):
    lines = [f"{n},row {n},secret {n}\n" for n in range(100)]
    (tmp_path / "in.csv").write_text("id,text,private\n" + "".join(lines))


def test_pipes_plain_text_and_probabilities(minos, server, tmp_path):
    done = minos(
        "run", QUESTIONS, "-", "-o", "-", "--format", "txt", "--probabilities", input="a, b\n\nc\n"
    )
    first, second = csv.DictReader(done.stdout.splitlines())
    assert (first["text"], second["text"], "Wrote 2 rows" in done.stderr) == ("a, b", "c", True)
    shares = first["is_urgent_p_yes"], first["team_p_billing"], first["mood_p_2"]
    assert (shares, list(tmp_path.iterdir())) == (("0.9", "1.0", "0.0"), [])


def test_what_is_sent_is_announced_and_may_be_several_columns(minos, server, hundred):
    said = minos(*RUN, "--column", "id", "--limit", 1, "--model", "a", "--model", "b").stderr
    assert ("the columns 'text', 'id'." in said, "only the last counts: b" in said) == (True, True)
    assert server.requests[0].json["state"] == {"text": "row 0", "id": "0"}
    assert (
        "every column: 'id', 'text', 'private'"
        in minos(*RUN[:-2], "--all-columns", "--limit", 1).stderr
    )


def test_a_sample_is_seeded_and_spread(minos, tmp_path, hundred):
    drawn = []
    for _ in range(2):
        minos(*RUN, "--sample", 10)
        drawn.append([int(row["id"]) for row in rows_of(tmp_path / "out.csv")])
    assert (drawn[0], {number // 25 for number in drawn[0]}) == (drawn[1], {0, 1, 2, 3})


def test_the_output_keeps_its_mode_and_its_link_and_is_not_lost_to_a_trial(
    minos, tmp_path, hundred
):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "out.csv").symlink_to("real.csv")
    minos(*RUN, "--output-encoding", "utf-8-sig")
    assert (tmp_path / "real.csv").read_bytes().startswith(b"\xef\xbb\xbfid,")
    assert "kept as out.csv.minos-previous" in minos(*RUN, "--limit", 20).stderr
    minos(*RUN, "--sample", 5)
    assert len(rows_of(tmp_path / "out.csv.minos-previous")) == 100
    modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("out.csv*")}
    assert (modes, (tmp_path / "out.csv").is_symlink()) == ({0o600}, True)


def test_an_input_saved_again_is_an_error_and_the_answers_are_kept(minos, server, tmp_path):
    text = "text\n" + "".join(f"row {n} {'x' * 100}\n" for n in range(1000))
    (tmp_path / "in.csv").write_text(text)
    server.script(
        lambda request: ((tmp_path / "in.csv").write_text(text[:20_000]), echo(request))[1]
    )
    assert "saved again" in minos(*RUN, status=2).stderr
    assert not (tmp_path / "out.csv").exists()
    (tmp_path / "in.csv").write_text(text)
    minos(*RUN)
    assert len(server.requests) <= 1001


def test_odd_json_costs_one_row_at_most(minos, server, tmp_path):
    def run(name, *more, status=0):
        minos(
            "run",
            QUESTIONS,
            public_data(f"inputs/{name}"),
            "-o",
            name,
            *(more or ["--all-columns"]),
            status=status,
        )
        return (tmp_path / name).read_text()

    run("nan.jsonl")
    assert {"text": "a", "csat": None} in [request.json["state"] for request in server.requests]
    rows = [json.loads(line) for line in run("half-emoji.jsonl", status=1).splitlines()]
    assert [(row["text"], bool(row["error"])) for row in rows] == [
        ("a", False),
        ("cut \ud83d", True),
        ("c", False),
    ]
    server.requests.clear()
    assert '"amount":12345678901234567.89,' in run("chat.jsonl", "--column", "messages", status=1)
    assert len(server.requests) == 1


def test_blank_texts_are_called_that(minos, tmp_path):
    (tmp_path / "in.csv").write_text("id,text\n1,a\n2,\n")
    said = minos(*RUN, status=1).stderr
    assert ("1 blank" in said, "again" in said) == (True, False)


def test_a_label_that_the_pipe_cannot_encode_is_printed(minos, tmp_path):
    (tmp_path / "q.json").write_text(
        json.dumps({"q": {"type": "choice", "criteria": ["zły", "ok"]}})
    )
    assert "z\\u0142y" in minos("ask", "q.json", "text", env={"PYTHONIOENCODING": "cp1252"}).stdout


@pytest.mark.slow
def test_a_dry_run_sends_and_writes_nothing(minos, server, tmp_path, hundred):
    printed = minos(*RUN, "--dry-run", "--price", 1000).stdout
    assert ("100 rows: 0 already answered" in printed, "'row 0'" in printed) == (True, True)
    tokens = int(printed.split("Estimated: ")[1].split()[0].replace(",", ""))
    assert (20_000 < tokens < 60_000, f"${tokens / 1000:.4f}" in printed) == (True, True)
    assert (server.requests, len(list(tmp_path.iterdir()))) == ([], 1)
    assert "folder that exists" in minos(*RUN, "-o", "none/x.csv", "--dry-run", status=2).stderr
    minos(*RUN, "--limit", 30)
    assert "30 already answered, 0 blank, 70 to ask" in minos(*RUN, "--dry-run").stdout
    assert len(server.requests) == 30


def test_a_cap_stops_with_3_and_the_rerun_goes_on(minos, server, hundred):
    assert "$0.0400 spent" in minos(*RUN, "--max-cost", 0.04, status=3).stderr
    assert len(server.requests) == 40
    assert "$0.0600 spent" in minos(*RUN, "--max-cost", 1).stdout
    assert len(server.requests) == 100


def test_a_cap_needs_a_price(minos, server, hundred):
    server.default = http({**BODY, "answers": {"q": {"type": "noul", "noul": 1}}})
    own = [
        "run",
        "q.json",
        *RUN[2:],
        "--provider",
        "custom",
        "--base-url",
        server.url,
        "--max-cost",
        9,
    ]
    minos.write("q.json", json.dumps({"q": {"type": "noul", "instructions": "?"}}))
    assert "--price" in minos(*own, status=3).stderr
    assert "$0.0280 spent (estimated)" in minos(*own, "--price", 1).stdout


def test_a_settings_file_brings_a_fallback(minos, server, hundred):
    server.default = http({}, 502)
    with Server() as spare:
        spare.default = echo
        minos.write("c.toml", f'[[fallback]]\nprovider = "custom"\nbase_url = "{spare.url}"')
        assert "$0.1000 spent" in minos(*RUN, "--config", "c.toml").stdout
    minos.write("c.toml", "timeuot = 1")
    assert "timeuot" in minos("ask", QUESTIONS, "text", "--config", "c.toml", status=2).stderr
    assert "--config none.toml" in minos(*RUN, "--config", "none.toml", status=2).stderr


def test_max_cost_covers_a_route_that_has_its_own_budget(minos, server, hundred):
    minos.write("c.toml", "[escalate]\nthreshold = 0.95\nmodel = 'big'\nbudget = { max_cost = 9 }")
    stopped = minos(*RUN, "--config", "c.toml", "--max-cost", 0.05, status=3).stderr
    assert "$0.0500 spent" in stopped
    assert len(server.requests) == 50
    assert "25 already answered" in minos(*RUN, "--config", "c.toml", "--dry-run").stdout


@pytest.mark.parametrize(("store", "requests"), [("", 40), (', store = "spend.db"', 20)])
def test_max_cost_replaces_only_a_budget_with_no_store(minos, server, hundred, store, requests):
    minos.write("c.toml", f'budget = {{ max_cost = 0.02, period = "month"{store} }}')
    minos(*RUN, "--config", "c.toml", "--max-cost", 0.04, status=3)
    assert len(server.requests) == requests
