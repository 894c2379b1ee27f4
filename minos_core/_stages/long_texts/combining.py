"""One answer from the answers about a text's parts."""

from collections.abc import Sequence
from typing import Any

from minos_core._questions.kinds import Noul, Score
from minos_core._questions.question import Question
from minos_core._stages.calibration.correction import distribution_of


def deciding_part(answers: Sequence[Any]) -> int:
    """Under `any`: a noul's likeliest yes, a score's highest level, and a choice's surest part."""

    def strength(answer: Any) -> tuple[float, ...]:
        if type(answer) is Noul:
            return (answer.probability,)
        return (answer.expected, answer.certainty) if type(answer) is Score else (answer.certainty,)

    return max(range(len(answers)), key=lambda place: strength(answers[place]))


def mean_of(question: Question[Any], answers: Sequence[Any], lengths: Sequence[int]) -> object:
    """In the shorthand of `DecisionResponse`."""
    total = sum(lengths)
    by_outcome = zip(*(distribution_of(question, answer) for answer in answers), strict=True)
    means = [
        sum(chance * length for chance, length in zip(chances, lengths, strict=True)) / total
        for chances in by_outcome
    ]
    return dict(zip(question.options, means, strict=True)) if question.options else means[0]
