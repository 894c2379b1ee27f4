"""Questions as DuckDB's SQL functions. Each vector of rows is a job."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from minos_client import Client
from minos_core import DecisionError, Outcome, Questions, QuestionSet, noul
from minos_core.internal import needs_extra
from minos_data._jobs.job import Checkpoint, Job, Pack
from minos_data._jobs.rows import Rows
from minos_data._jobs.running import answer_rows
from minos_data._jobs.selection import is_blank

_SQL_TYPES = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", str: "VARCHAR", list: "DOUBLE[]"}
_QUESTIONS_KEPT = 256


def register_duckdb(
    connection: Any,
    client: Client,
    functions: Mapping[str, QuestionSet | type[Questions]] | None = None,
    *,
    pack: Pack = None,
    checkpoint: Checkpoint = None,
) -> None:
    """Add `minos_noul(text, question)`, and a function for each set of questions, to DuckDB.

    `minos_noul` returns the probability of yes, and fails the query if a row fails. A set's
    function takes a text, and returns a struct with the columns that `evaluate_file` adds. NULL or
    a blank text gives NULL, and costs nothing. A spent budget or a wrong key fails the query. This
    needs the `duckdb` extra.

    Args:
        connection: A DuckDB connection.
        client: A blocking client, which must stay open for as long as the functions are used.
        functions: Each set of questions, by the name of its function.
        pack: As for `evaluate_many`.
        checkpoint: As for `evaluate_frame`.

    Raises:
        TypeError: The client is not a blocking one.
        ValueError: An argument is wrong.
    """
    with needs_extra("duckdb"):
        import duckdb
        import pyarrow as pa

    if not isinstance(client, Client):
        raise TypeError(f"register_duckdb needs a blocking client, not {type(client).__name__}")
    asker = _Asker(client, pack, checkpoint)

    def create(name: str, function: Callable[..., Any], texts: int, kind: object) -> None:
        with suppress(duckdb.InvalidInputException):  # a notebook's cell may be run again
            connection.remove_function(name)
        options = {"type": "arrow", "null_handling": "special"}
        connection.create_function(name, function, ["VARCHAR"] * texts, kind, **options)

    def register(name: str, job: Job) -> None:
        added = job.added_columns()
        kind = duckdb.struct_type(
            {k: duckdb.sqltype(_SQL_TYPES[v]) for k, v in added.types.items()}
        )
        arrow = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
        fields = [(k, arrow.get(v, pa.list_(pa.float64()))) for k, v in added.types.items()]

        def answer(texts: Any) -> Any:
            cells = asker.ask(job, texts.to_pylist(), lambda outcome: tuple(added.cells(outcome)))
            return pa.array(cells, pa.struct(fields))

        create(name, answer, 1, kind)

    def minos_noul(texts: Any, questions: Any) -> Any:
        return pa.array(asker.ask_nouls(texts.to_pylist(), questions.to_pylist()), pa.float64())

    for name, questions in (functions or {}).items():
        register(name, asker.job(questions).with_stages_of(client))
    create("minos_noul", minos_noul, 2, "DOUBLE")


class _Asker:
    def __init__(self, client: Client, pack: Pack, checkpoint: Checkpoint) -> None:
        self._client, self._options = client, {"pack": pack, "checkpoint": checkpoint}
        self._noul_job = lru_cache(_QUESTIONS_KEPT)(self._new_noul_job)
        # One job at a time paces itself, and finds what the others saved.
        self._lock = threading.Lock()

    def job(self, questions: QuestionSet | type[Questions], **more: Any) -> Job:
        fixed = {"table": (), "is_stream": True, "stop_on_outage": True}
        return Job.of(self._options, questions=questions, **fixed, **more)

    def _new_noul_job(self, question: str) -> Job:
        return self.job(QuestionSet({"answer": noul(question)}), ignores_names=True)

    def ask(
        self, job: Job, texts: Sequence[str | None], read: Callable[[Outcome], Any]
    ) -> list[Any]:
        results: list[Any] = [None] * len(texts)
        places = [place for place, text in enumerate(texts) if not is_blank(text)]

        def take(place: int, outcome: Outcome) -> None:
            results[place] = read(outcome)

        if places:
            with self._lock:
                answer_rows(
                    self._client, job, Rows(len(places), places.copy, texts.__getitem__), take
                )
        return results

    def ask_nouls(self, texts: list[str | None], questions: list[str | None]) -> list[float | None]:
        places, results = defaultdict[str, list[int]](list), dict[int, float | None]()
        for place, question in enumerate(questions):
            if question is not None:
                places[question].append(place)
        for question, own in places.items():
            found = self.ask(self._noul_job(question), [texts[at] for at in own], _probability)
            results.update(zip(own, found, strict=True))
        return list(map(results.get, range(len(texts))))


def _probability(outcome: Outcome) -> float:
    if isinstance(outcome, DecisionError):
        raise outcome  # a NULL would drop the row from a WHERE, unseen
    return float(outcome["answer"].probability)
