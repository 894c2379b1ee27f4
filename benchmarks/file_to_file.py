"""The CPU for a row of `minos run`, from CSV to CSV, beside a peer that saves nothing."""

import resource
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.measuring import FULL, Effort, print_table
from benchmarks.packing_server import Rules, serving, text_of

_QUESTION = "Does this convey urgency?"
_PEER = f"""
import csv, sys, jev_ultralightspeed
with open("in.csv", newline="") as file:
    rows = list(csv.DictReader(file))
url = sys.argv[1] + "/v1/systemone"
client = jev_ultralightspeed.Client(key="k", url=url, pack=32, requests_per_minute=10**9)
answers = client.classify([row["text"] for row in rows], "{_QUESTION}")
with open("out.csv", "w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["id", "text", "urgent", "urgent_certainty"])
    writer.writerows([*row.values(), each.yes, each.p] for row, each in zip(rows, answers))
"""
_BATCH = f"""
import csv, sys
from minos_client import Client
from minos_core import QuestionSet, Record, SystemOne, noul, standard_stages
from minos_data import Records
record = Record(records := Records("decisions.db")) if sys.argv[2:] else None
texts = [row["text"] for row in csv.DictReader(open("in.csv"))]
with Client(SystemOne(base_url=sys.argv[1]), stages=standard_stages(record=record)) as client:
    for _ in client.evaluate_many(QuestionSet({{"urgent": noul("{_QUESTION}")}}), texts, pack=32):
        pass
assert record is None or not record.dropped
"""
_FEW = 64  # rows, whose CPU is taken as that of starting up
_PEERS_NAME, _PLAIN_BATCH = "The peer, with the `csv` module", "A batch"


def run(effort: Effort) -> None:
    rounds = 3 if effort is FULL else 1
    with serving(Rules(is_limited=False, latency=0.0)) as (url, _):
        command = [
            "-m",
            "minos_cli",
            "run",
            "q.toml",
            "in.csv",
            "-o",
            "out.csv",
            "--column",
            "text",
        ]
        command += ["--pack", "32", "--provider", "custom", "--base-url", url]
        contenders = {
            _PEERS_NAME: ["-c", _PEER, url],
            "`minos run --no-save`": [*command, "--no-save"],
            "`minos run`": command,
            "`minos run` again, all saved": command,
        }
        for rows in (effort.of(100_000), effort.of(1_000_000)):
            cpu = _cpu_for_a_row(contenders, rows, rounds if rows <= 100_000 else 1)
            lines = [[name, used, f"{used / cpu[_PEERS_NAME]:.2f}"] for name, used in cpu.items()]
            print_table(
                f"{rows:,} rows, in packs of 32", ["Program", "CPU a row, µs", "Ratio"], lines
            )
        batches = {_PLAIN_BATCH: ["-c", _BATCH, url], "With records": ["-c", _BATCH, url, "yes"]}
        cpu = _cpu_for_a_row(batches, effort.of(200_000), rounds)
        lines = [[name, used, f"{used / cpu[_PLAIN_BATCH]:.2f}"] for name, used in cpu.items()]
        print_table(
            "A packed batch, with records in SQLite", ["Program", "CPU a row, µs", "Ratio"], lines
        )


def _cpu_for_a_row(contenders: dict[str, list[str]], rows: int, rounds: int) -> dict[str, float]:
    found = defaultdict(list)
    for _ in range(rounds):
        few, many = (_seconds_of_each(contenders, count) for count in (_FEW, _FEW + rows))
        for name in contenders:
            found[name].append((many[name] - few[name]) / rows * 1e6)
    return {name: median(each) or 1e-9 for name, each in found.items()}


def _seconds_of_each(contenders: dict[str, list[str]], rows: int) -> dict[str, float]:
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "q.toml").write_text(f'[urgent]\ntype = "noul"\ninstructions = "{_QUESTION}"')
        lines = (f'{row},"{text_of(row)}"\n' for row in range(rows))
        Path(folder, "in.csv").write_text("id,text\n" + "".join(lines))
        Path(folder, ".minos").mkdir()  # so that no store further up is used
        for name, arguments in contenders.items():
            Path(folder, "out.csv").unlink(missing_ok=True)
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True)
            if done.returncode:
                raise SystemExit(done.stderr.decode())
            seconds[name] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return seconds
