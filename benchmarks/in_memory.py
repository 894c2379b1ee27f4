"""The core's own CPU time, with no socket."""

from benchmarks import listening, scenarios
from benchmarks.measuring import Effort, cpu_of, in_new_process, print_table
from benchmarks.scenarios import SCENARIOS
from minos_core import Logging, Retries

_TYPED = "typed call"


def run(effort: Effort) -> None:
    calls = {name: SCENARIOS[name]() for name in (_TYPED, "built-set call", "memory hit")}
    cpu = cpu_of({**calls, "set built anew": scenarios.built_anew()}, effort)
    rows = [[name, micros, f"{micros / cpu[_TYPED]:.2f}"] for name, micros in cpu.items()]
    print_table("CPU in memory", ["Call", "µs", "Of a typed call"], rows)
    with_stage, by_hand, alone = in_new_process(_listening, effort)
    rows = [[with_stage, by_hand, alone, f"{(with_stage - by_hand) / alone:+.0%}"]]
    header = ["With `Telemetry`", "With the SDK called by hand", "Those calls alone", "Minos adds"]
    print_table("CPU µs with OpenTelemetry listening", header, rows)


def _listening(effort: Effort) -> list[float]:
    with_stage, sdk = SCENARIOS["OpenTelemetry listening"](), listening.direct_calls()
    without = scenarios.in_memory([Logging(), Retries()])
    calls = [with_stage, lambda: (without(), sdk()), sdk]
    return list(cpu_of(dict(enumerate(calls)), effort).values())
