"""A whole job, as a driver sees it: the check of `pack="auto"` if there is one, then the rows."""

from collections.abc import Callable, Generator, Iterable, Mapping
from functools import partial
from typing import Any

from minos_core._answers.response import Outcome
from minos_core._answers.typed import Questions
from minos_core._batch.depth import Pack, PackCheck, Trial, choose_depth, read_pack
from minos_core._batch.loop import Loop, Settings
from minos_core._batch.pacer import Pacer
from minos_core._content.image import Image
from minos_core._effects import Flow, Signal
from minos_core._errors import DecisionError
from minos_core._pipeline import Pipeline, as_result
from minos_core._questions.question_set import QuestionSet
from minos_core._settings import whole
from minos_core._tasks import Task

_ALREADY_SET = Signal()  # waiting for it gives an event loop one turn
_ALREADY_SET.set()


class Batch:
    """Runs `evaluate_many` for a driver. Call `advance` until it gives None, and then `stop`.

    Args:
        pipeline: What each row goes through.
        questions: What is asked about each row.
        states: The input. With None, give each state to `add` while the batch `wants_input`, and
            then call `end_input`.
        start: Runs a flow beside the caller, as for `Spawn`, and finishes the given task.

    The other arguments are those of `evaluate_many`, and a wrong one raises `ValueError`. One
    thread at a time may use a batch, but any thread may call `stop`.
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
        self._settings = Settings(
            pipeline=pipeline,
            questions=QuestionSet.of(questions),
            options=(model, tuple(images or ()), deadline, context),
            pacer=Pacer(pipeline, concurrency, patience, self._wake),
            start=start,
            wake=self._wake,
            is_concurrency_given=concurrency is not None,
            read_ahead=None if read_ahead is None else whole("read_ahead", read_ahead),
        )
        depth = read_pack(pack, pipeline, states)
        self._main = Loop(self._settings, None if states is None else iter(states), stop_on_outage)
        self._checking: Generator[Signal, None, None] | None = None
        self._trial: Loop | None = None
        #: Set once the batch has been stopped, or has failed.
        self.stopped = self._main.stopped
        if isinstance(depth, PackCheck):
            self._checking = self._check(depth)
        else:
            self._main.begin(depth)

    def advance(self) -> Any:
        """The next row's outcome, a `Signal` to wait for before asking again, or None at the end.

        Raises, once, what ended the batch: an error that every row would meet, or an exception
        from the input or a stage.
        """
        if self._checking is not None and not self.stopped.is_set:
            if signal := next(self._checking, None):
                return signal
            self._checking = None
        step = self._advance(self._main)
        return step if step is None or type(step) is Signal else as_result(self._questions, step)

    @property
    def wants_input(self) -> bool:
        """Whether to `add` another state now. `advance` gives a signal for when that may change."""
        return self._main.wants_input

    def add(self, state: object) -> None:
        """Take the next state. One that is a `DecisionError` is its own outcome."""
        self._main.add(state)

    def end_input(self, failure: BaseException | None = None) -> None:
        """If the input failed, the rows that it gave are handed over before that is raised."""
        self._main.end_input(failure)

    def stop(self) -> Signal | None:
        """Cancel what is running. Gives a signal to wait for and call again, or None when idle."""
        ended = self._main.stop()
        return ended if self._trial is None else self._trial.stop() or ended

    def _wake(self) -> None:
        if not self._changed.is_set:
            self._changed.set()

    def _watch(self) -> Signal:
        """A signal for the next change. It is taken before looking, so that none is missed."""
        if self._changed.is_set:
            self._changed = Signal()
        return self._changed

    def _advance(self, loop: Loop) -> Outcome | Signal | None:
        # Most calls find a row ready, and need no signal.
        step = loop.advance()
        if step is Loop.WAITING:
            changed = self._watch()
            if (step := loop.advance()) is Loop.WAITING:
                return changed
        if step is Loop.YIELDING:
            return _ALREADY_SET
        outcome: Outcome | None = step
        return outcome

    def _check(self, check: PackCheck) -> Generator[Signal, None, None]:
        sample = check.sample
        while sample is None:
            changed = self._watch()
            if (first := self._main.first_states(check.LEAST_ROWS)) is None:
                yield changed
            else:
                is_long = len(first) >= check.LEAST_ROWS
                sample = dict(enumerate(first[: check.SAMPLE_SIZE])) if is_long else {}
        known = yield from choose_depth(check, sample, self._ask_all)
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
            pass  # every row would meet it, so the main run meets it too and raises it
        return outcomes, loop.largest_pack
