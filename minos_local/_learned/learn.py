"""From a labelled table to a model's folder."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import msgspec

from minos_core import Questions, QuestionSet
from minos_core.authoring import needs_extra

if TYPE_CHECKING:
    from minos_data import TableOptions

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"


def text_of(state: object) -> str:
    return state if isinstance(state, str) else msgspec.json.encode(state).decode()


def learn(
    questions: QuestionSet | type[Questions],
    table: Any,
    folder: str | os.PathLike[str],
    *,
    labels: Mapping[str, str],
    column: str | Sequence[str] | None = None,
    label_table: Any = None,
    key: str | None = None,
    target_accuracy: float = 0.95,
    encoder: str | os.PathLike[str] = DEFAULT_ENCODER,
    **options: "Unpack[TableOptions]",
) -> dict[str, Any]:
    """Fit a model to a table's labels, and save it in `folder` for `Learned`.

    The table and its arguments are those of `minos_data.measure`. `encoder` is a name on the
    Hugging Face hub, or a folder, with `onnx/model.onnx`.

    Gives plain data: `rows`, those that were `too_long` to use, and under `questions.NAME` the
    `accuracy`, `ece`, `recall` by class, `threshold`, `coverage`, `warnings` and `advice`, all from
    `measured` rows that it was not fitted on. Above the threshold, accuracy reaches
    `target_accuracy` with 95% confidence; with too few labels it is None. A fault in the table
    raises `ValueError`, and an encoder that cannot be loaded `UnsupportedError`.
    """
    with needs_extra("learn"):
        from minos_data import read_labelled
        from minos_local._learned.encoder import encoder_for
        from minos_local._learned.fitting import fit, untaught
        from minos_local._learned.folder import check_is_free

    if not 0 < target_accuracy <= 1:
        raise ValueError(f"target_accuracy must be above 0 and at most 1, not {target_accuracy}")
    check_is_free(Path(folder))
    asked = QuestionSet.of(questions)
    examples = read_labelled(
        asked, table, labels, column=column, label_table=label_table, key=key, **options
    )
    name = str(Path(encoder).absolute()) if Path(encoder).is_dir() else os.fspath(encoder)
    loaded = encoder_for(name)
    texts = ((text_of(state).encode(errors="replace").decode(), right) for state, right in examples)
    rows = [(text, ids, right) for text, right in texts if (ids := loaded.tokenize(text))]
    model, reports = fit(asked, list(labels), rows, loaded, name, target_accuracy)
    keys = {key: None for state, _ in examples if isinstance(state, dict) for key in state}
    model.about.columns = list(keys) or None
    shapes = [state for state, _ in examples if isinstance(state, dict)]
    model.about.required_columns = [key for key in keys if all(key in each for each in shapes)]
    model.save(Path(folder))
    figures = {
        name: _figures(report, model.about.heads[name].threshold, target_accuracy)
        for name, report in reports.items()
    }
    for name, each in figures.items():
        if missing := untaught(asked[name], model, name):
            each["warnings"].insert(
                0, f"With no row to learn from, it never gives: {', '.join(missing)}."
            )
    columns = [column] if isinstance(column, str) else list(column or keys)
    return {
        "columns": columns,
        "rows": len(rows),
        "too_long": len(examples) - len(rows),
        "questions": figures,
    }


def _figures(report: Any, threshold: float | None, target: float) -> dict[str, Any]:
    kept = next((t for t in report.thresholds if threshold and t.threshold >= threshold), None)
    advice = f"There is no threshold, so every row is sent on. {report.advice(target)[0]}"
    if kept is not None:
        advice = (
            f"At a certainty of {threshold:g} or more it answers {kept.coverage:.1%} of rows, "
            f"and is at least {100 * target:g}% right with 95% confidence."
        )
    return {
        "measured": report.answered,
        "accuracy": report.accuracy,
        "ece": report.ece,
        "threshold": threshold,
        "coverage": 0.0 if kept is None else kept.coverage,
        "recall": {name: each.recall for name, each in report.classes.items() if each.support},
        "warnings": list(report.warnings),
        "advice": advice,
    }
