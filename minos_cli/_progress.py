"""Counts a batch's outcomes, and shows them while it runs."""

import logging
import math
import time
from collections import Counter
from pathlib import Path
from typing import Self

from rich import progress as bars

from minos_cli._packing import describe_depth
from minos_cli._terminal import CALL_FAILED, STOPPED, Stop, console, counted, dollars, notice
from minos_core import Budget, DecisionError, Outcome
from minos_core.authoring import fault_of
from minos_core.internal import sources_of
from minos_data import Progress

# The `event_id` of the log records that the progress display reacts to.
_STORE_EVENTS = (1007, 1008)
_WAITING_EVENT = 1103
_WAITING = "waiting for the provider"
_REASONS = {
    "fallback": ", as a fallback",
    "escalated": ", after escalation",
    "not_escalated": ", since escalation failed",
}
_REDRAW_SECONDS = 0.1
_LINE_SECONDS = 10.0  # between progress lines, when standard error is not a terminal


class Tally(Progress, logging.Handler):
    """Counts outcomes and draws the progress bar.

    It is also a log handler, to show when the provider is being waited for or the cache fails.
    """

    def __init__(self, budget: Budget) -> None:
        super().__init__(logging.WARNING)
        self.budget = budget
        self.blank = self.unsaved = 0
        self.answered_by = Counter[tuple[str, str | None, str]]()  # provider, model and reason
        self._last_sources: object = None  # most rows have the same as the one before
        self._answerers: set[tuple[str, str | None, str]] = set()
        self.packing: str | None = None
        self.saved_in: str | None = None
        self.out_of_budget: DecisionError | None = None
        self.rows = self.reused = self.tokens = 0
        self.errors = Counter[str]()
        self.first_error: DecisionError | None = None
        self.total = self.rows_in_file = 0
        self._waiting_printed_at = -math.inf
        self._started = self._drawn_at = time.monotonic()
        terminal = console(stderr=True)
        self._bar = bars.Progress(
            bars.BarColumn(20),
            bars.MofNCompleteColumn(),
            bars.TextColumn("{task.description}"),
            bars.TimeRemainingColumn(),
            console=terminal,
            transient=True,
            disable=not terminal.is_terminal,
        )
        self._task = self._bar.add_task("")

    def note(self, text: str) -> None:
        notice(text)

    def start(self, rows: int, of: int) -> None:
        self.total, self.rows_in_file = rows, of
        self._started = self._drawn_at = time.monotonic()
        self._bar.update(self._task, total=rows)
        self._bar.start()

    def saving_in(self, place: Path) -> None:
        here = Path.cwd().resolve()
        self.saved_in = str(place.relative_to(here) if place.is_relative_to(here) else place)

    def depth_chosen(self, depth: int, agreement: float | None) -> None:
        self.packing = describe_depth(depth, agreement)

    def advance(self, outcome: Outcome) -> None:
        self.rows += 1
        if isinstance(outcome, DecisionError):
            self.errors[outcome.kind] += 1
            if outcome.code == "empty_state":
                self.blank += 1
            elif outcome.code == "not_saved":
                self.unsaved += 1
            elif fault_of(outcome).blame == "budget":
                self.out_of_budget = outcome
            else:
                self.first_error = self.first_error or outcome
        else:
            if (sources := sources_of(outcome)) != self._last_sources:
                self._last_sources = sources
                self._answerers = {(each.provider, each.model, each.reason) for each in sources}
            for each in self._answerers:
                self.answered_by[each] += 1
        if not isinstance(outcome, DecisionError) and outcome.is_cached:
            self.reused += 1
        else:
            usage = outcome.usage
            self.tokens += (usage.input_tokens or 0) + (usage.output_tokens or 0)
        now = time.monotonic()
        if now - self._drawn_at >= (_LINE_SECONDS if self._bar.disable else _REDRAW_SECONDS):
            self._drawn_at = now
            self._bar.update(self._task, completed=self.rows, description=self.figures())
            if self._bar.disable:
                notice(f"{self.rows:,}/{self.total:,}  {self.figures()}")

    @property
    def seconds(self) -> float:
        return max(time.monotonic() - self._started, 1e-9)

    def figures(self) -> str:
        rate = self.rows / self.seconds
        cost = f", {self.spending()}" if self.budget.spent or self.budget.unpriced else ""
        failed = self.errors.total() - self.unsaved
        return f"{rate:,.1f} rows/s, {failed:,} failed, {self.tokens:,} tokens{cost}"

    def who_answered(self) -> list[str]:
        return [
            f"{counted(rows, 'row')} answered by {model or 'its default model'} "
            f"({provider}{_REASONS.get(reason, '')})"
            for (provider, model, reason), rows in self.answered_by.most_common()
        ]

    def spending(self) -> str:
        budget = self.budget
        if budget.unpriced and not budget.spent:
            return "cost unknown (see --price)"
        text = f"{dollars(budget.spent)} spent"
        if budget.is_estimated:
            text += " (estimated)"
        if budget.unpriced:
            text += f" and {budget.unpriced:,} calls of unknown cost"
        return text

    def budget_stop(self, error: DecisionError, advice: str = "") -> Stop:
        """The exception that ends the command after a budget error."""
        if error.code == "no_price":
            return Stop(f"{error.message}, with --price{advice}", STOPPED)
        done = f"{self.rows - self.errors.total():,} of {counted(self.total, 'row')} answered"
        return Stop(f"stopped: {error.message} ({self.spending()}, {done}){advice}", STOPPED)

    def explain(self, error: DecisionError, advice: str = "") -> Exception:
        """What to raise for an error that ended the batch."""
        if error.code == "model_changed":
            return Stop(f"stopped (model_changed): {error.message}", STOPPED)
        if error.code == "provider_down":
            return Stop(f"{error}{advice}", CALL_FAILED)
        return self.budget_stop(error, advice) if fault_of(error).blame == "budget" else error

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "event_id", None) == _WAITING_EVENT:
            self._bar.update(self._task, completed=self.rows, description=_WAITING)
            if self._bar.disable and time.monotonic() - self._waiting_printed_at >= _LINE_SECONDS:
                self._waiting_printed_at = time.monotonic()
                notice(f"{self.rows:,}/{self.total:,}  {_WAITING}")
        # Without this, a cache that cannot be reached would cost money and nobody would know.
        if getattr(record, "event_id", None) in _STORE_EVENTS and record.exc_info:
            notice(f"Warning: the cache failed, and the run goes on: {record.exc_info[1]!r}")

    def __enter__(self) -> Self:
        logging.getLogger("minos").addHandler(self)
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        logging.getLogger("minos").removeHandler(self)
