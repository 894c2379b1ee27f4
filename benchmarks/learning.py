"""A learned model on the published test splits of Banking77 and CLINC150."""

import csv
import os
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import Effort, print_table
from minos_client import Client
from minos_core import Provider, QuestionSet, choice
from minos_data import measure
from minos_local import Learned, Local, learn

_SETS = {"banking77": "category", "clinc150": "domain"}


def run(effort: Effort) -> None:
    if "MINOS_TEST_DATA" not in os.environ:
        raise SystemExit("set MINOS_TEST_DATA to the folder whose data/ has the two data sets")
    data = Path(os.environ["MINOS_TEST_DATA"], "data")
    header = [
        "Data",
        "Right",
        "Calibration error",
        "Answered",
        "Of those, right",
        "Out of scope answered",
        "Rows/s",
        "Times zero-shot",
    ]
    print_table("Learning", header, [_row(data, name, label) for name, label in _SETS.items()])


def _row(data: Path, name: str, label: str) -> list[object]:
    test = _read(data / f"{name}.csv")
    questions = QuestionSet(
        {"q": choice("What is this about?", sorted({row[label] for row in test}))}
    )
    with tempfile.TemporaryDirectory() as folder:
        learn(questions, data / f"{name}-train.csv", folder, labels={"q": label}, column="text")
        learned = Learned(folder)
    threshold, client = learned.thresholds["q"], Client(learned)
    report = measure(client, questions, test, labels={"q": label}, column="text").questions["q"]
    kept = next(each for each in report.thresholds if each.threshold >= threshold)
    others = [row["text"] for row in _read(data / "clinc150-out-of-scope.csv")]
    passed = sum(
        each["q"].certainty >= threshold for each in client.evaluate_many(questions, others)
    )
    rate = _rate(learned, questions, others)
    shares = (report.accuracy, kept.coverage, kept.accuracy, passed / len(others))
    right, *rest = (f"{share:.1%}" for share in shares)
    return [
        name,
        right,
        f"{report.ece:.3f}",
        *rest,
        rate,
        rate / _rate(Local(), questions, others[:5]),
    ]


def _rate(provider: Provider, questions: QuestionSet, texts: list[str]) -> float:
    client = Client(provider, timeout=600)
    client.evaluate(questions, "warm up")
    started = time.perf_counter()
    return len([client.evaluate(questions, text) for text in texts]) / (
        time.perf_counter() - started
    )


def _read(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
