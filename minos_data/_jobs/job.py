"""A job as one value. The command, files, frames, `measure` and `plan` each build one."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from msgspec import Struct, field, structs

from minos_client.internal import load_calibration
from minos_core import Calibration, DecisionError, QuestionSet, SplitLong
from minos_core.internal import all_stages, as_sent, corrections_for, unwrapped
from minos_data._jobs.columns import AnswerColumns, Levels, Wanted
from minos_data._jobs.progress import Progress
from minos_data._jobs.review import Review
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
    by: str | None = None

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
    ignores_names: bool = False  # reuse the answer to the same question under another name
    # By provider and alias, the model that has answered. Jobs that fill one column share this.
    models: dict[tuple[str, str | None], str] = {}

    # How it runs.
    concurrency: int | None = None
    pack: Pack = None
    stop_on_outage: bool = False
    is_stream: bool = False  # each answer is used as it comes, so stopping loses none
    read_ahead: int | None = None
    progress: Progress = field(default_factory=Progress)

    how_to_split: str = "add the SplitLong stage"  # advice, in the front end's own terms

    # What the client does, as far as it changes the columns. See `with_stages_of`.
    calibration: Calibration | None = None
    splits_texts: bool = False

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

    @property
    def sent_questions(self) -> QuestionSet:
        return as_sent(self.questions)

    def with_stages_of(self, client: Any) -> Self:
        """`client` may be settings, or None. Raises if its calibration is for other questions."""
        if client is None or isinstance(client, Mapping):
            path, splits = ((client or {}).get(key) for key in ("calibration", "split_long"))
            calibration = load_calibration(path) if path else None
        else:
            stages = list(map(unwrapped, all_stages(getattr(client, "stages", ()))))
            calibration = next((each for each in stages if isinstance(each, Calibration)), None)
            splits = any(isinstance(each, SplitLong) for each in stages)
        if calibration is not None:
            found = corrections_for(calibration, self.sent_questions)
            if isinstance(found, DecisionError):
                raise found
            if not found:
                raise ValueError(f"none of these questions is in the {calibration}")
        return structs.replace(self, calibration=calibration, splits_texts=bool(splits))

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
        review = Review(self.questions, self.threshold, self.calibration)
        wanted = Wanted(self.probabilities, self.details, self.splits_texts, self.levels or "index")
        return AnswerColumns(self.questions, self.prefix, wanted, review)
