"""Answers for a data frame, on one machine or under Dask."""

import math
import os
import sys
import threading
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self, TypeGuard, TypeVar, cast

import msgspec

from minos_client import Client
from minos_client.internal import sections_in
from minos_core import Outcome, Questions, QuestionSet
from minos_core.internal import needs_extra, now_and_after_fork
from minos_data._jobs.columns import Levels
from minos_data._jobs.job import Checkpoint, Job, Pack
from minos_data._jobs.progress import Progress, begin
from minos_data._jobs.rows import rows_in
from minos_data._jobs.running import ready_client, run_rows
from minos_data._jobs.saving import open_saving
from minos_data._jobs.selection import Selection
from minos_data._saved.place import is_dask_guessing_columns, is_in_dask_task
from minos_data._tables.cells import Columns
from minos_data._tables.memory import FrameTable

Frame = TypeVar("Frame")
_NULLABLE = {bool: "boolean", int: "Int64", float: "Float64", str: "string", list: "object"}


class _ClientsBySettings:
    """One client per process for each set of settings, so that partitions share its limits."""

    def __init__(self) -> None:
        self._clients: dict[bytes, Client] = {}
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def get(self, settings: Mapping[str, Any]) -> Client:
        key = msgspec.json.encode(dict(settings), order="deterministic")
        with self._lock:
            if key not in self._clients:
                if _is_worker_process():
                    _check_budgets_are_shared(settings)
                self._clients[key] = Client.from_config(settings)
            return self._clients[key]


def _is_worker_process() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    is_child = bool(multiprocessing and multiprocessing.parent_process())
    return is_child or is_in_dask_task(("distributed.",))


def _check_budgets_are_shared(settings: Mapping[str, Any]) -> None:
    for where, section in sections_in(dict(settings)):
        has_cap = where.endswith("budget.") and float(section.get("max_cost", "inf")) < math.inf
        if has_cap and not (section.get("store") or section.get("store_env")):
            raise ValueError(
                f"{where[:-1]} has no store, so each worker process would spend all of it; "
                'add one, such as store = "redis://..." or the full path of a file'
            )


_client_for = _ClientsBySettings().get


def evaluate_frame(
    frame: Frame,
    questions: QuestionSet | type[Questions],
    client: Client | Mapping[str, Any] | None,
    *,
    column: Hashable | list[Hashable] | None = None,
    all_columns: bool = False,
    concurrency: int | None = None,
    probabilities: bool = False,
    details: bool = False,
    threshold: Mapping[str, float] | None = None,
    levels: Levels = "index",
    checkpoint: Checkpoint = None,
    fresh: bool = False,
    offline: bool = False,
    progress: Progress | bool | None = None,
    pack: Pack = None,
) -> Frame:
    """Ask `questions` about each row of a data frame.

    The arguments that are not listed are those of `evaluate_file`.

    Args:
        frame: A pandas, polars or pyarrow frame. An empty one sends nothing.
        client: A blocking client, or settings for `Client.from_config`. Use settings under Dask,
            since they can be sent to a worker.
        column: What to send: one column's value, or an object of a list of columns.
        checkpoint: By default, answers are saved in the `.minos` nearest to the current folder.
            Under Dask none are.
        progress: A `Progress`, True to show a bar, or False for none. By default a bar is shown in
            a notebook or a terminal, if `client` is a client and not settings.

    Returns:
        A frame of the same kind, length and index, with NAME and NAME_certainty for each question,
            and error. If a budget runs out, the remaining rows get that error, with a warning.

    Raises:
        ValueError: A column is unknown, or another argument is wrong.
        TypeError: `frame` is lazy or not a frame, or the client is async.
        DecisionError: An error that would affect every row, such as a wrong key.
    """
    is_shown = isinstance(client, Client) if progress is None else progress is True
    bar = _Bar(is_shown, is_forced=progress is True)
    job = Job.of(
        locals(), table=frame, progress=progress if isinstance(progress, Progress) else bar
    )
    job = job.with_stages_of(client)
    added = job.added_columns()
    if isinstance(column, list) or _is_array(column):
        columns = list(column)
    else:
        columns = [] if column is None else [column]
    if isinstance(frame, str | os.PathLike):
        raise TypeError("expected a data frame, not a path; for a file, use evaluate_file")
    if not hasattr(type(frame), "columns"):
        raise TypeError(f"expected a data frame, not {type(frame).__name__}")
    table = FrameTable(cast(Any, frame).head(0) if is_dask_guessing_columns() else frame, columns)
    if not isinstance(client, Client | Mapping) and not (offline and client is None):
        raise TypeError(
            f"client must be a blocking client or settings, not {type(client).__name__}"
        )
    job.check_what_is_sent_is_named(table)
    selection = Selection(table, None if column is None else table.keys[: len(columns)])
    answers: list[list[Any]] = []
    if table.row_count:
        if not offline and isinstance(client, Mapping):
            client = _client_for(client)

        def take(row: object, outcome: Outcome) -> None:
            answers.append(added.cells(outcome))
            job.progress.advance(outcome)

        with open_saving(client, job) as saving, bar:
            ready = ready_client(client, job, rows_in(selection), saving)
            begin(job.progress, selection, table.row_count, added.notes)
            run_rows(ready, job, rows_in(selection), take, saving)
    return cast(Frame, _answers_frame(table.frame, added.types, answers))


def _is_array(column: object) -> TypeGuard[Iterable[Hashable]]:
    return (
        hasattr(column, "tolist") and isinstance(column, Iterable) and not isinstance(column, str)
    )


class _Bar(Progress):
    def __init__(self, is_shown: bool, is_forced: bool) -> None:
        self._is_shown = is_shown
        self._is_forced = is_forced or "ipykernel" in sys.modules
        self._bar: Any = None

    def start(self, rows: int, of: int) -> None:
        if self._is_shown:
            with needs_extra("frames"), warnings.catch_warnings(action="ignore"):
                from tqdm.auto import tqdm  # it warns if a notebook has no widgets
            self._bar = tqdm(total=rows, unit="row", disable=False if self._is_forced else None)

    def advance(self, outcome: Outcome) -> None:
        if self._bar is not None:
            self._bar.update()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()


def _answers_frame(frame: Any, types: Columns, rows: list[list[Any]]) -> object:
    import narwhals.stable.v1 as nw

    library = nw.get_native_namespace(frame)
    if frame.implementation.is_pandas_like():  # pandas needs nullable types for missing values
        index = nw.maybe_get_index(frame)
        answers = library.DataFrame(rows, columns=list(types), index=index, dtype=object)
        return answers.astype({name: _NULLABLE[kind] for name, kind in types.items()})
    kinds = {
        bool: nw.Boolean,
        int: nw.Int64,
        float: nw.Float64,
        str: nw.String,
        list: nw.List(nw.Float64),
    }
    series = [
        nw.new_series(name, [row[place] for row in rows], cast(Any, kinds[kind]), backend=library)
        for place, (name, kind) in enumerate(types.items())
    ]
    return nw.from_dict({each.name: each for each in series}).to_native()
