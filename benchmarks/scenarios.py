"""Calls driven in memory. Some change logging or OpenTelemetry for the rest of the process."""

import logging
from collections.abc import Callable, Iterable
from itertools import cycle
from typing import Any

from benchmarks import listening
from benchmarks.measuring import Call
from benchmarks.workload import (
    ANSWERS,
    REPLY,
    STATE,
    Ticket,
    build_set,
    drive,
    pipeline,
    reply_with,
)
from minos_core import (
    Cache,
    DecisionRequest,
    Flow,
    HttpResponse,
    Inner,
    Logging,
    Outcome,
    Retries,
    Stage,
    standard_stages,
)


def in_memory(
    stages: Iterable[Stage] | None = None,
    replies: Iterable[HttpResponse] = (REPLY,),
    questions: Any = Ticket,
    state: object = STATE,
) -> Call:
    evaluate, endless = pipeline(stages=stages).evaluate, cycle(replies)
    return lambda: drive(evaluate(questions, state), endless)


def built_anew() -> Call:
    evaluate, endless = pipeline().evaluate, cycle([REPLY])
    return lambda: drive(evaluate(build_set(), STATE), endless)


def _passes_through(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    return inner(request)


class _Formats(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        self.format(record)


def _logging_at(level: int, stages: Iterable[Stage] | None = None) -> Call:
    logging.getLogger("minos").setLevel(level)
    logging.getLogger("minos").addHandler(_Formats())
    return in_memory(stages)


def _listening(make: Callable[[], Call]) -> Call:
    listening.install()
    return make()


_OVERLOADED = HttpResponse(529, {"content-type": "application/json"}, b'{"detail":"Overloaded"}')
SCENARIOS: dict[str, Callable[[], Call]] = {
    "typed call": in_memory,
    "built-set call": lambda: in_memory(questions=build_set()),
    "retry": lambda: in_memory(replies=[_OVERLOADED, REPLY]),
    "memory hit": lambda: in_memory(standard_stages(cache=Cache(ttl=86_400))),
    "logging on": lambda: _logging_at(logging.DEBUG),
    "OpenTelemetry listening": lambda: _listening(in_memory),
    "the SDK's calls alone": lambda: _listening(listening.direct_calls),
    "retries alone": lambda: in_memory([Retries()]),
    "no telemetry stage": lambda: in_memory([Logging(), Retries()]),
    "pass-through stage": lambda: in_memory([_passes_through, *standard_stages()]),
    "idle telemetry": in_memory,
    "disabled logging": lambda: _logging_at(logging.CRITICAL, [Logging(), Retries()]),
    "1 MB unknown field": lambda: in_memory(replies=[reply_with(ANSWERS, trace="x" * 10**6)]),
}
