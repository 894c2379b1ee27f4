"""A batch's answers as columns, the same in a file and in a data frame."""

from collections import Counter
from typing import Any

from minos_core import (
    Box,
    DecisionResponse,
    Noul,
    Outcome,
    Question,
    QuestionSet,
)
from minos_core.authoring import key_of


class AnswerColumns:
    """NAME and NAME_certainty for each question, perhaps its probabilities, and then error."""

    def __init__(self, questions: QuestionSet, prefix: str = "", probabilities: bool = False):
        self._options = {
            name: _with_probabilities(question) if probabilities else {}
            for name, question in questions.items()
        }
        columns: list[tuple[str, type]] = []
        for name, question in questions.items():
            columns += [(name, _type_of(question)), (f"{name}_certainty", float)]
            columns += [(f"{name}_p_{label}", float) for label in self._options[name]]
        columns.append(("error", str))
        for name, uses in Counter(prefix + name for name, _ in columns).items():
            if uses > 1:
                raise ValueError(f"two output columns would be called {name!r}; rename a question")
        self.values = [key_of(option) for each in questions.values() for option in each.options]
        self.types = {prefix + name: kind for name, kind in columns}

    def cells(self, outcome: Outcome) -> list[Any]:
        """One row. A failure keeps the answers that did come, as when one was refused."""
        if isinstance(outcome, DecisionResponse):
            find: Any = outcome.__getitem__
            error = None
        else:
            find, error = outcome.answers.get, f"{outcome.kind}: {outcome}"
        cells: list[Any] = []
        for name, options in self._options.items():
            if (answer := find(name)) is None:
                cells += [None] * (2 + len(options))
                continue
            value = list(answer.value) if type(answer) is Box else key_of(answer.value)
            cells += (value, answer.certainty)
            if options:
                shares = (
                    {True: answer.probability} if type(answer) is Noul else answer.probabilities
                )
                cells += map(shares.get, options.values())
        return [*cells, error]


def _with_probabilities(question: Question[Any]) -> dict[str, Any]:
    if question.kind == "noul":
        return {"yes": True}
    return {str(key_of(option)): option for option in question.options}


def _type_of(question: Question[Any]) -> type:
    if question.kind in ("noul", "box"):
        return bool if question.kind == "noul" else list
    return int if type(question.options[0]) is int else str
