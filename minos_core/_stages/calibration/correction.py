"""One question's correction, and the arithmetic that applies it."""

import math
from collections.abc import Sequence
from hashlib import sha256
from operator import mul
from typing import Annotated, Any

from msgspec import Meta, Struct

from minos_core._answers.confidence import expected_level
from minos_core._content.plain import encode
from minos_core._questions.kinds import Answer, Choice, Noul, Probabilities, Score
from minos_core._questions.question import Question

_Number = Annotated[float, Meta(ge=-1e4, le=1e4)]
_Share = Annotated[float, Meta(ge=0, le=1)]


class Correction(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """With x = log(p + floor), the new probabilities are softmax(scale * x + matrix @ x + bias).

    Attributes:
        wording: A digest of the question.
        bias: One for each option, or for yes and no. It is empty if nothing is to be changed.
        thresholds: By the kind of target: a certainty for `accuracy`, and a probability of yes for
            `recall` and `precision`. None means that the labels supported none.
        figures: What was measured, for people to read.
    """

    wording: str
    floor: Annotated[float, Meta(gt=0, le=1)] = 0.003
    scale: _Number = 1.0
    bias: tuple[_Number, ...] = ()
    matrix: tuple[tuple[_Number, ...], ...] = ()
    thresholds: dict[str, _Share | None] = {}
    figures: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if self.matrix and {len(self.matrix), *map(len, self.matrix)} != {len(self.bias)}:
            raise ValueError("the matrix needs a row and a column for each option")

    def fits(self, question: Question[Any]) -> bool:
        is_right_size = len(self.bias) in (0, len(question.options) or 2)
        return is_right_size and self.wording == wording_of(question)

    def apply(self, question: Question[Any], answer: Any) -> Answer:
        chances = distribution_of(question, answer)
        if self.bias:
            chances = self._corrected(chances)
        if type(answer) is Noul:
            return Noul(chances[0])
        options = question._options
        place = chances.index(max(chances)) if self.bias else options.by_value[answer.value]
        pick = options.values[place], chances[place], Probabilities[Any](options, tuple(chances))
        return Choice(*pick) if type(answer) is Choice else Score(*pick, expected_level(chances))

    def _corrected(self, chances: Sequence[float]) -> list[float]:
        logs = [math.log(chance + self.floor) for chance in chances]
        logits = [self.scale * log + bias for log, bias in zip(logs, self.bias, strict=True)]
        for place, row in enumerate(self.matrix):
            logits[place] += sum(map(mul, row, logs))
        top = max(logits)
        weights = [math.exp(logit - top) for logit in logits]
        total = sum(weights)
        return [weight / total for weight in weights]

    def needs_review(self, answer: Any) -> bool:
        """Whether a corrected answer falls short of any threshold."""
        limits = {kind: math.nan if at is None else at for kind, at in self.thresholds.items()}
        is_trusted = answer.certainty >= limits.get("accuracy", 0)
        if type(answer) is Noul and answer.value:
            return not (is_trusted and answer.probability >= limits.get("precision", 0))
        if type(answer) is Noul:
            return not (is_trusted and answer.probability < limits.get("recall", 1))
        return not is_trusted


def wording_of(question: Question[Any]) -> str:
    return sha256(encode(question._wire)).hexdigest()[:16]


def distribution_of(question: Question[Any], answer: Any) -> list[float]:
    """Probabilities that add up to 1, even from a provider that gives only a confidence."""
    if type(answer) is Noul:
        return [answer.probability, max(0.0, 1 - answer.probability)]
    if chances := list(answer.probabilities.values()):
        total = sum(chances)
        return [chance / total for chance in chances]
    rest = (1 - answer.confidence) / len(question.options)
    return [rest + answer.confidence * (option == answer.value) for option in question.options]
