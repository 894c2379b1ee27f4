"""`minos run` over a large CSV file, against nginx."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import Effort, print_table
from benchmarks.nginx import nginx
from benchmarks.workload import STATE

# Linux lets a child inherit its parent's peak in ru_maxrss, so the child reads its own.
_COMMAND = """
import atexit, minos_cli
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
minos_cli.main()
"""


def run(effort: Effort) -> None:
    with nginx() as url:
        rows = [_run_file(url, effort.of(count)) for count in (100_000, 1_000_000)]
    print_table("`minos run`, every row distinct", ["Rows", "Rows/s", "Peak MB"], rows)


def _run_file(url: str, count: int) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.csv"), Path(folder, "out.csv")
        with source.open("w", newline="") as file:
            csv.writer(file).writerow(["id", "text"])
            csv.writer(file).writerows([number, f"{number} {STATE}"] for number in range(count))
        arguments = ["run", "benchmarks.workload:Ticket", source, "-o", output, "--column", "text"]
        arguments += ["--provider", "custom", "--base-url", url]
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", _COMMAND, *map(os.fspath, arguments)],
            capture_output=True,
            encoding="utf-8",
        )
        seconds = time.perf_counter() - started
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        with output.open(newline="") as file:
            if sum(row["team"] == "billing" for row in csv.DictReader(file)) != count:
                raise SystemExit("minos run did not answer every row")
    return [count, count / seconds, int(done.stdout.split()[-1]) / 1000]
