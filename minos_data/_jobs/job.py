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
from minos_data._tables.table import TableOptions

Pack: TypeAlias = int | Literal["auto"] | None
_PATHS = ("output", "checkpoint", "mistakes")


class Job(Struct, frozen=True, kw_only=True):
    """All that a job was told. `evaluate_file` and `measure` document the fields."""

    questions: QuestionSet
    table: Any
    options: TableOptions = field(default_factory=TableOptions)

    # What is sent.
    column: Column = None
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
    checkpoint: Path | None = None
    fresh: bool = False
    offline: bool = False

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
        return cls(**given)

    def added_columns(self) -> AnswerColumns:
        wanted = self.prefix, self.probabilities, self.details, self.threshold
        return AnswerColumns(self.questions, *wanted, self.levels or "index")
