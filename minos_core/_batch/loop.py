"""The loop of a batch, with no waiting: what to start, what to hand over, and when to stop."""

import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Final

from msgspec import Struct, structs

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._answers.typed import as_result
from minos_core._batch.backlog import Backlog, Read
from minos_core._batch.pacer import Pacer
from minos_core._batch.packing.packer import Packer
from minos_core._batch.packing.stepper import Stepper
from minos_core._batch.row import Answered, Row
from minos_core._batch.spending import Spending
from minos_core._batch.stopping import LastingOutage, SetupErrors
from minos_core._chain.inner import Stage
from minos_core._errors import DecisionError, DisposedError
from minos_core._flow.call import Call
from minos_core._flow.clock import Clock
from minos_core._flow.effects import Flow, Signal
from minos_core._flow.tasks import Task
from minos_core._providers.base import Provider

_READ_AHEAD = 10_000
# With a slow consumer, hold at most this many times the number of rows that may be in flight.
_AHEAD_OF_THE_CONSUMER = 4
# An event loop needs a few turns to send a pack and read the reply.
_TURNS_FOR_EACH_PACK = 4
_MAX_FILL_SECONDS = 0.01  # seconds, so that a slow input cannot starve an event loop's timers
_MIN_SEARCH_ROWS = (
    64  # rows that may be read to get past failing ones, even if `read_ahead` is less
)


class Settings(Struct, frozen=True, kw_only=True):
    """What the main loop of a batch shares with the trial loops of its pack check."""

    provider: Provider
    stages: tuple[Stage, ...]
    clock: Clock
    call: Call  # the record that each row's own is made from
    begin_call: Callable[[object, Call], Flow[Outcome]]  # takes a row's state and record
    pacer: Pacer
    start: Callable[[Flow[Any], Task[Any]], None]
    wake: Callable[[], None]  # says that `advance` may have something to do
    is_concurrency_given: bool
    read_ahead: int | None


class Loop:
    """Starts rows and hands their outcomes over in order. No row starts before `begin`."""

    # There is nothing to do until `Settings.wake` is called.
    WAITING: Final = object()
    # There is more to do, but first give the event loop a turn to send the new packs.
    YIELDING: Final = object()

    def __init__(
        self, settings: Settings, states: Iterator[object] | None, stop_on_outage: bool
    ) -> None:
        self._settings, self._pacer, self._states = settings, settings.pacer, states
        self._backlog = Backlog(max(settings.read_ahead or _READ_AHEAD, _MIN_SEARCH_ROWS))
        self._outage = LastingOutage() if stop_on_outage else None
        self._spending = Spending(settings.provider, settings.stages, settings.call)
        self._setup_errors = SetupErrors(1)
        self._call = settings.call
        self._provider_id = id(settings.provider)
        self._depth = self._read_ahead = self._rows_wanted = self._rows_to_hand_over = 0
        self._turns_to_yield = 0
        self._known: Mapping[int, Outcome] = {}
        self._packer = Packer(self._start_helper, settings.wake)
        self._stepper = Stepper(settings.clock, self._start_helper, self._end_row, settings.wake)
        self._running: set[Row] = set()
        self._tasks: dict[Task[Any], None] = {}  # in the order in which they started
        self._lock = threading.RLock()
        self._failure: BaseException | None = None
        self.stopped = Signal()

    def begin(
        self, depth: int, known: Mapping[int, Outcome] | None = None, *, is_trial: bool = False
    ) -> None:
        """Allow rows to start.

        `depth` is the most rows in one request. `known` has the outcomes of rows that need not be
        asked again, by their index in the input.
        """
        settings, pacer = self._settings, self._pacer
        in_flight = pacer.concurrency * depth * _AHEAD_OF_THE_CONSUMER
        usual = in_flight if settings.is_concurrency_given else max(_READ_AHEAD, in_flight)
        self._depth, self._known = depth, known or {}
        self._read_ahead = max(settings.read_ahead or usual, depth)
        self._setup_errors = SetupErrors(self._read_ahead)
        pacer.has_other_rows = self._backlog.has_rows_further_on
        self._call = structs.replace(
            self._call,
            batch=pacer,
            watchers=(self._spending.watch,) if self._spending.budgets else (),
            depth=depth,
            min_depth=depth if is_trial else 1,
            packer=self._packer if depth > 1 else None,
            is_trial=is_trial,
        )

    @property
    def largest_pack(self) -> int:
        return self._packer.largest_pack

    def first_states(self, count: int) -> list[object] | None:
        """Read up to `count` states before `begin`, as a sample.

        Returns None while an async input has yet to supply them.
        """
        self._rows_wanted = count
        while self._start_or_read_row():
            pass
        return None if self.wants_input else [row.state for row in self._backlog.rows]

    def advance(self) -> Any:
        """The next row's outcome, `WAITING`, `YIELDING`, or None at the end."""
        while True:
            # Start one new pack for each pack's worth of rows handed over, and more only while no
            # row is ready. Extra rows in flight would only add work for the garbage collector.
            if self._rows_to_hand_over and (row := self._pop_ready()):
                self._rows_to_hand_over -= 1
                return row.outcome
            if self._stepper.ready:
                self._stepper.resume()
            if self._turns_to_yield and not self._is_ready():
                self._turns_to_yield -= 1
                return self.YIELDING
            has_moved = self._start_or_read_row()
            if has_moved and self._is_filling():
                self._fill_pack()
                self._rows_to_hand_over = self._depth + self._extra_rows_to_hand_over()
                self._turns_to_yield = _TURNS_FOR_EACH_PACK
                continue
            if row := self._pop_ready():
                return row.outcome
            if self._is_over():
                return None
            if not has_moved:
                if self._backlog.is_all_started and not self._stepper.busy:
                    self._packer.flush()
                return self.WAITING

    def _extra_rows_to_hand_over(self) -> int:
        """Extra rows to hand over before the next pack, if finished rows are piling up."""
        rows = self._backlog.rows
        return self._depth // 4 if len(rows) > self._depth and rows[self._depth].is_done else 0

    def _fill_pack(self) -> None:
        packs, now = self._packer.packs_begun, self._settings.clock.now
        until = now() + _MAX_FILL_SECONDS
        while now() < until and self._start_or_read_row():
            if not self._is_filling() or self._packer.packs_begun != packs:
                break

    @property
    def wants_input(self) -> bool:
        return self._next_move() is Read.MORE

    def add(self, state: object) -> None:
        self._backlog.add(state)
        while isinstance(row := self._next_move(), Row):
            self._start_row(row)
        if len(self._backlog.rows) == self._rows_wanted:
            self._settings.wake()

    def end_input(self, failure: BaseException | None = None) -> None:
        self._backlog.has_input = False
        self._failure = self._failure or failure
        self._settings.wake()

    def stop(self) -> Signal | None:
        self.stopped.set()
        with self._lock:
            tasks = list(self._tasks)
        for task in reversed(tasks):  # newest first, or a queued task would take a freed connection
            task.cancel()
        return next((task.done for task in tasks if not task.done.is_set), None)

    def _start_or_read_row(self) -> bool:
        """Start or read one row, if there is room. Returns whether it did."""
        move = self._next_move()
        if move is None or (move is Read.MORE and self._states is None):
            return False
        if isinstance(move, Row):
            self._start_row(move)
            return True
        assert self._states is not None
        try:
            state = next(self._states)
        except Exception as error:
            self.end_input(None if isinstance(error, StopIteration) else error)
        else:
            row = self._backlog.add(state)
            if self._is_filling() and not self._pacer.needs_other_rows:
                self._start_row(row)  # saves another call of `_next_move`
        return True

    def _is_filling(self) -> bool:
        """Whether a pack for the primary provider is waiting for more rows."""
        return self._provider_id in self._packer.filling

    def _next_move(self) -> Row | Read | None:
        """The row to start now, `Read.MORE` to read one first, or None if there is no room."""
        pacer, backlog = self._pacer, self._backlog
        if self.stopped.is_set:
            return None
        if not self._depth:  # before `begin`, only read the sample
            return (
                Read.MORE if backlog.has_input and len(backlog.rows) < self._rows_wanted else None
            )
        if not self._may_risk_another_row():
            return None
        ahead, stepper = backlog.ahead, self._stepper
        is_stepper_full = stepper.busy and not stepper.has_room(pacer.concurrency)
        if is_stepper_full and not pacer.needs_other_rows:
            return None
        # Always fill an open pack, since it takes one request however full it is.
        if self._is_filling() and not pacer.needs_other_rows:
            return backlog.next_in_order() if ahead < self._read_ahead + self._depth else None
        if not pacer.has_room(self._requests_under_way()):
            return None
        if pacer.needs_other_rows and (move := backlog.further_on()):
            return move
        most_ahead = self._depth * _AHEAD_OF_THE_CONSUMER
        is_consumer_behind = self._is_ready() and ahead >= pacer.concurrency * most_ahead
        return None if ahead >= self._read_ahead or is_consumer_behind else backlog.next_in_order()

    def _requests_under_way(self) -> int:
        if self._depth == 1:
            return len(self._running)
        return self._packer.packs_under_way

    def _may_risk_another_row(self) -> bool:
        """False near a budget's cap, or if enough rows are running to confirm a setup error."""
        spending, errors = self._spending, self._setup_errors
        if spending.budgets and not spending.has_room(
            len(self._running), self._pacer.retrying, self._depth
        ):
            return False
        if not errors.suspects:
            return True
        with self._lock:
            return not errors.suspects or errors.needs_another_row(self._running)

    def _start_row(self, row: Row) -> None:
        pacer, settings = self._pacer, self._settings
        state = self._backlog.start(row, is_stride=pacer.needs_other_rows and pacer.seems_down)
        if isinstance(state, (DecisionError, Answered)) or row.place in self._known:
            known = state.response if isinstance(state, Answered) else state
            self._end_row(row, self._known.get(row.place, known))
            return
        with self._lock:
            self._running.add(row)
        if self._spending.budgets:
            self._spending.start_row(row)
        call = structs.replace(self._call, rows=(row,))
        if self._depth > 1:
            self._stepper.run(settings.begin_call, (state, call), row)
            return
        task = self._new_task()
        task.done.subscribe(partial(self._on_row_done, row, task))
        settings.start(self._flow(state, call), task)

    def _flow(self, state: object, call: Call) -> Flow[Outcome]:
        """Defers `begin_call`, so that the stages run in the row's own task."""
        return (yield from self._settings.begin_call(state, call))

    def _new_task(self) -> Task[Any]:
        task = Task[Any]()
        with self._lock:
            self._tasks[task] = None
        if self.stopped.is_set:
            task.cancel()
        return task

    def _start_helper(self, flow: Flow[Any]) -> Task[Any]:
        """Start a task for a pack or for the stepper."""
        task = self._new_task()
        task.done.subscribe(partial(self._result_of, task))
        self._settings.start(flow, task)
        return task

    def _result_of(self, task: Task[Any]) -> Any:
        with self._lock:
            del self._tasks[task]
        try:
            return task.result()
        except BaseException as error:
            self._end_with(error)
            return DisposedError()

    def _on_row_done(self, row: Row, task: Task[Any]) -> None:
        self._end_row(row, self._result_of(task))

    def _end_row(self, row: Row, outcome: object, error: BaseException | None = None) -> None:
        if type(outcome) is not DecisionResponse:
            error = error or _fatal_error(outcome)
        if error is not None:
            self._end_with(error)
        self._pacer.end_row(row)
        if self._spending.budgets:
            self._spending.end_row(row)
        with self._lock:
            if error is None:
                row.outcome = outcome
                self._setup_errors.note(row)
                row.is_done = True
            self._running.discard(row)
        self._settings.wake()

    def _end_with(self, error: BaseException) -> None:
        if not self.stopped.is_set:
            self._failure = error
            self.stop()
            self._settings.wake()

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
        """Whether the first row may be handed over although it has a suspected setup error.

        This is decided only once no row is running. If every row would get that error, the batch is
        ended instead.
        """
        errors, backlog = self._setup_errors, self._backlog
        if self._running or not errors.suspects or self.stopped.is_set:
            return False
        if error := errors.error(is_input_over=backlog.is_all_started):
            self._end_with(error)
            return False
        # If no other row can be asked, the error is this row's own.
        return bool(backlog.rows) and backlog.rows[0].is_done and self._next_move() is None

    def _is_over(self) -> bool:
        has_work = not self.stopped.is_set and (self._backlog.has_input or self._backlog.rows)
        if has_work or self._is_ready():  # a row may have ended since the caller looked
            return False
        failure, self._failure = self._failure, None
        self._backlog.clear()
        if failure is not None:
            raise failure
        return True


def _fatal_error(outcome: object) -> BaseException | None:
    """The error that ends the whole batch, if the client closed or a stage returned no outcome."""
    try:
        as_result(None, outcome)
    except TypeError as error:
        return error
    return outcome if isinstance(outcome, DisposedError) else None
