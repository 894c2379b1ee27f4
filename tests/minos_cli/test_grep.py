import select
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.packs import answer_packs
from tests.support.server import http

ODD = "grep", "Is it odd?"
TEXT = "line 1\r\nline 2\n\n  line 3 \nline 4\nline 5"


@pytest.fixture(autouse=True)
def _odd_lines_match(hosted):
    hosted.default = answer_packs


@contextmanager
def piped(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(
        [sys.executable, "-m", "minos_cli", *ODD, *arguments], **pipes
    ) as program:
        try:
            yield program
        finally:
            program.kill()


def test_lines_come_in_order_and_unchanged_and_nothing_is_saved_for_a_pipe(tmp_path):
    with piped() as program:
        printed = program.communicate(TEXT.encode())[0]
    assert (printed, program.returncode) == (b"line 1\r\n  line 3 \nline 5\n", 0)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_options_and_statuses_are_greps(minos, hosted):
    minos.write("a.txt", TEXT)
    minos.write("b.txt", "line 2")
    minos.write("q.toml", '[odd]\ntype = "noul"\ninstructions = "Is it odd?"')
    minos("run", "q.toml", "a.txt", "-o", "out.csv", "--column", "text")
    assert minos(*ODD, "a.txt", "-vn").stdout == "2:line 2\n3:\n5:line 4\n"
    assert minos(*ODD, "a.txt", "b.txt", "-c", "-m", 2).stdout == "a.txt:2\nb.txt:0\n"
    assert minos(*ODD, "a.txt", "--threshold", 0.95, status=1).stdout == ""
    assert "none.txt: No such file" in minos(*ODD, "none.txt", "a.txt", status=2).stderr
    assert len(hosted.requests) == 5


def test_a_line_that_cannot_be_judged_is_named(minos, hosted, tmp_path):
    hosted.default = lambda request: (
        http({}, 422) if b"3" in request.body else answer_packs(request)
    )
    (tmp_path / "a.txt").write_bytes(b"1\n\xff\n3\n5\n")
    done = minos(*ODD, "a.txt", status=2)
    assert (done.stdout, "a.txt:2: " in done.stderr, "a.txt:3: " in done.stderr) == (
        "1\n5\n",
        True,
        True,
    )
    hosted.default = http({}, 401)
    minos(*ODD, input="7", status=2)


@pytest.mark.parametrize("more", [[], ["--pack", "32"]])
def test_a_match_appears_while_the_pipe_stays_open(more):
    with piped("-m", "2", *more) as program:
        for line in (b"1\n", b"3\n"):
            program.stdin.write(b"2\n" + line)
            assert select.select([program.stdout], [], [], 30)[0]
            assert program.stdout.readline() == line
        assert program.wait(30) == 0


def test_a_count_a_cap_and_a_closed_pipe_each_stop_the_spending(minos, hosted):
    minos.write("a.txt", "1\n" + "".join(f"{2 * n}\n" for n in range(5000)))
    minos(*ODD, "a.txt", "-m", 1, "--no-save")
    assert len(hosted.requests) <= 10
    assert "budget" in minos(*ODD, "a.txt", "--max-cost", 0.05, "--no-save", status=2).stderr
    with piped("a.txt") as program:
        program.stdout.readline()
        program.stdout.close()
        assert (program.wait(60), len(hosted.requests) < 2500) == (0, True)
