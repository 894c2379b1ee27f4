import csv
import subprocess
import sys

import pytest

from tests.support.packs import answer_packs, rows_in
from tests.support.server import hang, wait_for

RUN = "run", "q.toml", "in.csv", "-o", "out.csv", "--column", "text"


@pytest.fixture
def write(minos, server):
    server.default = answer_packs
    minos.write("q.toml", '[odd]\ntype = "noul"\ninstructions = "Is it odd?"\n')
    return lambda rows: minos.write(
        "in.csv", "text,truth\n" + "".join(f"row {n},{n % 2}\n" for n in range(rows))
    )


def test_the_summary_gives_the_depth_and_the_agreement(minos, write):
    write(600)
    assert "up to 64 rows a request: 100.0% of the" in minos(*RUN, "--pack", "auto").stdout
    write(3)
    minos.write("q.toml", '[odd]\ntype = "noul"\ninstructions = "Is it uneven?"\n')
    evaluate = "eval", "q.toml", "in.csv", "--label", "odd=truth", "--column", "text"
    assert "Not packed: there are too few rows" in minos(*evaluate, "--pack", "auto").stderr


@pytest.mark.slow
def test_many_short_rows_are_told_what_packing_would_save(minos, write):
    write(1000)
    hint = "(--pack auto) could save about"
    assert f"{hint} 49 s of 50 s and $0.0089 of $0.0109" in minos(*RUN, "--dry-run").stderr
    assert hint not in minos(*RUN, "--dry-run", "--pack", "8").stderr
    assert hint not in minos(*RUN, "--dry-run", "--limit", "999").stderr
    assert minos(*RUN).stderr.count(hint) == 1


@pytest.mark.parametrize("depth", ["0", "-3", "2.5", "yes", "", "1001"])
def test_a_wrong_depth_is_refused(minos, server, write, depth):
    write(3)
    assert "--pack takes auto, or a number" in minos(*RUN, "--pack", depth, status=2).stderr
    assert server.requests == []


def test_a_killed_run_does_not_pay_again_for_a_saved_row(minos, server, write, tmp_path):
    write(80)
    server.default = lambda request: (hang if len(server.requests) > 3 else answer_packs)(request)
    flags = "--pack", "8", "--concurrency", "1"
    with subprocess.Popen([sys.executable, "-m", "minos_cli", *RUN, *flags], cwd=tmp_path) as run:
        wait_for(lambda: len(server.requests) == 4)
        run.kill()
    server.default, server.requests = answer_packs, []
    minos(*RUN, *flags)
    again = [row for request in server.requests for row in rows_in(request.json["state"])]
    assert again == [f"row {n}" for n in range(24, 80)]
    written = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [row["odd"] for row in written] == ["false", "true"] * 40


@pytest.mark.slow
def test_rounds_are_added_when_a_question_needs_them(minos, server, write):
    write(2)
    options = "".join(f'o{n} = "Option {n}"\n' for n in range(900))
    minos.write("q.toml", f'[tool]\ntype = "choice"\n[tool.criteria]\n{options}')
    dry = minos(*RUN, "--dry-run")
    assert ("in 10 requests" in dry.stdout, "Warning" in dry.stderr) == (True, False)
    assert "tool has 900 options and the provider takes 255, so it is asked in rounds" in dry.stderr
    minos(*RUN, "--pack", "8")
    assert "tool: o0" in minos("ask", "q.toml", "0").stdout
    assert len(server.requests) == 15
    minos.write("off.toml", "rounds = false")
    assert (
        "the Rounds stage" in minos("ask", "q.toml", "0", "--config", "off.toml", status=1).stderr
    )


@pytest.mark.slow
def test_a_run_that_leaves_out_pack_stops_before_it_pays_again(minos, server, write):
    write(20)
    offer = "To reuse them, give --pack 8. To ask each row again by itself, give --pack 1"
    minos(*RUN, "--pack", "8")
    assert offer in minos(*RUN, "--dry-run").stderr
    assert offer in minos(*RUN, status=2).stderr
    for reusing in (["--pack", "8"], ["--pack", "16"], ["--offline"]):
        assert "20 reused" in minos(*RUN, *reusing).stdout
    assert len(server.requests) == 3
    minos(*RUN, "--pack", "1")
    assert ("20 reused" in minos(*RUN).stdout, len(server.requests)) == (True, 3 + 20)
