"""Answers for a pandas frame, on one machine or under Dask."""

import threading
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from minos_client import Client
from minos_core import Question, Questions, QuestionSet
from minos_core.authoring import needs_extra, now_and_after_fork
from minos_data._jobs.columns import READ_AHEAD, answer_cells, answer_columns, as_state

if TYPE_CHECKING:
    import pandas as pd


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
                self._clients[key] = Client.from_config(settings)
            return self._clients[key]


_client_for = _ClientsBySettings().get


def evaluate_frame(
    frame: "pd.DataFrame",
    questions: QuestionSet | type[Questions],
    client: Client | Mapping[str, Any],
    *,
    column: Hashable | None = None,
    concurrency: int | None = None,
) -> "pd.DataFrame":
    """The columns NAME, NAME_certainty and error, on the index of `frame`.

    The state is `column`, or the whole row. `client` is a blocking client, or the settings for
    `Client.from_config`, which can travel to a Dask worker. An empty frame asks nothing, and
    gives the columns that Dask wants as `meta`.
    """
    with needs_extra("pandas"):
        import pandas as pd

    asked = QuestionSet.of(questions)
    names = answer_columns(asked)
    if column is not None and column not in frame.columns:
        raise ValueError(f"no column {column!r}; the frame has {list(frame.columns)}")
    used = frame if column is None else frame[[column]]
    if not used.columns.is_unique:
        raise ValueError("the frame has two columns with one name")
    if not isinstance(client, Client | Mapping):
        raise TypeError(
            f"client must be a blocking client or settings, not {type(client).__name__}"
        )
    rows: list[list[Any]] = []
    if len(frame):
        client = client if isinstance(client, Client) else _client_for(client)
        states = _states(used, whole_rows=column is None)
        outcomes = client.evaluate_many(
            asked, map(as_state, states), concurrency, read_ahead=READ_AHEAD
        )
        rows = [answer_cells(outcome, asked) for outcome in outcomes]
    types = [kind for question in asked.values() for kind in (_dtype(question), "Float64")]
    answers = pd.DataFrame(rows, columns=names, index=frame.index, dtype=object)
    return answers.astype(dict(zip(names, [*types, "string"], strict=True)))


def _states(frame: "pd.DataFrame", *, whole_rows: bool) -> Iterator[object]:
    import pandas as pd

    names = [str(name) for name in frame.columns]
    for row in frame.itertuples(index=False, name=None):
        cells = [None if pd.api.types.is_scalar(cell) and pd.isna(cell) else cell for cell in row]
        yield dict(zip(names, cells, strict=True)) if whole_rows else cells[0]


def _dtype(question: Question[Any]) -> str:
    if question.kind in ("noul", "box"):
        return "boolean" if question.kind == "noul" else "object"
    return "Int64" if type(question.options[0]) is int else "string"
