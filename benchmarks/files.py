"""`minos run` over a large file in each of three formats."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars

from benchmarks.measuring import Effort, print_table
from benchmarks.nginx import nginx
from benchmarks.workload import STATE

# Linux lets a child inherit its parent's peak in ru_maxrss, so the child reads its own.
_COMMAND = """
import atexit, minos_cli
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
minos_cli.main()
"""
_FORMATS = {
    "csv": (polars.DataFrame.write_csv, polars.read_csv),
    "jsonl": (polars.DataFrame.write_ndjson, polars.read_ndjson),
    "parquet": (polars.DataFrame.write_parquet, polars.read_parquet),
}
_ROWS = 1_000_000


def run(effort: Effort) -> None:
    with nginx() as url:
        rows = [_run_file(url, suffix, effort.of(_ROWS)) for suffix in _FORMATS]
    print_table("`minos run`, every row distinct", ["Format", "Rows", "Rows/s", "Peak MB"], rows)


def _run_file(url: str, suffix: str, count: int) -> list[object]:
    write, read = _FORMATS[suffix]
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, f"in.{suffix}"), Path(folder, f"out.{suffix}")
        texts = [f"{number} {STATE}" for number in range(count)]
        write(polars.DataFrame({"id": range(count), "text": texts}), source)
        files = [source, "-o", output, "--column", "text"]
        seconds, megabytes = run_command("benchmarks.workload:Ticket", url, *files)
        if (read(output)["team"] == "billing").sum() != count:
            raise SystemExit("minos run did not answer every row")
    return [suffix, count, count / seconds, megabytes]


def run_command(questions: str | Path, url: str, *more: str | Path) -> tuple[float, float]:
    """The seconds that `minos run` takes, and its peak memory in megabytes."""
    arguments = ["run", questions, *more, "--provider", "custom", "--base-url", url]
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _COMMAND, *map(os.fspath, arguments)],
        capture_output=True,
        encoding="utf-8",
    )
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return time.perf_counter() - started, int(done.stdout.split()[-1]) / 1000
