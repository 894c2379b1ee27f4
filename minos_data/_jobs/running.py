"""Puts a table's rows through a client."""

import copy
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from minos_core import (
    DecisionError,
    DecisionResponse,
    Outcome,
    QuestionSet,
    Stage,
    noul,
)
from minos_core.authoring import PackCheck, fault_of
from minos_core.internal import (
    TEST_STATE,
    is_too_large,
    max_depth_of,
    routes_of,
    sources_of,
    traits_of,
)
from minos_data._jobs.draining import drain
from minos_data._jobs.job import Job, Pack
from minos_data._jobs.rows import Feed, Rows, Stream
from minos_data._jobs.saving import Saving, open_saving
from minos_data._jobs.selection import BLANK
from minos_data._saved.aliases import MODEL_CHANGED, ModelWatch
from minos_data._saved.question_keys import is_provisional

T = TypeVar("T")
# A table can be read again, so reading far ahead of a slow row is harmless.
_READ_AHEAD = 10_000


def answer_rows(
    client: Any, job: Job, rows: Rows[T] | Stream[T], take: Callable[[T, Outcome], None]
) -> None:
    """Run a job whose rows are at hand. Its `table` says only where answers are saved."""
    with open_saving(client, job) as saving:
        known = rows if isinstance(rows, Rows) else Rows(0, list, rows.state_of)
        run_rows(ready_client(client, job, known, saving), job, rows, take, saving)


def run_rows(
    client: Any,
    job: Job,
    rows: Rows[T] | Stream[T],
    take: Callable[[T, Outcome], None],
    saving: Saving,
    first: Sequence[Stage] = (),
) -> None:
    """Evaluate the rows, and call `take` with each row and its outcome, in order.

    If a budget runs out in a job with no output, the remaining rows get that error, with a warning.
    Raising would lose a result that is only in memory.

    Args:
        client: What `saving.choose_client` gave.
        first: Stages to run outside the client's and the saved answers.
    """
    keeps_rows_over_budget = job.output is None and not job.is_stream
    depth: Pack | PackCheck = None if job.offline else job.pack
    if depth == "auto" and isinstance(rows, Rows):
        depth = _choose_depth(client, job, rows, saving)
    job_warnings = _JobWarnings(has_routes=any(map(routes_of, client.stages)))
    models = ModelWatch(client.metadata, saving.saver.asked_for, job.models)
    # A check of packing knows rows by their places, and a stage in `first` may refuse an answer.
    usable_depth = None if first or not isinstance(depth, int | None) else depth or 1
    feed = Feed(rows, job.questions, partial(saving.look_up, client, usable_depth))
    view = client.with_options(stages=[*first, saving.stage, *client.stages])
    batch = view.evaluate_many(
        job.questions,
        feed.states,
        job.concurrency,
        pack=depth,
        # With packs, the default grows with their depth.
        read_ahead=job.read_ahead or (_READ_AHEAD if depth in (None, 1) else None),
        stop_on_outage=job.stop_on_outage,
    )

    def hand_over(next_outcome: Outcome) -> None:
        for row, outcome in feed.pairs(next_outcome):
            if isinstance(outcome, DecisionError):
                take(row, job_warnings.note_error(_with_advice(outcome, job)))
                continue
            saving.note_use()
            if not job.details:
                models.note(outcome)
            if job_warnings.has_routes:
                job_warnings.note_sources(outcome)
            take(row, outcome)

    try:
        drain(batch, hand_over)
        if job.checks_alias and models.is_unconfirmed:
            models.note(ask_which_model(client))
    except DecisionError as error:
        if error.code == MODEL_CHANGED:
            saving.end(is_complete=False)
        if not keeps_rows_over_budget or fault_of(error).blame != "budget":
            raise
        for row, outcome in feed.rest(error):
            take(row, job_warnings.note_error(error) if outcome is error else outcome)
    if not job_warnings.has_budget_error:
        saving.end(is_complete=not job_warnings.has_failures)
    job_warnings.warn(about_budget=keeps_rows_over_budget)


def _with_advice(error: DecisionError, job: Job) -> DecisionError:
    if not job.splits_texts and is_too_large(error):
        error = copy.copy(error)
        error.message += f"; to ask about it in parts, {job.how_to_split}"
    return error


def ask_which_model(client: Any) -> DecisionResponse:
    """One small request to the first provider, past any cache or route."""
    stages = [each for each in client.stages if traits_of(each).scope in ("request", "attempt")]
    outcomes: list[Outcome] = []
    questions = QuestionSet({"is_test": noul("Is this a test?")})
    drain(
        client.with_options(stages=stages).evaluate_many(questions, [TEST_STATE]), outcomes.append
    )
    if isinstance(outcomes[0], DecisionError):
        raise outcomes[0]
    return outcomes[0]


def ready_client(client: Any, job: Job, rows: Rows[Any], saving: Saving) -> Any:
    """The client to run the job on. Raises if the job would pay for answers that are saved."""
    client = saving.choose_client(client, rows.states())
    if problem := saving.problem_with_packing(client, rows.states(), rows.size):
        raise ValueError(problem)
    if saving.place is not None and not job.offline:
        job.progress.saving_in(saving.place)
    return client


class _JobWarnings:
    """Collects the problems that do not stop a job, to warn about them when it ends."""

    def __init__(self, has_routes: bool) -> None:
        self.has_routes = has_routes
        self._budget_error: DecisionError | None = None
        self._unanswered = 0
        self.has_failures = False
        self._provisional_rows = Counter[str | None]()  # rows, by the kind of failure

    @property
    def has_budget_error(self) -> bool:
        return self._budget_error is not None

    def note_error(self, error: DecisionError) -> DecisionError:
        self.has_failures |= error.code != BLANK
        if fault_of(error).blame == "budget":
            self._budget_error, self._unanswered = error, self._unanswered + 1
        return error

    def note_sources(self, response: DecisionResponse) -> None:
        if source := next(filter(is_provisional, sources_of(response)), None):
            self._provisional_rows[source.cause] += 1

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


def _choose_depth(client: Any, job: Job, rows: Rows[Any], saving: Saving) -> int | PackCheck:
    """`pack="auto"` for a table, which can be sampled all over and may have saved answers."""
    checks = saving.checks(client).values()
    most = max_depth_of(client.stages)
    deepest, agreement = min(
        checks, default=(min(usual := PackCheck().max_depth, most or usual), None)
    )
    if len(checks) == len(job.sent_questions) or deepest == 1:
        job.progress.depth_chosen(deepest, agreement)
        return deepest
    if not has_enough_to_check(rows, saving):
        job.progress.depth_chosen(1, None)
        return 1

    def conclude(check: PackCheck) -> None:
        if check.agreement is not None:
            is_limited = check.depth == most  # so a deeper pack may be safe too
            saving.save_check(check.depth or 1, check.agreement, is_lasting=not is_limited)
        job.progress.depth_chosen(check.depth or 1, check.agreement)

    return PackCheck.over(rows.states(), rows.size, on_result=conclude, max_depth=deepest)


def has_enough_to_check(rows: Rows[Any], saving: Saving) -> bool:
    """Whether so many distinct rows have no answer yet that a check of packing would pay."""
    unanswered: set[str] = set()
    for state in rows.states() if rows.size >= PackCheck.LEAST_ROWS else ():
        if not isinstance(state, DecisionError) and saving.saved_depth(state) != 1:
            unanswered.add(repr(state))
            if len(unanswered) >= PackCheck.LEAST_ROWS:
                return True
    return False
