"""Puts a table's rows through a client."""

import asyncio
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import takewhile, tee
from typing import Any, Literal, TypeAlias, TypeVar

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
from minos_core.authoring import DryRun, PackCheck, fault_of
from minos_data._jobs.progress import Progress
from minos_data._saved.journal import Journal, is_stand_in, job_key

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
    journal: Journal | None = None,
    first: Sequence[Stage] = (),
    offline: bool = False,
    outlives_the_budget: bool = False,
    stop_on_outage: bool = False,
) -> None:
    """Call `take` for each of the `count` rows, in order. `rows` reads them from the start.

    The stages in `first` run outside the `journal`. If `offline`, the client may be settings that
    choose among the journal's jobs. If it `outlives_the_budget`, the rows that a spent budget
    leaves get that error, with a warning. So a result that is only in memory is not lost.
    """
    if offline:
        client, pack = _go_offline(client, journal, pack), None
    if journal is not None:
        journal.is_on_a_loop = not isinstance(client, minos_client.Client)
        if journal.must_forget:
            view = client.with_options(stages=[journal.forget, *client.stages])
            _drain(view.evaluate_many(questions, map(state_of, rows())), lambda outcome: None)
            journal.file.end_forgetting(job_key(client, questions))
    depth: Pack | PackCheck = pack
    if pack == "auto":
        auto = _AutoPack(client, questions, journal, progress or Progress())
        depth = auto.choose(lambda: map(state_of, rows()), count)
    troubles = _Troubles(has_routes=any(getattr(each, "routes", ()) for each in client.stages))
    behind, ahead = tee(rows())
    outer = [*first] if journal is None else [*first, journal]
    batch = (
        client.with_options(stages=[*outer, *client.stages]) if outer else client
    ).evaluate_many(
        questions,
        map(state_of, ahead),
        concurrency,
        pack=depth,
        read_ahead=_READ_AHEAD if depth in (None, 1) else None,  # which grows with the depth
        stop_on_outage=stop_on_outage,
    )
    try:
        _drain(batch, lambda outcome: take(next(behind), troubles.note(outcome)))
    except DecisionError as error:
        if not outlives_the_budget or fault_of(error).blame != "budget":
            raise
        for row in behind:
            take(row, troubles.note(error))
    troubles.warn(of_the_budget=outlives_the_budget)


def check_offline(client: object, offline: bool, fresh: bool) -> None:
    if offline and fresh:
        raise ValueError("an offline job cannot be fresh, since it would have no answers left")
    if not offline and (client is None or isinstance(client, Mapping)):
        raise TypeError("a client is needed, unless the job is offline")


class _Troubles:
    """What a job that ends as usual must still tell its owner."""

    def __init__(self, has_routes: bool) -> None:
        self._has_routes = has_routes
        self._refusal: DecisionError | None = None
        self._unanswered = 0
        self._stand_ins = Counter[str | None]()  # rows, by the kind of failure

    def note(self, outcome: Outcome) -> Outcome:
        if isinstance(outcome, DecisionError):
            if fault_of(outcome).blame == "budget":
                self._refusal, self._unanswered = outcome, self._unanswered + 1
        elif self._has_routes and (
            source := next(filter(is_stand_in, outcome.sources.values()), None)
        ):
            self._stand_ins[source.cause] += 1
        return outcome

    def warn(self, of_the_budget: bool) -> None:
        if self._refusal is not None and of_the_budget:
            problem = f"{self._unanswered:,} rows have no answer, because {self._refusal.message}"
            warnings.warn(problem, stacklevel=4)
        for cause, rows in self._stand_ins.items():
            warnings.warn(
                f"for {rows:,} rows the provider that should have answered failed ({cause}), so "
                "they have another's answer. Repair that, and the next run asks about them again",
                stacklevel=4,
            )


class _Nobody(Provider):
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
    return minos_client.Client(_Nobody()) if is_settings else client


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
