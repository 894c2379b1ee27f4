"""The local models on the published test splits of CLINC150 and Banking77."""

import csv
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

from benchmarks.measuring import Effort, print_table
from benchmarks.real_answers import read
from minos_client import Client
from minos_core import Provider, QuestionSet, choice
from minos_data import QuestionReport, measure
from minos_local import Learned, Local, learn, suggest
from minos_local._similarity.encoder import encoder_for
from minos_local._similarity.settings import DEFAULT_ENCODER

Rows = list[dict[str, str]]
_ROOT = Path(__file__).parents[1]
_SETS = {"clinc150": "intent", "banking77": "category"}
_ROUNDS, _PER_ROUND = 3, 100
_ZERO_SHOT_ROWS = 400
_LARGE_TABLES = (25_000, 100_000)


def run(effort: Effort) -> None:
    speed()
    label_curves()
    all_labels()
    zero_shot()
    large_tables()


def label_curves() -> None:
    """Accuracy against the number of labels. The data set's own labels stand in for a user's."""
    table, curves = [], {}
    for name, label in _SETS.items():
        train, test = read(f"{name}-train"), read(name)
        questions = _by_name(train, label)
        pool = [{"id": str(number), "text": row["text"]} for number, row in enumerate(train)]
        with tempfile.TemporaryDirectory() as folder:
            for how, keys in (("suggested", _suggested), ("random", _random)):
                for labelled in keys(questions, pool, [row[label] for row in train], Path(folder)):
                    more: dict[str, Any] = (
                        {"label_table": labelled, "key": "id"} if labelled else {}
                    )
                    model = Path(folder, "model")
                    own = learn(questions, pool, model, column="text", **more)["questions"]["q"]
                    right = _report(Learned(model), questions, test, label).accuracy or 0.0
                    curves.setdefault(f"{name}, {how}", []).append((len(labelled), right))
                    stated = "none"
                    if own["interval"]:
                        stated = "{:.1%} ({:.1%} to {:.1%})".format(
                            own["accuracy"], *own["interval"]
                        )
                    table.append([name, how, str(len(labelled)), f"{right:.1%}", stated])
    header = ["Data", "Labels picked", "Labels", "Right on the test split", "As learn states it"]
    print_table("Accuracy against labels", header, table)
    _draw(curves)


def _suggested(questions: QuestionSet, pool: Rows, right: list[str], folder: Path) -> list[Rows]:
    rounds: list[Rows] = [[]]
    for number in range(_ROUNDS):
        more: dict[str, Any] = {"label_table": rounds[-1], "key": "id"} if number else {}
        output = folder / f"round{number}.csv"
        suggest(questions, pool, output, n=_PER_ROUND, column="text", **more)
        new = [row | {"q_label": right[int(row["id"])]} for row in _read_file(output)]
        rounds.append(rounds[-1] + new)
    return rounds


def _random(questions: QuestionSet, pool: Rows, right: list[str], folder: Path) -> list[Rows]:
    rows = random.Random(0).sample(pool, _ROUNDS * _PER_ROUND)
    labelled = [row | {"q_label": right[int(row["id"])]} for row in rows]
    return [labelled[: number * _PER_ROUND] for number in range(1, _ROUNDS + 1)]


def _draw(curves: dict[str, list[tuple[int, float]]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6, 3.5), layout="constrained")
    axes = figure.subplots()
    for place, (name, points) in enumerate(curves.items()):
        counts, shares = zip(*points, strict=True)
        style = f"C{place // 2}o" + ("--" if name.endswith("random") else "-")
        axes.plot(counts, [100 * share for share in shares], style, label=name)
    axes.set(xlabel="Labels", ylabel="Right on the test split, %")
    axes.legend()
    figure.savefig(_ROOT / "docs" / "images" / "learning.png", dpi=100)


def all_labels() -> None:
    header = ["Data", "Right", "Calibration error", "Answered", "Of those, right"]
    header += ["Out of scope answered", "Rows/s"]
    sets = [("banking77", "category"), ("clinc150", "domain"), ("clinc150", "intent")]
    print_table("All labels", header, [_with_all_labels(*each) for each in sets])


def _with_all_labels(name: str, label: str) -> list[object]:
    train = read(f"{name}-train")
    questions = _by_name(train, label)
    with tempfile.TemporaryDirectory() as folder:
        learn(questions, train, folder, labels={"q": label}, column="text")
        learned = Learned(folder)
    threshold, report = learned.thresholds["q"], _report(learned, questions, read(name), label)
    kept = next(each for each in report.thresholds if each.threshold >= threshold)
    others = [row["text"] for row in read("clinc150-out-of-scope")]
    answers = Client(learned).evaluate_many(questions, others)
    passed = sum(each["q"].certainty >= threshold for each in answers)
    shares = (report.accuracy, kept.coverage, kept.accuracy, passed / len(others))
    right, *rest = (f"{share:.1%}" for share in shares)
    rate = 1 / _seconds_per_row(learned, questions, others)
    return [f"{name} {label}", right, f"{report.ece:.3f}", *rest, rate]


def zero_shot() -> None:
    clinc = read("clinc150")[:_ZERO_SHOT_ROWS]
    reviews = random.Random(0).sample(read("reviews"), _ZERO_SHOT_ROWS)
    described = tomllib.loads((_ROOT / "examples" / "domains.toml").read_text())["domain"]
    intents, tones = _by_name(read("clinc150"), "intent"), _by_name(reviews, "sentiment")
    blend, table = Local(blend=True), []
    for name, questions, rows, label, providers in (
        (
            "CLINC150's domains",
            QuestionSet.from_wire({"q": described}),
            clinc,
            "domain",
            [blend, Local(blend=False)],
        ),
        ("CLINC150's intents", intents, clinc, "intent", [blend]),  # an hour without the blend
        ("Reviews", tones, reviews, "sentiment", [blend, Local(blend=False)]),
    ):
        shares = [f"{_report(each, questions, rows, label).accuracy:.1%}" for each in providers]
        table.append([name, *shares, "not run"][:3])
    print_table("No labels", ["Data", "With the blend", "Without"], table)
    texts = [row["text"] for row in clinc[:30]]
    many, two = (_seconds_per_row(blend, each, texts) for each in (intents, tones))
    header = ["150 options, s", "2 options, s", "Ratio"]
    print_table(
        "The blend's time for a row", header, [[f"{many:.2f}", f"{two:.2f}", f"{many / two:.1f}"]]
    )


def large_tables() -> None:
    """`minos suggest` in a process of its own, twice, on distinct texts with 150 options."""
    train, table = read("clinc150-train"), []
    with tempfile.TemporaryDirectory() as folder:
        names = sorted({row["intent"] for row in train})
        Path(folder, "q.toml").write_text(f'[q]\ntype = "choice"\ncriteria = {names}')
        for count in _LARGE_TABLES:
            texts = (f"{train[n % len(train)]['text']} {n // len(train)}" for n in range(count))
            Path(folder, f"{count}.txt").write_text("\n".join(texts))
            command = [sys.executable, "-m", "minos_cli", "suggest", "q.toml", f"{count}.txt"]
            seconds = []
            for output in ("first.csv", "second.csv"):
                started = time.perf_counter()
                arguments = [*command, "--column", "text", "-o", output]
                subprocess.run(arguments, cwd=folder, check=True, capture_output=True)
                seconds.append(time.perf_counter() - started)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            table.append([f"{count:,}", *seconds, peak])
    header = ["Rows", "First round, s", "Second round, s", "Peak memory, MB"]
    print_table("suggest on a large table", header, table)


def _by_name(rows: Rows, label: str) -> QuestionSet:
    return QuestionSet({"q": choice("What is this about?", sorted({row[label] for row in rows}))})


def _report(provider: Provider, questions: QuestionSet, rows: Rows, label: str) -> QuestionReport:
    with Client(provider, timeout=600) as client:
        options: dict[str, Any] = {"column": "text", "concurrency": 1, "checkpoint": False}
        found = measure(client, questions, rows, labels={"q": label}, **options)
    return found.questions["q"]


def _seconds_per_row(provider: Provider, questions: QuestionSet, texts: list[str]) -> float:
    client = Client(provider, timeout=600)
    client.evaluate(questions, "warm up")
    started = time.perf_counter()
    for text in texts:
        client.evaluate(questions, text)
    return (time.perf_counter() - started) / len(texts)


def _read_file(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def speed(rows: int = 6000) -> None:
    """`minos run` with a learned model, beside its bare encoder. Start-up is subtracted."""
    train = read("clinc150-train")
    texts, encoder = [row["text"] for row in train[:rows]], encoder_for(DEFAULT_ENCODER)
    started = time.perf_counter()
    for start in range(0, rows, 32):
        encoder.embed([encoder.tokenize_start(text) for text in texts[start : start + 32]])
    bare, seconds = rows / (time.perf_counter() - started), []
    with tempfile.TemporaryDirectory() as folder:
        questions = _by_name(train, "domain")
        learn(
            questions, train[-1000:], Path(folder, "model"), labels={"q": "domain"}, column="text"
        )
        Path(folder, "q.json").write_text(json.dumps(questions.to_wire()))
        command = [sys.executable, "-m", "minos_cli", "run", "q.json", "in.txt", "-o", "out.csv"]
        command += ["--column", "text", "--provider", "learned", "--model", "model", "--fresh"]
        for count in (1, rows):
            Path(folder, "in.txt").write_text("\n".join(texts[:count]))
            started = time.perf_counter()
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            seconds.append(time.perf_counter() - started)
    ours = rows / (seconds[1] - seconds[0])
    header = ["`minos run`", "The bare encoder, in batches of 32", "Ratio"]
    print_table("A learned model's rows a second", header, [[ours, bare, f"{ours / bare:.2f}"]])
