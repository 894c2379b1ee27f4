"""How many decisions a second reach a SQLite file, with calls that cost no IO."""

import math
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import Effort, print_table
from benchmarks.workload import STATE, Ticket
from minos_client import Client
from minos_core import Record, standard_stages
from minos_core.testing import FakeProvider
from minos_data import Records

_RATES = {"2,000 a second": 2_000, "As fast as it can": math.inf}


def run(effort: Effort) -> None:
    rows = [[name, *_measure(effort.of(50_000), rate)] for name, rate in _RATES.items()]
    header = ["Caller", "Decisions", "Dropped", "Written a second", "Read a second"]
    print_table("Records", header, rows)


def _measure(count: int, rate: float) -> list[float]:
    provider = FakeProvider(is_urgent=0.9, team="billing", mood="annoyed")
    with tempfile.TemporaryDirectory() as folder, Records(Path(folder, "d.db")) as records:
        record, started = Record(records), time.perf_counter()
        with Client(provider, stages=standard_stages(record=record)) as client:
            for number in range(count):
                if (early := started + number / rate - time.perf_counter()) > 0:
                    time.sleep(early)
                client.evaluate(Ticket, STATE, context={"subject": number % 1000})
        writing, started = time.perf_counter() - started, time.perf_counter()
        kept = sum(1 for _ in records)
        return [count, record.dropped, kept / writing, kept / (time.perf_counter() - started)]
