"""A batch's answers as columns, the same in a file and in a data frame."""

from collections import Counter
from typing import Any

from minos_core import (
    Box,
    DecisionResponse,
    Outcome,
    QuestionSet,
    ValidationError,
)
from minos_core.authoring import key_of

READ_AHEAD = 10_000  # a table can be read again, so reading far ahead of a slow row is harmless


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
        answers: Any = map(outcome.__getitem__, questions)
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


def as_state(cell: object) -> object:
    """A cell or a whole row as a batch takes it. An empty one is an error, and costs no request."""
    if is_blank(cell) or (isinstance(cell, dict) and all(map(is_blank, cell.values()))):
        return ValidationError("the state is empty", code="empty_state")
    # A column of text may hold a bare number, which providers refuse as a state.
    return str(cell) if isinstance(cell, int | float) else cell


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
