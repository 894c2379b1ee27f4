"""Puts a table's rows through a client."""

import asyncio
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import takewhile, tee
from typing import Any, Generic, NamedTuple, TypeVar

import minos_client
from minos_core import (
    DecisionError,
    DecisionRequest,
    Flow,
    Metadata,
    Outcome,
    Provider,
    QuestionSet,
    Runtime,
    Stage,
)
from minos_core.authoring import PackCheck, fault_of
from minos_core.internal import DryRun
from minos_data._jobs.job import Job, Pack
from minos_data._jobs.progress import Progress
from minos_data._jobs.selection import Selection
from minos_data._saved.journal import Journal, is_provisional, job_key

T = TypeVar("T")
# A table can be read again, so reading far ahead of a slow row is harmless.
_READ_AHEAD = 10_000


class Rows(NamedTuple, Generic[T]):
    """The rows of a job. `read` gives them from the start, and may be called several times."""

    size: int
    read: Callable[[], Iterable[T]]
    state_of: Callable[[T], object]

    def states(self) -> Iterator[object]:
        return map(self.state_of, self.read())


def rows_in(selection: Selection) -> Rows[dict[str, Any]]:
    return Rows(selection.count, selection.cells, selection.state)


def run_rows(
    client: Any,
    job: Job,
    rows: Rows[T],
    take: Callable[[T, Outcome], None],
    journal: Journal | None,
    first: Sequence[Stage] = (),
) -> None:
    """Evaluate the rows, and call `take` with each row and its outcome, in order.

    If a budget runs out in a job with no output, the remaining rows get that error, with a warning.
    Raising would lose a result that is only in memory.

    Args:
        client: For an offline job, it may be settings that choose one of the journal's jobs.
        first: Stages to run outside the `journal`.
    """
    questions, pack, offline = job.questions, job.pack, job.offline
    keeps_rows_over_budget = job.output is None
    if offline:
        client, pack = _go_offline(client, journal, pack), None
    if journal is not None:
        if not offline and (note := journal.note_about_packing(pack)):
            job.progress.note(note)
        journal.is_on_event_loop = not isinstance(client, minos_client.Client)
        if journal.must_forget:
            view = client.with_options(stages=[journal.forget, *client.stages])
            _drain(view.evaluate_many(questions, rows.states()), lambda outcome: None)
            journal.file.end_forgetting(job_key(client, questions))
    depth: Pack | PackCheck = pack
    if pack == "auto":
        auto = _AutoPack(client, questions, journal, job.progress)
        depth = auto.choose(rows.states, rows.size)
    job_warnings = _JobWarnings(
        has_routes=any(getattr(each, "routes", ()) for each in client.stages)
    )
    behind, ahead = tee(rows.read())
    outer = [*first] if journal is None else [*first, journal]
    batch = (
        client.with_options(stages=[*outer, *client.stages]) if outer else client
    ).evaluate_many(
        questions,
        map(rows.state_of, ahead),
        job.concurrency,
        pack=depth,
        read_ahead=_READ_AHEAD if depth in (None, 1) else None,  # the default grows with depth
        stop_on_outage=job.stop_on_outage,
    )
    try:
        _drain(batch, lambda outcome: take(next(behind), job_warnings.note(outcome)))
    except DecisionError as error:
        if not keeps_rows_over_budget or fault_of(error).blame != "budget":
            raise
        for row in behind:
            take(row, job_warnings.note(error))
    job_warnings.warn(about_budget=keeps_rows_over_budget)


def check_offline(client: object, job: Job) -> None:
    if job.offline and job.fresh:
        raise ValueError("an offline job cannot be fresh, since it would have no answers left")
    if not job.offline and (client is None or isinstance(client, Mapping)):
        raise TypeError("a client is needed, unless the job is offline")


class _JobWarnings:
    """Collects the problems that do not stop a job, to warn about them when it ends."""

    def __init__(self, has_routes: bool) -> None:
        self._has_routes = has_routes
        self._budget_error: DecisionError | None = None
        self._unanswered = 0
        self._provisional_rows = Counter[str | None]()  # rows, by the kind of failure

    def note(self, outcome: Outcome) -> Outcome:
        if isinstance(outcome, DecisionError):
            if fault_of(outcome).blame == "budget":
                self._budget_error, self._unanswered = outcome, self._unanswered + 1
        elif self._has_routes and (
            source := next(filter(is_provisional, outcome.sources.values()), None)
        ):
            self._provisional_rows[source.cause] += 1
        return outcome

    def warn(self, about_budget: bool) -> None:
        if self._budget_error is not None and about_budget:
            problem = (
                f"{self._unanswered:,} rows have no answer, because {self._budget_error.message}"
            )
            warnings.warn(problem, stacklevel=4)
        for cause, rows in self._provisional_rows.items():
            warnings.warn(
                f"for {rows:,} rows the provider that should have answered failed ({cause}), so "
                "they have another's answer. Repair that, and the next run asks about them again",
                stacklevel=4,
            )


class _OfflineProvider(Provider):
    metadata = Metadata("offline", None, None)
    identity = b""

    def evaluate(self, request: DecisionRequest, runtime: Runtime) -> Flow[Outcome]:
        raise AssertionError("an offline journal asks nothing")


def _go_offline(client: Any, journal: Journal | None, pack: Pack) -> Any:
    if journal is None:
        raise ValueError("there is no saved progress to take answers from")
    is_settings = client is None or isinstance(client, Mapping)
    journal.go_offline(
        pack if isinstance(pack, int) else None, (client or {}) if is_settings else None
    )
    return minos_client.Client(_OfflineProvider()) if is_settings else client


class _AutoPack:
    """`pack="auto"` for a table, which can be sampled all over and may have saved progress."""

    def __init__(
        self, client: Any, questions: QuestionSet, journal: Journal | None, progress: Progress
    ) -> None:
        self._client, self._questions = client, questions
        self._journal, self._progress = journal, progress
        self._key = job_key(client, questions)

    def choose(self, states: Callable[[], Iterator[object]], count: int) -> int | PackCheck:
        if self._journal is not None and (known := self._journal.file.chosen_depth(self._key)):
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
