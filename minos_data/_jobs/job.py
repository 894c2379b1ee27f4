"""A job as one value. The command, files, frames, `measure` and `plan` each build one."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from msgspec import Struct, field

from minos_core import QuestionSet
from minos_data._jobs.columns import AnswerColumns, Levels
from minos_data._jobs.progress import Progress
from minos_data._jobs.selection import Column
from minos_data._tables.table import Table, TableOptions, listed

Pack: TypeAlias = int | Literal["auto"] | None
Checkpoint: TypeAlias = str | os.PathLike[str] | Literal[False] | None
_PATHS = ("output", "checkpoint", "mistakes")


class Job(Struct, frozen=True, kw_only=True):
    """All that a job was told. `evaluate_file` and `measure` document the fields."""

    questions: QuestionSet
    table: Any
    options: TableOptions = field(default_factory=TableOptions)

    # What is sent.
    column: Column = None
    all_columns: bool = False
    limit: int | None = None
    sample: int | None = None

    # The right answers.
    labels: Mapping[str, str] | None = None
    label_table: Any = None
    key: str | None = None
    mistakes: Path | None = None

    # What is written.
    output: Path | None = None
    output_encoding: str = "utf-8"
    prefix: str = ""
    probabilities: bool = False
    details: bool = False
    threshold: Mapping[str, float] | None = None
    levels: Levels | None = "index"

    # Saved answers.
    checkpoint: Path | Literal[False] | None = None
    fresh: bool = False
    offline: bool = False
    checks_alias: bool = False  # even if every answer is saved

    # How it runs.
    concurrency: int | None = None
    pack: Pack = None
    stop_on_outage: bool = False
    progress: Progress = field(default_factory=Progress)

    @classmethod
    def of(cls, arguments: Mapping[str, Any], **more: Any) -> Self:
        """The job that a front end's `arguments` describe, such as its `locals()`.

        Each field is taken from the argument of the same name, unless `more` gives it.
        """
        given = {k: v for k, v in {**arguments, **more}.items() if k in cls.__struct_fields__}
        given["questions"] = QuestionSet.of(given["questions"])
        given["progress"] = given.get("progress") or Progress()
        for name in _PATHS:
            if isinstance(given.get(name), str | os.PathLike):
                given[name] = Path(given[name])
        if given.get("checkpoint") is True:
            raise ValueError("checkpoint must be a file, or False to save nothing")
        return cls(**given)

    def check_what_is_sent_is_named(self, table: Table) -> None:
        """A whole row may hold personal data, or the right answers."""
        if self.column is not None and self.all_columns:
            raise ValueError("name the columns to send or send them all, but not both")
        if self.column is None and not self.all_columns and len(table.keys) > 1:
            raise table.error_at(
                None,
                f"it has the columns {listed(table.header)}. To send them all, give "
                "all_columns=True. Otherwise name the one to send",
                "column",
                next((key for key in table.keys if "text" in key.lower()), "NAME"),
            )

    def added_columns(self) -> AnswerColumns:
        wanted = self.prefix, self.probabilities, self.details, self.threshold
        return AnswerColumns(self.questions, *wanted, self.levels or "index")
