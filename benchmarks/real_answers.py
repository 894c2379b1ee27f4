"""The local model's answers on public data. They are saved, so only the first run is slow."""

import csv
import os
import random
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from minos_client import Client
from minos_core import Outcome, QuestionSet, choice
from minos_data import Progress, evaluate_file
from minos_local import Local

ROWS = 1600
# By name: the file, its column of labels, and whether the model blends.
SETS = {
    "CLINC150's domains": ("clinc150", "domain", False),
    "Banking77": ("banking77", "category", True),
    "Reviews": ("reviews", "sentiment", False),
}


def read(name: str) -> list[dict[str, str]]:
    if "MINOS_TEST_DATA" not in os.environ:
        raise SystemExit("set MINOS_TEST_DATA to the folder whose data/ has the data sets")
    path = Path(os.environ["MINOS_TEST_DATA"], "data", f"{name}.csv")
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class _Probabilities(Progress):
    def __init__(self) -> None:
        self.rows: list[list[float]] = []

    def advance(self, outcome: Outcome) -> None:
        self.rows.append(list(outcome["q"].probabilities.values()))  # type: ignore[index]


@cache
def answers(name: str) -> tuple[Any, Any]:
    """Each row's probabilities, and the index of its label. Options are described by name alone."""
    file, label, blends = SETS[name]
    rows = read(file)
    options = sorted({row[label] for row in rows})
    rows = random.Random(0).sample(rows, min(ROWS, len(rows)))
    folder = Path(tempfile.gettempdir(), "minos-benchmarks")
    folder.mkdir(exist_ok=True)
    (source := folder / f"{file}.txt").write_text(
        "\n".join(" ".join(row["text"].split()) for row in rows), encoding="utf-8"
    )
    questions, found = QuestionSet({"q": choice("What is this about?", options)}), _Probabilities()
    with Client(Local(blend=blends), timeout=600) as client:
        output = folder / f"{file}.csv"
        evaluate_file(client, questions, source, output, concurrency=1, progress=found)
    return np.array(found.rows), np.array([options.index(row[label]) for row in rows])
