"""The time to import a package and make its first client, in a new interpreter."""

import os
import subprocess
import sys
import tempfile
from statistics import median

from benchmarks.measuring import Effort, print_table

_MINOS = "import minos_client, minos_core; minos_client.{}(minos_core.TypeSafe(api_key='k'))"
_PROGRAMS = {
    "typesafe-sdk": "import typesafe_sdk; typesafe_sdk.TypeSafeClient(api_key='k')",
    "Minos, blocking": _MINOS.format("Client"),
    "Minos, async": _MINOS.format("AsyncClient"),
}
_TIMED = "import time; started = time.perf_counter(); {}; print(time.perf_counter() - started)"


def run(effort: Effort) -> None:
    with tempfile.TemporaryDirectory() as bytecode:  # the first round fills it, as pip would
        env = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        rounds = [
            {name: _milliseconds(code, env) for name, code in _PROGRAMS.items()}
            for _ in range(effort.rounds + 1)
        ][1:]
    times = {name: median(each[name] for each in rounds) for name in _PROGRAMS}
    rows = [[name, ms, f"{ms / times['typesafe-sdk']:.2f}"] for name, ms in times.items()]
    print_table("Import and first client", ["Client", "ms", "Of the SDK's"], rows)


def _milliseconds(code: str, env: dict[str, str]) -> float:
    return (
        float(subprocess.check_output([sys.executable, "-c", _TIMED.format(code)], env=env)) * 1000
    )
