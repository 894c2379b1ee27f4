"""Puts a table's rows through a client."""

import asyncio
import warnings
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from itertools import tee
from pathlib import Path
from typing import Any, TypeVar

import minos_client
from minos_core import DecisionError, Outcome, QuestionSet
from minos_core.authoring import fault_of
from minos_data._jobs.journal import Journal

T = TypeVar("T")
# A table can be read again, so reading far ahead of a slow row is harmless.
_READ_AHEAD = 10_000


def run_rows(
    client: Any,
    questions: QuestionSet,
    rows: Iterable[T],
    state_of: Callable[[T], object],
    take: Callable[[T, Outcome], None],
    *,
    concurrency: int | None,
    journal: Path | None = None,
    fresh: bool = False,
    outlives_the_budget: bool = False,
    stop_on_outage: bool = False,
) -> None:
    """Call `take` for each row, in order. An async client is run on an event loop of its own.

    If it `outlives_the_budget`, the rows that a spent budget leaves get that error, with a
    warning. So a result that is only in memory is not lost with an exception.
    """
    behind, ahead = tee(rows)
    refusal, unanswered = None, 0

    def hand_over(row: T, outcome: Outcome) -> None:
        nonlocal refusal, unanswered
        if isinstance(outcome, DecisionError) and fault_of(outcome).blame == "budget":
            refusal, unanswered = outcome, unanswered + 1
        take(row, outcome)

    is_blocking = isinstance(client, minos_client.Client)
    with ExitStack() as stack:
        if journal is not None:
            stage = stack.enter_context(Journal(journal, fresh=fresh, is_on_a_loop=not is_blocking))
            client = client.with_options(stages=[stage, *client.stages])
        states = map(state_of, ahead)
        batch = client.evaluate_many(
            questions, states, concurrency, read_ahead=_READ_AHEAD, stop_on_outage=stop_on_outage
        )
        try:
            if isinstance(batch, Generator):
                for outcome in stack.enter_context(closing(batch)):
                    hand_over(next(behind), outcome)
            else:
                asyncio.run(_drain(batch, lambda outcome: hand_over(next(behind), outcome)))
        except DecisionError as error:
            if not outlives_the_budget or fault_of(error).blame != "budget":
                raise
            for row in behind:
                hand_over(row, error)
    if refusal is not None and outlives_the_budget:
        problem = f"{unanswered:,} rows have no answer, because {refusal.message}"
        warnings.warn(problem, stacklevel=3)


async def _drain(batch: Any, take: Callable[[Outcome], None]) -> None:
    async with batch:
        async for outcome in batch:
            take(outcome)
