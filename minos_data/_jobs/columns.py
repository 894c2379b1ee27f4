"""A batch's answers as columns, the same in a file and in a data frame."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from minos_core import Box, DecisionResponse, Noul, Outcome, Question, QuestionSet, Score
from minos_core.authoring import as_text
from minos_core.internal import key_of, mistaken_cutoff

Levels: TypeAlias = Literal["index", "text"]


class AnswerColumns:
    """The columns that a job adds: NAME and NAME_certainty, any optional ones, and error."""

    def __init__(
        self,
        questions: QuestionSet,
        prefix: str = "",
        probabilities: bool = False,
        details: bool = False,
        threshold: Mapping[str, float] | None = None,
        levels: Levels = "index",
    ) -> None:
        check_levels(levels)
        self._threshold = _checked(threshold, questions)
        self._questions = {
            name: _QuestionColumns(name, question, probabilities, details, levels)
            for name, question in questions.items()
        }
        self._has_details = details
        columns = [column for each in self._questions.values() for column in each.columns]
        if self._threshold:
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
            if levels == "index" and has_shifted_numbers(question)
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
        if self._threshold:
            least = self._threshold.items()
            cells.append(bool(error) or any((find(n).certainty or 0) < at for n, at in least))
        cells.append(error)
        return cells


class _QuestionColumns:
    def __init__(
        self, name: str, question: Question[Any], probabilities: bool, details: bool, levels: Levels
    ) -> None:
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

    def cells(self, answer: Any, source: Any) -> list[Any]:
        if answer is None:
            return [None] * len(self.columns)
        value = list(answer.value) if type(answer) is Box else answer.value
        cells = [self.written[value] if self.written else value, answer.certainty]
        if self._shares:
            shares = {True: answer.probability} if type(answer) is Noul else answer.probabilities
            cells += map(shares.get, self._shares.values())
        if self._has_details:
            cells += (None, None) if source is None else (source.reason, source.model)
            if type(answer) is Score:
                cells.append(answer.expected)
        return cells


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


def _checked(threshold: Mapping[str, float] | None, questions: QuestionSet) -> dict[str, float]:
    if not isinstance(threshold, Mapping | None):
        raise ValueError("threshold must map a question's name to a certainty")
    for name, value in (threshold or {}).items():
        if name not in questions:
            raise ValueError(
                f"no question {name!r} for a threshold; there are {', '.join(questions)}"
            )
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
            raise ValueError(f"the threshold of {name!r} must be from 0 to 1, not {value!r}")
        if questions[name].kind == "noul" and (problem := mistaken_cutoff(value)):
            raise ValueError(f"{name}: {problem}: give probabilities=True, and read {name}_p_yes")
    return dict(threshold or {})


def _with_probabilities(question: Question[Any]) -> dict[str, Any]:
    if question.kind == "noul":
        return {"yes": True}
    return {str(key_of(option)): option for option in question.options}
