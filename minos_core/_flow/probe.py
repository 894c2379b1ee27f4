"""Sends the parts of one call at once, although a half-open circuit lets only one through."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._errors import DecisionError
from minos_core._flow.effects import Flow
from minos_core._flow.faults import CIRCUIT_OPEN
from minos_core._flow.tasks import gather

T = TypeVar("T")


def is_blocked(outcome: object) -> bool:
    """Whether an open or half-open circuit kept the request from being sent."""
    return isinstance(outcome, DecisionError) and outcome.code == CIRCUIT_OPEN


def is_new_answer(outcome: object) -> bool:
    return isinstance(outcome, DecisionResponse) and not outcome.is_cached


def ask_parts(
    ask: Callable[[T], Flow[Outcome]], parts: Sequence[T], limit: int
) -> Flow[list[Outcome]]:
    """Ask about `limit` parts at once. If one was a probe that succeeded, ask the blocked again."""
    outcomes = yield from gather(map(ask, parts), limit)
    blocked = [place for place, outcome in enumerate(outcomes) if is_blocked(outcome)]
    if blocked and any(map(is_new_answer, outcomes)):
        again = yield from gather((ask(parts[place]) for place in blocked), limit)
        for place, outcome in zip(blocked, again, strict=True):
            outcomes[place] = outcome
    return outcomes
