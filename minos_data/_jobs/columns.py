"""A batch's answers as columns, the same in a file and in a data frame."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from minos_core import Box, DecisionResponse, Noul, Outcome, Question, QuestionSet, Score, Tags
from minos_core.authoring import as_text
from minos_core.internal import key_of
from minos_data._jobs.review import Review

Levels: TypeAlias = Literal["index", "text"]


NO_TAGS = "none"


class Wanted(NamedTuple):
    """The optional columns, and how scores are written."""

    probabilities: bool
    details: bool
    parts: bool
    levels: Levels


class AnswerColumns:
    """The columns that a job adds: NAME and NAME_certainty, any optional ones, and error."""

    def __init__(self, questions: QuestionSet, prefix: str, wanted: Wanted, review: Review) -> None:
        check_levels(wanted.levels)
        self._review = review
        self.rows_to_review = 0  # of those whose cells have been made
        self._questions = {
            name: _QuestionColumns(name, question, wanted) for name, question in questions.items()
        }
        self._has_details = wanted.details
        columns = [column for each in self._questions.values() for column in each.columns]
        if review.is_wanted:
            columns.append(("needs_review", bool))
        columns.append(("error", str))
        for name, uses in Counter(prefix + name for name, _ in columns).items():
            if uses > 1:
                raise ValueError(f"two output columns would be called {name!r}; rename a question")
        self.types = {prefix + name: kind for name, kind in columns}
        self.values = [
            value for each in self._questions.values() for value in each.written.values()
        ]
        self.notes = [
            f"{name} is written as its level's index, from 0, though its levels look like numbers. "
            'To write those, use levels="text".'
            for name, question in questions.items()
            if wanted.levels == "index" and has_shifted_numbers(question)
        ]

    def cells(self, outcome: Outcome) -> list[Any]:
        """One row's cells. A failed row keeps any answers that it got, as when one was refused."""
        sources: Mapping[str, Any] = {}
        if isinstance(outcome, DecisionResponse):
            find: Any = outcome.__getitem__
            error = None
            if self._has_details:
                sources = outcome.sources
        else:
            find, error = outcome.answers.get, f"{outcome.kind}: {outcome}"
        cells: list[Any] = []
        for name, columns in self._questions.items():
            cells += columns.cells(find(name), sources.get(name))
        if self._review.is_wanted:
            cells.append(is_needed := self._review.is_needed(outcome))
            self.rows_to_review += is_needed
        cells.append(error)
        return cells


class _QuestionColumns:
    def __init__(self, name: str, question: Question[Any], wanted: Wanted) -> None:
        probabilities, details, self._has_part, levels = wanted
        self.written = {option: key_of(option) for option in question.options}
        if levels == "text" and question.kind == "score":
            self.written = dict(zip(question.options, level_texts(question), strict=True))
        self._shares = _with_probabilities(question) if probabilities else {}
        self._has_details = details
        kind = {"noul": bool, "box": list}.get(question.kind)
        kind = kind or (int if type(next(iter(self.written.values()))) is int else str)
        self.columns: list[tuple[str, type]] = [(name, kind), (f"{name}_certainty", float)]
        self.columns += [(f"{name}_p_{label}", float) for label in self._shares]
        if details:
            self.columns += [(f"{name}_source", str), (f"{name}_model", str)]
            if question.kind == "score":
                self.columns.append((f"{name}_expected", float))
            if self._has_part:
                self.columns.append((f"{name}_part", str))

    def cells(self, answer: Any, source: Any) -> list[Any]:
        if answer is None:
            return [None] * len(self.columns)
        value = list(answer.value) if type(answer) is Box else answer.value
        if type(answer) is Tags:
            value = tags_cell(map(self.written.__getitem__, value))
        elif self.written:
            value = self.written[value]
        cells = [value, answer.certainty]
        if self._shares:
            shares = {True: answer.probability} if type(answer) is Noul else answer.probabilities
            cells += map(shares.get, self._shares.values())
        if self._has_details:
            cells += (None, None) if source is None else (source.reason, source.model)
            if type(answer) is Score:
                cells.append(answer.expected)
            if self._has_part:
                cells.append(source and source.part and "{}-{}".format(*source.part))
        return cells


def tags_cell(keys: Iterable[str]) -> str:
    return "; ".join(keys) or NO_TAGS


def check_levels(levels: object) -> None:
    if levels not in ("index", "text"):
        raise ValueError(f"levels must be 'index' or 'text', not {levels!r}")


def level_texts(question: Question[Any]) -> list[str]:
    """Each level's description, or its key if it has none."""
    texts = []
    for option, text in zip(question.options, question.criteria.values(), strict=True):
        text = text.get("description", text) if isinstance(text, dict) else text
        texts.append(as_text(text) or str(key_of(option)))
    return texts


def has_shifted_numbers(question: Question[Any]) -> bool:
    """Whether one level's text is another's index, as with the levels "1" to "5"."""
    if question.kind != "score" or type(question.options[0]) is not int:
        return False
    texts = [text.strip() for text in level_texts(question)]
    return any(text != str(index) and str(index) in texts for index, text in enumerate(texts))


def _with_probabilities(question: Question[Any]) -> dict[str, Any]:
    if question.kind == "noul":
        return {"yes": True}
    return {str(key_of(option)): option for option in question.options}
