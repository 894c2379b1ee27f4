"""Puts a table's rows through a client."""

import asyncio
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import takewhile, tee
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

import minos_client
from minos_core import DecisionError, Outcome, QuestionSet
from minos_core.authoring import DryRun, PackCheck, fault_of
from minos_data._jobs.journal import Journal, job_key
from minos_data._jobs.progress import Progress

T = TypeVar("T")
Pack: TypeAlias = int | Literal["auto"] | None
# A table can be read again, so reading far ahead of a slow row is harmless.
_READ_AHEAD = 10_000


def run_rows(
    client: Any,
    questions: QuestionSet,
    rows: Callable[[], Iterable[T]],
    state_of: Callable[[T], object],
    take: Callable[[T, Outcome], None],
    *,
    count: int,
    concurrency: int | None,
    pack: Pack = None,
    progress: Progress | None = None,
    journal: Path | None = None,
    fresh: bool = False,
    outlives_the_budget: bool = False,
    stop_on_outage: bool = False,
) -> None:
    """Call `take` for each of the `count` rows, in order. `rows` reads them from the start.

    If it `outlives_the_budget`, the rows that a spent budget leaves get that error, with a
    warning. So a result that is only in memory is not lost with an exception.
    """
    behind, ahead = tee(rows())
    refusal, unanswered = None, 0

    def hand_over(row: T, outcome: Outcome) -> None:
        nonlocal refusal, unanswered
        if isinstance(outcome, DecisionError) and fault_of(outcome).blame == "budget":
            refusal, unanswered = outcome, unanswered + 1
        take(row, outcome)

    with ExitStack() as stack:
        saved = None
        depth: Pack | PackCheck = pack
        if journal is not None:
            is_on_a_loop = not isinstance(client, minos_client.Client)
            saved = stack.enter_context(Journal(journal, fresh=fresh, is_on_a_loop=is_on_a_loop))
        if pack == "auto":
            auto = _AutoPack(client, questions, saved, progress or Progress())
            depth = auto.choose(lambda: map(state_of, rows()), count)
        batch = (
            client if saved is None else client.with_options(stages=[saved, *client.stages])
        ).evaluate_many(
            questions,
            map(state_of, ahead),
            concurrency,
            pack=depth,
            read_ahead=_READ_AHEAD if depth in (None, 1) else None,  # which grows with the depth
            stop_on_outage=stop_on_outage,
        )
        try:
            _drain(batch, lambda outcome: hand_over(next(behind), outcome))
        except DecisionError as error:
            if not outlives_the_budget or fault_of(error).blame != "budget":
                raise
            for row in behind:
                hand_over(row, error)
    if refusal is not None and outlives_the_budget:
        problem = f"{unanswered:,} rows have no answer, because {refusal.message}"
        warnings.warn(problem, stacklevel=3)


class _AutoPack:
    """`pack="auto"` for a table, which can be sampled all over and may have saved progress."""

    def __init__(
        self, client: Any, questions: QuestionSet, journal: Journal | None, progress: Progress
    ) -> None:
        self._client, self._questions = client, questions
        self._journal, self._progress = journal, progress
        self._key = job_key(client, questions)

    def choose(self, states: Callable[[], Iterator[object]], count: int) -> int | PackCheck:
        if self._journal is not None and (known := self._journal.chosen_depth(self._key)):
            self._progress.depth_chosen(*known)
            return known[0]
        if count < PackCheck.LEAST_ROWS or not self._has_enough_to_ask(states()):
            self._progress.depth_chosen(1, None)
            return 1
        places = set(PackCheck.places(count))
        sample = {place: state for place, state in enumerate(states()) if place in places}
        return PackCheck(sample, self._conclude)

    def _has_enough_to_ask(self, states: Iterator[object]) -> bool:
        dry_run = DryRun(self._client.stages)
        first = [] if self._journal is None else [self._journal]
        view = self._client.with_options(stages=[*first, *dry_run.stages])
        needed = takewhile(lambda state: dry_run.rows < PackCheck.LEAST_ROWS, states)
        _drain(view.evaluate_many(self._questions, needed, 1), lambda outcome: None)
        return dry_run.rows >= PackCheck.LEAST_ROWS

    def _conclude(self, check: PackCheck) -> None:
        depth = check.depth or 1
        if self._journal is not None and check.agreement is not None:
            self._journal.save_depth(self._key, depth, check.agreement)
        self._progress.depth_chosen(depth, check.agreement)


def _drain(batch: Any, take: Callable[[Outcome], None]) -> None:
    """An async client's batch is run on an event loop of its own."""

    async def drain() -> None:
        async with batch:
            async for outcome in batch:
                take(outcome)

    if not isinstance(batch, Generator):
        asyncio.run(drain())
        return
    with closing(batch):
        for outcome in batch:
            take(outcome)
