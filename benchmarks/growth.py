"""How the cost of a call grows with the calls at once and with the size of what is asked."""

import asyncio
from contextlib import AsyncExitStack

from benchmarks.calls import timer_on
from benchmarks.contenders import async_minos
from benchmarks.measuring import Call, Effort, cpu_of, interleave, peak_bytes, print_table
from benchmarks.nginx import nginx
from benchmarks.scenarios import in_memory
from benchmarks.workload import ANSWERS, TEAMS, reply_with
from minos_client import HttpTransport
from minos_core import QuestionSet, choice

_TASKS = (10, 100, 1000)
_PARSERS = ("h11", "httptools")


def run(effort: Effort) -> None:
    _calls_at_once(effort)
    sized = {
        **{(size, "KB of state"): in_memory(state="x" * size * 1000) for size in (1, 30, 1000)},
        **{(count, "questions"): _questions(count) for count in (1, 20, 200)},
        **{(count, "options"): _options(count) for count in (2, 25, 255)},
    }
    cpu = cpu_of(sized, Effort(effort.rounds, effort.seconds / 3, effort.scale))
    rows = []
    for (size, unit), call in sized.items():
        micros, peak = cpu[size, unit], peak_bytes(call)
        rows.append([f"{size:,} {unit}", micros, micros / size, peak, peak // size])
    print_table("Size, in memory", ["Size", "CPU µs", "µs each", "Peak B", "B each"], rows)


def _calls_at_once(effort: Effort) -> None:
    with nginx() as url, asyncio.Runner() as loop:
        stack, timers = AsyncExitStack(), {}
        for parser in _PARSERS:
            call = loop.run(async_minos(url, stack, transport=HttpTransport(parser=parser)))
            timers |= {(parser, tasks): timer_on(loop, call, tasks) for tasks in _TASKS}
        timings = interleave(timers, effort)
        loop.run(stack.aclose())
    rows = []
    for parser in _PARSERS:
        cpu = [timings[parser, tasks].cpu for tasks in _TASKS]
        rows.append([parser, *cpu, f"{cpu[-1] / cpu[0]:.2f}"])
    header = ["Parser", *(f"{tasks:,}" for tasks in _TASKS), "Growth"]
    print_table("CPU µs per call, by calls at once", header, rows)


def _questions(count: int) -> Call:
    names = [f"question_{number}" for number in range(count)]
    questions = QuestionSet({name: choice("Which team?", TEAMS) for name in names})
    reply = reply_with(dict.fromkeys(names, ANSWERS["team"]))
    return in_memory(replies=[reply], questions=questions)


def _options(count: int) -> Call:
    keys = [f"option_{number}" for number in range(count)]
    spread = dict.fromkeys(reversed(keys), round(1 / count, 4))
    answer = {"type": "choice", "choice": keys[0], "confidence": 0.0, "probabilities": spread}
    questions = QuestionSet({"pick": choice("Which one?", keys)})
    return in_memory(replies=[reply_with({"pick": answer})], questions=questions)
