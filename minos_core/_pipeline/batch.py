"""A whole batch as a driver sees it: first the `pack="auto"` check, if any, then the rows."""

import math
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from minos_core._answers.response import Outcome
from minos_core._answers.typed import Questions, as_result
from minos_core._batch.depth import Pack, PackCheck, Trial, choose_depth
from minos_core._batch.loop import Loop, Settings
from minos_core._batch.pacer import Pacer
from minos_core._batch.packing.fit import MAX_DEPTH, can_pack
from minos_core._chain.traits import max_depth_of, routes_of, traits_of
from minos_core._content.image import Image
from minos_core._errors import DecisionError
from minos_core._flow.effects import Flow, Signal
from minos_core._flow.tasks import Task
from minos_core._pipeline.pipeline import Pipeline, call_of, row_beginner
from minos_core._questions.question_set import QuestionSet
from minos_core._support.settings import whole

_ALREADY_SET = Signal()  # waiting for it gives an event loop one turn
_ALREADY_SET.set()


class Batch:
    """Runs `evaluate_many` for a driver, without ever waiting.

    Call `advance` until it returns None, and then call `stop`. Only one thread at a time may use a
    batch, but any thread may call `stop`. Arguments that are not listed here are those of
    `evaluate_many`.

    Args:
        pipeline: The pipeline that each row goes through.
        questions: The questions to ask about each row.
        states: The input. If it is None, pass each state to `add` while `wants_input` is true, and
            then call `end_input`.
        start: Runs a flow concurrently, as a driver does for `Spawn`, and finishes the given task
            with its result.

    Attributes:
        stopped: A `Signal` that is set once the batch has been stopped or has failed.

    Raises:
        ValueError: An option is invalid.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        questions: QuestionSet | type[Questions],
        states: Iterable[object] | None,
        start: Callable[[Flow[Any], Task[Any]], None],
        concurrency: int | None = None,
        *,
        pack: Pack = None,
        patience: float = 60.0,
        read_ahead: int | None = None,
        stop_on_outage: bool = False,
        model: str | None = None,
        images: Iterable[Image] | None = None,
        deadline: float | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        self._questions = questions
        self._changed = Signal()
        options = model, tuple(images or ()), deadline, context
        has_limiter = call_of(pipeline).limit is not None or any(
            traits_of(stage).limiter is not None for stage in pipeline.stages
        )
        pacer = Pacer(
            pipeline.provider,
            pipeline.limits.max_connections,
            concurrency,
            patience,
            self._wake,
            has_limiter and (deadline or pipeline.deadline or math.inf) != math.inf,
        )
        self._settings = Settings(
            provider=pipeline.provider,
            stages=pipeline.stages,
            clock=pipeline.clock,
            call=call_of(pipeline),
            begin_call=row_beginner(pipeline, QuestionSet.of(questions), *options),
            pacer=pacer,
            start=start,
            wake=self._wake,
            is_concurrency_given=concurrency is not None,
            read_ahead=None if read_ahead is None else whole("read_ahead", read_ahead),
        )
        depth = _read_pack(pack, pipeline, states)
        has_box = any(each.kind == "box" for each in QuestionSet.of(questions).values())
        if isinstance(depth, PackCheck) and (has_box or options[1]):
            depth.sample = {}  # such rows are never packed, so there is nothing to check
        if isinstance(depth, PackCheck):
            depth.max_depth = min(depth.max_depth, max_depth_of(pipeline.stages) or MAX_DEPTH)
            depth.sample = {} if depth.max_depth == 1 else depth.sample
        self._main = Loop(self._settings, None if states is None else iter(states), stop_on_outage)
        self._checking: Generator[Signal, None, None] | None = None
        self._trial: Loop | None = None
        self.stopped = self._main.stopped
        if isinstance(depth, PackCheck):
            self._checking = self._run_pack_check(depth)
        else:
            self._main.begin(depth)

    def advance(self) -> Any:
        """Do the work that needs no waiting, and say what comes next.

        Returns:
            The next row's result or `DecisionError`, in input order. Or a `Signal` to wait for
            before calling again. Or None when the batch is over.

        Raises:
            DecisionError: An error ended the whole batch, such as a wrong key. It is raised once.
            Exception: Whatever the input or a stage raised, also once.
        """
        if self._checking is not None and not self.stopped.is_set:
            if signal := next(self._checking, None):
                return signal
            self._checking = None
        step = self._advance(self._main)
        return step if step is None or type(step) is Signal else as_result(self._questions, step)

    @property
    def wants_input(self) -> bool:
        """Whether to `add` another state now.

        If it is false, check again after the signal from `advance` is set.
        """
        return self._main.wants_input

    def add(self, state: object) -> None:
        """Add the next state. If it is a `DecisionError`, that becomes the row's outcome."""
        self._main.add(state)

    def end_input(self, failure: BaseException | None = None) -> None:
        """Say that no more states will be added.

        Args:
            failure: The exception that ended the input, if any. `advance` raises it after it has
                returned the rows that were already added.
        """
        self._main.end_input(failure)

    def stop(self) -> Signal | None:
        """Cancel everything that is running.

        Returns:
            A signal to wait for before calling `stop` again, or None once nothing is running.
        """
        ended = self._main.stop()
        return ended if self._trial is None else self._trial.stop() or ended

    def _wake(self) -> None:
        if not self._changed.is_set:
            self._changed.set()

    def _next_change(self) -> Signal:
        """A signal for the next change. Get it before checking for work, or a change is lost."""
        if self._changed.is_set:
            self._changed = Signal()
        return self._changed

    def _advance(self, loop: Loop) -> Outcome | Signal | None:
        # Most calls find a row ready, and need no signal.
        step = loop.advance()
        if step is Loop.WAITING:
            changed = self._next_change()
            step = loop.advance()
            if step is Loop.WAITING:  # pragma: no branch (unless a thread has just ended a row)
                return changed
        if step is Loop.YIELDING:
            return _ALREADY_SET
        outcome: Outcome | None = step
        return outcome

    def _run_pack_check(self, check: PackCheck) -> Generator[Signal, None, None]:
        sample, more = check.sample, check.more
        while sample is None:
            changed = self._next_change()
            if (first := self._main.first_states(check.LEAST_ROWS)) is None:
                yield changed
            else:
                is_long = len(first) >= check.LEAST_ROWS
                rows = list(enumerate(first[: check.LARGEST_SAMPLE])) if is_long else []
                sample, more = dict(rows[: check.SAMPLE_SIZE]), dict(rows[check.SAMPLE_SIZE :])
        known = yield from choose_depth(check, sample, more, self._ask_all)
        self._main.begin(check.depth or 1, known)

    def _ask_all(self, states: list[object], depth: int) -> Generator[Signal, None, Trial]:
        self._trial = loop = Loop(self._settings, iter(states), stop_on_outage=False)
        loop.begin(depth, is_trial=depth > 1)
        outcomes: list[Outcome] = []
        try:
            for step in iter(partial(self._advance, loop), None):
                if isinstance(step, Signal):
                    yield step
                else:
                    outcomes.append(step)
        except DecisionError:
            pass  # the main run will get the same error, and raise it
        return outcomes, loop.largest_pack


def _read_pack(pack: Pack, pipeline: Pipeline, states: object) -> int | PackCheck:
    """Turn the `pack` option into a depth, or into a check that will find one.

    Warns and returns 1 if no provider can pack. Raises `ValueError` for an invalid option.
    """
    if pack is None:
        return 1
    if isinstance(pack, str) and pack != "auto":
        raise ValueError(f'pack must be "auto" or a number of rows, not {pack!r}')
    if not isinstance(pack, str | PackCheck) and whole("pack", pack, most=MAX_DEPTH) == 1:
        return 1
    routed = (route.provider for stage in pipeline.stages for route in routes_of(stage))
    if not any(map(can_pack, (pipeline.provider, *routed))):
        name = pipeline.metadata.provider
        warnings.warn(f"{name} cannot pack, so each row gets a request of its own", stacklevel=5)
        return 1
    if isinstance(pack, int | PackCheck):
        return pack
    if isinstance(states, Sequence) and len(states) >= PackCheck.LEAST_ROWS:
        return PackCheck.over(states, len(states))
    return PackCheck()
