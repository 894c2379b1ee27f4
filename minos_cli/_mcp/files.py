"""`answer_file`, which never leaves its folder."""

import math
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from minos_cli._mcp import shapes
from minos_cli._options import HOW_TO_SPLIT
from minos_cli._terminal import label
from minos_client import Client
from minos_core import Budget, DecisionError, Outcome, QuestionSet, Tags
from minos_data import Progress, TableError
from minos_data.internal import FILE, FOLDER, Job, create_default_store, write_answers

Report = Callable[[int, int], None]  # takes the rows done, and all; it raises to end the job
_MOST_COUNTS = 30


class Files:
    def __init__(self, client: Client, root: Path, pace: dict[str, Any]) -> None:
        self._client, self._root, self._pace = client, root.resolve(), pace

    def answer(
        self, questions: QuestionSet, call: shapes.AnswerFile, report: Report
    ) -> shapes.Summary:
        source, output, store = map(self._inside, (call.input, call.output, f"{FOLDER}/{FILE}"))
        if not source.is_file() or (output.exists() and not output.is_file()):
            raise ValueError(f"{call.output if source.is_file() else call.input} is not a file")
        for path in (output, store):  # a job also writes files whose names begin with these
            for beside in path.parent.iterdir() if path.parent.is_dir() else ():
                if beside.name.startswith(path.name):
                    self._inside(beside.relative_to(self._root))
        create_default_store(store)
        kept_before = set(output.parent.glob("*.edited-*"))
        tally, budget = _Tally(questions, report), Budget(math.inf)
        job = Job.of(
            self._pace,
            questions=questions,
            table=source,
            output=output,
            column=call.column,
            prefix=call.prefix,
            levels="text",
            checkpoint=store,
            progress=tally,
            stop_on_outage=True,
            how_to_split=f"the user must {HOW_TO_SPLIT}",
        )
        try:
            write_answers(self._client.with_options(budget=budget), job)
        except TableError as error:  # its advice is about options that the tool does not have
            problem = error.problem.partition(". To send")[0].partition(", or name its")[0]
            advice = {"column": "; name the column", "prefix": ", with a prefix"}
            raise ValueError(problem + advice.get(error.setting or "", "")) from None
        kept = set(output.parent.glob("*.edited-*")) - kept_before
        tally.notes += [f"The earlier {output.name} is kept as {each.name}." for each in kept]
        counts = {name: dict(each.most_common(_MOST_COUNTS)) for name, each in tally.counts.items()}
        figures = tally.rows, tally.reused, tally.failed, tally.first_error, budget.spent
        return shapes.Summary(call.output, *figures, counts, tally.notes)

    def _inside(self, given: str | Path) -> Path:
        path = Path(os.path.realpath(self._root / given))
        if not path.is_relative_to(self._root):
            raise ValueError(f"{given} is outside the folder that this server may use")
        return path


class _Tally(Progress):
    def __init__(self, questions: QuestionSet, report: Report) -> None:
        self._report, self._questions = report, questions
        self.rows = self.reused = self.failed = self._total = 0
        self.first_error: str | None = None
        self.counts = {name: Counter[str]() for name in questions}
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)

    def start(self, rows: int, of: int) -> None:
        self._total = rows
        self._report(0, rows)

    def advance(self, outcome: Outcome) -> None:
        self.rows += 1
        if isinstance(outcome, DecisionError):
            self.failed, self.first_error = self.failed + 1, self.first_error or str(outcome)
        else:
            self.reused += outcome.is_cached
            for name, answer in outcome.items():
                values = answer.value if type(answer) is Tags else [answer.value]
                self.counts[name].update(label(self._questions[name], each) for each in values)
        self._report(self.rows, self._total)
