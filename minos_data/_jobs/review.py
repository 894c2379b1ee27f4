"""Which rows a person should look at."""

from collections.abc import Mapping
from typing import Any

from minos_core import Calibration, DecisionResponse, Noul, Outcome, QuestionSet
from minos_core.internal import (
    Correction,
    as_sent,
    corrections_for,
    has_corrected,
    mistaken_cutoff,
    noul_names,
)


class Review:
    """A threshold that is given replaces the calibration's for that question."""

    def __init__(
        self,
        questions: QuestionSet,
        threshold: Mapping[str, float] | None,
        calibration: Calibration | None,
    ) -> None:
        self._least, self._calibration = _checked(threshold, questions), calibration
        self.is_wanted = bool(self._least or calibration)
        found = calibration and corrections_for(calibration, as_sent(questions))
        corrections = found if isinstance(found, dict) else {}
        self._corrected: list[tuple[str, Any, Correction]] = []  # with its tag, or None
        for name, question in questions.items():
            sent: dict[str, Any] = {name: None}
            if question.kind == "tags":
                sent = dict(zip(noul_names(name, question), question.options, strict=True))
            self._corrected += [(name, sent[n], corrections[n]) for n in sent if n in corrections]

    def is_needed(self, outcome: Outcome) -> bool:
        if not isinstance(outcome, DecisionResponse):
            return True
        if any((outcome[name].certainty or 0) < at for name, at in self._least.items()):
            return True
        if self._calibration is None:
            return False
        sources = outcome.sources
        for name, tag, correction in self._corrected:
            answer = outcome[name] if tag is None else Noul(outcome[name].probabilities[tag])
            if not has_corrected(self._calibration, sources[name]):
                return True
            if name not in self._least and correction.needs_review(answer):
                return True
        return False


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
        if questions[name].kind in ("noul", "tags") and (problem := mistaken_cutoff(value)):
            raise ValueError(f"{name}: {problem}: give probabilities=True, and read {name}_p_yes")
    return dict(threshold or {})
