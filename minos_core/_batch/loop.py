"""The loop of a batch, with no waiting: what to start, what to hand over, and when to stop."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec import structs

from minos_core._answers.typed import Questions
from minos_core._batch.backlog import Backlog, Read
from minos_core._batch.pacer import Pacer
from minos_core._batch.row import Row
from minos_core._batch.spending import Spending
from minos_core._batch.stopping import LastingOutage, SetupErrors
from minos_core._content.image import Image
from minos_core._effects import Flow, Signal
from minos_core._errors import DecisionError, DisposedError
from minos_core._pipeline import Pipeline, as_result
from minos_core._questions.question_set import QuestionSet
from minos_core._settings import whole
from minos_core._tasks import Task

_READ_AHEAD = 10_000
# Finished rows wait for a slow consumer up to this many times the concurrency.
_AHEAD_OF_THE_CONSUMER = 4
_LEAST_SEARCH = 64  # rows that may be read, whatever `read_ahead` is, while all of them fail


class Batch:
    """Runs `evaluate_many` for a driver. Call `advance` until it gives None.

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
        states: Iterator[object] | None,
        start: Callable[[Flow[Any], Task[Any]], None],
        concurrency: int | None = None,
        *,
        patience: float = 60.0,
        read_ahead: int | None = None,
        stop_on_outage: bool = False,
        model: str | None = None,
        images: Iterable[Image] | None = None,
        deadline: float | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        QuestionSet.of(questions)
        self._changed = Signal()
        self._pacer = pacer = Pacer(pipeline, concurrency, patience, self._wake)
        search_limit = _READ_AHEAD if read_ahead is None else whole("read_ahead", read_ahead)
        if read_ahead is None:
            given = pacer.concurrency * _AHEAD_OF_THE_CONSUMER
            read_ahead = _READ_AHEAD if concurrency is None else given
        self._read_ahead = read_ahead
        self._backlog = Backlog(max(search_limit, _LEAST_SEARCH))
        pacer._has_other_rows = self._backlog.has_rows_further_on
        self._setup_errors = SetupErrors(read_ahead)
        self._outage = LastingOutage() if stop_on_outage else None
        self._spending = Spending(pipeline)
        watchers = (self._spending.watch,) if self._spending.budgets else ()
        self._call = structs.replace(pipeline._call, batch=pacer, watchers=watchers)
        self._pipeline, self._questions = pipeline, questions
        self._options = model, tuple(images or ()), deadline, context
        self._states, self._start = states, start
        self._running: dict[Row, Task[Any]] = {}
        self._lock = threading.RLock()
        self._failure: BaseException | None = None
        #: Set once the batch has been stopped, or has failed.
        self.stopped = Signal()

    def advance(self) -> Any:
        """The next row's outcome, a `Signal` to wait for before asking again, or None at the end.

        Raises, once, what ended the batch: an error that every row would meet, or an exception
        from the input or a stage.
        """
        while True:
            changed = self._watch()
            has_moved = self._move()
            if row := self._pop_ready():
                return row.outcome
            if self._is_over():
                return None
            if not has_moved:
                return changed

    @property
    def wants_input(self) -> bool:
        """Whether to `add` another state now. `advance` gives a signal for when that may change."""
        return self._next_move() is Read.MORE

    def add(self, state: object) -> None:
        """Take the next state. One that is a `DecisionError` is its own outcome."""
        self._backlog.add(state)
        while isinstance(row := self._next_move(), Row):
            self._start_row(row)

    def end_input(self, failure: BaseException | None = None) -> None:
        """If the input failed, the rows that it gave are handed over before that is raised."""
        self._backlog.has_input = False
        self._failure = self._failure or failure
        self._wake()

    def stop(self) -> Signal | None:
        """Cancel what is running. Gives a signal to wait for and call again, or None when idle."""
        self.stopped.set()
        with self._lock:
            tasks = list(self._running.values())
        for task in reversed(tasks):  # or a queued one would take an older one's connection
            task.cancel()
        return next((task.done for task in tasks if not task.done.is_set), None)

    def _wake(self) -> None:
        self._changed.set()

    def _watch(self) -> Signal:
        """A signal for the next change. It is taken before looking, so that none is missed."""
        if self._changed.is_set:
            self._changed = Signal()
        return self._changed

    def _move(self) -> bool:
        """Start or read one row, if there is room. Gives whether it did."""
        move = self._next_move()
        if isinstance(move, Row):
            self._start_row(move)
        elif move is None or self._states is None:
            return False
        else:
            try:
                state = next(self._states)
            except Exception as error:
                self.end_input(None if isinstance(error, StopIteration) else error)
            else:
                self.add(state)
        return True

    def _next_move(self) -> Row | Read | None:
        pacer, backlog = self._pacer, self._backlog
        if not self._has_room():
            return None
        if pacer.needs_other_rows and (move := backlog.further_on()):
            return move
        ahead = backlog.ahead
        is_consumer_behind = (
            ahead >= pacer.concurrency * _AHEAD_OF_THE_CONSUMER and self._is_ready()
        )
        return None if ahead >= self._read_ahead or is_consumer_behind else backlog.next_in_order()

    def _has_room(self) -> bool:
        running, spending = len(self._running), self._spending
        if self.stopped.is_set or not self._pacer.has_room(running):
            return False
        if spending.budgets and not spending.has_room(running, len(self._pacer._retrying)):
            return False
        with self._lock:
            errors = self._setup_errors
            return not errors.suspects or errors.needs_another_row(list(self._running))

    def _start_row(self, row: Row) -> None:
        self._backlog.note_start(row, is_stride=self._pacer._seems_down)
        state, row.state = row.state, None
        if isinstance(state, DecisionError):
            self._end_row(row, state)
            return
        task = Task[Any]()
        with self._lock:
            self._running[row] = task
        task.done.subscribe(partial(self._on_done, row, task))
        if self.stopped.is_set:
            task.cancel()
        self._start(self._flow(row, state), task)

    def _flow(self, row: Row, state: object) -> Flow[Any]:
        call = structs.replace(self._call, rows=(row,))
        outcome = yield from self._pipeline._begin(self._questions, state, *self._options, call)
        return as_result(self._questions, outcome)

    def _on_done(self, row: Row, task: Task[Any]) -> None:
        try:
            outcome = task.result()
        except BaseException as error:
            self._end_with(error)
            outcome = DisposedError()
        self._end_row(row, outcome)

    def _end_row(self, row: Row, outcome: object) -> None:
        if isinstance(outcome, DisposedError):
            self._end_with(outcome)
        self._pacer._end_row(row)
        if self._spending.budgets:
            self._spending.end_row(row)
        with self._lock:
            if not isinstance(outcome, DisposedError):
                row.outcome = outcome
                self._setup_errors.note(row)
                row.is_done = True
            self._running.pop(row, None)
        self._wake()

    def _end_with(self, error: BaseException) -> None:
        if not self.stopped.is_set:
            self._failure = error
            self.stop()

    def _is_ready(self) -> bool:
        rows = self._backlog.rows
        return bool(rows) and rows[0].is_done and rows[0].order not in self._setup_errors.suspects

    def _pop_ready(self) -> Row | None:
        if not self._is_ready() and not self._is_suspect_cleared():
            return None
        row = self._backlog.rows.popleft()
        if self._outage is not None and (error := self._outage.error_after(row)):
            self._end_with(error)
            self._backlog.clear()
        return row

    def _is_suspect_cleared(self) -> bool:
        """Settles the errors that every row might meet, once no row is running."""
        errors, backlog = self._setup_errors, self._backlog
        if self._running or not errors.suspects or self.stopped.is_set:
            return False
        if error := errors.error(is_input_over=backlog.is_all_started):
            self._end_with(error)
            return False
        # If no other row can be asked, the error is this row's own.
        return bool(backlog.rows) and backlog.rows[0].is_done and self._next_move() is None

    def _is_over(self) -> bool:
        if not self.stopped.is_set and (self._backlog.has_input or self._backlog.rows):
            return False
        failure, self._failure = self._failure, None
        self._backlog.clear()
        if failure is not None:
            raise failure
        return True
