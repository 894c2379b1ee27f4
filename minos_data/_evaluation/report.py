"""What a labelled run found."""

import os
from typing import Any

import msgspec
from msgspec import Struct

from minos_data._evaluation.question_report import QuestionReport


class Report(Struct, frozen=True, kw_only=True):
    """Figures by question name. Latency and cost leave out cache hits, and may be None."""

    questions: dict[str, QuestionReport]
    rows: int
    calls: int
    cached: int
    errors: dict[str, int]
    models: list[str]
    latency_p50: float | None
    latency_p95: float | None
    cost_per_1000: float | None

    def to_dict(self, target_accuracy: float | None = None) -> dict[str, Any]:
        """Plain JSON data. With a target, each question also has `recommended`."""
        data: dict[str, Any] = msgspec.to_builtins(self)
        if target_accuracy is not None:
            data["target_accuracy"] = target_accuracy
            for name, question in self.questions.items():
                found = question.threshold_for(target_accuracy)
                data["questions"][name]["recommended"] = msgspec.to_builtins(found)
        return data

    def plot(self, path: str | os.PathLike[str], target_accuracy: float | None = None) -> None:
        """Save a reliability diagram and a coverage curve for each question (the `plot` extra)."""
        from minos_data._evaluation.plot import save_plot

        save_plot(self.questions, path, target_accuracy)
