"""A plain call's CPU, and the time of a large file, beside the last release's, in one run."""

import io
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.files import run_command
from benchmarks.measuring import Effort, print_table
from benchmarks.nginx import nginx
from benchmarks.workload import STATE

RELEASE = "fd62419"
ROOT = Path(__file__).parents[1]
_TIMER = """
import sys, time
from benchmarks.scenarios import SCENARIOS
call = SCENARIOS[sys.argv[1]]()
for line in sys.stdin:
    started = time.process_time()
    for _ in range(int(line)):
        call()
    print((time.process_time() - started) / int(line) * 1e6, flush=True)
"""


@contextmanager
def released_tree() -> Iterator[Path]:
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        yield Path(folder)


def run(effort: Effort) -> None:
    rows = []
    with released_tree() as released:
        for scenario in ("typed call", "memory hit"):
            before, now = _least_times([released, ROOT], scenario, effort)
            rows.append([scenario, before, now, f"{now / before:.3f}"])
        print_table("CPU µs in memory, beside the release", ["Call", RELEASE, "Now", "Ratio"], rows)
        _large_file(released, effort.of(1_000_000))


def _large_file(released: Path, rows: int) -> None:
    lines = []
    with nginx() as url, tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.csv")
        with source.open("w") as file:
            file.write("text\n")
            file.writelines(f'"{number} {STATE}"\n' for number in range(rows))
        for name, tree in ((RELEASE, released), ("Now", ROOT)):
            files = [source, "-o", Path(folder, f"{name}.csv"), "--column", "text"]
            seconds, megabytes = run_command("benchmarks.workload:Ticket", url, *files, tree=tree)
            lines.append([name, rows, seconds, megabytes])
    lines = [[*line, f"{line[2] / lines[0][2]:.2f}"] for line in lines]
    header = ["Minos", "Rows", "Seconds", "Peak MB", "Time ratio"]
    print_table("`minos run` with three questions, beside the release", header, lines)


def _least_times(trees: list[Path], scenario: str, effort: Effort) -> list[float]:
    """The trees take turns. The least time of each is the one that the machine disturbed least."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    timers = [
        subprocess.Popen([sys.executable, "-c", _TIMER, scenario], cwd=t, **pipes) for t in trees
    ]
    times: list[list[float]] = [[] for _ in trees]
    for _ in range(effort.rounds * 8):
        for timer, found in zip(timers, times, strict=True):
            print(effort.of(3000), file=timer.stdin, flush=True)
            found.append(float(timer.stdout.readline()))
    for timer in timers:
        timer.communicate()
    return [min(found) for found in times]
