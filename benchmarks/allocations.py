"""The allocation gates: bytes per call, in memory, held against budgets.toml."""

import gc
import sys
import tempfile
import tomllib
from collections.abc import Callable, Iterator, Mapping
from itertools import repeat
from pathlib import Path
from typing import Any

import memray

from benchmarks.measuring import Call, Effort, in_new_process, peak_bytes, print_table
from benchmarks.scenarios import SCENARIOS

Bytes = dict[str, int]  # "peak" and "total"
BUDGETS: dict[str, dict[str, Any]] = tomllib.loads(
    Path(__file__).with_name("budgets.toml").read_text("utf-8")
)
_CALLS = 100


def run(effort: Effort) -> None:
    # A process each, so that no scenario inherits another's logging or providers.
    measured = {name: in_new_process(_measure_scenario, name) for name in SCENARIOS}
    rows = [[name, found["peak"], found["total"]] for name, found in measured.items()]
    print_table("Bytes per call, in memory", ["Scenario", "Peak", "Total"], rows)
    if broken := list(overruns(measured)):
        raise SystemExit("\n".join(["Over budget:", *broken]))


def _measure_scenario(name: str) -> Bytes:
    return measure(SCENARIOS[name]())


def measure(call: Call) -> Bytes:
    return {"peak": peak_bytes(call), "total": _total_bytes(call)}


def _total_bytes(call: Callable[[], object]) -> int:
    """Everything that a call allocates. Two run lengths cancel the tracker's own bytes."""
    return round((_allocated(call, 2 * _CALLS) - _allocated(call, _CALLS)) / _CALLS)


def _allocated(call: Callable[[], object], times: int) -> int:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "allocations.bin")
        gc.disable()
        with memray.Tracker(path, trace_python_allocators=True):
            sys.setprofile(None)  # memray's hook makes Python build a frame object for each call
            for _ in repeat(None, times):
                call()
        gc.enable()
        return sum(record.size for record in memray.FileReader(path).get_allocation_records())


def allowed(name: str, kind: str, measured: Mapping[str, Bytes]) -> int:
    budget = BUDGETS[name]
    others = (measured[other][kind] * times for other, times in budget.get("plus", {}).items())
    return int(budget.get(kind, 0) + sum(others))


def overruns(measured: Mapping[str, Bytes]) -> Iterator[str]:
    for name in BUDGETS:
        for kind, found in measured[name].items():
            if found > (most := allowed(name, kind, measured)):
                yield f"{name}: {kind} {found:,} B, budget {most:,} B"
