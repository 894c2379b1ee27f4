"""From a table to a model's folder."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from minos_core import Questions, QuestionSet
from minos_core.internal import as_sent, needs_extra
from minos_local._similarity.settings import DEFAULT_ENCODER

if TYPE_CHECKING:
    from minos_data import TableOptions


def learn(
    questions: QuestionSet | type[Questions],
    table: Any,
    folder: str | os.PathLike[str],
    *,
    labels: Mapping[str, str] | None = None,
    column: str | Sequence[str] | None = None,
    label_table: Any = None,
    key: str | None = None,
    unlabelled: Any = None,
    target_accuracy: float = 0.95,
    encoder: str | os.PathLike[str] = DEFAULT_ENCODER,
    progress: Callable[[int, int], object] | None = None,
    **options: "Unpack[TableOptions]",
) -> dict[str, Any]:
    """Fit a model to the options' descriptions and a table's rows, and save it for `Learned`.

    Args:
        table: A file, a data frame or a dict for each row. Rows without a label are used too.
        folder: Where to save it. A model that is there is replaced all at once, or not at all.
        labels: The column with the right answers, by question name. Only these questions are
            learned. By default all are, each from its column NAME_label if there is one.
        column: As for `minos_data.measure`, and so are `label_table`, `key` and `options`.
        unlabelled: Another table of rows without labels, read in the same way.
        target_accuracy: What the answers above the threshold must reach, with 95% confidence.
        encoder: A sentence encoder with `onnx/model.onnx`: a name on the hub, or a folder.
        progress: Called now and then with the number of texts encoded, and their total.

    Returns:
        Plain data. `rows` were used, of which `unlabelled` had no label. Those that were
        `too_long`, or `unreadable` to the encoder, were left out. Under `questions.NAME` are the
        `accuracy` with its `interval`, `ece`, `recall` by class, `threshold`, `coverage`,
        `warnings` and `advice`. They come from `measured` rows, by the `method` named. A figure
        that the labels cannot support is None.

    Raises:
        ValueError: For a fault in a table, or a folder that holds other things.
        UnsupportedError: If the encoder cannot be loaded, or needs settings that Minos lacks.
    """
    with needs_extra("learn"):
        from minos_data import LabellingTable
        from minos_data.internal import share_options
        from minos_local._learned.examples import Examples, open_encoder, sent_names
        from minos_local._learned.figures import figures
        from minos_local._learned.fitting import fit
        from minos_local._learned.folder import check_is_free
        from minos_local._learned.saved_vectors import open_vectors, vectors_path

    if not 0 < target_accuracy <= 1:
        raise ValueError(f"target_accuracy must be above 0 and at most 1, not {target_accuracy}")
    check_is_free(Path(folder))
    asked = QuestionSet.of(questions)
    own = share_options(options, table, table if unlabelled is None else unlabelled)
    given = LabellingTable(
        asked, table, labels, column=column, label_table=label_table, key=key, **own[0]
    )
    tables = [given]
    if unlabelled is not None:
        tables.append(LabellingTable(asked, unlabelled, {}, column=given.columns, **own[1]))
    examples, loaded = Examples(tables, asked), open_encoder(encoder)
    with open_vectors(vectors_path(table, Path(folder)), loaded, create=False) as saved:
        examples.encode(loaded, saved, progress)
    names, asked = sent_names(labels or given.questions, asked), as_sent(asked)
    model, reports = fit(asked, names, examples, loaded, target_accuracy)
    model.save(Path(folder))
    rows = sum(each.row_count for each in examples.usable)
    return {
        "columns": [column] if isinstance(column, str) else list(column or examples.columns),
        "notes": [note for each in tables for note in each.notes],
        "rows": rows,
        "unlabelled": rows - sum(len(each.labels) for each in examples.usable),
        "too_long": examples.too_long,
        "unreadable": examples.unreadable,
        "questions": {
            name: figures(name, asked[name], model, examples, report, target_accuracy)
            for name, report in reports.items()
        },
    }
