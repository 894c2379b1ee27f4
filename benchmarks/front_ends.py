"""DuckDB beside `minos run`, and `minos grep` beside `jgrep`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars

from benchmarks.measuring import Effort, print_table
from benchmarks.packing_server import Rules, is_yes, serving, text_of

_QUESTION = "Does this convey urgency?"
_QUERY = """
import duckdb
from minos_client import Client
from minos_data import load_questions, register_duckdb
connection = duckdb.connect()
register_duckdb(connection, Client(), {"q": load_questions("q.toml")}, pack="auto")
connection.sql("COPY (SELECT text, unnest(q(text)) FROM 'in.parquet') TO 'out.parquet'")
"""
_MINOS = sys.executable, "-m", "minos_cli"


def run(effort: Effort) -> None:
    rows, table = effort.of(100_000), []
    command = *_MINOS, "run", "q.toml", "in.parquet", "-o", "out.parquet", "--pack", "auto"
    command += "--column", "text"
    for name, rules in (("The hosted limits", Rules()), ("No limit", Rules(False, 0.0))):
        ours, sql = (_rate(each, rules, rows) for each in (command, (sys.executable, "-c", _QUERY)))
        table.append([name, ours, sql, f"{sql / ours:.2f}"])
    print_table(
        "Rows a second, from Parquet to Parquet",
        ["Server", "`minos run`", "DuckDB", "Ratio"],
        table,
    )
    ours = _rate((*_MINOS, "grep", _QUESTION, "in.txt", "--pack", "32"), Rules(), effort.of(20_000))
    jgrep = str(Path(sys.executable).with_name("jgrep")), _QUESTION, "in.txt"
    theirs = _rate(jgrep, Rules(), effort.of(1000))
    header = ["`minos grep --pack 32`", "`jgrep`", "Ratio"]
    print_table(
        "Lines a second, under the hosted limits", header, [[ours, theirs, f"{ours / theirs:.1f}"]]
    )


def _rate(command: tuple[str, ...], rules: Rules, rows: int) -> float:
    """Start-up is included. A program that loses rows is measured on those that it did judge."""
    texts = [text_of(row) for row in range(rows)]
    with serving(rules) as (url, _), tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "q.toml").write_text(f'[urgent]\ntype = "noul"\ninstructions = "{_QUESTION}"\n')
        (folder / "in.txt").write_text("\n".join(texts))
        polars.DataFrame({"text": texts}).write_parquet(folder / "in.parquet")
        settings = {"TYPESAFE_API_KEY": "k", "TYPESAFE_BASE_URL": url, "HOME": name}
        if command[0] != sys.executable:
            settings = {
                "JEV_GATEWAY_URL": f"{url}/v1/systemone",
                "JEV_GATEWAY_API_KEY": "k",
                "JEV_API": "gateway",
                "HOME": name,
            }
        inherited = {k: v for k, v in os.environ.items() if not k.endswith("_API_KEY")}
        started = time.perf_counter()
        done = subprocess.run(
            command, cwd=folder, env=inherited | settings, capture_output=True, text=True
        )
        seconds = time.perf_counter() - started
        has_table = (folder / "out.parquet").exists()
        found = (
            polars.read_parquet(folder / "out.parquet")["urgent"].sum()
            if has_table
            else len(done.stdout.splitlines())
        )
    if not found:
        raise SystemExit(done.stderr)
    return rows * found / sum(map(is_yes, texts)) / seconds
