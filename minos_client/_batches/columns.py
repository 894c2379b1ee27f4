"""A batch's answers as columns, the same in a file and in a data frame."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from minos_core import (
    Box,
    DecisionError,
    DecisionResponse,
    Flow,
    Outcome,
    Pipeline,
    QuestionSet,
    ValidationError,
)
from minos_core._effects import finished
from minos_core._questions.options import key_of


def answer_columns(questions: QuestionSet, prefix: str = "") -> list[str]:
    names = [prefix + name + suffix for name in questions for suffix in ("", "_certainty")]
    names.append(f"{prefix}error")
    for name, uses in Counter(names).items():
        if uses > 1:
            raise ValueError(f"two output columns would be called {name!r}; rename a question")
    return names


def answer_cells(outcome: Outcome, questions: QuestionSet) -> list[Any]:
    """One row. A failure keeps the answers that did come, as after a refusal of one question."""
    if isinstance(outcome, DecisionResponse):
        answers: Any = outcome._answers
        error = None
    else:
        answers = map(outcome.answers.get, questions)
        error = f"{outcome.kind}: {outcome}"
    cells: list[Any] = []
    for answer in answers:
        if answer is None:
            cells += (None, None)
        else:
            value = list(answer.value) if isinstance(answer, Box) else key_of(answer.value)
            cells += (value, answer.certainty)
    return [*cells, error]


def cell_asker(pipeline: Pipeline, questions: QuestionSet) -> Callable[[Any], Flow[Outcome]]:
    """Makes the flow for a cell or a whole row. An empty one fails without a request."""

    def ask(state: Any) -> Flow[DecisionResponse | DecisionError]:
        if is_blank(state) or (isinstance(state, dict) and all(map(is_blank, state.values()))):
            return finished(ValidationError("the state is empty", code="empty_state"))
        # A column of text may hold a bare number, which providers refuse as a state.
        return pipeline.evaluate(questions, str(state) if isinstance(state, int | float) else state)

    return ask


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
